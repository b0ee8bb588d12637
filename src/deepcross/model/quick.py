"""The scorer for a few rows on a CPU."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from deepcross.features.number import PIECES
from deepcross.features.rows import Rows
from deepcross.kernels import Floats, kernel
from deepcross.model.replay import record
from deepcross.model.scorer import Scorer


class QuickScorer:
    """Copies the dense weights, so it does not see later changes to them."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, stem = scorer, copy.deepcopy(scorer.stem)
        self._corners = np.zeros((0, 0, 0), np.float32)
        """`[PIECES + 3, numbers, width]`: the embeddings at whole positions from -1, with lines between them."""
        if stem.piecewise is not None:
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                corners = stem.piecewise(torch.arange(-1.0, PIECES + 2)[:, None].expand(-1, scorer.numbers))
            self._corners = np.ascontiguousarray(corners.unflatten(1, (scorer.numbers, -1)).numpy())
            stem.add_module("piecewise", nn.Identity())

        def forward(gathered: Tensor, numbers: Tensor) -> Tensor:
            logits: Tensor = scorer.network(stem(gathered, numbers))
            return logits

        self._number_width = self._corners.shape[1] * self._corners.shape[2]
        self.replay = record(forward, [scorer.gathered_width, self._number_width])

    def logits(self, rows: Rows) -> Floats:
        if self.replay is None:
            return self._scorer.logits(rows)
        gathered = np.empty((rows.size, self._scorer.gathered_width), np.float32)
        numbers = np.empty((len(gathered), self._number_width), np.float32)
        self._scorer.gather_into(rows, gathered)
        _interpolate(self._corners, rows.positions, numbers)
        return self.replay(gathered, numbers)


@kernel
def _interpolate(corners: Floats, positions: Floats, out: Floats) -> None:
    width = np.uint64(corners.shape[2])
    for row in range(len(out)):
        for number in range(np.uint64(corners.shape[1])):
            position = min(max(positions[row, number], np.float32(-1)), np.float32(PIECES))
            share = position - np.floor(position)
            below = np.uint64(np.floor(position) + 1) if share == share else np.uint64(0)
            for k in range(width):
                low, high = corners[below, number, k], corners[below + np.uint64(1), number, k]
                out[row, number * width + k] = low + share * (high - low)
