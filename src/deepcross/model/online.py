"""The logits of a few rows, with as little as possible spent on each call."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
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
from deepcross.features.online.request import Request
from deepcross.kernels import Floats, Longs
from deepcross.model.quick import QuickScorer
from deepcross.model.request import Row, as_batch, flattened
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
        self.network = (
            scorer.logits if scorer.in_bfloat16 or scorer.device.type != "cpu" else QuickScorer(scorer).logits
        )

    def logits(self, rows: Sequence[Row], context: Row | None) -> tuple[Floats, Longs]:
        """The logits and the tally of at least one row."""
        request = flattened(rows, context, self._columns)
        if len(rows) <= _SLICE:
            return self._slice_logits(request, 0)
        parts = [self._slice_logits(request.slice(start, _SLICE), start) for start in range(0, len(rows), _SLICE)]
        return np.concatenate([logits for logits, _ in parts]), np.sum([tally for _, tally in parts], 0)

    def batch_logits(self, batch: Batch) -> Floats:
        """Of a batch that `is_small`."""
        rows = zip(*(_values(batch.columns[column]) for column in self._columns), strict=True)
        request = Request((), self._columns, list(chain.from_iterable(rows)), len(batch))
        return self.network(self._encoder.encode(request, lambda _: batch)[0])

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
        places = dict(zip(types, range(len(types)), strict=True))
        cells = frame.to_numpy(object)[:, [places[column] for column in self._columns]].ravel().tolist()
        request, batch = Request((), self._columns, cells, len(frame)), cache(read)
        return self.network(self._encoder.encode(request, lambda _: batch())[0])

    def _slice_logits(self, request: Request, start: int) -> tuple[Floats, Longs]:
        def general(names: list[str]) -> Batch:
            columns = {name: request.column(name) * (1 if name in request.own else request.size) for name in names}
            return as_batch(columns, start, self._reading)

        rows, tally = self._encoder.encode(request, general)
        return self.network(rows), tally


def is_small_pandas(data: Any) -> bool:
    """Turning one into Arrow takes far longer than scoring it."""
    return hasattr(data, "iloc") and data.ndim == 2 and 0 < len(data) <= _SMALL


def is_small(batch: Batch) -> bool:
    """Whether it is quicker to encode as Python values, which have no decimal commas."""
    return len(batch) <= _SMALL and batch.spelling.decimal != ","


def _values(cells: pa.Array) -> Sequence[Any]:
    kind = cells.type.value_type if is_list(cells) or pa.types.is_dictionary(cells.type) else cells.type
    return cells.to_pylist() if kind in _PLAIN_TYPES or pa.types.is_integer(kind) else [NOT_PLAIN] * len(cells)
