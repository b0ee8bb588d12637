"""Warn of a column that gives the label away."""

import numpy as np

from deepcross.analysis.evaluation import evaluate_scores
from deepcross.features.counts import Observed

ROWS = 10_000
_MIN_EVENTS = 10


def leaking_keys(sample: Observed) -> list[str]:
    """The keys whose click rates in one half of the rows all but separate the classes in the other half."""
    half = len(sample.mass) // 2
    mass = sample.mass[:, 1:].astype(np.float64)
    weight, hits = mass.sum(1), mass[:, mass.sum(0).argmax()]
    label = np.divide(hits, weight, out=np.zeros_like(hits), where=weight > 0)
    if min((label[half:] > 0.5).sum(), (label[half:] < 0.5).sum()) < _MIN_EVENTS:
        return []
    found = []
    for name, codes in sample.codes.items():
        values = np.unique(codes, return_inverse=True)[1]
        clicks, shown = (np.bincount(values[:half], part[:half], values.max() + 1) for part in (hits, weight))
        rates = ((clicks + label.mean()) / (shown + 1))[values[half:]]
        # Far apart on average is cheap to test, and rules out nearly every column.
        if np.average(rates, weights=label[half:]) - np.average(rates, weights=1 - label[half:]) > 0.25:
            if (evaluate_scores(rates, label[half:], weight[half:]).auc or 0) > 0.99:
                found.append(name)
    return found
