"""A user's own module as a network."""

from typing import Any

from torch import Tensor, nn

from .dropout import Dropout
from .network import Network


class OwnNetwork(Network):
    """Adds the bias that starts at the log's click rate, and gives each thread its own dropout masks."""

    def __init__(self, kind: type[nn.Module], width: int, outputs: int = 1, **options: Any) -> None:
        super().__init__(width, outputs)
        self.module = kind(width, outputs, **options)
        for parent in list(self.module.modules()):
            for name, child in parent.named_children():
                if type(child) is nn.Dropout:
                    setattr(parent, name, Dropout(child.p))

    def forward(self, x0: Tensor) -> Tensor:
        logits: Tensor = self.bias + self.module(x0).reshape(x0.shape[0], self.bias.shape[0])
        return logits
