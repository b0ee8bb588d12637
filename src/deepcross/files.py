"""Writing that leaves either the whole result or nothing."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deepcross.errors import InputError

PathLike = str | os.PathLike[str]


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
