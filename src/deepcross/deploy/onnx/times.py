"""What `data.times` does to dates in figures, as a graph."""

import numpy as np

from deepcross.data.numbers import MISSING
from deepcross.data.times import ELAPSED, PACKED
from deepcross.deploy.onnx.graph import Value, concat, unstack
from deepcross.deploy.onnx.strings import cut, trimmed

_DIGITS = r"[0-8]?\d{1,18}(?:\.\d{1,40})?"  # Within int64.
_DATE = "|".join(rf"\d{{4}}{mark}\d\d?{mark}\d\d?|\d\d?{mark}\d\d?{mark}\d{{4}}" for mark in ("-", "/", r"\."))
_WRITTEN = rf"(?:{_DATE})(?:[T ]\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)?)?"
_MARCH_OF_YEAR_0 = -719_468
_DAYS_IN_400_YEARS = 146_097


def seconds(cells: Value, date_order: str | None, packed: str | None) -> list[Value]:
    """Whole seconds since 1970, which cells are missing, and which cannot be read."""
    graph = cells.graph
    text, _ = trimmed(cells)
    digits, written = text.matches(_DIGITS), text.matches(_WRITTEN)
    missing = text.matches(f"|{MISSING}")
    zeros = graph.tensor(0, np.int64).op("Expand", cells.rows())
    counted, real = graph.when(digits, lambda: from_digits(text.where(digits, "0"), packed), [zeros, digits])
    dated, valid = graph.when(written, lambda: _from_date(text.where(written, ""), date_order), [zeros, written])
    return [dated.where(written, counted), missing, ~(missing | (digits & real) | (written & valid))]


def calendar_part(moment: Value, part: str) -> Value:
    hours = moment // 3600
    if part in ("hour", "date-hour"):
        return hours % 24 if part == "hour" else hours
    days = hours // 24
    if part in ("weekday", "date"):
        return (days + 3) % 7 if part == "weekday" else days
    # In years that start in March, the leap day comes last.
    day = (days - _MARCH_OF_YEAR_0) % _DAYS_IN_400_YEARS
    year = (day - day / 1460 + day / 36_524 - day / (_DAYS_IN_400_YEARS - 1)) / 365
    day -= year * 365 + year / 4 - year / 100
    month = (day * 5 + 2) / 153
    return day - (month * 153 + 2) / 5 + 1 if part == "day" else (month + 2) % 12 + 1


def from_digits(text: Value, packed: str | None) -> list[Value]:
    values = text.cast(np.float64)
    whole = values.cast(np.int64)
    if packed is None or packed == ELAPSED:
        moment = whole
        for above, per_second in ((1e11, 10**3), (1e14, 10**6), (1e17, 10**9)):
            moment = (whole / per_second).where(values > above, moment)
        if packed:
            return [moment, ~(values < 0)]
        long, (dated, real) = ~(values < 1e13) & (values < 1e14), from_digits(text, PACKED[-1])
        return [dated.where(long, moment), ~(values < 1e8) & (real | ~long)]

    def part(letter: str) -> Value:
        after = len(packed) - packed.rfind(letter) - 1
        return whole / int(10**after) % int(10 ** packed.count(letter))

    moment, real = _moment(part("Y") + (2000 if packed.count("Y") == 2 else 0), *map(part, "MDhms"))
    return [moment, real & text.matches(rf"[1-9]\d{{{len(packed) - 1}}}(?:\.0+)?")]


def _from_date(text: Value, date_order: str | None) -> list[Value]:
    date, clock = _cut_at_any(cut(cut(text, "Z")[0], "UTC")[0], "T ")
    clock, zone = _cut_at_any(clock, "+-")
    first, rest = _cut_at_any(date, "-/.")
    parts = [first, *_cut_at_any(rest, "-/."), *cut(cut(cut(clock, " ")[0], ".")[0], ":", 3), *cut(zone, ":")]
    numbers = (text.graph.tensor("0", object) + concat(parts)).cast(np.int64)
    a, b, c, hour, minute, second, zone_hour, zone_minute = unstack(numbers, len(parts), text.rows())

    year_first, dotted = date.matches(r"\d{4}.*"), date.matches(r".*\..*")
    day_first = ~year_first if date_order == "dmy" else text.graph.tensor(False)
    if date_order is None:
        day_first = ~year_first & (dotted | (a > 12))
    month, day = b.where(year_first | day_first, a), c.where(year_first, a.where(day_first, b))
    moment, real = _moment(a.where(year_first, c), month, day, hour, minute, second)
    if date_order is None:
        real &= year_first | day_first | (b > 12) | a.equals(b)
    minutes = (zone_hour - zone_hour / 100 * 40).where(zone.matches(r"\d{4}"), zone_hour * 60 + zone_minute)
    return [moment - minutes * text.graph.tensor(-60, np.int64).where(text.matches(".*:.*-.*"), 60), real]


def _cut_at_any(text: Value, marks: str) -> list[Value]:
    """Around the first of `marks` that a cell holds."""
    head, tail = cut(text, marks[0])
    for mark in marks[1:]:
        untouched = head.equals(text)
        before, after = cut(text, mark)
        head, tail = before.where(untouched, head), after.where(untouched, tail)
    return [head, tail]


def _moment(year: Value, month: Value, day: Value, hour: Value, minute: Value, second: Value) -> list[Value]:
    months = year * 12 + month - 3
    start, end = _days_before(months), _days_before(months + 1)
    real = (year > 999) & (month > 0) & (month < 13) & (day > 0) & ~(day > end - start)
    real &= (hour < 24) & (minute < 60) & (second < 61)
    return [(start + day - 1) * 86_400 + hour * 3600 + minute * 60 + second, real]


def _days_before(months: Value) -> Value:
    """From 1970 to the start of the month that comes this many after March of the year 0."""
    year = months / 12
    return year * 365 + year / 4 - year / 100 + year / 400 + (months % 12 * 153 + 2) / 5 + _MARCH_OF_YEAR_0
