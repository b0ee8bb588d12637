"""One training step: gather, the dense network under autograd, then the two updates."""

import copy
import math
from collections.abc import Mapping
from concurrent.futures import Executor

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deepcross.config import Training
from deepcross.features.rows import Rows
from deepcross.kernels import Floats
from deepcross.model.calibration import Calibration
from deepcross.model.scorer import Scorer
from deepcross.model.table import Table, upload
from deepcross.nn import dropout
from deepcross.team import Team
from deepcross.training.cache import Examples
from deepcross.training.dense import DenseOptimizer, flatten
from deepcross.training.plan import Plan
from deepcross.training.sparse import TableOptimizer, Totals


def _batch_norms(module: nn.Module) -> list[nn.BatchNorm1d]:
    return [part for part in module.modules() if isinstance(part, nn.BatchNorm1d)]


class Stepper:
    """Each lane takes a slice of the batch, and then a share of the parameters to update.

    The lanes of several workers divide a batch just as those of one do, and each worker then makes the whole update.
    """

    def __init__(
        self, scorer: Scorer, frequencies: dict[str, Floats], settings: Training, plan: Plan, pool: Executor, team: Team
    ) -> None:
        lanes, self.team = plan.lanes, team
        self.scorer, self.plan, self._pool, self._lanes = scorer.train(), plan, pool, lanes
        self._settings, self.steps = settings, 0
        self._calibration: Calibration | None = None
        # A twin for validation, which reads the averaged weights.
        self._twin = copy.deepcopy(scorer, {id(scorer.table): scorer.table}).eval()
        self._twin_weights, _ = flatten(self._twin)
        self.dense = DenseOptimizer(scorer, settings, plan.learning_rate, lanes)
        self.sparse = TableOptimizer(scorer.table, frequencies, settings, plan.row_learning_rate, plan.batch_size)
        self._gradient = torch.empty(0)
        self.input_dropout = dropout.Dropout(0.0)
        self.norms = _batch_norms(self._twin)
        for norm in _batch_norms(scorer):
            norm.track_running_stats = False  # Lanes would race for them, and `averaged` measures its own.
        self._own = range(team.rank * lanes, (team.rank + 1) * lanes)
        self._generators = [torch.Generator(scorer.device).manual_seed(settings.seed * 64 + at) for at in self._own]

    def step(self, batch: Examples, unit: float) -> Tensor:
        """Learn from a batch whose rows weigh `unit` on average, and return this worker's summed loss."""
        self.steps += 1
        size = batch.rows.size
        if len(self._gradient) != size:
            self._gradient = torch.zeros(size, self.scorer.gathered_width, device=self.scorer.device)
        everyone, lanes = self._lanes * self.team.size, range(self._lanes)
        share = math.ceil(size / everyone) if size >= 2 * everyone else size
        active, totals = sum(at * share < size for at in self._own), None

        def learn(lane: int) -> Tensor:
            span = self._own[lane] * share, (self._own[lane] + 1) * share
            return self._backward(lane, batch.slice(*span), unit, self._gradient[slice(*span)])

        def collect(lane: int) -> list[Totals]:
            return self.sparse.collect(batch.rows, self._gradient, lane, self._lanes)

        def update(lane: int) -> None:
            if self._calibration is None:
                self.dense.update(self.steps, lane, active)
            self.sparse.apply(totals[lane] if totals else collect(lane), self.steps)

        losses = list(self._pool.map(learn, range(active)))
        if self.team.size > 1:
            # Every worker lists the rows that the whole batch touches in one order, so their sums need no ids.
            totals = list(self._pool.map(collect, lanes))
            self._add_up([self.dense.pool(active), *(part.sums for parts in totals for part in parts)])
            active = 1
        self.dense.clip(active)
        list(self._pool.map(update, lanes))
        return sum(losses[1:], losses[0]) if losses else self._gradient.new_zeros(())

    def _add_up(self, tensors: list[Tensor]) -> None:
        flat = [tensor.view(-1) for tensor in tensors]
        self.team.add_up(message := torch.cat(flat))
        torch._foreach_copy_(flat, message.split([len(part) for part in flat]))

    def _backward(self, lane: int, part: Examples, unit: float, out: Tensor) -> Tensor:
        scorer, device = self.scorer, self.scorer.device
        dropout.generator.set(self._generators[lane])
        label, weight = (upload(values, device) for values in (part.label, part.weight / unit))

        def criterion(logits: Tensor) -> Tensor:
            if self._calibration:
                logits = logits * self._calibration.slope + logits.new_tensor(self._calibration.intercepts)
            if scorer.outputs == 1:
                return functional.binary_cross_entropy_with_logits(logits.view(-1), label, weight)
            return (functional.cross_entropy(logits, label.long(), reduction="none") * weight).mean()

        gathered, positions = scorer.gather(part.rows)
        gathered = (gathered.bfloat16() if self.plan.bfloat16 else gathered).requires_grad_()
        with torch.autocast(device.type, torch.bfloat16, enabled=self.plan.bfloat16):
            x0 = self.input_dropout(scorer.stem(gathered, positions))
            own_loss = getattr(scorer.network, "loss", None)
            loss = own_loss(x0, criterion) if own_loss else criterion(scorer.network(x0))
        # Over the full batch size, so that a short last batch takes a short step.
        portion = loss * (len(label) / self.plan.batch_size)  # Passing it as `grad_outputs` would import SymPy.
        gradient, *dense = torch.autograd.grad(portion, [gathered, *self.dense.parameters], materialize_grads=True)
        out.copy_(gradient)
        self.dense.receive(lane, dense)
        return loss.detach() * len(label)

    def averaged(self, sample: Rows | None) -> Scorer:
        """A scorer with the weights to use now, valid until the next step. Batch norm is measured on `sample`."""
        twin = self._twin
        self._twin_weights.copy_(self.dense.average)
        twin.table = self.sparse.averaged(self.steps)
        if sample is not None:
            for norm in self.norms:
                norm.train().momentum = 1.0
            with torch.no_grad():
                twin(*twin.gather(sample))
        return twin.eval()

    def adopt(self, dense: Mapping[str, Tensor], tables: Mapping[str, Tensor]) -> None:
        """Make these the scorer's weights."""
        self.scorer.load_state_dict(dense)
        for shelf in self.scorer.table.shelves:
            shelf.weight = tables.get(shelf.name, shelf.weight)

    def grow(self, frequencies: dict[str, Floats], calibration: Calibration) -> None:
        """Lengthen the table to the grown vocabularies, and from now on train only its rows.

        With no rows left to validate on, the dense weights stay as they were chosen. The loss is that of the
        calibrated logits, or the rows would correct again what the calibrator corrects.
        """
        learned, before = self.sparse.learned(), self.scorer.table
        self._calibration, self.input_dropout.p = calibration, 0.0
        self.scorer.eval().grow({name: len(rows) for name, rows in frequencies.items()})
        settings = msgspec.structs.replace(self._settings, weight_averaging=False)
        self.sparse = TableOptimizer(
            self.scorer.table, frequencies, settings, self.plan.row_learning_rate, self.plan.batch_size
        )
        self.sparse.inherit(learned, before)

    def learned(self) -> dict[str, np.ndarray]:
        """What the optimisers know about the gradients. A model keeps it for updates."""
        dense = {
            "steps": torch.tensor([self.steps]),
            "dense.first": self.dense.first,
            "dense.second": self.dense.second,
        }
        return {name: tensor.cpu().contiguous().numpy() for name, tensor in (dense | self.sparse.learned()).items()}

    def inherit(self, learned: Mapping[str, np.ndarray], before: Table) -> None:
        """Go on from what `learned` gave when the table was `before`.

        Batch norm keeps its statistics. Those of one day's rows would erase what sets that day apart.
        """
        self.norms = []
        for norm in _batch_norms(self.scorer):
            norm.eval()
        tensors = {name: torch.tensor(array) for name, array in learned.items()}
        self.steps = int(tensors["steps"])
        self.dense.first.copy_(tensors["dense.first"])
        self.dense.second.copy_(tensors["dense.second"])
        self.sparse.inherit(tensors, before)

    def tensors(self) -> dict[str, Tensor]:
        """Everything that steps change, but for the random states."""
        dense = {name: getattr(self.dense, name) for name in ("weights", "first", "second", "average")}
        buffers = dict(self.scorer.named_buffers("buffer")) | dict(self._twin.named_buffers("twin"))
        return dense | buffers | self.sparse.tensors()

    def random_states(self) -> dict[str, np.ndarray]:
        own = [generator.get_state().numpy().tobytes() for generator in self._generators]
        states = [np.frombuffer(state, np.uint8) for states in self.team.gather(own) for state in states]
        shared = torch.get_rng_state().numpy()  # A user's own module may draw from it.
        return {"random": np.stack(states), "shared_random": shared, "steps": np.array([self.steps])}

    def resume(self, saved: Mapping[str, np.ndarray], tensors: Mapping[str, Tensor]) -> None:
        """Fill `tensors` and the random states from a checkpoint."""
        self.steps = int(saved["steps"][0])
        torch.set_rng_state(torch.tensor(saved["shared_random"]))
        for name, tensor in tensors.items():
            tensor.copy_(torch.tensor(saved[name]).view(tensor.shape))
        for generator, state in zip(self._generators, saved["random"][self._own.start :], strict=False):
            if len(state) == len(generator.get_state()):  # Another kind of device has another kind of state.
                generator.set_state(torch.tensor(state))
