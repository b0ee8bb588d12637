"""From a request's rows to their probabilities: at once, together with other requests, or on a thread."""

import asyncio
import math
from concurrent.futures import Executor
from contextlib import suppress

import numpy as np

from deepcross.deploy.server.http import Refusal
from deepcross.deploy.server.metrics import Metrics
from deepcross.deploy.server.rows import Row
from deepcross.deploy.server.served import Served
from deepcross.kernels import Doubles, Longs

# Up to this size, handing a request to a thread costs more than the other requests lose by waiting for it.
_INLINE_ROWS = 256
_SHARING_ROWS = 8
_PLAIN = frozenset((str, int, type(None)))
_PLAIN_NUMBER = _PLAIN | {float}


class _Batch:
    """The rows of the requests that arrived in one turn of the event loop."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.requests = 0
        self.probability: Doubles | None = None


class Scoring:
    def __init__(self, served: Served, metrics: Metrics, pool: Executor, batching: bool) -> None:
        self._answer, self._metrics, self._pool, self._batching = served.answer, metrics, pool, batching
        self._places, roles = metrics.places(served.contract), served.contract.roles
        self._numbers = [column for column, role in roles.items() if role.kind == "number"]
        self._others = [column for column, role in roles.items() if role.kind != "number"]
        self._open = _Batch()

    async def score(self, rows: list[Row], context: Row | None, large: bool) -> Doubles:
        if large or len(rows) > _INLINE_ROWS:
            answer = await asyncio.get_running_loop().run_in_executor(self._pool, self._answer, rows, context)
            return self._recorded(*answer)
        if self._batching and not context and len(rows) <= _SHARING_ROWS and all(map(self._can_share, rows)):
            batch, start = self._open, len(self._open.rows)
            batch.rows += rows
            batch.requests += 1
            await asyncio.sleep(0)  # Requests that are already here join in. None is waited for.
            if batch is self._open:
                self._close(batch)
            if batch.probability is not None:
                return batch.probability[start : start + len(rows)]
        return self._recorded(*self._answer(rows, context))

    def _can_share(self, row: Row) -> bool:
        """Other requests' rows would hide an absent column, and a column of mixed types may be respelled as text."""
        try:
            numbers, others = map(row.__getitem__, self._numbers), map(row.__getitem__, self._others)
            return _PLAIN_NUMBER.issuperset(map(type, numbers)) and _PLAIN.issuperset(map(type, others))
        except KeyError:
            return False

    def _close(self, batch: _Batch) -> None:
        self._open = _Batch()
        if batch.requests > 1:
            with suppress(Exception):  # Then each request is scored alone, and only the one at fault fails.
                batch.probability = self._recorded(*self._answer(batch.rows, None))

    def _recorded(self, probability: Doubles, tally: Longs) -> Doubles:
        if not math.isfinite(probability.item() if probability.size == 1 else probability.sum()):
            row = np.argwhere(~np.isfinite(probability))[0, 0] + 1
            raise Refusal(422, f"The request, row {row}: the model has no score for these values.")
        self._metrics.record_scores(probability, tally, self._places)
        return probability
