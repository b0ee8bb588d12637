"""The input layer: from gathered embeddings and floats to the stacked input `x0`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class PiecewiseLinear(nn.Module):
    """Embeds each number as a piecewise-linear function of its position `t` among its quantiles.

        e = sum_j w_j (clamp(t - j, 0, 1) - 1/2),   j = -1 .. pieces - 1

    A missing number has `t = -1`, so the first ramp tells whether there is a value. Neighbouring positions
    share all ramps but one, which makes the function smooth where rows are few.
    """

    starts: Tensor

    def __init__(self, numbers: int, pieces: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(numbers, pieces + 1, width) * 0.05)
        self.register_buffer("starts", torch.arange(-1, pieces) + 0.5, persistent=False)

    def forward(self, positions: Tensor) -> Tensor:  # [n, numbers] -> [n, numbers * width]
        ramps = (positions.T.contiguous().unsqueeze(2) - self.starts).clamp_(-0.5, 0.5)  # [numbers, n, pieces + 1]
        return torch.bmm(ramps, self.weight).transpose(0, 1).flatten(1)


class Stem(nn.Module):
    """Stacks the network's input.

    Args:
        rectified: how many leading columns of `gathered` are Deep Crossing's `W x`, which become `relu(W x + b)`.
        wide: the `(start, width)` of each vector in `gathered` that is embedded the same way, in order.
        width: the width of the embeddings made here.
        numbers, pieces: the shape of the piecewise-linear numbers.
    """

    def __init__(self, rectified: int, wide: Sequence[tuple[int, int]], width: int, numbers: int, pieces: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(rectified)) if rectified else None
        self.wide = list(wide)
        self.projections = nn.ModuleList(nn.Linear(size, width) for _, size in wide)
        self.piecewise = PiecewiseLinear(numbers, pieces, width) if numbers else None

    def forward(self, gathered: Tensor, positions: Tensor) -> Tensor:
        blocks, done = [], 0
        if self.bias is not None:
            done = len(self.bias)
            blocks.append(torch.relu(gathered[:, :done] + self.bias.to(gathered.dtype)))
        for (start, size), projection in zip(self.wide, self.projections, strict=True):
            blocks += [gathered[:, done:start], torch.relu(projection(gathered[:, start : start + size]))]
            done = start + size
        blocks.append(gathered[:, done:] if done else gathered)
        if self.piecewise is not None:
            blocks.append(self.piecewise(positions))
        return torch.cat(blocks, 1) if len(blocks) > 1 else gathered
