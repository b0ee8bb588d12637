"""The Fusing Cross Network, as in its authors' code."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ._checks import check_counts, check_widths
from .dropout import Dropout
from .network import DROPOUT, Network, Score


class FCN(Network):
    """Two cross towers and no MLP. The logits are the mean of the two branches' logits.

        c = W x_l  (W is d/2 by d);   m = [c; c * relu(LayerNorm(c))]
        linear branch        x_{l+1} = dropout(x0  * (m + b) + x_l)
        exponential branch   x_{l+1} = dropout(x_l * (m + b) + x_l)

    With an odd width, `c` has the larger half and the masked copy loses its last value. Train with `loss`.

    Args:
        cross_layers: The depth of the linear branch. Each layer raises the degree of the crosses by one.
        exponential_layers: The depth of the exponential branch. Each layer doubles the degree, so use few.
        dropout: The share of each layer's outputs to drop in training.
        fields: The widths of the consecutive blocks of `x0`, one per embedding. `x0` is reordered as the
            blocks' first halves and then their second halves, so that every block meets both parts of `m`.
            None keeps the order.
    """

    order: Tensor | None

    def __init__(
        self,
        width: int,
        outputs: int = 1,
        *,
        cross_layers: int = 2,
        exponential_layers: int = 2,
        dropout: float = DROPOUT,
        fields: Sequence[int] | None = None,
    ) -> None:
        super().__init__(width, outputs)
        check_counts(cross_layers=cross_layers, exponential_layers=exponential_layers)
        self.register_buffer("order", None if fields is None else _halves(fields, width), persistent=False)
        self.linear = _Branch(width, outputs, cross_layers, dropout, exponential=False)
        self.exponential = _Branch(width, outputs, exponential_layers, dropout, exponential=True)

    def forward(self, x0: Tensor) -> Tensor:
        return torch.lerp(*self._branch_logits(x0), 0.5)  # [n, outputs]

    def loss(self, x0: Tensor, criterion: Callable[[Tensor], Tensor]) -> Tensor:
        """`L + sum_branch max(0, L_branch - L) L_branch`, which presses on a branch that lags.

        `criterion` maps logits to their mean loss. The gradient flows through the weights `max(...)` too.
        """
        branches = self._branch_logits(x0)
        joint = criterion(torch.lerp(*branches, 0.5))
        alone = torch.stack([criterion(logits) for logits in branches])  # [2]
        return joint + ((alone - joint).relu() * alone).sum()

    def _branch_logits(self, x0: Tensor) -> tuple[Tensor, Tensor]:
        if self.order is not None:
            x0 = x0.gather(1, self.order.expand_as(x0))
        return self.bias + self.linear(x0), self.bias + self.exponential(x0)


def _halves(fields: Sequence[int], width: int) -> Tensor:
    """The positions of every block's first half, then of every second half.

    Odd blocks give their middle value to each side in turn, so the sides match the two parts of `m`.
    """
    check_widths("fields", fields)
    if sum(fields) != width:
        raise ValueError(f"fields must sum to the width, {width}; got {fields!r}")
    first: list[int] = []
    second: list[int] = []
    start = 0
    for size in fields:
        end = start + size
        middle = start + (end + 1) // 2 - len(first)
        first += range(start, middle)
        second += range(middle, end)
        start = end
    return torch.tensor(first + second)


class _SelfMask(nn.Module):
    """`m + b` of one layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, (width + 1) // 2, bias=False)
        self.norm = nn.LayerNorm((width + 1) // 2)
        self.bias = nn.Parameter(torch.rand(width))

    def forward(self, x: Tensor) -> Tensor:
        c = self.linear(x)  # [n, ceil(width / 2)]
        masked = c * self.norm(c).to(c.dtype).relu_()  # CUDA's autocast gives layer norm in float32
        if x.shape[1] % 2:
            masked = masked[:, :-1]
        return torch.cat([c, masked], 1).add_(self.bias.to(c.dtype))  # [n, width]


class _Branch(nn.Module):
    def __init__(self, width: int, outputs: int, layers: int, dropout: float, *, exponential: bool) -> None:
        super().__init__()
        self.exponential = exponential
        self.layers = nn.ModuleList(_SelfMask(width) for _ in range(layers))
        self.dropout = Dropout(dropout)
        self.score = Score(width, outputs)

    def forward(self, x0: Tensor) -> Tensor:
        x = x0
        for layer in self.layers:
            x = self.dropout(torch.addcmul(x, x if self.exponential else x0, layer(x)))  # [n, width]
        share: Tensor = self.score(x)  # [n, outputs]
        return share
