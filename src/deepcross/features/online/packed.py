"""Python values to ids and numbers, for all columns in one kernel. MessagePack carries them there."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec
import numpy as np

from deepcross.data.cells import Spans, trim_ids
from deepcross.kernels import Bytes, Doubles, Longs, Mask, exact_kernel, inline

# How a column is read: as `Category`, `NumberAsCategory` or `Number` would.
ID, NUMBER_ID, NUMBER = range(3)
LONGEST = 2048
"""The most bytes in a plain cell. Limits on longer ones are the general encoder's to enforce."""
NOT_PLAIN = (b"",)
"""A column that the kernel gives up on."""

_MINUS, _DOT, _ZERO, _NINE, _COLON, _T = b"-.09:T"
_TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"true", b"false"))
_EXACT = 10**15  # Whole numbers and powers of ten up to here are exact as floats, so their quotient is rounded once.


class Packed(NamedTuple):
    spans: Spans
    """The ids of one column after another."""
    first: Longs
    """`[columns + 1]`: where each column's spans start."""
    numbers: Doubles
    """`[columns, rows]`"""
    odd: Mask
    """The columns with a cell that is not plain. Nothing was read from them."""


def _builtin(cell: Any) -> Any:
    return cell.item() if isinstance(cell, np.integer | np.float64 | np.str_ | np.bool_) else NOT_PLAIN


_encode = msgspec.msgpack.Encoder(enc_hook=_builtin).encode


def _encode_any(cells: Sequence[Any]) -> bytes:
    try:
        return _encode([str(cell) if type(cell) is int else cell for cell in cells])  # Some need over 64 bits.
    except (OverflowError, ValueError, RecursionError):
        return _encode(NOT_PLAIN)


def read_columns(columns: Sequence[Sequence[Any]], forms: Longs, rows: int) -> Packed:
    """Each column has `rows` cells, or one that stands for all."""
    try:
        parts = list(map(_encode, columns))
    except (OverflowError, ValueError, RecursionError):
        parts = list(map(_encode_any, columns))
    places = np.fromiter(accumulate(map(len, parts), initial=0), np.int64, len(parts))
    message, count = np.frombuffer(b"".join(parts), np.uint8), len(parts)
    text = np.empty(5 * len(message) + 1, np.uint8)  # The longest for its size is "false".
    starts, ends = np.zeros(count * rows + 1, np.int64), np.zeros(count * rows, np.int64)
    first, numbers, odd = np.zeros(count + 1, np.int64), np.empty((count, rows)), np.empty(count, np.bool_)
    ids = _read(message, places, forms, text, starts, ends, first, numbers, odd)
    text.setflags(write=False)
    spans = Spans(text, starts[:ids], ends[:ids])
    trim_ids(*spans)
    return Packed(spans, first, numbers, odd)


@inline
def _big_endian(message: Bytes, at: Any, size: Any) -> Any:
    word = np.int64(0)
    for byte in range(size):
        word = word << 8 | message[at + byte]
    return word


@inline
def _decimal(message: Bytes, start: Any, end: Any) -> tuple[Any, Any]:
    """The value of text such as -12.5, and its number of decimals, which is -1 for any other text."""
    negative = message[start] == _MINUS
    digits, whole, decimals = 0, 0, -1
    for at in range(start + negative, end):
        if _ZERO <= message[at] <= _NINE and whole < _EXACT // 10:
            digits, whole, decimals = digits + 1, whole * 10 + (message[at] - _ZERO), decimals + (decimals >= 0)
        elif message[at] == _DOT and digits and decimals < 0 and at + 1 < end:
            decimals = 0
        else:
            digits = 0
            break
    power = 1.0
    for _ in range(decimals):
        power *= 10
    return (-whole if negative else whole) / power, max(decimals, 0) if 0 < digits < 20 else -1


