"""Categories and ids: one value in a row."""

from typing import Any

import numpy as np
import pyarrow as pa

from deepcross.data.batch import Batch
from deepcross.data.cells import id_spans, joined, plain
from deepcross.data.roles import Role
from deepcross.features.base import Builder, Feature, Input, Key
from deepcross.features.index import ABSENT
from deepcross.features.vocabulary import Vocabulary
from deepcross.kernels import Codes


class Category(Feature, kw_only=True):
    vocabulary: Vocabulary
    embedded: bool = True
    counted: bool = True

    def values(self, batch: Batch) -> pa.Array:
        """The cells to treat as ids. Subclasses derive them."""
        return batch.read(self.column, lambda cells: joined(plain(cells)))

    def parse(self, batch: Batch, learn: bool) -> pa.Array:
        spans = id_spans(self.values(batch))
        return pa.array(self.vocabulary.add(spans) if learn else self.vocabulary.find(spans))

    def settle(self, parsed: pa.Array) -> pa.Array:
        return pa.array(self.vocabulary.settle(self.codes(parsed)))

    def tally(self, parsed: pa.Array) -> None:
        self.vocabulary.tally(self.codes(parsed))

    def inputs(self) -> list[Input]:
        return [Input(self.name, "id", vocabulary=self.vocabulary)] if self.embedded else []

    def encode(self, parsed: pa.Array) -> list[Any]:
        return [self.vocabulary.rows.take(self.codes(parsed))] if self.embedded else []

    def key(self) -> Key | None:
        return Key(self.name, self.column, "always" if self.counted else "on trial", self.vocabulary.floor)

    def codes(self, parsed: pa.Array) -> Codes:
        return np.asarray(parsed.to_numpy())

    def unknown(self, parsed: pa.Array) -> tuple[int, int] | None:
        return (int((self.codes(parsed) == ABSENT).sum()), len(parsed)) if self.embedded else None


def build(role: Role, builder: Builder) -> list[Feature]:
    return [Category(name=role.column, column=role.column, vocabulary=builder.vocabulary(role))]


def whole_cell(role: Role, builder: Builder) -> list[Feature]:
    """A text as one value, so that it can be counted."""
    if not builder.settings.counts:
        return []
    name = f"{role.column}:whole"
    return [Category(name=name, column=role.column, vocabulary=builder.vocabulary(role, name), embedded=False)]
