"""Train a network of your own, here a factorisation machine beside a small MLP, with deepcross around it."""

from torch import Tensor, nn

import deepcross
import deepcross.nn


@deepcross.nn.register  # A program that loads the model needs this line and the class too.
class DeepFM(nn.Module):
    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.factors = nn.Linear(width, 8, bias=False)
        self.pairs = nn.Linear(8, outputs, bias=False)
        self.deep = nn.Sequential(nn.Linear(width, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, outputs))

    def forward(self, x0: Tensor) -> Tensor:  # [rows, width] -> logits [rows, outputs]
        crossed = self.factors(x0) ** 2 - x0**2 @ self.factors.weight.T**2
        return self.pairs(crossed / 2) + self.deep(x0)


if __name__ == "__main__":
    log, test = (deepcross.simulate(5000, seed=seed).read_all() for seed in (0, 1))
    model = deepcross.train(log, label="click", network=DeepFM, out="deepfm", callback=print, progress=False)
    print(f"AUC on simulated rows: {deepcross.load('deepfm').evaluate(test).auc:.4f}")
