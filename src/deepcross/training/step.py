"""One training step: gather, the dense network under autograd, then the two updates."""

import copy
import math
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
from deepcross.nn import dropout
from deepcross.training.cache import Examples
from deepcross.training.dense import DenseOptimizer, flatten
from deepcross.training.plan import Plan
from deepcross.training.sparse import TableOptimizer


def _batch_norms(module: nn.Module) -> list[nn.BatchNorm1d]:
    return [part for part in module.modules() if isinstance(part, nn.BatchNorm1d)]


class Stepper:
    """Each lane takes a slice of the batch, and then a share of the parameters to update."""

    def __init__(
        self, scorer: Scorer, frequencies: dict[str, Floats], settings: Training, plan: Plan, pool: Executor
    ) -> None:
        lanes = plan.lanes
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
        for norm in _batch_norms(scorer):
            norm.track_running_stats = False  # Lanes would race for them, and `averaged` measures its own.
        self._generators = [
            torch.Generator(scorer.device).manual_seed(settings.seed * 64 + lane) for lane in range(lanes)
        ]

    def step(self, batch: Examples, unit: float) -> Tensor:
        """Learn from a batch whose rows weigh `unit` on average, and return its summed loss."""
        self.steps += 1
        size = batch.rows.size
        if len(self._gradient) != size:
            self._gradient = torch.empty(size, self.scorer.gathered_width, device=self.scorer.device)
        share = math.ceil(size / self._lanes) if size >= 2 * self._lanes else size
        active = math.ceil(size / share)

        def learn(lane: int) -> Tensor:
            span = lane * share, (lane + 1) * share
            return self._backward(lane, batch.slice(*span), unit, self._gradient[slice(*span)])

        def update(lane: int) -> None:
            if self._calibration is None:
                self.dense.update(self.steps, lane, active)
            self.sparse.update(batch.rows, self._gradient, self.steps, lane, self._lanes)

        losses = list(self._pool.map(learn, range(active)))
        self.dense.clip(active)
        list(self._pool.map(update, range(self._lanes)))
        return sum(losses[1:], losses[0])

    def _backward(self, lane: int, part: Examples, unit: float, out: Tensor) -> Tensor:
        scorer, device = self.scorer, self.scorer.device
        dropout.generator.set(self._generators[lane])
        label, weight = (torch.from_numpy(values).to(device) for values in (part.label, part.weight / unit))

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
        portion = torch.full_like(loss, len(label) / self.plan.batch_size)
        gradient, *dense = torch.autograd.grad(loss, [gathered, *self.dense.parameters], portion)
        out.copy_(gradient)
        self.dense.receive(lane, dense)
        return loss.detach() * len(label)

    def averaged(self, sample: Rows) -> Scorer:
        """A scorer with the weights to use now, valid until the next step. Batch norm is measured on `sample`."""
        twin = self._twin
        self._twin_weights.copy_(self.dense.average)
        twin.table = self.sparse.averaged(self.steps)
        if norms := _batch_norms(twin):
            for norm in norms:
                norm.train().momentum = 1.0
            with torch.no_grad():
                twin(*twin.gather(sample))
        return twin.eval()

    def grow(self, frequencies: dict[str, Floats], calibration: Calibration) -> None:
        """Lengthen the table to the grown vocabularies, and from now on train only its rows.

        With no rows left to validate on, the dense weights stay as they were chosen. The loss is that of the
        calibrated logits, or the rows would correct again what the calibrator corrects.
        """
        old, self._calibration, self.input_dropout.p = self.sparse, calibration, 0.0
        self.scorer.eval().grow({name: len(rows) for name, rows in frequencies.items()})
        settings = msgspec.structs.replace(self._settings, weight_averaging=False)
        self.sparse = TableOptimizer(
            self.scorer.table, frequencies, settings, self.plan.row_learning_rate, self.plan.batch_size
        )
        for before, after in zip(old.shelves, self.sparse.shelves, strict=True):
            after.inherit(before)

    def state(self) -> dict[str, np.ndarray]:
        """What the optimisers have learned about the gradients."""
        tensors = {
            "steps": torch.tensor([self.steps]),
            "dense.first": self.dense.first,
            "dense.second": self.dense.second,
        }
        for optimizer in self.sparse.shelves:
            tensors |= {f"{optimizer.shelf.name}.{name}": tensor for name, tensor in optimizer.learned().items()}
        return {name: tensor.cpu().contiguous().numpy() for name, tensor in tensors.items()}
