"""Epochs, validation within them, early stopping and the best weights."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from deepcross.analysis.metrics import log_loss
from deepcross.config import Training
from deepcross.errors import InputError
from deepcross.features.counts import class_mass
from deepcross.kernels import Floats
from deepcross.model.calibration import Calibration, fitted
from deepcross.model.scorer import Scorer
from deepcross.model.summary import Check
from deepcross.threads import read_ahead
from deepcross.training.cache import Examples, RowCache
from deepcross.training.progress import Progress
from deepcross.training.step import Stepper

_PIECE_ROWS = 2048
_FINITE_EVERY = 16
_FIT_ROWS = 10_000
_NORM_ROWS = 2048
_DROPOUT_EPOCHS = 10


@dataclass
class Validation:
    cache: RowCache
    plain: Calibration
    calibrates: bool
    pool: Executor

    def score(self, scorer: Scorer, limit: int) -> tuple[Floats, Floats, Floats]:
        """The logits, labels and weights of at most `limit` validation rows, which come in random order."""
        parts = []
        for buffer in self.cache.buffers():
            rows, label, weight = buffer.slice(0, limit)
            pieces = [rows.slice(at, at + _PIECE_ROWS) for at in range(0, rows.size, _PIECE_ROWS)]
            parts.append((np.concatenate(list(self.pool.map(scorer.logits, pieces))), label, weight))
            if not (limit := limit - rows.size):
                break
        logits, label, weight = map(np.concatenate, zip(*parts, strict=True))
        _require_finite(float(logits.sum(dtype=np.float64)), "on the validation rows")
        return logits, label, weight

    def loss(self, scorer: Scorer, limit: int) -> float:
        """The log loss after calibration: growing overconfidence alone is no reason to stop, since that is mended."""
        logits, label, weight = self.score(scorer, limit)
        calibration = self.plain
        if self.calibrates:
            mass = class_mass(label[:_FIT_ROWS], weight[:_FIT_ROWS], max(scorer.outputs, 2))
            calibration = fitted(self.plain, logits[:_FIT_ROWS], mass[:, 1:])
        return log_loss(calibration.probabilities(logits), label, weight)


class Best:
    """A copy of the best weights so far. Keeping new ones copies only the table rows that steps have touched."""

    def __init__(self, stepper: Stepper) -> None:
        self._stepper = stepper
        self._dense: dict[str, Tensor] = {}
        self._tables = {optimizer.shelf.name: optimizer.shelf.weight.clone() for optimizer in stepper.sparse.shelves}

    def keep(self, scorer: Scorer) -> None:
        self._dense = {name: tensor.clone() for name, tensor in scorer.state_dict().items()}
        weights = {shelf.name: shelf.weight for shelf in scorer.table.shelves}
        for optimizer in self._stepper.sparse.shelves:
            for entries in optimizer.touched().split(1 << 16):
                self._tables[optimizer.shelf.name][entries] = weights[optimizer.shelf.name][entries]

    def restore(self, scorer: Scorer) -> None:
        scorer.load_state_dict(self._dense)
        for shelf in scorer.table.shelves:
            shelf.weight = self._tables.get(shelf.name, shelf.weight)


@dataclass
class Run:
    history: list[Check] = field(default_factory=list)
    best_epoch: float = 0.0
    rows_per_second: float = 0.0


def batches(cache: RowCache, size: int, random: np.random.Generator) -> Iterator[Examples]:
    for buffer in read_ahead(cache.buffers(random, size)):
        for start in range(0, buffer.rows.size, size):
            yield buffer.slice(start, start + size)


def fit(
    stepper: Stepper, cache: RowCache, validation: Validation | None, settings: Training, progress: Progress
) -> Run:
    """Train, and leave the weights to use in `stepper.scorer`."""
    plan, run, best = stepper.plan, Run(), Best(stepper)
    sample = cache.sample(_NORM_ROWS, np.random.default_rng(settings.seed)).rows
    losses: list[float] = []
    rows = since = 0
    seconds, loss = 0.0, torch.zeros((), device=stepper.scorer.device)

    def check() -> None:
        nonlocal since
        scorer, valid_loss = stepper.averaged(sample), None
        if validation:
            losses.append(valid_loss := validation.loss(scorer, plan.check_rows))
        run.history.append(point := Check(rows / cache.rows, float(loss) / (rows - since), valid_loss))
        if not plan.stops_early or valid_loss == min(losses):
            best.keep(scorer)
            run.best_epoch = point.epoch
        shown = "" if valid_loss is None else f", validation {valid_loss:.4f}"
        progress.note(
            f"epoch {point.epoch:.2f}: training loss {point.train_loss:.4f}{shown}, {rows / seconds:,.0f} rows/s"
        )
        loss.zero_()
        since = rows

    def epoch(number: int) -> bool:
        nonlocal rows, seconds
        # Short runs end before they memorise rows, so only long ones get the full rate.
        stepper.input_dropout.p = settings.input_dropout * min(number / _DROPOUT_EPOCHS, 1)
        with progress.task(f"epoch {number + 1}", cache.rows) as advance:
            start = time.perf_counter()
            for step, batch in enumerate(
                batches(cache, plan.batch_size, np.random.default_rng([settings.seed, number])), 1
            ):
                loss.add_(stepper.step(batch, cache.weight / cache.rows))
                rows += batch.rows.size
                advance(batch.rows.size)
                due = step % plan.check_every == 0 or rows % cache.rows == 0
                if due or step % _FINITE_EVERY == 0:  # Reading the loss makes a GPU wait.
                    _require_finite(float(loss), f"by step {stepper.steps}")
                if due:
                    seconds += time.perf_counter() - start
                    check()
                    start = time.perf_counter()
                    if plan.stops_early and plan.has_stalled(losses):
                        return False
        return True

    all(map(epoch, range(plan.epochs)))
    best.restore(stepper.scorer)
    run.rows_per_second = rows / seconds
    return run


def _require_finite(value: float, when: str) -> None:
    if not math.isfinite(value):
        raise InputError(
            f"Training diverged: the loss is not finite {when}. Lower --learning-rate, set --clip-norm, "
            "or do not feed large numbers or weights as they are (--numbers raw)."
        )
