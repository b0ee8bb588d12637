"""Each column's share of one prediction: Shapley values, measured from the model's average input.

Columns join one at a time, in several fixed orders, and each is credited with the mean change in the logit when it
joins. Until then its inputs stay at their training averages, as do the crosses and matches that it is part of.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import pyarrow as pa
import torch

from deepcross.analysis import markup
from deepcross.data.batch import Batch
from deepcross.data.cells import joined, plain
from deepcross.data.source import Data, Source
from deepcross.errors import InputError
from deepcross.features.base import Feature
from deepcross.features.category import Category
from deepcross.features.number import Number
from deepcross.features.rows import Rows
from deepcross.features.tags import Bag
from deepcross.features.vector import FloatBlock
from deepcross.features.vocabulary import Vocabulary
from deepcross.kernels import Codes, Doubles, Floats, Mask
from deepcross.model.lineage import counted_rows, lineage, touched, vocabulary_users
from deepcross.model.table import IS_BAG, SOURCE, START

if TYPE_CHECKING:
    from deepcross.model.model import Model

_DRAWS = 1024
_SLICE = 1024
_ROWS_SHOWN = 3


class Contributions(msgspec.Struct, kw_only=True, eq=False):
    """`baseline + values.sum(axis=1) == logit`. With several classes, every array has a last axis of classes.

    Attributes:
        values: `[rows, columns]`, in log odds. `numpy.asarray` of the whole result gives these.
        baseline: The logit of the average input. It is the same for every row and every call.
        logit: `[rows]`, calibrated: `probability` is its sigmoid, or with several classes its softmax.
        cells: The rows that were explained, as text. A skipped row has nulls here, and NaN in the arrays.
    """

    columns: list[str]
    classes: list[str]
    values: Doubles
    baseline: float | Doubles
    logit: Doubles
    probability: Doubles
    cells: pa.Table

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.values, dtype, copy=copy)

    def row(self, index: int) -> dict[str, Any]:
        """One row as plain values, largest contribution first. With several classes, for the likeliest one."""
        best = (int(self.probability[index].argmax()),) if self.probability.ndim == 2 else ()
        values = self.values[index].T[best]
        return {
            "class": self.classes[best[0] if best else 1],
            "probability": float(self.probability[index, *best]),
            "logit": float(self.logit[index, *best]),
            "baseline": float(np.asarray(self.baseline)[best]),
            "columns": [
                {"name": self.columns[at], "value": self.cells[at][index].as_py(), "contribution": float(values[at])}
                for at in np.argsort(-np.abs(values), kind="stable").tolist()
            ],
        }

    def _repr_html_(self) -> str:
        def table(index: int) -> str:
            row = self.row(index)
            values = [column["contribution"] for column in row["columns"]]
            bars = markup.bars(values, (f"{value:+.4f}" for value in values))
            lines = [(c["name"], (c["value"] or "")[:60], bar) for c, bar in zip(row["columns"], bars, strict=True)]
            header = (f"row {index}", f"p({row['class']}) = {row['probability']:.4f}", f"logit {row['logit']:+.4f}")
            return markup.table(header, [("baseline", "", f"{row['baseline']:+.4f}"), *lines])

        shown = min(len(self), _ROWS_SHOWN)
        return markup.panel(f"Contributions to the logit: {shown} of {len(self):,} rows", *map(table, range(shown)))


def contributions(
    model: "Model", data: Data, *, row: int | None = None, orders: int = 4, **reading: object
) -> Contributions:
    """Explain each row of `data`, which needs no label. A row's result does not depend on the other rows.

    Args:
        row: explain only the row at this position, counting from 0.
        orders: how many orders of the columns to average, each with its reverse. One is exact where columns act
            alone or in pairs; more refine the shares of larger groups. A row costs `2 * orders * columns` scorings.
    """
    if orders < 1:
        raise InputError(f"orders must be 1 or more, not {orders}.")
    source, game, columns = model.source(data, reading), _Game(model, orders), model.encoder.columns

    def explained(batch: Batch) -> tuple[Floats, Doubles, pa.RecordBatch]:
        rows = model.encoder.encode(model.encoder.parse(batch))
        logits = model.scorer.logits(rows)
        cells = pa.record_batch({name: joined(plain(batch.columns[name])) for name in columns})
        return logits, np.concatenate(list(game.shares(rows, logits))), cells

    parts = list(model.map(source, (), explained)) if row is None else [explained(_find(model, source, row))]
    aligned = source.aligned if row is None else np.asarray
    outputs, calibration = model.scorer.outputs, model.description.calibration
    logits = np.concatenate([np.zeros((0, outputs), np.float32), *(part[0] for part in parts)])
    values = np.concatenate([np.zeros((0, len(columns), outputs)), *(part[1] for part in parts)])
    baseline, logit = (calibration.slope * raw.astype(float) + calibration.intercepts for raw in (game.empty, logits))
    cells = pa.Table.from_batches([part[2] for part in parts], pa.schema(dict.fromkeys(columns, pa.string())))
    return Contributions(
        columns=columns,
        classes=model.classes,
        values=aligned(calibration.slope * (values if outputs > 1 else values[..., 0])),
        baseline=baseline[0] if outputs > 1 else float(baseline[0, 0]),
        logit=aligned(logit if outputs > 1 else logit[:, 0]),
        probability=aligned(calibration.probabilities(logits)),
        cells=cells.take(pa.array(aligned(np.arange(len(cells), dtype=float)), pa.int64(), from_pandas=True)),
    )


def _find(model: "Model", source: Source, row: int) -> Batch:
    if row < 0:
        raise InputError(f"--row counts from 0, so it cannot be {row}.")
    passed = 0
    for batch in model.map(source, (), lambda batch: batch):
        if (at := source.rejects.among_passed(row)) is None:
            break
        if at < passed + len(batch):
            return batch.slice(at - passed, 1)
        passed += len(batch)
    if row < (rows := passed + source.rejects.skipped) or source.rejects.among_passed(row) is None:
        raise InputError(f"--row {row} of {source.name} is a bad row, and was skipped. Choose another.")
    raise InputError(f"{source.name} has {rows:,} rows, so there is no --row {row}. The first is 0.")


class _Game:
    """Scores rows with only some of their columns present. An input here is `Scorer.gather`'s two matrices, joined."""

    def __init__(self, model: "Model", orders: int) -> None:
        self._scorer, derived = model.scorer, _gathered_lineage(model)
        random, columns = np.random.default_rng(0), derived.shape[1]
        ranks = np.array([random.permutation(columns) for _ in range(orders)])
        self._ranks = np.vstack([ranks, columns - 1 - ranks])  # [orders, columns]: when each column joins
        waiting = self._ranks[:, None, :] >= np.arange(1, columns)[:, None]
        self._absent = torch.from_numpy(touched(waiting.reshape(-1, columns), derived))  # [orders * steps, inputs]

        encoder = model.encoder
        rows, users = counted_rows(encoder, model.summary.rows), vocabulary_users(encoder)
        typical = pa.record_batch({f.name: _typical(f, rows, users) for f in encoder.features})
        self._average = self._inputs(encoder.encode(typical)).mean(0)
        # Those columns were drawn apart, which says nothing of their crosses. Counts are centred, so zero is typical.
        self._average[torch.from_numpy(derived.sum(1) > 1)] = 0
        self.empty = self._logits(self._average[None])

    def shares(self, rows: Rows, logits: Floats) -> Iterator[Doubles]:
        """Blocks of `[rows, columns, outputs]`, which add up to `logits - empty` over the columns."""
        (orders, columns), step = self._ranks.shape, max(_SLICE // max(len(self._absent), 1), 1)
        for start in range(0, rows.size, step):
            inputs = self._inputs(rows.slice(start, start + step))[:, None]
            path = np.empty((len(inputs), orders, columns + 1, logits.shape[1]))
            path[:, :, 0], path[:, :, -1] = self.empty, logits[start : start + step, None]
            if columns > 1:
                between = [self._logits(torch.where(a, self._average, inputs)) for a in self._absent.split(_SLICE)]
                path[:, :, 1:-1] = np.concatenate(between, 1).reshape(len(inputs), orders, columns - 1, -1)
            yield np.take_along_axis(np.diff(path, axis=2), self._ranks[None, :, :, None], 2).mean(1)

    def _inputs(self, rows: Rows) -> torch.Tensor:
        return torch.cat([part.cpu().float() for part in self._scorer.gather(rows)], 1)

    def _logits(self, inputs: torch.Tensor) -> Floats:
        flat, width = inputs.flatten(0, -2).to(self._scorer.device), self._scorer.gathered_width
        with torch.inference_mode():
            logits = self._scorer(flat[:, :width].contiguous(), flat[:, width:])
        return np.asarray(logits.float().cpu().numpy().reshape(*inputs.shape[:-1], -1))


def _gathered_lineage(model: "Model") -> Mask:
    encoder, scorer = model.encoder, model.scorer
    looked_up = lineage(encoder, "id"), lineage(encoder, "bag")
    derived, embedded = np.zeros((scorer.gathered_width, len(encoder.columns)), bool), 0
    for shelf in scorer.table.shelves:
        width = shelf.weight.shape[1]
        for field in shelf.fields:
            derived[field[START] : field[START] + width] = looked_up[field[IS_BAG]][field[SOURCE]]
            embedded += width
    floats = lineage(encoder, "floats")
    derived[embedded : embedded + len(floats)] = floats
    return np.vstack([derived, lineage(encoder, "piecewise")])


def _typical(feature: Feature, rows: int, users: Mapping[str, int]) -> pa.Array:
    """Parsed values whose inputs average as the training rows' did. A number stays at its middle."""
    if isinstance(feature, Category):
        return pa.array(_spread(feature.vocabulary, _DRAWS))
    if isinstance(feature, Bag):
        size = feature.vocabulary.counts.sum() / rows / users[feature.vocabulary.name]
        offsets = np.round(np.arange(_DRAWS + 1) * size).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, _spread(feature.vocabulary, int(offsets[-1])))
    if isinstance(feature, Number):
        knots = np.array(feature.knots)
        middle = feature.centre if feature.scale == "piecewise" and len(knots) > 2 else (len(knots) - 1) / 2
        return pa.array(np.full(_DRAWS, np.interp(middle, range(len(knots)), knots)))
    assert isinstance(feature, FloatBlock)
    return pa.FixedSizeListArray.from_arrays(np.full(_DRAWS * feature.width, np.nan, np.float32), feature.width)


def _spread(vocabulary: Vocabulary, draws: int) -> Codes:
    """Codes in the proportions of the training data."""
    mass = vocabulary.counts.cumsum()
    return np.asarray(np.searchsorted(mass, (np.arange(draws) + 0.5) / max(draws, 1) * mass[-1]), np.int32)
