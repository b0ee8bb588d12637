"""Confidence intervals from influence functions: how far each row moves a metric. For AUC that is DeLong's method.

A difference between two models on the same rows has the difference of their influences, and a cluster of rows has
the sum of its rows', so one method gives plain, paired and clustered intervals.
"""

import math
from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from deepcross.analysis.metrics import Metrics, class_totals, row_losses
from deepcross.analysis.scores import BLOCK_ROWS, Array, Scores, run_starts, sorted_blocks
from deepcross.errors import InputError

Influences = Iterator[tuple[Array, Array]]
"""Blocks of row numbers, and those rows' influences."""


class Estimate(msgspec.Struct):
    """A value and its confidence interval, which is None if there are too few rows or groups for one."""

    value: float
    low: float | None
    high: float | None

    def span(self) -> str:
        return "no interval" if self.low is None else f"{self.low:.4f} to {self.high:.4f}"


class Clusters:
    """The independent units of some rows: their groups, or without `groups` the rows themselves."""

    def __init__(self, weight: Array, groups: Array | None = None, confidence: float = 0.95) -> None:
        self._groups, self._total = groups, float(weight.sum(dtype=np.float64))
        self._sizes = self._sums(weight)
        self.count = int(np.count_nonzero(self._sizes))
        self._quantile = math.nan
        if self.count > 1:
            # A few heavy units leave fewer degrees of freedom than their number suggests (Kish).
            effective = self._total**2 / sum(float(part @ part) for part in _blocks(self._sizes))
            self._quantile = student_quantile(check_confidence(confidence), max(effective - 1, 1))

    def estimate(self, value: float, influence: Array) -> Estimate:
        if self.count < 2:
            return Estimate(value, None, None)
        # A unit has pulled the metric towards itself by its share of the weight, which hides that much of its error.
        pairs = zip(_blocks(self._sums(influence)), _blocks(self._sizes), strict=True)
        variance = sum(float((part**2 / (1 - size / self._total).clip(1e-12)).sum()) for part, size in pairs)
        reach = self._quantile * math.sqrt(variance)
        return Estimate(value, value - reach, value + reach)

    def _sums(self, values: Array) -> Array:
        if self._groups is None:
            return values
        sums = np.zeros(int(self._groups.max()) + 1)
        for start, part in zip(range(0, len(values), BLOCK_ROWS), _blocks(values), strict=True):
            np.add.at(sums, self._groups[start : start + BLOCK_ROWS], part)
        return sums


def check_confidence(confidence: float) -> float:
    if not 0.5 <= confidence < 1:
        raise InputError(f"--confidence must be from 0.5 to below 1, such as 0.95, not {confidence}.")
    return confidence


def student_quantile(confidence: float, freedom: float) -> float:
    """The `t` that |T| stays within. With `t = sqrt(freedom) tan(a)`, `a` has the density `cos(a)^(freedom - 1)`."""
    edges = np.linspace(0, min(math.pi / 2, 10 / math.sqrt(freedom)), 4001)
    mass = np.append(0, np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1)))
    return math.sqrt(freedom) * math.tan(np.interp(confidence * mass[-1], mass, edges))


def estimates(scores: Scores, metrics: Metrics, clusters: Clusters) -> dict[str, Estimate]:
    """An interval for each of `metrics` that is defined and can have one."""
    found = {}
    for name in _INFLUENCES:
        if (value := getattr(metrics, name)) is not None:
            influence = np.zeros(scores.rows, np.float32)
            add_influence(influence, name, scores, value)
            found[name] = estimate = clusters.estimate(value, influence)
            if estimate.low is not None and estimate.high is not None:
                estimate.low = max(estimate.low, 0.0)
                estimate.high = min(estimate.high, 1.0 if name in _SHARES else math.inf)
    return found


