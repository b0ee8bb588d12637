"""Tags: any number of values in a row, pooled into one embedding."""

from typing import Any

import numpy as np
import pyarrow as pa

from deepcross.data.batch import Batch
from deepcross.data.cells import Spans, id_spans, split
from deepcross.data.roles import Role
from deepcross.features.base import Builder, Feature, Input
from deepcross.features.category import whole_cell
from deepcross.features.index import ABSENT
from deepcross.features.vocabulary import Vocabulary
from deepcross.kernels import Codes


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
        def parse(cells: pa.Array) -> tuple[Codes, Spans]:
            offsets, items = split(cells, self.delimiter)
            data, starts, ends = id_spans(items)
            filled = ends > starts
            before = np.concatenate([[0], np.cumsum(filled)]).astype(np.int32)
            return before[offsets], Spans(data, starts[filled], ends[filled])

        return batch.read(self.column, parse)


def unpack(lists: pa.Array) -> tuple[Codes, Codes]:
    """The offsets, from zero, and the items of a list array that may be a slice."""
    offsets = lists.offsets.to_numpy()
    return offsets - offsets[0], lists.flatten().to_numpy()


def build(role: Role, builder: Builder) -> list[Feature]:
    tags = Tags(name=role.column, column=role.column, vocabulary=builder.vocabulary(role), delimiter=role.delimiter)
    return [tags, *whole_cell(role, builder)]
