"""The logits of a few rows, with as little as possible spent on each call."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from deepcross.config import Reading
from deepcross.data.batch import Batch
from deepcross.data.cells import is_list
from deepcross.features.encoder import Encoder
from deepcross.features.number import Number
from deepcross.features.online.encoder import OnlineEncoder
from deepcross.features.online.packed import NOT_PLAIN
from deepcross.kernels import Floats, Longs
from deepcross.model.quick import QuickScorer
from deepcross.model.request import Columns, Row, as_batch, by_column
from deepcross.model.scorer import Scorer

_SLICE = 512
_SMALL = 128
_PLAIN_TYPES = {pa.string(), pa.large_string(), pa.string_view(), pa.float64(), pa.bool_(), pa.null()}


class Online:
    """Threads may share it."""

    def __init__(self, encoder: Encoder, scorer: Scorer, reading: Reading) -> None:
        self._encoder, self._columns = OnlineEncoder(encoder), tuple(encoder.columns)
        self._numbers = {feature.column for feature in encoder.features if type(feature) is Number}
        self._reading = Reading(decimal=reading.decimal, date_order=reading.date_order)
        self._network = (
            scorer.logits if scorer.in_bfloat16 or scorer.device.type != "cpu" else QuickScorer(scorer).logits
        )

    def logits(self, rows: Sequence[Row], context: Row | None) -> tuple[Floats, Longs]:
        """The logits and the tally of at least one row."""
        columns = by_column(rows, context, self._columns)
        if len(rows) <= _SLICE:
            return self._slice_logits(columns, 0, len(rows))
        parts = []
        for start in range(0, len(rows), _SLICE):
            part = {name: cells[start : start + _SLICE] or cells for name, cells in columns.items()}
            parts.append(self._slice_logits(part, start, min(_SLICE, len(rows) - start)))
        return np.concatenate([logits for logits, _ in parts]), np.sum([tally for _, tally in parts], 0)

    def batch_logits(self, batch: Batch) -> Floats:
        """Of a batch that `is_small`."""
        columns = {name: _values(cells) for name, cells in batch.columns.items()}
        return self._network(self._encoder.encode(columns, len(batch), lambda _: batch)[0])

    def pandas_logits(self, frame: Any, read: Callable[[], Batch]) -> Floats | None:
        """Of a frame that `is_small_pandas`, if its values can be taken as they are. `read` gives it as a batch."""
        types = dict(zip(frame.columns, frame.dtypes, strict=True))
        if len(types) < frame.shape[1] or not all(column in types for column in self._columns):
            return None
        # Numbers as text may be proved to have decimal commas, and a narrow float is spelled with fewer digits.
        kinds = [(column in self._numbers, types[column]) for column in self._columns]
        if any(
            (number and t.kind not in "biuf") or (t.kind == "f" and getattr(t, "itemsize", 0) < 8)
            for number, t in kinds
        ):
            return None
        columns, batch = dict(zip(types, frame.to_numpy(object).T.tolist(), strict=True)), cache(read)
        return self._network(self._encoder.encode(columns, len(frame), lambda _: batch())[0])

    def _slice_logits(self, columns: Columns, start: int, size: int) -> tuple[Floats, Longs]:
        def general(names: list[str]) -> Batch:
            cells = {name: list(columns[name]) * (size // len(columns[name])) for name in names}
            return as_batch(cells, start, self._reading)

        rows, tally = self._encoder.encode(columns, size, general)
        return self._network(rows), tally


def is_small_pandas(data: Any) -> bool:
    """Turning one into Arrow takes far longer than scoring it."""
    return hasattr(data, "iloc") and data.ndim == 2 and 0 < len(data) <= _SMALL


def is_small(batch: Batch) -> bool:
    """Whether it is quicker to encode as Python values, which have no decimal commas."""
    return len(batch) <= _SMALL and batch.spelling.decimal != ","


def _values(cells: pa.Array) -> Sequence[Any]:
    kind = cells.type.value_type if is_list(cells) or pa.types.is_dictionary(cells.type) else cells.type
    return cells.to_pylist() if kind in _PLAIN_TYPES or pa.types.is_integer(kind) else NOT_PLAIN
