"""The scorer for a few rows on a CPU."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deepcross.features.number import PIECES
from deepcross.features.rows import Rows
from deepcross.kernels import Addresses, Codes, Floats, Longs, array_at, inline, kernel
from deepcross.model.program import run
from deepcross.model.replay import record
from deepcross.model.scorer import Scorer
from deepcross.model.table import gather_shelf

_TILE = 48  # So many rows' lines stay in the cache beside the weights.


class QuickScorer:
    """Copies the dense weights, so it does not see later changes to them."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, stem = scorer, copy.deepcopy(scorer.stem)
        # [PIECES + 3, numbers, width]: the embeddings at whole positions from -1, with lines between them.
        corners = np.zeros((0, 0, 0), np.float32)
        if stem.piecewise is not None:
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                found = stem.piecewise(torch.arange(-1.0, PIECES + 2)[:, None].expand(-1, scorer.numbers))
            corners = np.ascontiguousarray(found.unflatten(1, (scorer.numbers, -1)).numpy())
            stem.add_module("piecewise", nn.Identity())

        def forward(gathered: Tensor, numbers: Tensor) -> Tensor:
            logits: Tensor = scorer.network(stem(gathered, numbers))
            return logits

        self.program = record(forward, [scorer.gathered_width, corners.shape[1] * corners.shape[2]])
        self._shelves = Addresses(((shelf.weight.numpy(), shelf.fields) for shelf in scorer.table.shelves), 2)
        widths = np.array([shelf.weight.shape[1] for shelf in scorer.table.shelves], np.int64)
        self._table = self._shelves.table, widths, scorer.table.scale_bags
        self._stacking = corners, scorer.embedded_width, scorer.gathered_width

    def logits(self, rows: Rows) -> Floats:
        if self.program is None:
            return self._scorer.logits(rows)
        steps, numbers, width, result, outputs = self.program
        logits = np.empty((len(rows.ids), outputs), np.float32)
        _score(*rows, *self._table, *self._stacking, steps, numbers, width, result, logits)
        return logits


@kernel
def _score(
    ids: Codes, offsets: Codes, bag_ids: Codes, positions: Floats, floats: Floats,
    shelves: Longs, widths: Longs, scale_bags: bool, corners: Floats, embedded: int, gathered: int,
    steps: Longs, numbers: Floats, width: int, result: int, logits: Floats,
) -> None:  # fmt: skip
    lines = np.empty((min(len(ids), _TILE), width), np.float32)
    for start in range(0, len(ids), _TILE):
        work = lines[: len(ids) - start]
        for shelf in range(len(shelves)):
            weight, fields = array_at(shelves[shelf], 0, np.float32), array_at(shelves[shelf], 1, np.int64)
            matrix, plan = weight.reshape(-1, widths[shelf]), fields.reshape(-1, 4)
            gather_shelf(matrix, plan, ids[start:], offsets[start:], bag_ids, scale_bags, work)
        for row in range(len(work)):
            for k in range(np.uint64(floats.shape[1])):
                work[row, np.uint64(embedded) + k] = floats[start + row, k]
            for k in range(embedded + floats.shape[1], gathered):
                work[row, k] = 0
        _interpolate(corners, positions[start:], work, np.uint64(gathered))
        run(steps, numbers, work)
        for row in range(len(work)):
            for k in range(logits.shape[1]):
                logits[start + row, k] = work[row, result + k]


@inline
def _interpolate(corners: Floats, positions: Floats, out: Floats, first: Any) -> None:
    width = np.uint64(corners.shape[2])
    for row in range(len(out)):
        for number in range(np.uint64(corners.shape[1])):
            position = min(max(positions[row, number], np.float32(-1)), np.float32(PIECES))
            share = position - np.floor(position)
            below = np.uint64(np.floor(position) + 1) if share == share else np.uint64(0)
            for k in range(width):
                low, high = corners[below, number, k], corners[below + np.uint64(1), number, k]
                out[row, first + number * width + k] = low + share * (high - low)
