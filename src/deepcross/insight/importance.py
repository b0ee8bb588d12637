"""Which columns a model relies on, and which pairs of columns it uses together.

The rows of a random sample are coupled, and a column is permuted by exchanging it within each couple. Couples are
independent, which gives the error bars. The work is a fixed number of scorings of the sample, however many columns
there are: a few rows show how far each column or pair moves the scores, and the rest go to those that move them most.
"""

import math
from itertools import combinations
from typing import Any

import msgspec
import numpy as np

from deepcross.analysis import markup
from deepcross.analysis.scores import Array
from deepcross.data.source import Data
from deepcross.errors import InputError
from deepcross.features.counts import class_mass
from deepcross.files import PathLike
from deepcross.insight.reading import Ledger, Sample, sample_size, scan
from deepcross.insight.swaps import Columns, Swaps
from deepcross.kernels import Doubles
from deepcross.model.model import Model, opened

# In scorings of the whole sample.
_COLUMN_BUDGET, _PILOT_BUDGET, _SCREEN_BUDGET, _FINAL_BUDGET = 7.0, 2.0, 1.25, 1.25
_FEWEST_ROWS, _SCREEN_ROWS = 16, 128
_FEWEST_PAIRED, _MOST_PAIRED, _FINALISTS = 6, 40, 15
Z_95 = 1.96


class ColumnImportance(msgspec.Struct):
    """`importance` is the rise in log loss when the column is permuted, measured on `rows` rows."""

    name: str
    importance: float
    standard_error: float
    rows: int


class PairImportance(msgspec.Struct):
    """`importance` is the standard deviation, in log odds, of what the two columns do together and not apart."""

    names: tuple[str, str]
    importance: float
    standard_error: float
    rows: int


class Explanation(msgspec.Struct, kw_only=True):
    """Columns and pairs, the most important first. Of many columns, only those that interact most are paired.

    Attributes:
        rows: The size of the sample, out of `rows_read`.
        log_loss: On the sample, with nothing permuted.
    """

    rows: int
    rows_read: int
    log_loss: float
    columns: list[ColumnImportance]
    pairs: list[PairImportance]

    def to_dict(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))

    def _repr_html_(self) -> str:
        def table(header: tuple[str, str], names: list[str], found: Any) -> str:
            bars = markup.bars([each.importance for each in found], map(with_error, found))
            return markup.table(header, zip(names, bars, strict=True))

        return markup.panel(
            f"Importance on {self.rows:,} of {self.rows_read:,} rows, with 95% intervals",
            table(("column", "rise in log loss"), [column.name for column in self.columns], self.columns),
            table(("pair", "strength"), [" * ".join(pair.names) for pair in self.pairs[:10]], self.pairs[:10]),
        )


def with_error(found: ColumnImportance | PairImportance) -> str:
    return f"{found.importance:z.4f} +/- {Z_95 * found.standard_error:.4f}"


def explain(
    model: Model | PathLike,
    data: Data,
    *,
    sample: int | None = None,
    seed: int = 0,
    negative_rate: float = 1.0,
    **reading: object,
) -> Explanation:
    """The importance of each raw column and of pairs of columns, on labelled rows that the model was not trained on.

    Args:
        sample: how many rows to draw from all of `data`. By default 100,000, or fewer if rows are very wide.
        seed: chooses the sample and the permutation.
        negative_rate: the share of its negatives that `data` kept.
    """
    model = opened(model)
    source, ledger = model.source(data, reading), Ledger(model, negative_rate)
    drawn = scan(model, source, ledger, sample_size(model, sample), seed, score=False)
    whole = ledger.arrays(source.name)
    label, weight = whole["label"][drawn.positions], whole["weight"][drawn.positions]
    if not (result := explain_sample(model, drawn, label, weight, len(whole["label"]))):
        raise InputError(f"{source.name} has too few rows to permute. Give 4 or more, or explain one with --row.")
    return result


