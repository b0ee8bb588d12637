"""Times, tags, text and vectors in their plain forms. Each reader raises one of `ODD` for any other cell."""

import re
from array import array
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import accumulate, chain
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow as pa

from deepcross.data.batch import Batch
from deepcross.data.cells import Spans, id_spans
from deepcross.data.times import _from_digits
from deepcross.features.match import Match
from deepcross.features.online.packed import LONGEST
from deepcross.features.tags import Tags, WholeTags
from deepcross.features.text import Text
from deepcross.features.time import Calendar, Trend, calendar_parts
from deepcross.features.vector import Vector
from deepcross.kernels import Codes, Doubles, Floats

ODD = (ValueError, TypeError, OverflowError)
Result = TypeVar("Result")

_MOST_TAGS = 256
_ISO = re.compile(r"[1-9]\d{3}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[+-]\d\d:[0-5]\d)?)?", re.ASCII)
_DIGITS = re.compile(r"\d{1,19}", re.ASCII)
_FLOATS = re.compile(r"[-+.\deE,;| ]*", re.ASCII)
_EPOCH, _SECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(seconds=1)


class Cells:
    """Python values by column. A column has a cell for each row, or one that stands for all."""

    def __init__(self, columns: Mapping[str, Sequence[Any]]) -> None:
        self._columns = columns
        self._read: dict[tuple[str, object], Any] = {}

    def calendar(self, feature: Calendar) -> list[int | None]:
        seconds = self._seconds(feature)
        parts = self._once(feature.column, "calendar", lambda _: calendar_parts(np.fmax(seconds, -1e12)))
        values = zip(parts[feature.part].tolist(), seconds.tolist(), strict=True)
        return [value if second == second else None for value, second in values]

    def trend(self, feature: Trend) -> list[float]:
        return cast(list[float], self._seconds(feature).tolist())

    def whole_tags(self, feature: WholeTags) -> list[str]:
        return list(map("|".join, self._tags(feature)))

    def tags(self, feature: Tags) -> tuple[Codes, Spans]:
        lists = self._tags(feature)
        offsets = np.fromiter(accumulate(map(len, lists), initial=0), np.int32, len(lists) + 1)
        return offsets, id_spans(pa.array(list(chain.from_iterable(lists)), pa.string()))

    def text(self, feature: Text) -> tuple[Codes, Spans]:
        return feature.tokens(self._texts(feature.columns))

    def match(self, feature: Match) -> Floats:
        return feature.floats(self._texts(feature.columns))

    def vector(self, feature: Vector) -> Floats:
        values = array("f")
        for cell in self._columns[feature.column]:
            if isinstance(cell, str) and cell and _FLOATS.fullmatch(cell):
                cell = list(map(float, cell.split(feature.delimiter)))
            elif isinstance(cell, np.ndarray):
                cell = cell.tolist()
            elif _is_blank(cell):
                cell = [np.nan] * feature.width
            _require(isinstance(cell, list | tuple) and len(cell) == feature.width)
            values.fromlist(list(cell))
        return np.frombuffer(values, np.float32).reshape(-1, feature.width)

    def _seconds(self, feature: Calendar | Trend) -> Doubles:
        return self._once(feature.column, "seconds", lambda cells: _seconds(cells, feature.packed))

    def _tags(self, feature: Tags | WholeTags) -> list[list[str]]:
        return self._once(feature.column, "tags", lambda cells: [_tags(cell, feature.delimiter) for cell in cells])

    def _texts(self, columns: list[str]) -> Batch:
        """One batch for all the texts of one length, so that each is cut once."""
        rows = max(len(self._columns[column]) for column in columns)
        if ("", rows) not in self._read:
            self._read["", rows] = Batch({}, "", np.arange(rows))
        batch: Batch = self._read["", rows]
        for column in columns:
            if column not in batch.columns:
                cells = ["" if type(cell) is not str and _is_blank(cell) else cell for cell in self._columns[column]]
                _require(max(map(str.__len__, cells)) <= LONGEST)
                batch.columns[column] = pa.array(cells * (rows // len(cells)), pa.string())
        return batch

    def _once(self, column: str, purpose: str, read: Callable[[Sequence[Any]], Result]) -> Result:
        if (column, purpose) not in self._read:
            self._read[column, purpose] = read(self._columns[column])
        return cast(Result, self._read[column, purpose])


def _require(plain: bool) -> None:
    if not plain:
        raise ValueError("not a plain cell")


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell) or (isinstance(cell, float) and cell != cell)


def _seconds(cells: Sequence[Any], packed: str | None) -> Doubles:
    seconds, digits = np.full(len(cells), np.nan), {}
    for row, cell in enumerate(cells):
        if isinstance(cell, str) and _ISO.fullmatch(cell):
            cell = datetime.fromisoformat(cell)
        if isinstance(cell, datetime) and cell == cell:
            epoch = _EPOCH if cell.tzinfo else _EPOCH.replace(tzinfo=None)
            seconds[row] = (cell - epoch) // _SECOND
        elif not _is_blank(cell):
            _require(bool(_DIGITS.fullmatch(str(cell).removesuffix(".0"))))
            digits[row] = float(cell)
    if digits:
        seconds[list(digits)] = counted = _from_digits(np.array(list(digits.values())), packed)
        _require(not np.isnan(counted).any())
    return seconds


def _tags(cell: Any, delimiter: str) -> list[str]:
    if isinstance(cell, list | tuple | np.ndarray):
        items = [str(item) if type(item) is int or isinstance(item, np.integer) else item for item in cell]
        text = "".join(items)
    else:
        text = "" if _is_blank(cell) else str(cell) if type(cell) is int else cell
        items = str.split(text, delimiter)
    # A space is the only printable character that any way of trimming removes.
    _require(text.isprintable() and "[" not in text and len(text) <= LONGEST and len(items) <= _MOST_TAGS)
    return list(filter(None, map(str.strip, items)))
