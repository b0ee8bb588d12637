"""The optimiser of the embedding table. A step, its weight average included, costs only the rows that it touches."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from deepcross.config import Training
from deepcross.features.rows import Rows
from deepcross.kernels import Floats, Longs
from deepcross.model.table import BASE, Shelf, Table, lookups
from deepcross.training.dense import BETA1, BETA2, EPSILON, adam_rate, retention
from deepcross.training.row_kernels import AVERAGED_AT, L2, PACE, SQUARES, sum_rows, update_rows

INITIAL_SQUARES = 0.03


class Totals(NamedTuple):
    """A batch's gradient for the rows of a shelf."""

    entries: Tensor
    sums: Tensor
    uses: Tensor


class Step(NamedTuple):
    number: float
    """Counted from 1."""
    rate: float
    decay: float
    mean: bool


class ShelfOptimizer:
    """Row-wise Adagrad, or lazy Adam, which leaves the moments of other rows as they are."""

    def __init__(self, shelf: Shelf, frequencies: Floats, settings: Training) -> None:
        self.shelf = shelf
        weight = shelf.weight
        self.state = weight.new_zeros(len(weight), 4)
        self.state[:, SQUARES], self.state[:, PACE] = INITIAL_SQUARES, 1
        # Each use pays its share, so that over an epoch every row has the same prior.
        self.state[:, L2] = settings.row_l2 / torch.from_numpy(frequencies).clamp(min=1)
        self.moments = weight.new_zeros(len(weight) if settings.row_optimizer == "adam" else 0, 2, weight.shape[1])
        self.average = weight.clone() if settings.weight_averaging else weight[:0]

    def collect(self, fields: Longs, rows: Rows, gradient: Tensor, scale: float, scale_bags: bool) -> Totals:
        found = sum_rows(self.shelf.weight.numpy(), gradient.numpy(), fields, *rows[:3], scale, scale_bags)
        return Totals(*map(torch.from_numpy, found))

    def apply(self, totals: Totals, step: Step) -> None:
        tensors = self.shelf.weight, self.state, self.moments, self.average, *totals
        arguments: list[Any] = [*(tensor.numpy() for tensor in tensors), *step]
        update_rows(*arguments)

    def collect_in_torch(self, rows: Rows, gradient: Tensor, scale: float, scale_bags: bool) -> Totals:
        """For other devices, and the kernel's reference.

        How many rows are distinct is known only on the device, and asking would make it wait. So there is a total
        for every read, and the reads of one row all hold that row's total.
        """
        reads = lookups(self.shelf, rows, scale_bags, gradient.shape[1])
        entries, order = reads.entries.sort(stable=True)
        first = torch.searchsorted(entries, entries)
        uses = torch.searchsorted(entries, entries, right=True) - first
        each = (gradient.view(-1)[reads.cells] * (reads.shares * scale))[order]
        return Totals(entries, torch.zeros_like(each).index_put_((first,), each, True)[first], uses.float())

    def apply_in_torch(self, totals: Totals, step: Step) -> None:
        """The reads of one row all write the same new values."""
        entries, uses = totals.entries, totals.uses[:, None]
        old, state = self.shelf.weight[entries], self.state[entries]
        total = (totals.sums + old * uses * state[:, L2, None]) / (uses if step.mean else 1) + old * step.decay
        rate = step.rate * state[:, PACE, None]
        if len(self.moments):
            first, second = self.moments[entries].unbind(1)
            first, second = first.lerp(total, 1 - BETA1), second.lerp(total * total, 1 - BETA2)
            self.moments[entries] = torch.stack([first, second], 1)
            new = old - rate * first / (second.sqrt() + EPSILON)
        else:
            state[:, SQUARES] += (total * total).mean(1)
            new = old - rate * total / state[:, SQUARES, None].sqrt()
        if len(self.average):
            self.average[entries] = new.lerp(
                self._caught_up(entries, step.number - 1), retention(step.number - 1, step.number)
            )
        state[:, AVERAGED_AT].fill_(step.number)
        self.shelf.weight[entries], self.state[entries] = new, state

    def learned(self) -> dict[str, Tensor]:
        moments = {"moments": self.moments} if len(self.moments) else {"squares": self.state[:, SQUARES]}
        return moments | {"pace": self.state[:, PACE]}

    def touched(self) -> Tensor:
        return self.state[:, AVERAGED_AT].nonzero()[:, 0]

    def averaged(self, step: int) -> Tensor:
        """The weights to score with after `step` steps."""
        if not len(self.average):
            return self.shelf.weight
        for entries in self.touched().split(1 << 16):
            self.average[entries] = self._caught_up(entries, step)
            self.state[entries, AVERAGED_AT] = float(step)
        return self.average

    def _caught_up(self, entries: Tensor, step: float) -> Tensor:
        """A row that no step touched has stood still, so its average over those steps has a closed form."""
        kept = retention(self.state[entries, AVERAGED_AT, None], max(step, 1))
        return self.shelf.weight[entries].lerp(self.average[entries], kept)


