"""Networks without explicit crosses, to measure the others against."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor

from ._checks import check_choice
from .mlp import MLP
from .network import DROPOUT, HIDDEN, Network, Score


class Logistic(Network):
    """Logistic regression on the stacked input: the scoring layer alone."""

    def __init__(self, width: int, outputs: int = 1) -> None:
        super().__init__(width, outputs)
        self.score = Score(width, outputs)

    def forward(self, x0: Tensor) -> Tensor:
        logits: Tensor = self.bias + self.score(x0)  # [n, outputs]
        return logits


class MLPNetwork(Network):
    """An `MLP` under the scoring layer. `batch_norm="deep"` normalises each of its layers."""

    def __init__(
        self,
        width: int,
        outputs: int = 1,
        *,
        hidden: Sequence[int] = HIDDEN,
        dropout: float = DROPOUT,
        batch_norm: Literal["none", "deep"] = "none",
    ) -> None:
        super().__init__(width, outputs)
        check_choice("batch_norm", batch_norm, "none", "deep")
        self.deep = MLP(width, hidden, dropout=dropout, batch_norm=batch_norm == "deep")
        self.score = Score(hidden[-1], outputs)

    def forward(self, x0: Tensor) -> Tensor:
        logits: Tensor = self.bias + self.score(self.deep(x0))  # [n, outputs]
        return logits
