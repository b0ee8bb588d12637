"""The points of the ROC, precision-recall, lift and calibration plots."""

from typing import NamedTuple

import numpy as np

from deepcross.analysis.metrics import class_totals
from deepcross.analysis.scores import Array, Scores, run_starts, sorted_blocks

_POINTS = 400


class Curves(NamedTuple):
    """Running totals down the scores, from the highest, at up to about 800 thresholds. They begin with zeros."""

    seen: Array
    hits: Array
    predicted: Array
    squares: Array
    """Of each row's weighted error, for the error bars of a calibration plot."""

    def lift(self, shares: Array) -> Array:
        """The click rate of these shares of the weight, taken from the highest scores, over that of all the rows."""
        return np.asarray(np.interp(shares * self.seen[-1], self.seen, self.hits) / self.hits[-1] / shares)

    def bins(self, count: int) -> tuple[Array, Array, Array]:
        """In bins of about equal weight: the predicted rate, the observed rate, and its standard error."""
        edges = np.unique(np.searchsorted(self.seen, np.linspace(0, 1, count + 1) * self.seen[-1] * (1 - 1e-12)))
        seen, hits, predicted, squares = (np.diff(total[edges]) for total in self)
        return predicted / seen, hits / seen, np.sqrt(squares) / seen


def curves(scores: Scores) -> Curves:
    """For two-class scores that hold both classes. Every point is exact; those between are left out."""
    negatives, positives = class_totals(scores)
    points = [np.zeros((4, 1))]
    for rows in sorted_blocks(-scores.probability):
        if not (block := scores.block(rows)).rows:
            continue
        probability, label, weight = block
        terms = (weight, weight * label, weight * probability, (weight * (label - probability)) ** 2)
        starts = run_starts(probability)
        totals = points[-1][:, -1:] + np.array([np.add.reduceat(term, starts).cumsum() for term in terms])
        # Steps along the ROC curve, so that rare clicks get as many points as the other rows.
        step = np.floor(_POINTS * (totals[1] / positives + (totals[0] - totals[1]) / negatives))
        points.append(totals[:, np.diff(step, append=np.inf) > 0])
    return Curves(*np.hstack(points))
