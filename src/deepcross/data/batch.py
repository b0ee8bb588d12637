"""A block of raw rows that knows where it came from."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow as pa

from deepcross.data.cells import plain
from deepcross.errors import CellError, InputError, RowError, suggest
from deepcross.kernels import Longs, Mask

Result = TypeVar("Result")


@dataclass(frozen=True)
class Spelling:
    """What one cell cannot tell: whether 1,234 is over a thousand, and whether 01/02/2024 is in January."""

    decimal: str | None = None
    date_order: str | None = None


@dataclass(frozen=True)
class Batch:
    columns: dict[str, pa.Array]
    origin: str
    numbers: Longs
    """Each row's number for messages. In a text file it is the one that a spreadsheet shows."""
    file: int = 0
    start: int = 0
    """How many data rows of the file come before this block."""
    spelling: Spelling = field(default_factory=Spelling)
    unit: str = "row"
    """What `numbers` count: rows, or the lines of JSON."""
    partial: bool = False
    """Later rows may bring more columns, as lines of JSON may."""
    doubled: Collection[str] = ()
    """Names that stand for two columns whose cells differ."""
    unselected: "Batch | None" = None
    """The batch with all its columns, where bad rows are to be written out."""
    _parsed: dict[tuple[str, str], Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def named(cls, names: Sequence[str], arrays: Sequence[pa.Array], origin: str, numbers: Longs) -> "Batch":
        """A name may come twice, as it does after a join."""
        columns: dict[str, pa.Array] = {}
        doubled = set()
        for name, cells in zip(names, arrays, strict=True):
            if name in columns and not cells.equals(columns[name]):
                doubled.add(name)
            columns.setdefault(name, cells)
        return cls(columns, origin, numbers, doubled=doubled)

    def __len__(self) -> int:
        return len(self.numbers)

    def slice(self, start: int, rows: int) -> "Batch":
        columns = {name: cells.slice(start, rows) for name, cells in self.columns.items()}
        return replace(self, columns=columns, numbers=self.numbers[start : start + rows], start=self.start + start)

    def where(self, mask: Mask) -> "Batch":
        rows = pa.array(np.flatnonzero(mask))
        columns = {name: plain(cells).take(rows) for name, cells in self.columns.items()}
        return replace(self, columns=columns, numbers=self.numbers[mask])

    def rows(self, numbers: Longs) -> list[dict[str, Any]]:
        """The rows with these numbers."""
        return list(pa.record_batch(self.where(np.isin(self.numbers, numbers)).columns).to_pylist())

    def pieces(self, most: int) -> list["Batch"]:
        """Slices of about equal size, with at most `most` rows each."""
        rows = math.ceil(len(self) / math.ceil(len(self) / most))
        return [self.slice(start, rows) for start in range(0, len(self), rows)]

    def place(self, index: int, column: str) -> str:
        return f"{self.origin}, {self.unit} {self.numbers[index]}, column {column!r}"

    def read(self, column: str, parse: Callable[[pa.Array], Result]) -> Result:
        """`parse` one column, adding the file, row and column to its complaint about a cell."""
        try:
            return parse(self.columns[column])
        except CellError as error:
            message, every = f"{self.place(error.index, column)}: {error}", error.every
        if every is None:
            raise InputError(message)
        raise RowError(message, lambda: {int(self.numbers[at]): f"column {column!r}: {why}" for at, why in every()})

    def read_once(self, column: str, purpose: str, parse: Callable[[pa.Array], Result]) -> Result:
        """`read`, shared by all the features that parse this column for the same purpose."""
        if (column, purpose) not in self._parsed:
            self._parsed[column, purpose] = self.read(column, parse)
        return cast(Result, self._parsed[column, purpose])


def fold_name(name: str) -> str:
    return " ".join(name.split()).casefold()


def match_name(name: str, known: Collection[str], origin: str) -> str:
    """The known column that `name` means: itself, or the only one that differs in case or spacing."""
    if name in known:
        return name
    if len(alike := [other for other in known if fold_name(other) == fold_name(name)]) == 1:
        return alike[0]
    raise InputError(f"{origin} has no column {name!r}. {suggest(name, known)}")
