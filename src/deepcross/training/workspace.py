"""Where parsed and encoded rows go: a scratch folder that goes with the run, and a cache that stays."""

import hashlib
import shutil
from pathlib import Path

import msgspec

from deepcross import __version__
from deepcross.config import Settings
from deepcross.data.source import Data, Source
from deepcross.errors import InputError
from deepcross.team import Team
from deepcross.training import pretrained


def require_space(folder: Path, needed: float) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"The encoded rows need at least {needed / 1e6:,.0f} MB in {folder.parent}, which has "
            f"{free / 1e6:,.0f} MB free. Free some space, or choose another place with --scratch, --cache or TMPDIR."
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
