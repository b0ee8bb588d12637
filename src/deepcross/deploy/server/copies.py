"""Private copies of the model folder.

Workers map a copy, never the user's files: a mapped file that is cut short kills the process, and one that is
overwritten changes the scores. A copy is also what the checksums were tested on, whatever happens to the folder.
"""

import shutil
import tempfile
from pathlib import Path

from deepcross.model.storage import MANIFEST

State = tuple[tuple[str, int, int, int, int], ...]


def state_of(folder: Path) -> State:
    """Changes when the model's files do, by any means. Empty while they are not there."""
    try:
        files = {file.name: file.stat() for file in [folder / MANIFEST, *sorted(folder.glob("*.safetensors"))]}
    except OSError:
        return ()
    return tuple((name, file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns) for name, file in files.items())


def copy(folder: Path, state: State, private: Path) -> Path:
    target = Path(tempfile.mkdtemp(prefix="model-", dir=private))
    for name, *_ in state:
        shutil.copyfile(folder / name, target / name)
    return target


def remove_others(private: Path, kept: Path | None) -> None:
    """Workers that still map a removed file keep its content. Windows refuses, so that one goes next time."""
    for folder in private.glob("model-*"):
        if folder != kept:
            shutil.rmtree(folder, ignore_errors=True)
