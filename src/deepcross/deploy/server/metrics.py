"""Prometheus metrics.

Each worker adds to its own row of arrays that all of them map. A request costs a few additions, with no lock or
label look-up, and whichever worker is scraped has the exact totals.
"""

import mmap
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, InfoMetricFamily, Metric

from deepcross.deploy.server.http import Reply
from deepcross.deploy.server.served import Contract
from deepcross.kernels import Doubles, Longs

ROUTES = ("predict", "rank", "infer", "other")
EVENTS = {
    "model_swaps": "New models that were switched to.",
    "model_refusals": "New models that were damaged or did not suit the clients.",
    "worker_restarts": "Workers that ended and were replaced.",
}
_CELLS = {
    "column_values": "Values scored, by column.",
    "column_unknown": "Values that training never saw, by column.",
    "column_missing": "Missing values, by column.",
}
_STATUSES = 600
_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)
_SCORES = (0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_SUM = -1  # A histogram is its buckets, the one for all that is larger, and the sum.


def _shared(path: Path, dtype: type, *shape: int) -> NDArray[Any]:
    """Zeros at first, and the same memory in every process."""
    with path.open("a+b") as file:
        file.truncate(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        return np.frombuffer(mmap.mmap(file.fileno(), 0), dtype).reshape(shape)


class Events:
    """What the supervisor counts."""

    def __init__(self, folder: Path) -> None:
        self.counts = _shared(folder / "events", np.int64, len(EVENTS))

    def add(self, event: str) -> None:
        self.counts[list(EVENTS).index(event)] += 1


class Metrics:
    """One worker's view. Only its event loop may record."""

    def __init__(self, folder: Path, first: Contract, worker: int, workers: int) -> None:
        self._columns = list(first.roles)
        self._classes = first.classes if first.several_classes else first.classes[1:]
        self._events = Events(folder)
        self._requests = _shared(folder / "requests", np.int64, workers, len(ROUTES), _STATUSES)
        self._seconds = _shared(folder / "seconds", np.float64, workers, len(ROUTES), len(_SECONDS) + 2)
        self._scores = _shared(folder / "scores", np.float64, workers, len(self._classes), len(_SCORES) + 2)
        self._cells = _shared(folder / "cells", np.int64, workers, len(_CELLS), len(self._columns))
        # A memoryview's elements are several times cheaper to reach than an array's.
        self._own_routes = {
            route: (self._requests[worker, at].data, self._seconds[worker, at].data) for at, route in enumerate(ROUTES)
        }
        self._own_scores, self._own_cells = self._scores[worker], self._cells[worker]
        self._own_clicks = self._own_scores[0].data

    def places(self, contract: Contract) -> list[int] | None:
        """Where a model's columns are among the first model's, unless they are the same."""
        return None if list(contract.roles) == self._columns else [self._columns.index(c) for c in contract.roles]

    def record_request(self, route: str, status: int, seconds: float) -> None:
        requests, histogram = self._own_routes[route]
        requests[status] += 1
        histogram[bisect_left(_SECONDS, seconds)] += 1
        histogram[_SUM] += seconds

    def record_scores(self, probability: Doubles, tally: Longs, places: list[int] | None) -> None:
        if places is None:
            self._own_cells += tally
        else:
            self._own_cells[:, places] += tally
        if probability.size == 1:
            score = probability.item()
            self._own_clicks[bisect_left(_SCORES, score)] += 1
            self._own_clicks[_SUM] += score
            return
        for histogram, scores in zip(self._own_scores, probability.reshape(-1, len(self._classes)).T, strict=True):
            histogram[:_SUM] += np.bincount(np.searchsorted(_SCORES, scores), minlength=len(_SCORES) + 1)
            histogram[_SUM] += scores.sum()

    def expose(self, name: str, version: str) -> Reply:
        registry = CollectorRegistry()
        model = InfoMetricFamily("deepcross_model", "The model being served.", {"name": name, "version": version})
        registry.register(_Collected([model, *self._families()]))
        return generate_latest(registry), ((b"content-type", b"text/plain; version=0.0.4; charset=utf-8"),)

    def _families(self) -> Iterator[Metric]:
        requests = CounterMetricFamily("deepcross_requests", "Requests answered.", labels=["route", "status"])
        for route, counts in zip(ROUTES, self._requests.sum(0), strict=True):
            for status in sorted({200, 400, 500, *np.flatnonzero(counts).tolist()}):
                requests.add_metric([route, str(status)], counts[status])
        yield requests
        text = "From a request's headers to its answer."
        yield _histograms("deepcross_request_duration_seconds", text, "route", ROUTES, _SECONDS, self._seconds)
        yield _histograms("deepcross_score", "Probabilities given.", "class", self._classes, _SCORES, self._scores)
        for (name, text), counts in zip(_CELLS.items(), self._cells.sum(0), strict=True):
            cells = CounterMetricFamily(f"deepcross_{name}", text, labels=["column"])
            for column, count in zip(self._columns, counts, strict=True):
                cells.add_metric([column], count)
            yield cells
        for (name, text), count in zip(EVENTS.items(), self._events.counts, strict=True):
            yield CounterMetricFamily(f"deepcross_{name}", text, count)


class _Collected:
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def _histograms(
    name: str, text: str, label: str, values: Sequence[str], edges: Sequence[float], by_worker: Doubles
) -> Metric:
    family = HistogramMetricFamily(name, text, labels=[label])
    for value, histogram in zip(values, by_worker.sum(0), strict=True):
        buckets = zip([*map(str, edges), "+Inf"], histogram[:_SUM].cumsum(), strict=True)
        family.add_metric([value], list(buckets), histogram[_SUM])
    return family
