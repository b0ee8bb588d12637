"""What all the networks share: the scoring layer and the defaults of common options."""

import torch
from torch import Tensor, nn

from ._checks import check_counts

HIDDEN = (256, 128)
DROPOUT = 0.1


def small_weight(rows: int, width: int) -> nn.Parameter:
    """A `[rows, width]` matrix whose products with inputs of unit variance start near zero."""
    return nn.Parameter(torch.randn(rows, width) * (0.2 / width**0.5))


class Score(nn.Module):
    """One tower's share of the scoring layer, `x V'`. Adding shares saves concatenating the towers."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.weight = small_weight(outputs, width)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight)  # [n, outputs]


class Network(nn.Module):
    """Base of the networks, which map the stacked input `[n, width]` to logits `[n, outputs]`.

    It holds the scoring layer's `bias`. Start the sum of the `Score` shares from it: under bfloat16
    autocast that makes every addition, and the logits, float32.
    """

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        check_counts(width=width, outputs=outputs)
        self.bias = nn.Parameter(torch.zeros(outputs))
