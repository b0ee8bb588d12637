"""Scored rows: checked once, then walked in blocks so that temporaries do not grow with the rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from deepcross.errors import InputError

Array: TypeAlias = NDArray[Any]
BLOCK_ROWS = 1 << 18


class Scores(NamedTuple):
    """Predictions beside what happened.

    With two classes `probability` is [n], and `label` is the clicked share of the row, which counts as
    `weight * label` positives and `weight * (1 - label)` negatives. With several, `probability` is [n, k]
    and `label` holds class indices.
    """

    probability: Array
    label: Array
    weight: Array

    @classmethod
    def checked(cls, probability: Array, label: Array, weight: Array) -> Self:
        probability, label, weight = np.asarray(probability), np.asarray(label), np.asarray(weight)
        if probability.ndim not in (1, 2) or probability.shape[1:] in ((0,), (1,)):
            raise InputError(f"probability must be [rows] or [rows, classes >= 2], not {probability.shape}.")
        scores = cls(probability, label, weight)
        _check_range("probability", probability, 1)
        scores.check_column("weight", weight)
        if scores.binary:
            scores.check_column("label", label, 1)
        else:
            scores.check_column("label", label, probability.shape[1] - 1, whole=True)
        return scores

    def check_column(self, name: str, values: Array, most: float = np.inf, *, whole: bool = False) -> None:
        """Require one finite number per row, from 0 to `most`."""
        if values.shape != (self.rows,):
            raise InputError(f"{name} must have one value for each of {self.rows} rows, not {values.shape}.")
        _check_range(name, values, most)
        if whole and values.dtype.kind == "f" and (fractions := values[values != np.floor(values)]).size:
            raise InputError(f"{name} must hold whole numbers, but holds {fractions[0]}.")

    @property
    def rows(self) -> int:
        return len(self.probability)

    @property
    def binary(self) -> bool:
        return self.probability.ndim == 1

    def take(self, rows: Array | slice) -> "Scores":
        return Scores(*(column[rows] for column in self))

    def block(self, rows: Array | slice) -> "Scores":
        """Those of the given rows that have weight, in float64."""
        taken = self.take(rows)
        return Scores(*(column.astype(np.float64, copy=False) for column in taken.take(taken.weight > 0)))

    def blocks(self) -> Iterator["Scores"]:
        return (self.block(slice(start, start + BLOCK_ROWS)) for start in range(0, self.rows, BLOCK_ROWS))

    def sum_runs(self, starts: Array) -> tuple[Array, Array]:
        """The positives and the negatives in each run of rows."""
        return (
            np.add.reduceat(self.weight * self.label, starts),
            np.add.reduceat(self.weight * (1 - self.label), starts),
        )


def sorted_blocks(keys: Array) -> Iterator[Array]:
    """Row numbers in ascending order of key, in blocks that never part equal keys."""
    order = np.argsort(keys)
    start = 0
    while start < len(order):
        last = keys[order[min(start + BLOCK_ROWS, len(order)) - 1]]
        stop = int(np.searchsorted(keys, last, side="right", sorter=order))
        yield order[start:stop]
        start = stop


def run_starts(*keys: Array) -> Array:
    """Where each run of rows that agree in all the keys begins."""
    changed = np.ones(len(keys[0]), bool)
    changed[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return np.flatnonzero(changed)


def _check_range(name: str, values: Array, most: float) -> None:
    if values.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold numbers, not {values.dtype}.")
    for value in (values.min(), values.max()) if values.size else ():
        if not (np.isfinite(value) and 0 <= value <= most):
            rule = "finite and not negative" if most == np.inf else f"from 0 to {most}"
            raise InputError(f"{name} must be {rule}, but holds {value}.")
