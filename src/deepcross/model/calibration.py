"""Logits to probabilities, with Platt scaling where that helps."""

import msgspec
import numpy as np

from deepcross.kernels import Doubles, Floats

_FOLDS = 4
_MIN_ROWS = 200


class Calibration(msgspec.Struct, frozen=True):
    """`probability = sigmoid(slope * logit + intercept)`, or a softmax with one intercept for each class."""

    intercepts: tuple[float, ...]
    slope: float = 1.0

    def probabilities(self, logits: Floats) -> Doubles:
        """`[n]` from one logit, and otherwise `[n, classes]`."""
        shares = np.exp(_log_softmax(_per_class(self.slope * logits.astype(np.float64) + self.intercepts)))
        return np.ascontiguousarray(shares[:, 1]) if logits.shape[1] == 1 else shares


def _per_class(logits: Doubles) -> Doubles:
    return np.hstack([np.zeros_like(logits), logits]) if logits.shape[1] == 1 else logits


def _log_softmax(logits: Doubles) -> Doubles:
    by_class = np.ascontiguousarray(logits.T)  # NumPy reduces a short last axis slowly.
    by_class = by_class - by_class.max(0)
    return np.asarray((by_class - np.log(np.exp(by_class).sum(0))).T)


def calibrate(plain: Calibration, logits: Floats, mass: Floats) -> Calibration:
    """A fitted calibration if it beats `plain` on rows that it was not fitted on, and otherwise `plain`.

    `mass` is `[n, classes]`: each row's weight in each class.
    """
    if len(logits) < _MIN_ROWS or not mass.sum(0).all():
        return plain
    scores = _per_class(logits.astype(np.float64) + plain.intercepts)
    weights = mass.astype(np.float64) / mass.sum(1).mean()
    folds = np.arange(len(scores)) % _FOLDS
    saved = -(weights * _log_softmax(scores)).sum(1)
    for fold in range(_FOLDS):
        inside = folds == fold
        slope, shifts = _fit(scores[~inside], weights[~inside])
        saved[inside] += (weights[inside] * _log_softmax(slope * scores[inside] + shifts)).sum(1)
    slope, shifts = _fit(scores, weights)
    if slope <= 0 or not saved.sum() > saved.std() * len(saved) ** 0.5:
        return plain
    shifts = shifts[1:] - shifts[0] if logits.shape[1] == 1 else shifts
    return Calibration(tuple((slope * np.array(plain.intercepts) + shifts).tolist()), slope)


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
