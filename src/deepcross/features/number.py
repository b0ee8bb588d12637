"""Quantities: piecewise-linear over quantiles, log-scaled, or as given."""

from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from deepcross.data.batch import Batch
from deepcross.data.cells import refuse
from deepcross.data.numbers import number_ids, parse_numbers
from deepcross.data.roles import Role
from deepcross.features.base import Builder, Feature, Input, Key
from deepcross.features.category import Category
from deepcross.features.index import ABSENT
from deepcross.kernels import Codes, Doubles, Floats, Mask, exact_kernel, finite, formula

PIECES = 24
_MIN_DISPERSION = 2.0
_LARGEST = 1e30
_SCALES = ("piecewise", "log", "raw")
_PIECEWISE, _LOG = range(2)


class Number(Feature, kw_only=True):
    """Values outside the training range count as its ends, so every input gives a finite score."""

    scale: Literal["piecewise", "log", "raw"]
    lenient: bool = False
    """At scoring, read other text as missing. The column's category then counts it as unknown."""
    low: float = _LARGEST
    high: float = -_LARGEST
    has_missing: bool = False
    knots: list[float] = []  # noqa: RUF012
    centre: float = 0.0
    spread: float = 1.0

    def values(self, batch: Batch, learn: bool) -> Doubles:
        values, stray = _read(batch, self.column)
        if learn or not self.lenient:
            problem = "{} is not a number. Correct the cell, or train with this column under --category."
            batch.read(self.column, lambda cells: refuse(stray, cells, problem))
        return values

    def parse(self, batch: Batch, learn: bool) -> pa.Array:
        return pa.array(np.clip(self.values(batch, learn), -_LARGEST, _LARGEST))

    def tally(self, parsed: pa.Array) -> None:
        values = parsed.to_numpy()
        finite = values[np.abs(values) < _LARGEST]
        self.low, self.high = float(finite.min(initial=self.low)), float(finite.max(initial=self.high))
        self.has_missing |= bool(np.isnan(values).any())

    def digest(self) -> pa.Array:
        return pa.array([self.low, self.high, np.nan if self.has_missing else self.low], pa.float64())

    def fit(self, sample: pa.Array) -> None:
        if self.low > self.high:
            self.low = self.high = 0.0
        values = np.clip(sample.to_numpy(), self.low, self.high)
        values = np.sort(np.append(values[~np.isnan(values)], [self.low, self.high]))
        self.knots = _knots(values).tolist()
        if self.scale == "log":
            logs = _signed_log(values)
            self.centre, self.spread = float(logs.mean()), float(logs.std()) if np.ptp(logs) else 1.0
        elif self.scale == "piecewise":
            self.centre = float(np.interp(np.median(values), self.knots, range(len(self.knots))))

    def check(self) -> None:
        recipe = self.recipe()
        in_order = 0 < len(self.knots) <= PIECES + 1 and (np.diff(self.knots) > 0).all() and self.low <= self.high
        if not finite(recipe) or not in_order or self.spread <= 0 or abs(self.centre) > 100:
            raise ValueError(f"the statistics of {self.name!r} are out of range")

    @property
    def is_piecewise(self) -> bool:
        """A flag with two values needs one input, not an embedding."""
        return self.scale == "piecewise" and (len(self.knots) > 2 or self.has_missing)

    def inputs(self) -> list[Input]:
        return [Input(self.name, "piecewise", PIECES) if self.is_piecewise else Input(self.name, "floats", 1)]

    def encode(self, parsed: pa.Array) -> list[Any]:
        return [self._scaled(parsed)[0]]

    def key(self) -> Key | None:
        if self.lenient and 0 < len(self.knots) <= PIECES // 2:  # Its category says the same.
            return None
        return Key(self.name, self.column, "range" if len(self.knots) > 2 else "flag")

    def codes(self, parsed: pa.Array) -> Codes:
        return self._scaled(parsed)[1]

    def recipe(self) -> Doubles:
        """The statistics, as `scale_numbers` takes them."""
        blank = -1 if self.has_missing else self.centre
        return np.array(
            [_SCALES.index(self.scale), self.low, self.high, self.centre, self.spread, blank, *self.knots], float
        )

    def _scaled(self, parsed: pa.Array) -> tuple[Doubles, Codes]:
        return scale_numbers(np.array(parsed.to_numpy()), self.recipe())