def explain_sample(model: Model, sample: Sample, label: Array, weight: Array, rows_read: int) -> Explanation | None:
    """None if the sample is too small."""
    usable = np.flatnonzero(weight)
    if (rows := len(usable) // 2 * 2) < 4:
        return None
    if rows < len(weight):
        sample, label, weight = sample.take(usable[:rows]), label[usable[:rows]], weight[usable[:rows]]
    study, names = _Study(model, sample, label, weight), model.encoder.columns
    columns = [ColumnImportance(name, *found) for name, found in zip(names, study.columns(), strict=True)]
    pairs = [PairImportance((names[a], names[b]), *found) for (a, b), found in study.pairs().items()]
    return Explanation(
        rows=rows,
        rows_read=rows_read,
        log_loss=study.log_loss,
        columns=sorted(columns, key=lambda column: -column.importance),
        pairs=sorted(pairs, key=lambda pair: -pair.importance),
    )


class _Study:
    def __init__(self, model: Model, sample: Sample, label: Array, weight: Array) -> None:
        self._swaps, self._calibration = Swaps(model, sample), model.description.calibration
        self._rows, self._singles = len(label), [(at,) for at in range(len(model.encoder.columns))]
        self._outcome = class_mass(label, np.ones_like(weight), len(model.classes))[:, 1:]
        # A row stands for `weight` impressions, and so does the neighbour whose cell it takes.
        self._weight = np.repeat(weight[::2].astype(np.float64) * weight[1::2], 2)
        self._swaps.score({(): self._rows})
        self._loss = self._losses(())
        self.log_loss = float(np.average(self._loss, weights=weight))
        self._shares = np.exp(self._calibration.log_shares(self._swaps.logits[()]))
        self._doubt = (1 - np.einsum("nc,nc->n", self._shares, self._shares)) / 2  # For two classes, p (1 - p).

    def columns(self) -> list[tuple[float, float, int]]:
        pilot = self._each(_PILOT_BUDGET, len(self._singles))
        self._swaps.score(dict.fromkeys(self._singles, pilot))
        # The error of an importance grows with how far the column moves the scores.
        reach = np.array([self._size(self._change(key, pilot))[0] for key in self._singles]) + 1e-9
        rates = np.geomspace(pilot / reach.max(), self._rows / reach.min(), 400)
        plans = (rates[:, None] * reach).clip(pilot, self._rows).round().astype(int) // 2 * 2
        plan = plans[max(int((plans.sum(1) <= _COLUMN_BUDGET * self._rows).sum()) - 1, 0)].tolist()
        self._swaps.score(dict(zip(self._singles, plan, strict=True)))
        rises = (self._losses(key) - self._loss[:rows] for key, rows in zip(self._singles, plan, strict=True))
        return [(*self._ratio(rise, np.ones(len(rise))), len(rise)) for rise in rises]

    def pairs(self) -> dict[Columns, tuple[float, float, int]]:
        # If a column acts alone, what one row of a couple gains by the exchange the other loses. What is left over
        # is the column's interaction with all the others, and no pair is stronger than that of either member.
        def interaction(key: Columns) -> float:
            change = self._change(key, len(self._swaps.logits[key]))
            return self._size(np.repeat(change[::2] + change[1::2], 2, axis=0))[0]

        room = math.isqrt(int(2 * _SCREEN_BUDGET * self._rows / _SCREEN_ROWS))
        paired = sorted(self._singles, key=interaction, reverse=True)[: min(max(room, _FEWEST_PAIRED), _MOST_PAIRED)]
        found = self._strengths([a + b for a, b in combinations(sorted(paired), 2)], _SCREEN_BUDGET, 0)
        finalists = sorted(found, key=lambda pair: -found[pair][0] - found[pair][1])[:_FINALISTS]
        return found | self._strengths(finalists, _FINAL_BUDGET, max((rows for *_, rows in found.values()), default=0))

    def _strengths(self, pairs: list[Columns], budget: float, done: int) -> dict[Columns, tuple[float, float, int]]:
        rows = min(done + self._each(budget, len(pairs)), self._rows)
        self._swaps.score({key: rows for pair in pairs for key in (pair, pair[:1], pair[1:])})
        # Four corners, each with the interaction's variance. What the columns do apart cancels.
        contrasts = (self._change(p, rows) - self._change(p[:1], rows) - self._change(p[1:], rows) for p in pairs)
        return {pair: (*self._size(contrast / 2), rows) for pair, contrast in zip(pairs, contrasts, strict=True)}

    def _each(self, budget: float, parts: int) -> int:
        """An even number of rows for each of so many parts."""
        return min(max(int(budget * self._rows / max(parts, 1)) // 2 * 2, _FEWEST_ROWS), self._rows)

    def _losses(self, key: Columns) -> Doubles:
        log_shares = self._calibration.log_shares(self._swaps.logits[key])
        return np.asarray(-np.einsum("nc,nc->n", self._outcome[: len(log_shares)], log_shares))

    def _change(self, key: Columns, rows: int) -> Doubles:
        logits = self._swaps.logits
        return self._calibration.slope * (logits[key][:rows].astype(np.float64) - logits[()][:rows])

    def _size(self, change: Doubles) -> tuple[float, float]:
        """The root mean square of a change in the logits, and its standard error.

        Rows count by how uncertain their score is. Where it is all but certain, the labels never shaped the logit,
        and a network bends it freely without that meaning anything.
        """
        shares, doubt = self._shares[: len(change)], self._doubt[: len(change)]
        if change.shape[1] == 1:
            squares = doubt * change[:, 0] ** 2
        else:
            squares = (shares * (change - (shares * change).sum(1, keepdims=True)) ** 2).sum(1)
        mean, error = self._ratio(squares, doubt)
        return math.sqrt(mean), error / (2 * math.sqrt(mean)) if mean else 0.0

    def _ratio(self, above: Doubles, below: Doubles) -> tuple[float, float]:
        """One weighted sum over another, and its standard error, with couples as the units."""
        above, below = (terms * self._weight[: len(terms)] for terms in (above, below))
        above, below = above[::2] + above[1::2], below[::2] + below[1::2]
        total = float(below.sum()) or 1.0
        value = float(above.sum()) / total
        return value, math.sqrt(((above - value * below) ** 2).sum() * len(above) / (len(above) - 1)) / total
