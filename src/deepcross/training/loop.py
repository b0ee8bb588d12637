"""Epochs, validation within them, early stopping, the best weights and checkpoints."""

import math
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepcross.config import Training
from deepcross.model.scorer import Scorer
from deepcross.model.summary import Check
from deepcross.threads import read_ahead
from deepcross.training.cache import Examples, RowCache
from deepcross.training.checkpoint import Checkpoint, Checkpoints, Position
from deepcross.training.progress import Progress
from deepcross.training.step import Stepper
from deepcross.training.validation import Validation, require_finite

Callback = Callable[[Check], object]

_POLL_EVERY = 16
_NORM_ROWS = 2048
_DROPOUT_EPOCHS = 10


class Best:
    """A copy of the best weights so far. Keeping new ones copies only the table rows that steps have touched."""

    def __init__(self, stepper: Stepper) -> None:
        self._stepper = stepper
        self._dense = {name: tensor.clone() for name, tensor in stepper.scorer.state_dict().items()}
        self._tables = {optimizer.shelf.name: optimizer.shelf.weight.clone() for optimizer in stepper.sparse.shelves}

    def tensors(self) -> dict[str, Tensor]:
        return {f"best.{name}": tensor for name, tensor in (self._dense | self._tables).items()}

    def keep(self, scorer: Scorer) -> None:
        self._dense = {name: tensor.clone() for name, tensor in scorer.state_dict().items()}
        weights = {shelf.name: shelf.weight for shelf in scorer.table.shelves}
        for optimizer in self._stepper.sparse.shelves:
            for entries in optimizer.touched().split(1 << 16):
                self._tables[optimizer.shelf.name][entries] = weights[optimizer.shelf.name][entries]

    def restore(self) -> None:
        self._stepper.adopt(self._dense, self._tables)


def batches(cache: RowCache, size: int, random: np.random.Generator, skip: int = 0) -> Iterator[Examples]:
    for buffer in read_ahead(cache.buffers(random, size, skip)):
        for start in range(0, buffer.rows.size, size):
            yield buffer.slice(start, start + size)


@dataclass
class Loop:
    stepper: Stepper
    cache: RowCache
    validation: Validation | None
    settings: Training
    progress: Progress
    callbacks: Sequence[Callback]
    checkpoints: Checkpoints | None
    run: dict[str, Any]
    """What a checkpoint records of the run."""

    def fit(self, start: Checkpoint | None) -> Position:
        """Train, and leave the weights to use in `stepper.scorer`."""
        stepper, plan = self.stepper, self.stepper.plan
        self._best = Best(stepper) if plan.stops_early else None
        self._at = at = start.position if start else Position()
        self._loss = torch.tensor(0.0 if stepper.team.rank else at.loss, device=stepper.scorer.device)
        if start:
            stepper.resume(start.tensors, self._tensors())
        elif stepper.steps and self._best and self.validation:  # A trained model must not come out worse.
            at.to_beat = self.validation.loss(stepper.averaged(None), plan.check_rows)
        random = np.random.default_rng(self.settings.seed)
        self._sample = self.cache.sample(_NORM_ROWS, random).rows if stepper.norms else None
        with self.checkpoints.watching() if self.checkpoints else nullcontext():
            while not at.stopped and at.rows < plan.epochs * self.cache.rows:
                self._epoch(*divmod(at.rows, self.cache.rows))
        if self._best:
            self._best.restore()
        else:
            final = stepper.averaged(self._sample)
            stepper.adopt(final.state_dict(), {shelf.name: shelf.weight for shelf in final.table.shelves})
        return at

    def _epoch(self, number: int, done: int) -> None:
        stepper, plan, at, cache = self.stepper, self.stepper.plan, self._at, self.cache
        # Short runs end before they memorise rows, so only long ones get the full rate.
        stepper.input_dropout.p = self.settings.input_dropout * min(number / _DROPOUT_EPOCHS, 1)
        # Reading the loss makes a GPU wait, and workers wait for each other.
        poll_every = 1 if stepper.team.size == 1 and self._loss.is_cpu else _POLL_EVERY
        shuffled = batches(cache, plan.batch_size, np.random.default_rng([self.settings.seed, number]), done)
        with self.progress.task(f"epoch {number + 1}", cache.rows - done) as advance:
            start = time.perf_counter()
            for step, batch in enumerate(shuffled, 1 + done // plan.batch_size):
                self._loss.add_(stepper.step(batch, cache.unit))
                at.rows += batch.rows.size
                advance(batch.rows.size)
                due = step % plan.check_every == 0 or at.rows % cache.rows == 0
                if due or step % poll_every == 0:
                    at.loss = sum(stepper.team.gather(float(self._loss)))
                    require_finite(at.loss, f"by step {stepper.steps}")
                    at.seconds += time.perf_counter() - start
                    if due:
                        self._check()
                    self._poll()
                    if at.stopped:
                        return
                    start = time.perf_counter()

    def _check(self) -> None:
        at, plan = self._at, self.stepper.plan
        point = Check(at.rows / self.cache.rows, at.loss / (at.rows - at.checked_at), None)
        at.history.append(point)
        if self.validation:
            scorer = self.stepper.averaged(self._sample)
            point.valid_loss = self.validation.loss(scorer, plan.check_rows)
        losses = [check.valid_loss for check in at.history if check.valid_loss is not None]
        if not self._best or point.valid_loss == min(*losses, at.to_beat or math.inf):
            at.best_epoch = point.epoch
            if self._best:
                self._best.keep(scorer)
        shown = "" if point.valid_loss is None else f", validation {point.valid_loss:.4f}"
        self.progress.note(
            f"epoch {point.epoch:.2f}: training loss {point.train_loss:.4f}{shown}, {at.rows / at.seconds:,.0f} rows/s"
        )
        self._loss.zero_()
        at.loss, at.checked_at = 0.0, at.rows
        asked = [callback(point) for callback in self.callbacks]
        stops = any(answer is True or answer is np.True_ for answer in asked)
        at.stopped = any(self.stepper.team.gather(stops)) or (plan.stops_early and plan.has_stalled(losses))

    def _poll(self) -> None:
        """Write a checkpoint if one is due, or if the run was told to stop, and then stop."""
        if not self.checkpoints:
            return
        due, number = map(max, zip(*self.stepper.team.gather(self.checkpoints.wanted()), strict=True))
        if due or number:
            tensors = {name: tensor.cpu().numpy() for name, tensor in self._tensors().items()}
            lanes = self.stepper.plan.lanes * self.stepper.team.size
            self.checkpoints.save(Checkpoint(self.run, lanes, self._at, tensors | self.stepper.random_states()))
        if number:
            self.progress.note(f"stopped; {self.checkpoints.folder} lets the same command go on with --resume")
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    def _tensors(self) -> dict[str, Tensor]:
        return self.stepper.tensors() | (self._best.tensors() if self._best else {})
