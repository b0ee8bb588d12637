"""Adam and the weight average for the dense parameters, on one flat buffer.

`torch.optim` takes over a second to import, and cannot share a step between threads.
"""

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from deepcross.config import Training

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
AVERAGING_POWER = 4
_ALIGNMENT = 16

Steps = TypeVar("Steps", float, Tensor)


def retention(then: Steps, now: float) -> Steps:
    """The share of the average at step `then` that is left in the average at step `now`.

    A power law makes the window a fixed share of the run so far, so one setting suits runs of any length.
    """
    return (then / now) ** AVERAGING_POWER


def adam_rate(rate: float, step: int) -> float:
    """The rate with both bias corrections folded in."""
    return float(rate * (1 - BETA2**step) ** 0.5 / (1 - BETA1**step))


def _learning(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def flatten(module: nn.Module) -> tuple[Tensor, list[slice]]:
    """Make the parameters that learn views of one buffer. Returns it, and where each of them is."""
    spans, size, parameters = [], 0, _learning(module)
    for parameter in parameters:
        spans.append(slice(size, size + parameter.numel()))
        size += -(-parameter.numel() // _ALIGNMENT) * _ALIGNMENT
    flat = parameters[0].new_zeros(size)
    for parameter, span in zip(parameters, spans, strict=True):
        parameter.data = flat[span].view_as(parameter).copy_(parameter.data)
    return flat, spans


class DenseOptimizer:
    def __init__(self, module: nn.Module, settings: Training, rate: float, lanes: int) -> None:
        self._settings, self._rate = settings, rate
        self.weights, spans = flatten(module)
        self.parameters = _learning(module)
        self.first, self.second = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self.average = self.weights.clone() if settings.weight_averaging else self.weights
        self._gradients = self.weights.new_zeros(lanes, len(self.weights))
        self._views = [
            [gradient[span].view_as(parameter) for parameter, span in zip(self.parameters, spans, strict=True)]
            for gradient in self._gradients
        ]
        buffers = (self.weights, self.first, self.second, self.average, *self._gradients)
        self._shares = list(zip(*(buffer.tensor_split(lanes) for buffer in buffers), strict=True))

    def receive(self, lane: int, gradients: Sequence[Tensor]) -> None:
        torch._foreach_copy_(self._views[lane], list(gradients))

    def pool(self, lanes: int) -> Tensor:
        """Make the first lane's gradient the sum of the first `lanes`, and return it."""
        return self._gradients[0] if lanes == 1 else self._gradients[0].copy_(self._gradients[:lanes].sum(0))

    def clip(self, lanes: int) -> None:
        """Limit the norm of the sum of the first `lanes` gradients."""
        if self._settings.clip_norm is not None:
            norm = self._gradients[:lanes].sum(0).norm()
            self._gradients.mul_((self._settings.clip_norm / (norm + 1e-6)).clamp(max=1))

    def update(self, step: int, lane: int, lanes: int) -> None:
        """Do one lane's share of a step, from the gradients of the first `lanes` lanes."""
        weights, first, second, average, gradient, *others = self._shares[lane]
        for other in others[: lanes - 1]:
            gradient.add_(other)
        if self._settings.weight_decay:
            gradient.add_(weights, alpha=self._settings.weight_decay)
        first.lerp_(gradient, 1 - BETA1)
        second.mul_(BETA2).addcmul_(gradient, gradient, value=1 - BETA2)
        root = torch.sqrt(second, out=gradient).add_(EPSILON)
        weights.addcdiv_(first, root, value=-adam_rate(self._rate, step))
        gradient.zero_()  # No lane writes to the gaps between parameters.
        if self._settings.weight_averaging:
            average.lerp_(weights, 1 - retention(step - 1.0, step))
