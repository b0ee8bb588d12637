"""Cells as seconds since 1970. A time with a zone becomes UTC; one without is taken as it stands."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deepcross.data.cells import as_text, matches, plain, refuse, trimmed, true_at
from deepcross.data.numbers import MISSING
from deepcross.kernels import Doubles, Longs, Mask

_MONTHS = pa.array(["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"])
_WRITTEN = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/.年 ]) *"
    r"(?P<b>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/.月, ] *(?P<c>\d{1,4})日?"
    r"(?:(?:t|,? +|:)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)? *(?P<half>[ap]m)?"
    r" *(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
_REWRITTEN = {
    r"^(\d{4})(\d\d)(\d\d)[T ](\d\d):?(\d\d):?(\d\d)": r"\1-\2-\3 \4:\5:\6",  # 20240131T093000Z
    r"^(.*\d) (\d\d:\d\d:\d\d(?: \S+)?) (\d{4})$": r"\1 \3 \2",  # Wed Jan 31 09:30:00 +0000 2024
}
# Dates packed into digits. Where a column fits several, the first is meant.
PACKED = ("YYYYMMDD", "YYMMDDhh", "YYYYMMDDhh", "YYYYMMDDhhmm", "YYYYMMDDhhmmss")
YEAR_1990, YEAR_2040 = 631152000, 2208988800
"""Digits are taken for a packed date only between these."""
ELAPSED = "elapsed"
"""In place of a pattern: digits count seconds from any start, so small ones are times too."""
_BEYOND_CHANCE = 10
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def parse_times(cells: pa.Array, date_order: str | None, packed: str | None = None) -> tuple[Doubles, Mask]:
    """Whole seconds, with NaN for none, and which cells hold something other than a time or a blank.

    Digits follow the `packed` pattern, or without one count seconds (or thousandths and so on) from 1970.
    """
    cells = plain(cells)
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("s"))
    if not pa.types.is_timestamp(cells.type):
        text = as_text(cells)
        for zone in (None, "UTC"):
            try:
                cells = text.cast(pa.timestamp("us", zone))
                break
            except pa.ArrowInvalid:
                continue
        else:
            coded = text.fill_null("").dictionary_encode()
            seconds, stray, open_order = _parse_spelled(trimmed(coded.dictionary), date_order, packed)
            rows = coded.indices.to_numpy()
            problem = "{} can be read as more than one date. Give --date-order dmy or mdy, or write it as 2024-01-31."
            refuse(open_order[rows], text, problem, skippable=False)
            return seconds[rows], stray[rows]
    ticks = cells.cast(pa.int64()).fill_null(0).to_numpy() // _PER_SECOND[cells.type.unit]
    return np.where(true_at(cells.is_valid()), ticks, np.nan), np.zeros(len(cells), bool)


def require_times(cells: pa.Array, order: str | None, packed: str | None) -> Doubles:
    seconds, stray = parse_times(cells, order, packed)
    refuse(
        stray, cells, "{} is not a time. Correct it to a form like 2024-01-31 09:30, or train with it under --category."
    )
    return seconds


def _parse_spelled(text: pa.Array, date_order: str | None, packed: str | None) -> tuple[Doubles, Mask, Mask]:
    digits = matches(text, r"\d{1,19}(?:\.\d+)?")
    seconds = np.full(len(text), np.nan)
    open_order = np.zeros(len(text), bool)
    values = text.filter(pa.array(digits)).cast(pa.float64()).to_numpy()
    seconds[digits] = from_digits(values, packed)
    # One such cell could be a count from 1970. When many are all real dates, they are not.
    for pattern in {None: PACKED[2:4], ELAPSED: PACKED[2:]}.get(packed, ()) if len(values) >= _BEYOND_CHANCE else ():
        if are_recent(from_digits(values[:1000], pattern)):
            seconds[digits] = np.nan
    seconds[~digits], open_order[~digits] = _from_words(text.filter(pa.array(~digits)), date_order)
    return seconds, np.isnan(seconds) & true_at(text.is_valid()) & ~matches(text, MISSING), open_order


def are_recent(seconds: Doubles) -> bool:
    return bool(len(seconds) and ((seconds >= YEAR_1990) & (seconds < YEAR_2040)).all())


def from_digits(values: Doubles, packed: str | None) -> Doubles:
    if packed is None or packed == ELAPSED:
        per_second: Doubles = np.select([values > 1e17, values > 1e14, values > 1e11], [1e9, 1e6, 1e3], 1)
        # Among dates, 20240131 or a spreadsheet's 45322 is not a moment in 1970, nor 20240131093000 one in 2611.
        counted = np.where((values >= 1e8) | (packed == ELAPSED), values // per_second, np.nan)
        long = (values >= 1e13) & (values < 1e14) & (packed is None)
        return np.where(long, from_digits(values, PACKED[-1]), counted) if long.any() else counted
    whole = np.minimum(values, 1e15).astype(np.int64)

    def part(letter: str) -> Longs:
        after = len(packed) - packed.rfind(letter) - 1
        return np.asarray(whole // 10**after % 10 ** packed.count(letter))

    year = part("Y") + (2000 if packed.count("Y") == 2 else 0)
    fits = (values == whole) & (whole >= 10 ** (len(packed) - 1)) & (whole < 10 ** len(packed))
    return np.where(fits, _seconds(year, *map(part, "MDhms")), np.nan)


def _from_words(text: pa.Array, date_order: str | None) -> tuple[Doubles, Mask]:
    for pattern, usual in _REWRITTEN.items():
        text = pc.replace_substring_regex(text, pattern, usual)
    found = pc.extract_regex(text, _WRITTEN)
    parts = {field.name: pc.utf8_lower(part) for field, part in zip(found.type, found.flatten(), strict=True)}

    def number(name: str) -> Longs:
        digits = pc.if_else(pc.ascii_is_decimal(parts[name]), parts[name], "0").cast(pa.int64()).fill_null(0)
        month = pc.index_in(pc.utf8_slice_codeunits(parts[name], 0, 3), _MONTHS).fill_null(-1)
        return np.asarray(digits.to_numpy() + month.to_numpy() + 1)

    def spelled(name: str, pattern: str) -> Mask:
        return matches(parts[name], pattern)

    a, b, c = number("a"), number("b"), number("c")
    year_first = spelled("a", r"\d{4}")
    dotted = spelled("mark", r"\.") & spelled("a", r"\d+")
    day_first = spelled("b", "[a-z]+") | (dotted & (date_order != "mdy"))
    settled = year_first | day_first | spelled("a", "[a-z]+")
    day_first |= ~settled & ((a > 12) if date_order is None else (date_order == "dmy"))
    year = np.where(year_first, a, np.where(c < 100, c + np.where(c < 69, 2000, 1900), c))
    month = np.where(year_first | day_first, b, a)
    day = np.where(year_first, c, np.where(day_first, a, b))
    hour = np.where(spelled("half", "[ap]m"), number("hour") % 12 + 12 * spelled("half", "pm"), number("hour"))
    zone = (number("zone_hour") * 3600 + number("zone_minute") * 60) * np.where(spelled("sign", "-"), -1, 1)
    seconds = _seconds(year, month, day, hour, number("minute"), number("second")) - zone
    seconds[~year_first & ~spelled("c", r"\d\d|\d{4}")] = np.nan
    maybe_year_first = spelled("mark", "-") & spelled("c", r"\d\d") & (a > 12)
    unsure = ((a <= 12) & (b <= 12) & (a != b)) | maybe_year_first
    return seconds, ~np.isnan(seconds) & ~settled & unsure & (date_order is None)


def _seconds(year: Longs, month: Longs, day: Longs, hour: Longs, minute: Longs, second: Longs) -> Doubles:
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    real = (days.astype("datetime64[M]") == months) & (month >= 1) & (month <= 12) & (year >= 1000)
    real &= (hour < 24) & (minute < 60) & (second <= 60)
    return np.where(real, days.astype(np.int64) * 86400 + hour * 3600 + minute * 60 + second, np.nan)


def proven_date_order(text: pa.Array) -> str | None:
    """The order that a column of dates proves, if any: 13/02/2024 proves that the day comes first."""
    shape = r" *(?:{0}[-/.]{1}[-/.]\d{{4}}|{0}{2}{1}{2}\d\d)(?:[ ,T].*)?"
    small, large = r"\d\d?", r"(?:1[3-9]|2\d|3[01])"
    if not matches(text.drop_null()[:20], shape.format(small, small, "[-/]")).any():
        return None
    day_first = matches(text, shape.format(large, small, "/")).any()  # 24-01-31 may start with the year.
    month_first = matches(text, shape.format(small, large, "[-/]")).any()
    return None if day_first == month_first else "dmy" if day_first else "mdy"
