"""The Gated Deep Cross Network, as in its authors' code."""

from collections.abc import Sequence

from torch import Tensor, nn

from ._checks import check_counts
from .network import DROPOUT, HIDDEN
from .towers import CrossAndDeep, CrossTower, Structure


class GatedCrossNetwork(CrossTower):
    """DCN-V2's cross network with a gate that lets each row turn crosses down.

        x_{l+1} = x0 * (W x_l + b) * sigmoid(Wg x_l) + x_l

    Args:
        width: The width of the input and the output.
        layers: The number of cross layers. Each costs twice a full DCN-V2 layer.
    """

    def __init__(self, width: int, layers: int) -> None:
        check_counts(width=width, layers=layers)
        super().__init__(_Gated(width) for _ in range(layers))


class _Gated(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, width)
        self.gate = nn.Linear(width, width, bias=False)
        nn.init.uniform_(self.linear.bias)

    def forward(self, x: Tensor) -> Tensor:
        gated: Tensor = self.linear(x) * self.gate(x).sigmoid_()  # [n, width]
        return gated


class GDCN(CrossAndDeep):
    """A `GatedCrossNetwork` beside an `MLP` ("parallel") or feeding it ("stacked")."""

    def __init__(
        self,
        width: int,
        outputs: int = 1,
        *,
        cross_layers: int = 2,
        hidden: Sequence[int] = HIDDEN,
        dropout: float = DROPOUT,
        structure: Structure = "parallel",
    ) -> None:
        check_counts(cross_layers=cross_layers)
        cross = GatedCrossNetwork(width, cross_layers)
        super().__init__(width, outputs, cross, hidden=hidden, dropout=dropout, structure=structure)
