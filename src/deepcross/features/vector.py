"""Vectors: a fixed number of floats in a row, such as an embedding from another model."""

from typing import Any

import numpy as np
import pyarrow as pa

from deepcross.data.batch import Batch
from deepcross.data.cells import refuse, split
from deepcross.data.numbers import parse_numbers
from deepcross.data.roles import Role
from deepcross.errors import InputError
from deepcross.features.base import Builder, Feature, Input
from deepcross.kernels import Doubles, Floats

FARTHEST = 10.0


class FloatBlock(Feature, kw_only=True):
    """Floats that are centred and scaled. A missing one becomes the mean."""

    width: int
    mean: list[float] = []  # noqa: RUF012
    spread: list[float] = []  # noqa: RUF012

    def floats(self, batch: Batch) -> Floats:
        raise NotImplementedError

    def parse(self, batch: Batch, learn: bool) -> pa.Array:
        return pa.FixedSizeListArray.from_arrays(self.floats(batch).ravel(), self.width)

    def fit(self, sample: pa.Array) -> None:
        values = np.ma.masked_invalid(self._matrix(sample[:20_000]).astype(np.float64))
        self.mean = values.mean(0).filled(0).tolist()
        self.spread = [spread or 1.0 for spread in values.std(0).filled(0).tolist()]

    def check(self) -> None:
        fits = 0 < self.width == len(self.mean) == len(self.spread)
        if not fits or not np.isfinite(self.mean + self.spread).all() or min(self.spread) <= 0:
            raise ValueError(f"the statistics of {self.name!r} do not match its width")

    def inputs(self) -> list[Input]:
        return [Input(self.name, "floats", self.width)]

    def encode(self, parsed: pa.Array) -> list[Any]:
        return [standardised(self._matrix(parsed), np.array(self.mean), np.array(self.spread))]

    def _matrix(self, parsed: pa.Array) -> Floats:
        return np.asarray(parsed.flatten().to_numpy().reshape(-1, self.width))


def standardised(floats: Floats, mean: Doubles, spread: Doubles) -> Doubles:
    scaled: Doubles = np.minimum(np.maximum((floats - mean) / spread, -FARTHEST), FARTHEST)
    scaled[np.isnan(scaled)] = 0
    return scaled


class Vector(FloatBlock, kw_only=True):
    delimiter: str

    def floats(self, batch: Batch) -> Floats:
        def parse(cells: pa.Array) -> Floats:
            offsets, items = split(cells, self.delimiter)
            lengths = np.diff(offsets)
            refuse((lengths != 0) & (lengths != self.width), cells, f"{{}} does not hold {self.width} numbers.")
            values, stray = parse_numbers(items.cast(pa.float64()) if pa.types.is_float32(items.type) else items, ".")
            bad = np.zeros(len(cells), bool)
            bad[lengths > 0] = stray.reshape(-1, self.width).any(1)
            refuse(bad, cells, "{} holds something other than numbers. Correct the cell.")
            matrix = np.full((len(cells), self.width), np.nan, np.float32)
            with np.errstate(over="ignore"):
                matrix[lengths > 0] = values.reshape(-1, self.width)
            return matrix

        return batch.read(self.column, parse)


def build(role: Role, builder: Builder) -> list[Feature]:
    if not role.width:
        raise InputError(f"Column {role.column!r} holds no vectors in its first rows. Give it --ignore.")
    return [Vector(name=role.column, column=role.column, width=role.width, delimiter=role.delimiter)]
