"""Writing that leaves either the whole result or nothing."""

import os
import re
import secrets
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from deepcross.errors import InputError

PathLike = str | os.PathLike[str]
_PREFIX = "deepcross-scratch-"


def local_path(path: PathLike) -> Path:
    """Refuses a URI, which as a path would make a folder called `s3:`."""
    steps = [step for step in (Path(path), *Path(path).parents) if re.fullmatch(r"[a-z][a-z\d+]+:", step.name)]
    if not all(step.exists() for step in steps):
        raise InputError(f"Cannot write to a {steps[-1].name}// URI. Write to a local path, then copy it there.")
    return Path(path)


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """A new folder on the target's file system, from which a rename is atomic. It is removed afterwards."""
    folder = local_path(target).parent / f".{target.name}.{secrets.token_hex(4)}.tmp"
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}. Choose another place.") from error
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A path to write, which takes the place of `path` if the block succeeds."""
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if Path(path).exists() and not Path(path).is_file():  # A pipe or a device must not be replaced.
        yield Path(path)
        return
    target = Path(path).resolve()
    with scratch_beside(target) as folder:
        yield folder / target.name
        move(folder / target.name, target)


def move(source: Path, target: Path) -> None:
    """Rename a file once its bytes are on the disk, keeping the permissions of the file that it replaces."""
    with source.open("rb+") as file:
        os.fsync(file.fileno())
    if target.exists():
        shutil.copymode(target, source)
    source.replace(target)


@contextmanager
def scratch_folder(parent: PathLike | None = None) -> Iterator[Path]:
    """A private folder, which is removed afterwards. It first clears away those of runs that were killed."""
    from filelock import FileLock

    home = local_path(parent or tempfile.gettempdir()).expanduser()
    try:
        home.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=home))
    except OSError as error:
        raise InputError(f"Cannot write in {home}: {error.strerror}. Choose another place.") from error
    try:
        with FileLock(folder / "lock"):
            for other in home.glob(f"{_PREFIX}*"):
                # A lock says nothing to another machine, and a folder without its owner is only just being made.
                with suppress(OSError):
                    if not other.is_symlink() and (other / "owner").read_text("utf-8") == socket.gethostname():
                        with FileLock(other / "lock", timeout=0):
                            shutil.rmtree(other, ignore_errors=True)  # Windows keeps the open lock.
            (folder / "owner").write_text(socket.gethostname(), "utf-8")
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
