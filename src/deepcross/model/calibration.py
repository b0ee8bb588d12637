"""Logits to probabilities, with Platt scaling where that helps."""

import msgspec
import numpy as np

from deepcross.kernels import Doubles, Floats, exact_kernel

_FOLDS = 4
_MIN_ROWS = 200


class Calibration(msgspec.Struct, frozen=True):
    """`probability = sigmoid(slope * logit + intercept)`, or a softmax with one intercept for each class."""

    intercepts: tuple[float, ...]
    slope: float = 1.0

    def probabilities(self, logits: Floats) -> Doubles:
        """`[n]` from one logit, and otherwise `[n, classes]`."""
        if logits.shape[1] > 1:
            return np.exp(self.log_shares(logits))
        probability = np.empty(len(logits))
        _sigmoid(logits, float(self.slope), float(self.intercepts[0]), probability)
        return probability

    def log_shares(self, logits: Floats) -> Doubles:
        return _log_softmax(_per_class(self.slope * logits.astype(np.float64) + self.intercepts))


@exact_kernel
def _sigmoid(logits: Floats, slope: float, intercept: float, out: Doubles) -> None:
    for row in range(len(out)):
        out[row] = np.exp(-np.logaddexp(0.0, -slope * logits[row, 0] - intercept))


def _per_class(logits: Doubles) -> Doubles:
    return np.hstack([np.zeros_like(logits), logits]) if logits.shape[1] == 1 else logits


def _log_softmax(logits: Doubles) -> Doubles:
    by_class = np.ascontiguousarray(logits.T)  # NumPy reduces a short last axis slowly.
    by_class = by_class - by_class.max(0)
    return np.asarray((by_class - np.log(np.exp(by_class).sum(0))).T)


def calibrate(plain: Calibration, logits: Floats, mass: Floats) -> Calibration:
    """`fitted`, if that beats `plain` on rows that it was not fitted on, and otherwise `plain`."""
    folds, saved = np.arange(len(logits)) % _FOLDS, np.zeros(len(logits))
    for inside in (folds == fold for fold in range(_FOLDS)):
        other = fitted(plain, logits[~inside], mass[~inside])
        saved[inside] = (mass[inside] * (other.log_shares(logits[inside]) - plain.log_shares(logits[inside]))).sum(1)
    return fitted(plain, logits, mass) if saved.sum() > saved.std() * len(saved) ** 0.5 else plain


def fitted(plain: Calibration, logits: Floats, mass: Floats) -> Calibration:
    """The best calibration for these rows. `mass` is `[n, classes]`: each row's weight in each class."""
    if len(logits) < _MIN_ROWS or (mass.sum(0) > 0).sum() < 2:
        return plain
    weights = mass.astype(np.float64)
    slope, shifts = _fit(_per_class(logits.astype(np.float64) + plain.intercepts), weights / weights.sum(1).mean())
    shifts = shifts[1:] - shifts[0] if logits.shape[1] == 1 else shifts
    return Calibration(tuple((slope * np.array(plain.intercepts) + shifts).tolist()), slope) if slope > 0 else plain


def _fit(scores: Doubles, mass: Doubles) -> tuple[float, Doubles]:
    """Newton's method, with a weak pull towards no change so that separable rows give a finite answer."""
    change, weight = np.zeros(1 + scores.shape[1]), mass.sum(1, keepdims=True)
    for _ in range(25):
        shares = np.exp(_log_softmax((1 + change[0]) * scores + change[1:]))
        expected = weight * shares
        centred = scores - np.einsum("nc,nc->n", shares, scores)[:, None]
        gradient = np.append(np.vdot(expected - mass, scores), (expected - mass).sum(0)) + change
        hessian = np.eye(len(change))
        hessian[0, 0] += np.vdot(expected * centred, centred)
        hessian[0, 1:] = hessian[1:, 0] = (expected * centred).sum(0)
        hessian[1:, 1:] += np.diag(expected.sum(0)) - expected.T @ shares
        step = np.linalg.solve(hessian, gradient)
        change -= step / max(2 * abs(step[0]), np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-3:
            break
    return float(1 + change[0]), change[1:]
