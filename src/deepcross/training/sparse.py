"""The optimiser of the embedding table. A step, its weight average included, costs only the rows that it touches."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deepcross.config import Training
from deepcross.features.rows import Rows
from deepcross.kernels import AHEAD, Codes, Floats, Longs, kernel, mix, prefetch
from deepcross.model.table import BASE, IS_BAG, SOURCE, START, Shelf, Table, lookups
from deepcross.training.dense import AVERAGING_POWER, BETA1, BETA2, EPSILON, adam_rate, retention

# The columns of `state`, which share a cache line.
SQUARES, L2, AVERAGED_AT = range(3)
INITIAL_SQUARES = 0.03


class Step(NamedTuple):
    number: float
    """Counted from 1."""
    rate: float
    scale: float
    """The batch size. Rows learn from the summed loss, so that L2 and Adagrad's start do not depend on it."""
    decay: float
    mean: bool
    scale_bags: bool


class ShelfOptimizer:
    """Row-wise Adagrad, or lazy Adam, which leaves the moments of other rows as they are."""

    def __init__(self, shelf: Shelf, frequencies: Floats, settings: Training) -> None:
        self.shelf = shelf
        weight = shelf.weight
        self.state = weight.new_zeros(len(weight), 4)
        self.state[:, SQUARES] = INITIAL_SQUARES
        # Each use pays its share, so that over an epoch every row has the same prior.
        self.state[:, L2] = settings.row_l2 / torch.from_numpy(frequencies).clamp(min=1)
        self.moments = weight.new_zeros(len(weight) if settings.row_optimizer == "adam" else 0, 2, weight.shape[1])
        self.average = weight.clone() if settings.weight_averaging else weight[:0]

    def update(self, fields: Longs, rows: Rows, gradient: Tensor, step: Step) -> None:
        arrays = self.shelf.weight.numpy(), self.state.numpy(), self.moments.numpy(), self.average.numpy()
        _update(*arrays, gradient.numpy(), fields, *rows[:3], step)

    def update_in_torch(self, rows: Rows, gradient: Tensor, step: Step) -> None:
        """The update for other devices, and the kernel's reference."""
        reads = lookups(self.shelf, rows, step.scale_bags, gradient.shape[1])
        entries, inverse, uses = torch.unique(reads.entries, return_inverse=True, return_counts=True)
        old, state, uses = self.shelf.weight[entries], self.state[entries], uses[:, None]
        total = torch.zeros_like(old).index_put_((inverse,), gradient.view(-1)[reads.cells] * reads.shares, True)
        total = (total * step.scale + old * uses * state[:, L2, None]) / (uses if step.mean else 1)
        total += old * step.decay * step.scale
        if len(self.moments):
            first, second = self.moments[entries].unbind(1)
            first, second = first.lerp(total, 1 - BETA1), second.lerp(total * total, 1 - BETA2)
            self.moments[entries] = torch.stack([first, second], 1)
            new = old - step.rate * first / (second.sqrt() + EPSILON)
        else:
            state[:, SQUARES] += (total * total).mean(1)
            new = old - step.rate * total / state[:, SQUARES, None].sqrt()
        if len(self.average):
            self._catch_up(entries, step.number - 1)
            self.average[entries] = new.lerp(self.average[entries], retention(step.number - 1, step.number))
        state[:, AVERAGED_AT] = step.number
        self.shelf.weight[entries], self.state[entries] = new, state

    def learned(self) -> dict[str, Tensor]:
        return {"moments": self.moments} if len(self.moments) else {"squares": self.state[:, SQUARES]}

    def inherit(self, shorter: "ShelfOptimizer") -> None:
        """Take over the state of the rows that were there before the table grew."""
        for ours, theirs in zip(self.learned().values(), shorter.learned().values(), strict=True):
            for name, span in shorter.shelf.spans.items():
                ours[self.shelf.spans[name]][: span.stop - span.start] = theirs[span]

    def touched(self) -> Tensor:
        return self.state[:, AVERAGED_AT].nonzero()[:, 0]

    def averaged(self, step: int) -> Tensor:
        """The weights to score with after `step` steps."""
        if not len(self.average):
            return self.shelf.weight
        for entries in self.touched().split(1 << 16):
            self._catch_up(entries, step)
        return self.average

    def _catch_up(self, entries: Tensor, step: float) -> None:
        """A row that no step touched has stood still, so its average over those steps has a closed form."""
        kept = retention(self.state[entries, AVERAGED_AT, None], max(step, 1))
        self.average[entries] = self.shelf.weight[entries].lerp(self.average[entries], kept)
        self.state[entries, AVERAGED_AT] = step


