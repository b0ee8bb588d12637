"""Scoring the validation rows, which the workers share."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from deepcross.analysis.metrics import log_loss
from deepcross.errors import InputError
from deepcross.features.counts import class_mass
from deepcross.kernels import Floats
from deepcross.model.calibration import Calibration, fitted
from deepcross.model.scorer import Scorer
from deepcross.team import Team
from deepcross.training.cache import RowCache

_PIECE_ROWS = 2048
_FIT_ROWS = 10_000


class DivergedError(InputError):
    """The loss is no longer finite."""


@dataclass
class Validation:
    cache: RowCache
    plain: Calibration
    calibrates: bool
    pool: Executor
    team: Team

    def score(self, scorer: Scorer, limit: int) -> tuple[Floats, Floats, Floats]:
        """The logits, labels and weights of at most `limit` validation rows, which come in random order."""
        parts = []
        for buffer in self.cache.buffers():
            rows, label, weight = buffer.slice(0, limit)
            logits = np.zeros((rows.size, scorer.outputs), np.float32)
            own = range(0, rows.size, _PIECE_ROWS)[self.team.rank :: self.team.size]
            pieces = [rows.slice(at, at + _PIECE_ROWS) for at in own]
            for at, piece in zip(own, self.pool.map(scorer.logits, pieces), strict=True):
                logits[at : at + _PIECE_ROWS] = piece
            self.team.add_up(logits)
            parts.append((logits, label, weight))
            if not (limit := limit - rows.size):
                break
        logits, label, weight = map(np.concatenate, zip(*parts, strict=True))
        require_finite(float(logits.sum(dtype=np.float64)), "on the validation rows")
        return logits, label, weight

    def loss(self, scorer: Scorer, limit: int) -> float:
        """The log loss after calibration: growing overconfidence alone is no reason to stop, since that is mended."""
        logits, label, weight = self.score(scorer, limit)
        calibration = self.plain
        if self.calibrates:
            mass = class_mass(label[:_FIT_ROWS], weight[:_FIT_ROWS], max(scorer.outputs, 2))
            calibration = fitted(self.plain, logits[:_FIT_ROWS], mass[:, 1:])
        # All take the first worker's figure, or on unlike CPUs they might stop at different steps.
        return self.team.gather(log_loss(calibration.probabilities(logits), label, weight))[0]


def require_finite(value: float, when: str) -> None:
    if not math.isfinite(value):
        raise DivergedError(
            f"Training diverged: the loss is not finite {when}. Lower --learning-rate, set --clip-norm, "
            "or do not feed large numbers or weights as they are (--numbers raw)."
        )
