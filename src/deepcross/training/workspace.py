"""Where parsed and encoded rows go: a scratch folder that goes with the run, and a cache that stays."""

import hashlib
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock

from deepcross import __version__
from deepcross.config import Settings
from deepcross.data.source import Data, Source
from deepcross.errors import InputError
from deepcross.files import PathLike
from deepcross.team import Team
from deepcross.training import pretrained

_PREFIX = "deepcross-scratch-"


@contextmanager
def scratch_folder(parent: PathLike | None) -> Iterator[Path]:
    """A new folder, which is removed afterwards. It first clears away those of runs that were killed."""
    home = Path(parent or tempfile.gettempdir()).expanduser()
    try:
        home.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=home))
    except OSError as error:
        raise InputError(f"Cannot write in {home}: {error.strerror}. Choose another place with --scratch.") from error
    try:
        with FileLock(folder / "lock"):
            for other in home.glob(f"{_PREFIX}*"):
                # A lock says nothing to another machine, and a folder without its owner is only just being made.
                with suppress(OSError):
                    if (other / "owner").read_text() == socket.gethostname():
                        with FileLock(other / "lock", timeout=0):
                            shutil.rmtree(other)
            (folder / "owner").write_text(socket.gethostname())
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def require_space(folder: Path, needed: float) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"The encoded rows need at least {needed / 1e6:,.0f} MB in {folder.parent}, which has "
            f"{free / 1e6:,.0f} MB free. Free some space, or choose another place with --scratch or --cache."
        )


def cache_key(data: Data, valid: Data | None, settings: Settings, team: Team) -> str:
    """A name for everything that the prepared rows depend on. The network and its training are not among it."""
    training = settings.training
    sources = [data, valid, *pretrained.files(settings.features).values()]
    key = [
        [__version__, team.rank, team.size, training.seed, training.holdout, training.split_by],
        [settings.reading, settings.target, settings.roles, settings.features],
        [None if source is None else Source(source, settings.reading, ()).fingerprint() for source in sources],
    ]
    return hashlib.sha256(msgspec.json.encode(key)).hexdigest()[:24]
