"""What every kind of feature does. A column becomes one or more features."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec
import pyarrow as pa

from deepcross.config import Features
from deepcross.data.batch import Batch
from deepcross.data.roles import Role
from deepcross.features.vocabulary import Vocabulary
from deepcross.kernels import Codes, Floats


class Input(NamedTuple):
    """One block of the network's input, and the form in which `Feature.encode` gives it.

    - `id`: an embedding row for each row of data, int32 `[n]`
    - `bag`: any number of embedding rows, as offsets `[n + 1]` and rows
    - `piecewise`: a position among `size` quantiles, float `[n]`, or -1 if missing
    - `floats`: `size` numbers, used as they are, float `[n, size]`
    """

    name: str
    form: Literal["id", "bag", "piecewise", "floats"]
    size: int = 0
    vocabulary: Vocabulary | None = None


class Key(NamedTuple):
    """A discrete view of a feature, which can be counted and crossed."""

    name: str
    column: str
    use: Literal["always", "on trial", "flag", "range"]
    """A key on trial is counted only if the search finds a use for it. A flag or a range of a quantity only ever
    refines another key: a network crosses numbers better than a grid of counts does."""
    floor: int = 1


class Feature(msgspec.Struct, tag=True, kw_only=True):
    """Turns cells into inputs in two steps, so that text is parsed only once.

    `parse` needs no statistics, and its compact result is what training keeps on disk. `encode` applies
    the statistics. Scoring runs the same two steps. A feature's fields are saved with the model.
    """

    name: str
    column: str

    @property
    def columns(self) -> list[str]:
        return [self.column]

    def parse(self, batch: Batch, learn: bool) -> pa.Array:
        """With `learn`, the batch is training data, and vocabularies grow."""
        raise NotImplementedError

    def settle(self, parsed: pa.Array) -> pa.Array:
        """What `parse` with `learn` would have given, had it known the whole log."""
        return parsed

    def tally(self, parsed: pa.Array) -> None:
        """Sees every training row once."""

    def digest(self) -> pa.Array | None:
        """A few parsed values that teach another worker's `tally` all that this one learned, bar the vocabulary."""
        return None

    def fit(self, sample: pa.Array) -> None:
        """Sees a random sample of the training rows, after `tally`."""

    def review(self, sample: pa.RecordBatch, mass: Floats) -> None:
        """Sees all features of that sample, and each row's weight in each class, to decide whether to take part."""

    def check(self) -> None:
        """Raise ValueError if the fields, as they were loaded, cannot have come from training."""

    def inputs(self) -> list[Input]:
        raise NotImplementedError

    def encode(self, parsed: pa.Array) -> list[Any]:
        """An array for each of `inputs`."""
        raise NotImplementedError

    def key(self) -> Key | None:
        return None

    def codes(self, parsed: pa.Array) -> Codes:
        """The value of `key` in each row, or -1 for one never seen."""
        raise NotImplementedError

    def unknown(self, parsed: pa.Array) -> tuple[int, int] | None:
        """How many values were never seen in training, and out of how many."""
        return None


@dataclass
class Builder:
    """What a kind of column needs to make its features."""

    settings: Features
    hashed: set[str]
    shared: dict[str, str]
    """The name of the table of each column that shares one."""
    vocabularies: dict[str, Vocabulary] = field(default_factory=dict)

    def vocabulary(self, role: Role, name: str | None = None) -> Vocabulary:
        """The column's main vocabulary, or with a `name` a further one."""
        buckets = self.settings.hash_buckets if name is None and role.column in self.hashed else 0
        name = name or self.shared.get(role.column, role.column)
        return self.vocabularies.setdefault(name, Vocabulary(name, self.settings.max_tracked, buckets))