class TableOptimizer:
    def __init__(
        self, table: Table, frequencies: dict[str, Floats], settings: Training, rate: float, batch_size: int
    ) -> None:
        self._table, self._settings, self._rate = table, settings, rate
        # Rows learn from the summed loss, so that L2 and Adagrad's start do not depend on the batch size.
        self._scale = float(batch_size)
        self.shelves = [
            ShelfOptimizer(shelf, np.concatenate([frequencies[name] for name in shelf.spans]), settings)
            for shelf in table.shelves
            if shelf.trainable
        ]
        self._shares: dict[tuple[int, int], list[Longs]] = {}

    def collect(self, rows: Rows, gradient: Tensor, lane: int, lanes: int) -> list[Totals]:
        """One lane's share of the gradient, for each shelf. No two lanes touch the same part."""
        how = self._scale, self._table.scale_bags
        if not gradient.is_cpu:
            return [optimizer.collect_in_torch(rows, gradient, *how) for optimizer in self.shelves]
        if (lane, lanes) not in self._shares:
            plans = enumerate(optimizer.shelf.fields for optimizer in self.shelves)
            self._shares[lane, lanes] = [
                fields[(np.cumsum(np.diff(fields[:, BASE], prepend=0) > 0) + at) % lanes == lane]
                for at, fields in plans
            ]
        shares = zip(self.shelves, self._shares[lane, lanes], strict=True)
        return [optimizer.collect(fields, rows, gradient, *how) for optimizer, fields in shares]

    def apply(self, totals: list[Totals], number: int) -> None:
        settings = self._settings
        rate = adam_rate(self._rate, number) if settings.row_optimizer == "adam" else self._rate
        step = Step(float(number), rate, settings.weight_decay * self._scale, settings.row_gradient == "mean")
        for optimizer, part in zip(self.shelves, totals, strict=True):
            (optimizer.apply if part.sums.is_cpu else optimizer.apply_in_torch)(part, step)

    def averaged(self, step: int) -> Table:
        weights = {optimizer.shelf.name: optimizer.averaged(step) for optimizer in self.shelves}
        return self._table.with_weights([weights.get(shelf.name, shelf.weight) for shelf in self._table.shelves])

    def freeze(self, part: str, rows: Longs) -> None:
        for optimizer in self.shelves:
            if part in optimizer.shelf.spans:
                optimizer.state[optimizer.shelf.spans[part]][rows, PACE] = 0

    def learned(self) -> dict[str, Tensor]:
        """What is known about each row. The pace is left out where no row is frozen."""
        return {
            f"{optimizer.shelf.name}.{name}": tensor
            for optimizer in self.shelves
            for name, tensor in optimizer.learned().items()
            if name != "pace" or not tensor.all()
        }

    def inherit(self, learned: Mapping[str, Tensor], before: Table) -> None:
        """Take over the state of the rows that were there `before` the table grew."""
        spans = {name: span for shelf in before.shelves for name, span in shelf.spans.items()}
        for optimizer in self.shelves:
            for kind, ours in optimizer.learned().items():
                if (theirs := learned.get(f"{optimizer.shelf.name}.{kind}")) is not None:
                    for name, span in optimizer.shelf.spans.items():
                        ours[span][: spans[name].stop - spans[name].start] = theirs[spans[name]]

    def tensors(self) -> dict[str, Tensor]:
        names = "weight", "state", "moments", "average"
        return {
            f"{each.shelf.name}.{name}": tensor
            for each in self.shelves
            for name, tensor in zip(names, (each.shelf.weight, each.state, each.moments, each.average), strict=True)
        }