@exact_kernel
def scale_numbers(values: Doubles, recipe: Doubles) -> tuple[Doubles, Codes]:
    """Each value as an input, and the code of its range."""
    scale, low, high, centre, spread, blank = recipe[0], recipe[1], recipe[2], recipe[3], recipe[4], recipe[5]
    knots = recipe[6:]
    step = 2 if len(knots) > PIECES // 2 else 1
    inputs, codes = np.empty(len(values)), np.empty(len(values), np.int32)
    for row in range(len(values)):
        value, position, scaled = values[row], blank, 0.0
        if value == value:
            below = 0
            for knot in range(1, len(knots)):
                below += knots[knot] <= value
            position = float(below)
            if below + 1 < len(knots) and value > knots[below]:
                position += min(1 / (knots[below + 1] - knots[below]) * (value - knots[below]), 1.0)
            scaled = min(max(value, low), high)
            if scale == _LOG:
                scaled = (_signed_log(scaled) - centre) / spread
        inputs[row] = position if scale == _PIECEWISE else scaled
        # Rounding up gives the lowest value, often zero, a range to itself.
        codes[row] = 0 if position < 0 else np.ceil(position / step) + 1
    return inputs, codes


class NumberAsCategory(Category, kw_only=True):
    def values(self, batch: Batch) -> pa.Array:
        return batch.read(self.column, lambda cells: number_ids(cells, batch.spelling.decimal))

    def parse(self, batch: Batch, learn: bool) -> pa.Array:
        if self.embedded:
            return super().parse(batch, learn)
        return pa.array(np.where(_read(batch, self.column)[1], ABSENT, 0).astype(np.int32))  # Only text is unknown.

    def key(self) -> Key | None:
        return super().key() if self.embedded else None

    def unknown(self, parsed: pa.Array) -> tuple[int, int]:
        return int((self.codes(parsed) == ABSENT).sum()), len(parsed)

    def review(self, sample: pa.RecordBatch, mass: Floats) -> None:
        """Stand down if the column is a smooth quantity: its exact values would only be noise to memorise.

        That is so if its quantiles explain the label, and within them the values differ little more than by chance.
        """
        values = self.codes(sample[self.name]) + 1
        numbers = np.nan_to_num(sample[_range(self.column)].to_numpy(), nan=-np.inf)
        knots = _knots(numbers)
        bins = np.searchsorted(knots, numbers)
        (by_bin, bin_count), (by_value, value_count) = _explained(bins, mass), _explained(values, mass)
        within, freedom = by_value - by_bin, value_count - bin_count
        if (
            len(knots) > PIECES // 2 + 1
            and freedom > 0
            and by_bin > 3 * bin_count + 10
            and within < _MIN_DISPERSION * freedom
        ):
            self.embedded = within - freedom > by_bin - bin_count


def _read(batch: Batch, column: str) -> tuple[Doubles, Mask]:
    return batch.read_once(column, "numbers", lambda cells: parse_numbers(cells, batch.spelling.decimal))


def _range(column: str) -> str:
    return f"{column}:range"


def _explained(groups: NDArray[np.integer[Any]], mass: Floats) -> tuple[float, int]:
    """Pearson's statistic of groups against classes, per class, and the number of groups, which chance would give."""
    sums = np.stack([np.bincount(groups, weights) for weights in mass.T if weights.any()], 1)
    sums = sums[sums.sum(1) > 0]
    expected = np.outer(sums.sum(1), sums.sum(0)) / max(sums.sum(), 1e-30)
    return float(((sums - expected) ** 2 / expected).sum()) / max(sums.shape[1] - 1, 1), len(sums)


def _knots(values: Doubles) -> Doubles:
    """Quantiles. A value that fills several of them, often zero, leaves its share to the other values."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= PIECES + 1:
        return distinct
    share = float(len(values))
    for _ in range(8):
        share = np.minimum(counts, share).sum() / PIECES
    mass = np.cumsum(np.minimum(counts, share))
    inner = distinct[np.searchsorted(mass, np.arange(1, PIECES) * mass[-1] / PIECES)]
    return np.unique([distinct[0], *inner, distinct[-1]])


@formula
def _signed_log(values: Any) -> Any:
    return np.copysign(np.log1p(np.abs(values)), values)


def build(role: Role, builder: Builder) -> list[Feature]:
    mode = builder.settings.numbers
    scale = "piecewise" if mode == "auto" else mode
    if mode != "auto" or not role.repeats:
        return [Number(name=role.column, column=role.column, scale=scale)]
    return [
        Number(name=_range(role.column), column=role.column, scale=scale, lenient=True),
        NumberAsCategory(name=role.column, column=role.column, vocabulary=builder.vocabulary(role)),
    ]
