"""Private copies of the model folder.

Workers map a copy, never the user's files: a mapped file that is cut short kills the process, and one that is
overwritten changes the scores. A copy is also what the checksums were tested on, whatever happens to the folder.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from deepcross.model.storage import MANIFEST

State = tuple[tuple[str, int, int, int, int], ...]
_PREFIX = "deepcross-serve-"
_LOCK = ".deepcross-serve.lock"


@contextmanager
def private_folder() -> Iterator[Path]:
    """A folder that only this user can read. Those that killed servers left behind are removed."""
    for lock in list(Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_LOCK}")):
        # A folder with no copy yet may be that of a server which is about to take its lock.
        if not lock.parent.is_symlink() and any(lock.parent.glob("model-*")):
            with suppress(OSError), FileLock(lock, blocking=False):
                shutil.rmtree(lock.parent)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as folder,
        FileLock(Path(folder, _LOCK)),
    ):
        yield Path(folder)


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
