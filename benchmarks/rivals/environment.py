"""The peers' own virtual environment. They need older libraries than deepcross does."""

import subprocess
import sys
import venv
from argparse import ArgumentParser
from pathlib import Path

HERE = Path(__file__).parent
FBGEMM = {"cpu": "fbgemm-gpu-cpu==1.8.0", "cuda": "fbgemm-gpu==1.8.0"}
# glibc then keeps freed buffers in the process, which speeds up every peer's steps. deepcross is not given this.
ALLOCATOR = (f"MALLOC_MMAP_THRESHOLD_={1 << 25}", f"MALLOC_TRIM_THRESHOLD_={1 << 30}")


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--env", type=Path, help="where to install the peers (default: .venv-rivals-DEVICE)")
    parser.add_argument("--device", choices=FBGEMM, default="cpu", help="cuda has not been run on a GPU")


def command(script: str, place: Path | None, device: str) -> list[str]:
    """The words that run one of this folder's scripts. The peers are installed first if they are not there yet."""
    place = place or HERE.parents[1] / f".venv-rivals-{device}"
    python, stamp = place / "bin" / "python", place / "installed.txt"
    pins = [line for line in (HERE / "requirements.txt").read_text().splitlines() if not line.startswith("#")]
    pins.append(FBGEMM[device])
    if not stamp.exists() or stamp.read_text().split() != pins:
        print(f"installing the peers in {place}", file=sys.stderr)
        if not python.exists():
            venv.create(place, with_pip=True)
        # Torch comes first and alone, so that a build that is at hand is not traded for another to suit a peer.
        for wanted in ([pin for pin in pins if pin.startswith("torch==")], pins):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True, stdout=sys.stderr)
        stamp.write_text("\n".join(pins))
    return ["env", *ALLOCATOR, str(python), str(HERE / script), "--device", device]
