"""The deep tower."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from ._checks import check_counts, check_widths
from .batch_norm import BatchNorm, check_affine
from .dropout import Dropout


class MLP(nn.Module):
    """Dense layers, `[n, width]` to `[n, hidden[-1]]`, with no scoring layer.

        h <- dropout(relu(W h + b))

    Args:
        width: The width of the input.
        hidden: The layers' widths. Two or three layers that narrow are the usual choice.
        dropout: The share of each layer's outputs to drop in training.
        batch_norm: Normalise before each ReLU. That would cancel `b`, so the layers then have none.
        batch_norm_affine: Let the batch norm learn a scale and a shift.
    """

    def __init__(
        self,
        width: int,
        hidden: Sequence[int],
        *,
        dropout: float = 0.0,
        batch_norm: bool = False,
        batch_norm_affine: bool = True,
    ) -> None:
        super().__init__()
        check_counts(width=width)
        check_widths("hidden", hidden)
        check_affine(batch_norm, batch_norm_affine)
        self.layers = nn.ModuleList()
        for before, after in pairwise([width, *hidden]):
            self.layers.append(nn.Linear(before, after, bias=not batch_norm))
            if batch_norm:
                self.layers.append(BatchNorm(after, affine=batch_norm_affine))
            self.layers.append(nn.ReLU(inplace=True))
            self.layers.append(Dropout(dropout))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x)
        return x  # [n, hidden[-1]]