class TableOptimizer:
    def __init__(
        self, table: Table, frequencies: dict[str, Floats], settings: Training, rate: float, batch_size: int
    ) -> None:
        self._table, self._settings, self._rate, self._batch_size = table, settings, rate, batch_size
        self.shelves = [
            ShelfOptimizer(shelf, np.concatenate([frequencies[name] for name in shelf.spans]), settings)
            for shelf in table.shelves
            if shelf.trainable
        ]

    def update(self, rows: Rows, gradient: Tensor, number: int, lane: int, lanes: int) -> None:
        """Do one lane's share of a step. No two lanes touch the same part."""
        settings = self._settings
        rate = adam_rate(self._rate, number) if settings.row_optimizer == "adam" else self._rate
        mean = settings.row_gradient == "mean"
        step = Step(float(number), rate, float(self._batch_size), settings.weight_decay, mean, self._table.scale_bags)
        for at, optimizer in enumerate(self.shelves):
            if not gradient.is_cpu:
                optimizer.update_in_torch(rows, gradient, step)
                continue
            fields = optimizer.shelf.fields
            parts = np.cumsum(np.diff(fields[:, BASE], prepend=0) > 0)
            optimizer.update(fields[(parts + at) % lanes == lane], rows, gradient, step)

    def averaged(self, step: int) -> Table:
        weights = {optimizer.shelf.name: optimizer.averaged(step) for optimizer in self.shelves}
        return self._table.with_weights([weights.get(shelf.name, shelf.weight) for shelf in self._table.shelves])


@kernel
def _update(
    weight: Floats, state: Floats, moments: Floats, average: Floats, gradient: Floats,
    fields: Longs, ids: Codes, offsets: Codes, bag_ids: Codes, step: Step,
) -> None:  # fmt: skip
    """One part at a time: sum the gradient of each distinct row in a small buffer, then update those rows."""
    number, rate, scale, decay, mean, scale_bags = step
    most = reads = 0
    for field in range(len(fields)):
        source = fields[field, SOURCE]
        reads = reads if field and fields[field, BASE] == fields[field - 1, BASE] else 0
        reads += offsets[-1, source] - offsets[0, source] if fields[field, IS_BAG] else len(ids)
        most = max(most, min(reads, len(weight)))
    size = 2
    while size < 2 * most:
        size *= 2
    slots, entries = np.full(size, -1, np.int32), np.empty(most, np.int64)
    totals, uses = np.empty((most, weight.shape[1]), np.float32), np.empty(most, np.float32)
    width, count = np.uint64(weight.shape[1]), 0
    for field in range(len(fields)):
        source, base, start = fields[field, SOURCE], fields[field, BASE], np.uint64(fields[field, START])
        is_bag = fields[field, IS_BAG]
        for row in range(len(ids)):
            if row + AHEAD < len(ids):
                prefetch(gradient, (row + AHEAD) * gradient.shape[1] + fields[field, START])
            first, last = (offsets[row, source], offsets[row + 1, source]) if is_bag else (0, 1)
            share = np.float32(scale / np.sqrt(max(last - first, 1)) if is_bag and scale_bags else scale)
            for token in range(first, last):
                entry = base + (bag_ids[token] if is_bag else ids[row, source])
                at = mix(entry) & (size - 1)
                while slots[at] >= 0 and entries[slots[at]] != entry:
                    at = (at + 1) & (size - 1)
                if slots[at] < 0:
                    slots[at], entries[count], uses[count] = count, entry, 0
                    for k in range(width):
                        totals[count, k] = 0
                    count += 1
                slot = np.uint64(slots[at])
                uses[slot] += 1
                for k in range(width):
                    totals[slot, k] += share * gradient[row, start + k]
        if field + 1 == len(fields) or fields[field + 1, BASE] != base:
            _apply(
                weight,
                state,
                moments,
                average,
                entries[:count],
                totals,
                uses,
                number,
                rate,
                decay * scale,
                mean,
            )
            slots.fill(-1)
            count = 0


@kernel
def _apply(
    weight: Floats, state: Floats, moments: Floats, average: Floats, entries: Longs, totals: Floats, uses: Floats,
    number: float, rate: float, decay: float, mean: bool,
) -> None:  # fmt: skip
    width, single = np.uint64(weight.shape[1]), np.float32
    kept_now = single(((number - 1) / number) ** AVERAGING_POWER)
    for slot in range(len(entries)):
        if slot + AHEAD < len(entries):
            prefetch(weight, entries[slot + AHEAD] * weight.shape[1])
            prefetch(average, entries[slot + AHEAD] * weight.shape[1] * (len(average) > 0))
            prefetch(state, entries[slot + AHEAD] * state.shape[1])
        entry = np.uint64(entries[slot])
        divisor = uses[slot] if mean else single(1)
        pull, squares = uses[slot] * state[entry, L2] / divisor + single(decay), single(0)
        for k in range(width):
            totals[slot, k] = totals[slot, k] / divisor + pull * weight[entry, k]
            squares += totals[slot, k] * totals[slot, k]
        size = single(rate)
        if len(moments):
            for k in range(width):
                moments[entry, 0, k] += single(1 - BETA1) * (totals[slot, k] - moments[entry, 0, k])
                moments[entry, 1, k] += single(1 - BETA2) * (totals[slot, k] * totals[slot, k] - moments[entry, 1, k])
                totals[slot, k] = moments[entry, 0, k] / (np.sqrt(moments[entry, 1, k]) + single(EPSILON))
        else:
            state[entry, SQUARES] += squares / single(width)
            size /= np.sqrt(state[entry, SQUARES])
        if len(average):
            kept = single((state[entry, AVERAGED_AT] / number) ** AVERAGING_POWER)
            for k in range(width):
                lag = kept * (average[entry, k] - weight[entry, k])
                average[entry, k] = weight[entry, k] + lag - (1 - kept_now) * size * totals[slot, k]
        for k in range(width):
            weight[entry, k] -= size * totals[slot, k]
        state[entry, AVERAGED_AT] = number
