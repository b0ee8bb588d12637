"""Cells as numbers, however they are spelled."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deepcross.data.cells import as_text, holds, matches, plain, refuse, trimmed, true_at
from deepcross.kernels import Doubles, Floats, Mask

# Only for columns of numbers or times. In a category, NA is Namibia.
MISSING = r"(?i)n/?a|nan|nat|null|none|nil|missing|\?|-+|\.|\\N|#N/A|<NA>"

_PLAIN = r"(?i)[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)"
_WITH_DOT = rf"{_PLAIN}|[+-]?[1-9]\d{{0,2}}(?:,\d{{3}})+(?:\.\d*)?"
_WITH_COMMA = r"(?i)[+-]?(?:(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?(?:e[+-]?\d+)?|inf|infinity)"
_TENS = np.array([float(10**power) for power in range(23)])
_SYMBOLS = "[$€£¥%\u00a0\u202f]"


def parse_numbers(cells: pa.Array, decimal: str | None) -> tuple[Doubles, Mask]:
    """The values, with NaN for none, and which cells hold something other than a number or a blank."""
    cells = plain(cells)
    nothing = np.zeros(len(cells), bool)
    if pa.types.is_float32(cells.type):
        return _as_written(cells.to_numpy(zero_copy_only=False)), nothing
    if not _is_numeric(cells.type):
        decimal = _mark(cells, decimal)
        cells = as_text(cells)
        if decimal == "," and holds(cells, b"."):
            return _parse_spelled(cells, decimal)
    try:
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), nothing
    except pa.ArrowInvalid:
        return _parse_spelled(cells, decimal)


def require_numbers(cells: pa.Array, decimal: str | None) -> Doubles:
    values, stray = parse_numbers(cells, decimal)
    refuse(stray, cells, "{} is not a number. Correct the cell.")
    return values


def _as_written(values: Floats) -> Doubles:
    """0.46 in float32 as 0.46, not 0.4600000083, or it would fall on another side of a quantile than the text does."""
    wide = values.astype(np.float64)
    with np.errstate(all="ignore"):
        scale = _TENS.take((6 - np.floor(np.log10(np.abs(values)))).astype(np.int64), mode="clip")
        short = np.rint(wide * scale) / scale
    return np.where(short.astype(np.float32) == values, short, wide)


def _is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def _mark(cells: pa.Array, decimal: str | None) -> str | None:
    """Arrow spells its fixed-point type with a dot, whatever the text beside it uses."""
    return "." if pa.types.is_decimal(cells.type) else decimal


def _parse_spelled(cells: pa.Array, decimal: str | None) -> tuple[Doubles, Mask]:
    """The slow way, once for each distinct cell."""
    coded = cells.fill_null("").dictionary_encode()
    rows = coded.indices.to_numpy()
    bare = pc.replace_substring(pc.replace_substring_regex(coded.dictionary, _SYMBOLS, ""), "\u2212", "-")
    text = trimmed(pc.replace_substring_regex(bare, r"(\d)[ '](\d{3})\b", r"\1\2"))
    dotted, comma = matches(text, _WITH_DOT), matches(text, _WITH_COMMA)
    # Another column, such as a version, may have suggested a mark that this one contradicts.
    if decimal is None or _proven(dotted, comma) not in (None, decimal):
        both = dotted & comma & true_at(pc.match_substring(text, "." if decimal == "," else ","))
        refuse(both[rows], cells, "{} could be a decimal or thousands. Give the mark with --decimal.", skippable=False)
    comma &= ~dotted | (decimal == ",")
    from_comma = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    cleaned = pc.if_else(pa.array(comma), from_comma, pc.replace_substring(text, ",", ""))
    number = dotted | comma
    values = pc.if_else(pa.array(number), cleaned, pa.scalar(None, pa.string())).cast(pa.float64())
    scale = np.where(true_at(pc.match_substring(coded.dictionary, "%")), 100, 1)
    stray = ~number & true_at(text.is_valid()) & ~matches(text, MISSING)
    return (values.to_numpy(zero_copy_only=False) / scale)[rows], stray[rows]


def decimal_mark(text: pa.Array) -> str | None:
    """The mark that a column of numbers proves, if any: 1,5 proves a comma and 1,234 nothing."""
    if not (holds(text, b",") or holds(text, b".")):
        return None
    text = trimmed(pc.replace_substring_regex(text, _SYMBOLS, "")).drop_null()
    blank, dotted, comma = (matches(text, pattern) for pattern in (MISSING, _WITH_DOT, _WITH_COMMA))
    number = blank | dotted | comma
    return _proven(dotted, comma) if 10 * number.sum() >= 9 * len(text) else None


def _proven(dotted: Mask, comma: Mask) -> str | None:
    """The mark that some cells need, unless others need the other one."""
    needs_dot, needs_comma = (dotted & ~comma).any(), (comma & ~dotted).any()
    return None if needs_dot == needs_comma else "." if needs_dot else ","


def number_ids(cells: pa.Array, decimal: str | None) -> pa.Array:
    """Numbers as ids. Digits stay as written, so 001 is not 1, but 1.50 and 1,5 are both 1.5."""
    text = as_text(cells)
    if _is_numeric(plain(cells).type) or _all_digits(text):
        return text
    coded = trimmed(text).dictionary_encode()
    values, stray = parse_numbers(coded.dictionary, _mark(cells, decimal) or ".")
    written = stray | matches(coded.dictionary, r"-?\d+(?:\.0)?")
    return pc.if_else(pa.array(written), coded.dictionary, as_text(pa.array(values))).take(coded.indices)


def _all_digits(text: pa.Array) -> bool:
    return bool(pc.all(pc.ascii_is_decimal(text), min_count=0).as_py())
