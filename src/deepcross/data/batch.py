"""A block of raw rows that knows where it came from."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

import pyarrow as pa

from deepcross.errors import CellError, InputError, suggest
from deepcross.kernels import Longs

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
    _parsed: dict[tuple[str, str], Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.numbers)

    def slice(self, start: int, rows: int) -> "Batch":
        columns = {name: cells.slice(start, rows) for name, cells in self.columns.items()}
        return replace(self, columns=columns, numbers=self.numbers[start : start + rows], start=self.start + start)

    def pieces(self, most: int) -> list["Batch"]:
        """Slices of about equal size, with at most `most` rows each."""
        rows = math.ceil(len(self) / math.ceil(len(self) / most))
        return [self.slice(start, rows) for start in range(0, len(self), rows)]

    def place(self, index: int, column: str) -> str:
        return f"{self.origin}, row {self.numbers[index]}, column {column!r}"

    def read(self, column: str, parse: Callable[[pa.Array], Result]) -> Result:
        """`parse` one column, adding the file, row and column to its complaint about a cell."""
        try:
            return parse(self.columns[column])
        except CellError as error:
            raise InputError(f"{self.place(error.index, column)}: {error}") from None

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


def check_distinct(names: Iterable[str], origin: str) -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise InputError(f"{origin} has two columns named {name!r}. Rename or remove one.")
        seen.add(name)
