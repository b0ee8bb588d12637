"""The networks in plain torch layers, and the training step that every peer is given."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from work import Work


class DeepAndCross(nn.Module):
    def __init__(self, work: Work) -> None:
        super().__init__()
        width, self.full = work.width, work.name == "dcn-v2"
        self.cross = nn.ModuleList(
            nn.Linear(width, width if self.full else 1, bias=self.full) for _ in range(work.cross_layers)
        )
        self.biases = nn.ParameterList([] if self.full else [torch.zeros(width) for _ in self.cross])
        self.deep = nn.Sequential()
        for before, after in pairwise([width, *work.hidden]):
            self.deep.extend([nn.Linear(before, after), nn.ReLU(inplace=True)])
        self.cross_score, self.deep_score = nn.Linear(width, 1), nn.Linear(work.hidden[-1], 1, bias=False)

    def forward(self, x0: Tensor) -> Tensor:
        x = x0
        for at, layer in enumerate(self.cross):
            x = torch.addcmul(x if self.full else x + self.biases[at].to(x.dtype), x0, layer(x))
        return self.cross_score(x) + self.deep_score(self.deep(x0))


class DeepCrossing(nn.Module):
    def __init__(self, work: Work) -> None:
        super().__init__()
        self.units = nn.ModuleList(
            nn.Sequential(nn.Linear(work.width, inner), nn.ReLU(inplace=True), nn.Linear(inner, work.width))
            for inner in work.residual_units
        )
        self.score = nn.Linear(work.width, 1)

    def forward(self, x: Tensor) -> Tensor:
        for unit in self.units:
            x = unit(x).add_(x).relu_()
        return self.score(x)


def stepper(model: nn.Module) -> Callable[[object, Tensor], Tensor]:
    """A step for a model that gives probabilities.

    The peers' own trainers also clip, add penalties or wait for the loss, and their Adam is not the fused one.
    """
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def step(inputs: object, label: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = F.binary_cross_entropy(model(inputs).view(-1), label)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step
