"""A cross tower joined to a deep tower: the frame of DCN, DCN-V2 and GDCN."""

from collections.abc import Iterable, Sequence
from typing import Literal, Protocol

from torch import Tensor, nn

from ._checks import check_choice, check_widths
from .mlp import MLP
from .network import DROPOUT, Network, Score

Structure = Literal["parallel", "stacked"]


class Projectable(Protocol):
    """A cross tower that can also give its share of the logits, perhaps without forming its output."""

    def __call__(self, x0: Tensor, /) -> Tensor: ...
    def project(self, x0: Tensor, matrix: Tensor) -> Tensor: ...


class CrossTower(nn.Module):
    """Applies `x_{l+1} = x0 * f_l(x_l) + x_l` for each of the given modules `f_l`."""

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x0: Tensor) -> Tensor:
        return self._through(self.layers, x0)

    def project(self, x0: Tensor, matrix: Tensor) -> Tensor:
        """`x_L matrix'` for an `[outputs, width]` matrix."""
        return nn.functional.linear(self(x0), matrix)

    def _through(self, layers: Iterable[nn.Module], x0: Tensor) -> Tensor:
        x = x0
        for layer in layers:
            x = (x0 * layer(x)).add_(x)  # [n, width]; addcmul would take two more passes in its gradient
        return x


class CrossAndDeep(Network):
    """Scores a cross tower, which keeps the width of `x0`, together with an `MLP`.

        parallel   logits = V [cross(x0); MLP(x0)] + bias
        stacked    logits = V MLP(cross(x0)) + bias

    With `hidden=()` there is no deep tower, and both structures score `cross(x0)` alone.
    """

    def __init__(
        self,
        width: int,
        outputs: int,
        cross: Projectable,
        *,
        hidden: Sequence[int],
        dropout: float,
        structure: Structure = "parallel",
        batch_norm: bool = False,
        batch_norm_affine: bool = True,
    ) -> None:
        super().__init__(width, outputs)
        check_widths("hidden", hidden, allow_empty=True)
        check_choice("structure", structure, "parallel", "stacked")
        self.cross = cross
        self.stacked = bool(hidden) and structure == "stacked"
        if not self.stacked:
            self.cross_score = Score(width, outputs)
        self.deep: MLP | None = None
        if hidden:
            self.deep = MLP(width, hidden, dropout=dropout, batch_norm=batch_norm, batch_norm_affine=batch_norm_affine)
            self.deep_score = Score(hidden[-1], outputs)
        elif batch_norm:
            raise ValueError(f"hidden must hold at least one width with batch_norm='deep'; got {hidden!r}")
        elif dropout not in (0, DROPOUT):
            raise ValueError(f"dropout acts on the hidden layers, and hidden is empty; got {dropout!r}")

    def forward(self, x0: Tensor) -> Tensor:
        logits = self.bias if self.stacked else self.bias + self.cross.project(x0, self.cross_score.weight)
        if self.deep is not None:
            logits = logits + self.deep_score(self.deep(self.cross(x0) if self.stacked else x0))
        return logits  # [n, outputs]