def add_influence(out: Array, name: str, scores: Scores, value: float, sign: int = 1) -> None:
    """Add each row's influence on the metric of this name, which has this value, to `out`."""
    for rows, influence in _INFLUENCES[name](scores, value):
        out[rows] += sign * influence


def _blocks(values: Array) -> Iterator[Array]:
    return (values[start : start + BLOCK_ROWS].astype(np.float64) for start in range(0, len(values), BLOCK_ROWS))


def _ratio(
    scores: Scores, value: float, above: Callable[[Scores], Array], below: Callable[[Scores], Array | float] | None
) -> Influences:
    """Of a metric that is one weighted sum over another. Without `below` it is a weighted mean."""
    below = below or (lambda _: 1.0)
    total = sum((block.weight * below(block)).sum() for block in scores.blocks())
    for start, block in zip(range(0, scores.rows, BLOCK_ROWS), scores.blocks(), strict=True):
        rows = start + np.flatnonzero(scores.weight[start : start + BLOCK_ROWS])
        yield rows, block.weight * (above(block) - value * below(block)) / total


def _normalized_entropy(scores: Scores, value: float) -> Influences:
    totals = class_totals(scores)
    surprise = -np.log((totals / totals.sum()).clip(1e-300))

    def constant_loss(block: Scores) -> Array:
        # A share of clicks lies between the two classes.
        return np.asarray(np.interp(block.label, range(len(surprise)), surprise))

    return _ratio(scores, value, row_losses, constant_loss)


def _ascending(scores: Scores) -> Iterator[tuple[Array, Scores, Array, Array, Array]]:
    """Blocks by rising score: the rows, their scores, each one's run of ties, and the runs' positives and negatives."""
    for rows in sorted_blocks(scores.probability):
        if (block := scores.block(rows)).rows:
            starts = run_starts(block.probability)
            run = np.repeat(np.arange(len(starts)), np.diff(starts, append=block.rows))
            yield rows[scores.weight[rows] > 0], block, run, *block.sum_runs(starts)


def _auc(scores: Scores, value: float) -> Influences:
    negatives, positives = class_totals(scores)
    hits = misses = np.zeros(1)
    for rows, block, run, positive, negative in _ascending(scores):
        hits, misses = hits[-1] + positive.cumsum(), misses[-1] + negative.cumsum()
        as_click = ((misses - negative / 2) / negatives - value) / positives
        as_other = (1 - (hits - positive / 2) / positives - value) / negatives
        yield rows, block.weight * (block.label * as_click[run] + (1 - block.label) * as_other[run])


def _average_precision(scores: Scores, value: float) -> Influences:
    """A row brings its own precision if it is a click, and changes the precision at every click from its score down."""
    negatives, positives = class_totals(scores)
    hits = seen = gain = cost = np.zeros(1)
    for rows, block, run, positive, negative in _ascending(scores):
        weight = positive + negative
        hits, seen = hits[-1] + positive.cumsum(), seen[-1] + weight.cumsum()
        above = (positives + negatives - seen).clip(0) + weight
        precision = ((positives - hits).clip(0) + positive) / above
        gain, cost = gain[-1] + (positive / above).cumsum(), cost[-1] + (positive * precision / above).cumsum()
        yield rows, block.weight * (block.label * (precision - value + gain)[run] - cost[run]) / positives


_SHARES = ("auc", "pr_auc", "accuracy", "click_rate")
_INFLUENCES: dict[str, Callable[[Scores, float], Influences]] = {
    "auc": _auc,
    "log_loss": lambda scores, value: _ratio(scores, value, row_losses, None),
    "normalized_entropy": _normalized_entropy,
    "pr_auc": _average_precision,
    "accuracy": lambda scores, value: _ratio(scores, value, lambda b: b.probability.argmax(1) == b.label, None),
    "calibration": lambda scores, value: _ratio(scores, value, lambda b: b.probability, lambda b: b.label),
    "click_rate": lambda scores, value: _ratio(scores, value, lambda b: b.label, None),
}