@inline
def _fraction(value: Any) -> tuple[Any, Any]:
    """A float's fewest digits and its number of decimals, which is -1 where Arrow would need more or an exponent."""
    size, power, decimals = abs(value), 1.0, 0
    if size >= 2.0**63 or size != np.floor(size):
        while 1e-5 <= size < 1e9 and size * power < _EXACT and np.rint(size * power) / power != size:
            power, decimals = power * 10, decimals + 1
        if not decimals or size * power >= _EXACT:
            size, decimals = 0.0, -1
    return np.int64(np.rint(size * power)), decimals


@inline
def _write(text: Bytes, size: Any, negative: Any, digits: Any, decimals: Any) -> Any:
    """Append a number, and return the new size. `digits` counts as unsigned."""
    text[size] = _MINUS
    start, ten = size + negative, np.uint64(10)
    length, rest = 1, np.uint64(digits)
    while rest >= ten or length <= decimals:
        length, rest = length + 1, rest // ten
    end, rest = start + length + (decimals > 0), np.uint64(digits)
    for at in range(end - 1, start - 1, -1):
        if decimals and at == end - 1 - decimals:
            text[at] = _DOT
        else:
            text[at], rest = _ZERO + np.int64(rest % ten), rest // ten
    return end


@exact_kernel
def _read(
    message: Bytes, places: Longs, forms: Longs,
    text: Bytes, starts: Longs, ends: Longs, first: Longs, numbers: Doubles, odd: Mask,
) -> int:  # fmt: skip
    """Fill the parts of `Packed`, and return the number of spans."""
    size = ids = 0
    for column in range(len(forms)):
        at, form, plain = places[column], forms[column], True
        header = 0 if message[at] < 0xA0 else 2 if message[at] == 0xDC else 4
        count = _big_endian(message, at + 1, header) if header else message[at] & 0x0F
        at += 1 + header
        for row in range(count):
            tag, at = int(message[at]), at + 1
            value, negative, digits, decimals, is_float = np.nan, False, 0, -1, False
            if 0xA0 <= tag < 0xC0 or tag == 0xD9 or tag == 0xDA:
                start = at + max(tag - 0xD8, 0)
                at = start + (_big_endian(message, at, start - at) if start > at else tag & 0x1F)
                if form != ID and at > start:
                    value, places_after = _decimal(message, start, at)
                    plain, is_float = places_after >= 0, places_after > (message[at - 1] == _ZERO)
                elif at - start > 18:  # A datetime arrives spelled with a T, which Arrow does not write.
                    plain = at - start <= LONGEST and not (message[start + 10] == _T and message[start + 13] == _COLON)
                if form != NUMBER and not is_float:
                    for byte in range(np.uint64(at - start)):
                        text[np.uint64(size) + byte] = message[np.uint64(start) + byte]
                    size += at - start
            elif tag < 0x80 or tag >= 0xE0 or 0xCC <= tag <= 0xD3:
                width = 1 << (tag & 3) if 0xCC <= tag <= 0xD3 else 0
                digits = _big_endian(message, at, width) if width else tag
                if tag >= 0xD0:
                    unused = 64 - 8 * max(width, 1)
                    digits = digits << unused >> unused
                    negative, digits = digits < 0, abs(digits)
                value, decimals, at = np.float64(np.uint64(digits)) * (-1 if negative else 1), 0, at + width
            elif tag == 0xCB:
                value, at = np.int64(_big_endian(message, at, 8)).view(np.float64), at + 8
                is_float = value == value
            elif tag == 0xC2 or tag == 0xC3:
                value, word = tag - 0xC2, (_TRUE if tag == 0xC3 else _FALSE) * (form != NUMBER)
                while word:
                    text[size], size, word = word & 0xFF, size + 1, word >> 8
            else:
                plain = tag == 0xC0
            if form != NUMBER and is_float:
                digits, decimals = _fraction(value)
                negative, plain = value < 0, decimals >= 0
            if not plain:
                size = starts[ids]
                break
            numbers[column, row] = value
            if form != NUMBER:
                if decimals >= 0:
                    size = _write(text, size, negative, digits, decimals)
                ends[ids] = starts[ids + 1] = size
                ids += 1
        for row in range(count, numbers.shape[1]):
            numbers[column, row] = numbers[column, 0]
        odd[column], first[column + 1] = not plain, ids
    return ids
