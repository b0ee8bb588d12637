"""Train for one epoch, evaluate and predict with default features on 2M and on 20M simulated Criteo-shaped rows.

Each command runs under a cap on its data segment (`ulimit -d`), which also counts memory that is reserved and unused.
It needs Linux and about 25 GB of temporary disk.
"""

import argparse
import resource
import tempfile
from pathlib import Path

from process import DEEPCROSS, run, simulate, table

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--logs", type=Path, nargs="+", help="logs of those sizes, if they are simulated already")
    parser.add_argument("--cap-gb", type=float, default=3)
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (int(args.cap_gb * 2**30), resource.RLIM_INFINITY))
    results = []
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model")
        for at, rows in enumerate(args.rows):
            log = args.logs[at] if args.logs else simulate(Path(folder, "log.csv"), rows, "criteo")
            commands = {
                "train": (log, "--label", "label", "--epochs", 1, "--out", model),
                "evaluate": (model, log),
                "predict": (model, log, "--out", Path(folder, "scores.csv")),
            }
            for name, arguments in commands.items():
                done = run(*DEEPCROSS, name, *arguments)
                figures = f"{done.seconds:.0f}", f"{done.seconds / rows * 1e6:.1f}", f"{done.peak_mb:,.0f}"
                results.append([f"`{name}`", f"{rows:,}", *figures])
    print(table(["Command", "Rows", "Seconds", "µs a row", "Peak MB"], results))
