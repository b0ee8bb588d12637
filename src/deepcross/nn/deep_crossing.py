"""Deep Crossing (Shan et al., 2016)."""

from collections.abc import Sequence

from torch import Tensor, nn

from ._checks import check_counts, check_widths
from .dropout import Dropout
from .network import DROPOUT, Network, Score


class ResidualUnit(nn.Module):
    """Adds a two-layer correction to its input, and keeps the width.

        h <- relu(h + B relu(A h + a) + c)

    Args:
        width: The width of the input and the output.
        inner: The width of `A h`. The paper's five units have 512, 512, 256, 128 and 64.
        dropout: The share of the inner values to drop in training. The skip path is never dropped.
        inner_relu: Also apply a ReLU to `B ... + c` before the addition, as a widely used tutorial does.
            The correction can then only be positive.
    """

    def __init__(self, width: int, inner: int, *, dropout: float = 0.0, inner_relu: bool = False) -> None:
        super().__init__()
        check_counts(width=width, inner=inner)
        self.first = nn.Linear(width, inner)
        self.dropout = Dropout(dropout)
        self.second = nn.Linear(inner, width)
        self.inner_relu = inner_relu

    def forward(self, h: Tensor) -> Tensor:
        change: Tensor = self.second(self.dropout(self.first(h).relu_()))  # [n, width]
        # A ReLU's gradient needs its output, so only the plain form can add in place.
        return (change.relu_() + h if self.inner_relu else change.add_(h)).relu_()


class DeepCrossing(Network):
    """A `ResidualUnit` for each inner width in `residual_units`, under the scoring layer."""

    def __init__(
        self,
        width: int,
        outputs: int = 1,
        *,
        residual_units: Sequence[int] = (256, 128, 64),
        dropout: float = DROPOUT,
        inner_relu: bool = False,
    ) -> None:
        super().__init__(width, outputs)
        check_widths("residual_units", residual_units)
        self.units = nn.Sequential(
            *(ResidualUnit(width, inner, dropout=dropout, inner_relu=inner_relu) for inner in residual_units)
        )
        self.score = Score(width, outputs)

    def forward(self, x0: Tensor) -> Tensor:
        logits: Tensor = self.bias + self.score(self.units(x0))  # [n, outputs]
        return logits
