"""Weighted metrics over a whole set of rows. `Scores` describes the three arrays that they take."""

import msgspec
import numpy as np

from deepcross.analysis import markup
from deepcross.analysis.scores import Array, Scores, run_starts, sorted_blocks
from deepcross.errors import InputError

_BINS = 20
_EPSILON = float(np.finfo(np.float64).eps)
_SHARED = ("log_loss", "normalized_entropy", "expected_calibration_error")
_TWO_CLASSES = (*_SHARED, "auc", "pr_auc", "calibration", "click_rate")
_SEVERAL_CLASSES = (*_SHARED, "accuracy")
TITLES = {
    "auc": "AUC",
    "log_loss": "log loss",
    "normalized_entropy": "normalised entropy",
    "pr_auc": "PR-AUC",
    "accuracy": "accuracy",
    "calibration": "predicted / observed",
    "expected_calibration_error": "calibration error",
    "click_rate": "click rate",
}


class Metrics(msgspec.Struct, kw_only=True):
    """How good a set of predictions is. A metric is None when it does not apply or is undefined.

    Attributes:
        normalized_entropy: Log loss over the entropy of the observed class rates. Below 1 beats a constant.
        pr_auc: Average precision.
        calibration: Predicted over observed clicks.
        expected_calibration_error: The mean gap between predicted and observed rates in 20 bins of equal
            weight, with tied scores in one bin. With several classes, that of the likeliest class.
        accuracy: For several classes only. `auc`, `pr_auc`, `calibration` and `click_rate` are for two.
        undefined: The reason for each metric that applies but has no value.
    """

    rows: int
    log_loss: float | None = None
    auc: float | None = None
    normalized_entropy: float | None = None
    pr_auc: float | None = None
    calibration: float | None = None
    expected_calibration_error: float | None = None
    click_rate: float | None = None
    accuracy: float | None = None
    undefined: dict[str, str] = msgspec.field(default_factory=dict)

    def listed(self) -> list[tuple[str, str]]:
        """The title and the value, as text, of each metric that applies."""
        texts = {name: markup.figure(getattr(self, name)) for name in TITLES if getattr(self, name) is not None}
        texts |= {name: f"undefined: {reason}" for name, reason in self.undefined.items()}
        return [(title, texts[name]) for name, title in TITLES.items() if name in texts]

    def _repr_html_(self) -> str:
        return markup.panel(f"Metrics on {self.rows:,} rows", markup.table(("metric", "value"), self.listed()))


def log_loss(probability: Array, label: Array, weight: Array) -> float:
    """The weighted mean of -ln p(outcome). It is finite even for a certain prediction that is wrong."""
    scores = Scores.checked(probability, label, weight)
    if not scores.weight.any():
        raise InputError("Log loss needs at least one row with a weight above 0.")
    return _log_loss(scores)


def measure(scores: Scores) -> Metrics:
    """Every metric that applies to the scores."""
    names = _TWO_CLASSES if scores.binary else _SEVERAL_CLASSES
    if not scores.weight.any():
        reason = "every row has a weight of 0" if scores.rows else "there are no rows"
        return Metrics(rows=scores.rows, undefined=dict.fromkeys(names, reason))

    metrics = Metrics(rows=scores.rows, log_loss=(loss := _log_loss(scores)))
    totals = class_totals(scores)
    rates = totals[totals > 0] / totals.sum()
    if len(rates) > 1:
        metrics.normalized_entropy = loss / float(-(rates * np.log(rates)).sum())

    if scores.binary:
        auc, pr_auc, metrics.expected_calibration_error = _sweep(scores, *totals)
        metrics.click_rate = float(totals[1] / totals.sum())
        if len(rates) > 1:
            metrics.auc, metrics.pr_auc = auc, pr_auc
        if totals[1]:
            predicted = sum((block.weight * block.probability).sum() for block in scores.blocks())
            metrics.calibration = float(predicted / totals[1])
        reason = "every row is a click" if totals[1] else "there are no clicks"
    else:
        right = scores.probability.argmax(axis=1) == scores.label
        likeliest = Scores(scores.probability.max(axis=1), right, scores.weight)
        totals = class_totals(likeliest)
        metrics.accuracy = float(totals[1] / totals.sum())
        *_, metrics.expected_calibration_error = _sweep(likeliest, *totals)
        reason = "every row has the same class"

    metrics.undefined = {name: reason for name in names if getattr(metrics, name) is None}
    return metrics


def row_losses(block: Scores) -> Array:
    """-ln p(outcome) for each row, before its weight."""
    probability, label, _ = block
    if not block.binary:
        return np.asarray(-np.log(probability[np.arange(len(label)), label.astype(np.intp)].clip(_EPSILON)))
    clicked, passed = np.log(probability.clip(_EPSILON)), np.log((1 - probability).clip(_EPSILON))
    return np.asarray(-label * clicked - (1 - label) * passed)


def _log_loss(scores: Scores) -> float:
    total = sum((block.weight * row_losses(block)).sum() for block in scores.blocks())
    return float(total / scores.weight.sum(dtype=np.float64))


def class_totals(scores: Scores) -> Array:
    """The weight of each class."""
    totals = np.zeros(2 if scores.binary else scores.probability.shape[1])
    for _, label, weight in scores.blocks():
        if scores.binary:
            totals += (weight * (1 - label)).sum(), (weight * label).sum()
        else:
            totals += np.bincount(label.astype(np.intp), weight, len(totals))
    return totals


def _sweep(scores: Scores, negatives: float, positives: float) -> tuple[float, float, float]:
    """AUC, average precision and calibration error, from one pass down the distinct scores.

    The first two mean nothing unless both classes are present.
    """
    total = negatives + positives
    auc = average_precision = hits_before = seen_before = 0.0
    gaps = np.zeros(_BINS)
    for rows in sorted_blocks(-1.0 * scores.probability):
        block = scores.block(rows)
        if not block.rows:
            continue
        starts = run_starts(block.probability)
        positive, negative = block.sum_runs(starts)
        weight = positive + negative
        hits, seen = hits_before + positive.cumsum(), seen_before + weight.cumsum()
        hits_before, seen_before = hits[-1], seen[-1]
        if positives and negatives:
            # A negative is outranked by the positives above it and by half of those tied with it.
            auc += (negative / negatives * ((hits - positive / 2) / positives)).sum()
            average_precision += (positive / positives * (hits / seen)).sum()
        # Ties go to the bin that holds their middle. The nudge keeps rounding, which depends on the order
        # of the rows, from choosing the bin when that middle is on an edge.
        bins = ((seen - weight / 2) / total * _BINS + 1e-9).astype(np.intp).clip(max=_BINS - 1)
        gaps += np.bincount(bins, block.probability[starts] * weight - positive, _BINS)
    return min(float(auc), 1.0), min(float(average_precision), 1.0), float(np.abs(gaps).sum() / total)
