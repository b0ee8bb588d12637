"""A log that is ready to learn from. With a cache, it is stored and opened again."""

import logging
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from deepcross.config import Reading
from deepcross.data.labels import Labels
from deepcross.data.roles import Role
from deepcross.errors import InputError
from deepcross.features.encoder import Encoder
from deepcross.model import storage
from deepcross.training.cache import Extent

log = logging.getLogger(__name__)

_FORMAT = storage.Format("cache", 1)
TRAIN, VALID, HELD, _ABOUT = "train.arrow", "valid.arrow", "held", "about"


class Prepared(msgspec.Struct, kw_only=True):
    """Its rows are the files `TRAIN` and `VALID` in its folder, and the held-out ones a spool in `HELD`."""

    reading: Reading
    roles: list[Role]
    labels: Labels
    encoder: Encoder
    rows: int
    """All of the log's rows."""
    counted_rows: int
    """Those that the statistics come from."""
    weight_unit: float
    prior: list[float]
    split: str
    crosses: list[str]
    signatures: list[int]
    warnings: list[str]
    train: Extent
    valid: Extent | None
    digests: dict[str, str] = {}

    def store(self, folder: Path, home: Path) -> None:
        """Move the folder to its place in a cache, whole."""
        self.digests = _digests(folder)
        storage.write(self, folder / _ABOUT, _FORMAT)
        with suppress(OSError):  # Another run has just stored the same.
            folder.rename(home)

    @classmethod
    def open(cls, home: Path) -> "Prepared | None":
        if not home.exists():
            return None
        with suppress(InputError):
            if (found := storage.read(home / _ABOUT, cls, _FORMAT)).digests == _digests(home):
                return found
        log.warning("The cache %s is damaged, so the log is read again.", home)
        shutil.rmtree(home)
        return None


def _digests(folder: Path) -> dict[str, str]:
    """The kernels take the cached ids on trust."""
    return {file.relative_to(folder).as_posix(): storage.digest_of(file) for file in folder.rglob("*.arrow")}
