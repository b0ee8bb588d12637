"""Times, tags, text and vectors in their plain forms. Each reader raises one of `ODD` for any other cell."""

import re
from array import array
from collections.abc import Callable, Sequence, Sized
from datetime import UTC, datetime
from itertools import accumulate, chain
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow as pa

from deepcross.data.cells import Spans, raw_spans, trim_ids
from deepcross.data.times import from_digits
from deepcross.features.match import Keyed, Match, agreement, keyed
from deepcross.features.online.packed import LONGEST
from deepcross.features.online.request import Request
from deepcross.features.tags import Tags, WholeTags
from deepcross.features.text import Text
from deepcross.features.time import Calendar, Trend, calendar_parts
from deepcross.features.trigrams import Trigrams, cut_spans, cut_texts
from deepcross.features.vector import Vector
from deepcross.kernels import Codes, Doubles, Floats

ODD = (ValueError, TypeError, OverflowError)
Result = TypeVar("Result")

_MOST_TAGS = 256
_BEFORE_ALL = -1e12
_ISO = re.compile(r"[1-9]\d{3}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[+-]\d\d:[0-5]\d)?)?", re.ASCII)
_DIGITS = re.compile(r"\d{1,19}", re.ASCII)
_FLOATS = re.compile(r"[-+.\deE,;| ]*", re.ASCII)
_EPOCH, _LOCAL_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)


class Cells:
    """Reads a request's columns. A shared one gives one result, which stands for all the rows."""

    def __init__(self, request: Request) -> None:
        self._column = request.column
        self._read: dict[tuple[str, object], Any] = {}

    def calendar(self, feature: Calendar) -> list[int | None]:
        seconds = self._seconds(feature)
        parts = self._once(feature.column, "calendar", lambda _: calendar_parts(np.fmax(seconds, _BEFORE_ALL)))
        values = zip(parts[feature.part].tolist(), seconds.tolist(), strict=True)
        return [value if second == second else None for value, second in values]

    def trend(self, feature: Trend) -> list[float]:
        return cast(list[float], self._seconds(feature).tolist())

    def whole_tags(self, feature: WholeTags) -> list[str]:
        return list(map("|".join, self._tags(feature)))

    def tags(self, feature: Tags) -> tuple[Codes, Spans]:
        lists = self._tags(feature)
        items = list(chain.from_iterable(lists))
        spans = _spans(items) or raw_spans(pa.array(items, pa.string()))
        trim_ids(*spans)
        return _offsets(lists, np.int32), spans

    def text(self, feature: Text) -> tuple[Codes, Spans]:
        return self._trigrams(feature.column)[:2]

    def match(self, feature: Match) -> Floats:
        one, other = self._keyed(feature.column), self._keyed(feature.other)
        rows = max(len(one[0]), len(other[0])) - 1
        return agreement(_for_each_row(one, rows), _for_each_row(other, rows))

    def vector(self, feature: Vector) -> Floats:
        values = array("f")
        for cell in self._column(feature.column):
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

    def _trigrams(self, column: str) -> Trigrams:
        return self._once(column, "trigrams", _trigrams)

    def _keyed(self, column: str) -> Keyed:
        return self._once(column, "keys", lambda _: keyed(self._trigrams(column)))

    def _once(self, column: str, purpose: str, read: Callable[[Sequence[Any]], Result]) -> Result:
        if (column, purpose) not in self._read:
            self._read[column, purpose] = read(self._column(column))
        return cast(Result, self._read[column, purpose])


def _require(plain: bool) -> None:
    if not plain:
        raise ValueError("not a plain cell")


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell) or (isinstance(cell, float) and cell != cell)


def _offsets(parts: Sequence[Sized], dtype: type) -> Any:
    return np.fromiter(accumulate(map(len, parts), initial=0), dtype, len(parts) + 1)


def _spans(texts: Sequence[str]) -> Spans | None:
    """If they are ASCII, where a character is a byte."""
    if not (whole := "".join(texts)).isascii():
        return None
    offsets = _offsets(texts, np.int64)
    return Spans(np.frombuffer(whole.encode(), np.uint8), offsets[:-1], offsets[1:].copy())


def repeated(offsets: Codes, items: Any, rows: int) -> tuple[Codes, Any]:
    """The offsets and items of `rows` rows, given those of all of them or of one."""
    if len(offsets) > rows:
        return offsets, items
    return np.arange(rows + 1, dtype=np.int32) * len(items), np.tile(items, rows)


def _for_each_row(text: Keyed, rows: int) -> Keyed:
    offsets, keys, words = text
    return *repeated(offsets, keys, rows), repeated(offsets, words, rows)[1]


def _trigrams(cells: Sequence[Any]) -> Trigrams:
    texts = [cell if type(cell) is str or not _is_blank(cell) else "" for cell in cells]
    _require(max(map(str.__len__, texts)) <= LONGEST)
    return cut_spans(spans) if (spans := _spans(texts)) else cut_texts(pa.array(texts, pa.string()))


def _seconds(cells: Sequence[Any], packed: str | None) -> Doubles:
    seconds, digits = np.empty(len(cells)), {}
    for row, cell in enumerate(cells):
        if type(cell) is str and _ISO.fullmatch(cell):
            cell = datetime.fromisoformat(cell)
        if isinstance(cell, datetime) and cell == cell:
            since = cell - (_EPOCH if cell.tzinfo else _LOCAL_EPOCH)
            seconds[row] = since.days * 86_400 + since.seconds
        elif _is_blank(cell):
            seconds[row] = np.nan
        else:
            _require(bool(_DIGITS.fullmatch(str(cell).removesuffix(".0"))))
            digits[row] = float(cell)
    if digits:
        seconds[list(digits)] = counted = from_digits(np.array(list(digits.values())), packed)
        _require(not np.isnan(counted).any())
    return seconds


def _tags(cell: Any, delimiter: str) -> list[str]:
    if type(cell) is not str and isinstance(cell, list | tuple | np.ndarray):
        items = [str(item) if type(item) is int or isinstance(item, np.integer) else item for item in cell]
        text = "".join(items)
    else:
        text = str(cell) if type(cell) in (str, int) else "" if _is_blank(cell) else cell
        items = str.split(text, delimiter)
    # A space is the only printable character that any way of trimming removes.
    _require(text.isprintable() and "[" not in text and len(text) <= LONGEST and len(items) <= _MOST_TAGS)
    return list(filter(None, map(str.strip, items)))
