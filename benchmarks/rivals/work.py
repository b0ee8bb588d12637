"""The work that every contender does: the columns, and the networks that a settings file may name."""

import sys
import tomllib
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

NUMBERS = [f"I{number}" for number in range(1, 14)]
CATEGORIES = [f"C{number}" for number in range(1, 27)]
# A file must spell these out, because deepcross's defaults do more than the peers can.
_SAME_WORK = {"counts": False, "numbers": "log", "dropout": 0.0, "weight_averaging": False, "row_l2": 0.0}
_OPTIONAL = {"structure": "parallel", "embedding": "lookup", "epochs": 1, "early_stopping": False}
_SHAPES = {
    "dcn": {"cross_layers", "hidden"},
    "dcn-v2": {"cross_layers", "hidden"},
    "deep-crossing": {"residual_units"},
}


class Work(NamedTuple):
    name: str
    embedding_dim: int
    batch_size: int
    min_count: int
    cross_layers: int = 0
    hidden: tuple[int, ...] = ()
    residual_units: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        return len(CATEGORIES) * self.embedding_dim + len(NUMBERS)

    @property
    def operations(self) -> int:
        """Six a row for each dense weight in the network's formula. Padding and biases do not count."""
        inner = sum(2 * self.width * units for units in self.residual_units)
        deep = sum(a * b for a, b in pairwise([self.width, *self.hidden, 1])) if self.hidden else 0
        cross = self.cross_layers * self.width * (self.width if self.name == "dcn-v2" else 1)
        return 6 * (inner + deep + cross + self.width)


def read(config: Path) -> Work:
    """Refuses a file whose work the peers would not match."""
    keys = {key: value for section in tomllib.loads(config.read_text()).values() for key, value in section.items()}
    if keys.get("name") not in _SHAPES:
        sys.exit(f"{config}: the network's name must be one of {', '.join(_SHAPES)}.")
    keys = _OPTIONAL | keys
    for key, value in (_SAME_WORK | _OPTIONAL).items():
        if keys.pop(key, None) != value:
            sys.exit(f"{config}: for the peers to do the same work, {key} must be {str(value).lower()}.")
    if odd := keys.keys() ^ {"name", "embedding_dim", "batch_size", "min_count", *_SHAPES[keys["name"]]}:
        sys.exit(f"{config}: for the peers to do the same work, {'remove' if min(odd) in keys else 'set'} {min(odd)}.")
    return Work(**{key: tuple(value) if isinstance(value, list) else value for key, value in keys.items()})
