"""Tags: any number of values in a row, pooled into one embedding."""

from typing import Any

import numpy as np
import pyarrow as pa

from deepcross.data.batch import Batch
from deepcross.data.cells import Spans, as_text, id_spans, joined, split, trimmed, true_at
from deepcross.data.roles import Role
from deepcross.features.base import Builder, Feature, Input
from deepcross.features.category import Category
from deepcross.features.index import ABSENT
from deepcross.features.vocabulary import Vocabulary
from deepcross.kernels import Codes, Mask


class Bag(Feature, kw_only=True):
    vocabulary: Vocabulary

    def tokens(self, batch: Batch) -> tuple[Codes, Spans]:
        """Each row's offset into the tokens, and the tokens."""
        raise NotImplementedError

    def parse(self, batch: Batch, learn: bool) -> pa.Array:
        offsets, spans = self.tokens(batch)
        return pa.ListArray.from_arrays(offsets, self.vocabulary.add(spans) if learn else self.vocabulary.find(spans))

    def settle(self, parsed: pa.Array) -> pa.Array:
        offsets, codes = unpack(parsed)
        return pa.ListArray.from_arrays(offsets, self.vocabulary.settle(codes))

    def tally(self, parsed: pa.Array) -> None:
        self.vocabulary.tally(unpack(parsed)[1])

    def inputs(self) -> list[Input]:
        return [Input(self.name, "bag", vocabulary=self.vocabulary)]

    def encode(self, parsed: pa.Array) -> list[Any]:
        offsets, codes = unpack(parsed)
        return [(offsets, self.vocabulary.rows.take(codes))]

    def unknown(self, parsed: pa.Array) -> tuple[int, int]:
        codes = unpack(parsed)[1]
        return int((codes == ABSENT).sum()), len(codes)


class Tags(Bag, kw_only=True):
    delimiter: str

    def tokens(self, batch: Batch) -> tuple[Codes, Spans]:
        offsets, items = _items(batch, self.column, self.delimiter)
        data, starts, ends = id_spans(items)
        filled = ends > starts
        return _offsets_among(filled, offsets), Spans(data, starts[filled], ends[filled])


class WholeTags(Category, kw_only=True):
    """A row's tags as one value to count, which is the same for a list and for any way of writing it."""

    delimiter: str

    def values(self, batch: Batch) -> pa.Array:
        offsets, items = _items(batch, self.column, self.delimiter)
        items = trimmed(items)
        return joined(pa.ListArray.from_arrays(_offsets_among(true_at(items.is_valid()), offsets), items.drop_null()))


def _items(batch: Batch, column: str, delimiter: str) -> tuple[Codes, pa.Array]:
    def parse(cells: pa.Array) -> tuple[Codes, pa.Array]:
        offsets, items = split(cells, delimiter)
        return offsets, as_text(items)

    return batch.read_once(column, "tags", parse)


def _offsets_among(kept: Mask, offsets: Codes) -> Codes:
    return np.concatenate([[0], np.cumsum(kept)]).astype(np.int32).take(offsets)


def unpack(lists: pa.Array) -> tuple[Codes, Codes]:
    """The offsets, from zero, and the items of a list array that may be a slice."""
    offsets = lists.offsets.to_numpy()
    return offsets - offsets[0], lists.flatten().to_numpy()


def build(role: Role, builder: Builder) -> list[Feature]:
    tags = Tags(name=role.column, column=role.column, vocabulary=builder.vocabulary(role), delimiter=role.delimiter)
    if not builder.settings.counts:
        return [tags]
    name = f"{role.column}:whole"
    vocabulary = builder.vocabulary(role, name)
    whole = WholeTags(name=name, column=role.column, vocabulary=vocabulary, embedded=False, delimiter=role.delimiter)
    return [tags, whole]
