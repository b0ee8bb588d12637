"""Python values to ids and numbers, for all columns in one kernel. MessagePack carries them there."""

from typing import Any

import msgspec
import numpy as np

from deepcross.kernels import Bytes, Doubles, Longs, Mask, exact_kernel, inline

# How a column is read: as `Category`, `NumberAsCategory` or `Number` would.
ID, NUMBER_ID, NUMBER = range(3)
LONGEST = 2048
"""The most bytes in a plain cell. Limits on longer ones are the general encoder's to enforce."""
NOT_PLAIN = b""
"""A cell that makes the kernel give up on its column."""

_MINUS, _DOT, _ZERO, _NINE, _COLON, _T = b"-.09:T"
_TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"true", b"false"))
_SPELLED = 32  # More bytes than any number or boolean is spelled with.
_EXACT = 10**15  # Whole numbers and powers of ten up to here are exact as floats, so their quotient is rounded once.


def _layouts() -> Longs:
    """For each tag: the bytes that follow it in any case, how many of them hold a length, and that length otherwise."""
    table = np.zeros((256, 3), np.int64)
    table[0x80:0xC0, 2] = [*range(16), *range(16), *range(32)]
    table[0xC4:0xE0, 0] = 1, 2, 4, 2, 3, 5, 4, 8, 1, 2, 4, 8, 1, 2, 4, 8, 2, 3, 5, 9, 17, 1, 2, 4, 2, 4, 2, 4
    table[0xC4:0xCA, 1], table[0xD9:0xE0, 1] = (1, 2, 4, 1, 2, 4), (1, 2, 4, 2, 4, 2, 4)
    return table


_LAYOUTS = _layouts()


def _builtin(cell: Any) -> Any:
    return cell.item() if isinstance(cell, np.integer | np.float64 | np.str_ | np.bool_) else NOT_PLAIN


_encode = msgspec.msgpack.Encoder(enc_hook=_builtin).encode


def pack(cells: list[Any]) -> bytes:
    try:
        return _encode(cells)
    except (OverflowError, ValueError, RecursionError):
        return _encode(list(map(_packable, cells)))


def _packable(cell: Any) -> Any:
    try:
        return msgspec.Raw(_encode(cell))
    except (OverflowError, ValueError, RecursionError):
        return str(cell) if type(cell) is int and cell.bit_length() < LONGEST else NOT_PLAIN


@inline
def _big_endian(message: Bytes, at: Any, size: Any) -> Any:
    word = np.int64(0)
    for byte in range(size):
        word = word << 8 | message[np.uint64(at + byte)]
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


@inline
def _after(message: Bytes, at: Any) -> tuple[Any, Any]:
    """Where the next item starts, and how many items belong to this one, if it is a list or a map."""
    tag = message[np.uint64(at)]
    if 0xA0 <= tag < 0xC0:  # Each start depends on the last, so short texts and floats skip the table.
        return at + 1 + (tag & 0x1F), 0
    if tag == 0xCB:
        return at + 9, 0
    length = _LAYOUTS[tag, 2] + _big_endian(message, at + 1, _LAYOUTS[tag, 1])
    at += 1 + _LAYOUTS[tag, 0]
    if 0x80 <= tag < 0xA0 or 0xDC <= tag < 0xE0:
        return at, length * (2 if tag < 0x90 or tag >= 0xDE else 1)
    return at + length, 0


@inline
def _cell_starts(message: Bytes) -> Longs:
    at, count = _after(message, 0)
    starts = np.empty(count, np.int64)
    for cell in range(count):
        starts[cell], left = at, 1
        while left:
            at, inside = _after(message, at)
            left += inside - 1
    return starts


@exact_kernel
def read_columns(
    message: Bytes, places: Longs, forms: Longs, numbers: Doubles, odd: Mask
) -> tuple[Bytes, Longs, Longs, Longs]:
    """The spans of the ids of one column after another, and where each column's spans start.

    `places` has each column's first cell and step, and `numbers` `[columns, rows]` gets the values. A column with a
    cell that is not plain is marked as `odd`, and one that is marked already is left alone.
    """
    cells, rows, size, ids = _cell_starts(message), numbers.shape[1], len(message), 0
    text = np.empty(size + _SPELLED * numbers.size, np.uint8)  # The message, and then the ids that were not text.
    for byte in range(size):
        text[byte] = message[byte]
    starts, ends = np.empty(numbers.size, np.int64), np.empty(numbers.size, np.int64)
    first = np.zeros(len(forms) + 1, np.int64)
    for column in range(len(forms)):
        form, plain, count = forms[column], True, rows if places[column, 1] else 1
        for row in range(0 if odd[column] else count):
            at = cells[places[column, 0] + row * places[column, 1]]
            tag, at, written = int(message[np.uint64(at)]), at + 1, size
            start = at
            value, negative, digits, decimals, is_float = np.nan, False, 0, -1, False
            if 0xA0 <= tag < 0xC0 or tag == 0xD9 or tag == 0xDA:
                start = at + max(tag - 0xD8, 0)
                at = start + (_big_endian(message, at, start - at) if start > at else tag & 0x1F)
                if form != ID and at > start:
                    value, places_after = _decimal(message, start, at)
                    plain, is_float = places_after >= 0, places_after > (message[at - 1] == _ZERO)
                elif at - start > 18:  # A datetime arrives spelled with a T, which Arrow does not write.
                    plain = at - start <= LONGEST and not (message[start + 10] == _T and message[start + 13] == _COLON)
            elif tag < 0x80 or tag >= 0xE0 or 0xCC <= tag <= 0xD3:
                width = 1 << (tag & 3) if 0xCC <= tag <= 0xD3 else 0
                digits = _big_endian(message, at, width) if width else tag
                if tag >= 0xD0:
                    unused = 64 - 8 * max(width, 1)
                    digits = digits << unused >> unused
                    negative, digits = digits < 0, abs(digits)
                value, decimals = np.float64(np.uint64(digits)) * (-1 if negative else 1), 0
            elif tag == 0xCB:
                value = np.int64(_big_endian(message, at, 8)).view(np.float64)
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
                break
            numbers[column, row] = value
            if form != NUMBER:
                if decimals >= 0:
                    size = _write(text, size, negative, digits, decimals)
                starts[ids], ends[ids] = (written, size) if size > written else (start, at)
                ids += 1
        for row in range(rows if odd[column] else count, rows):
            numbers[column, row] = numbers[column, 0]
        odd[column], first[column + 1] = odd[column] or not plain, ids
    return text, starts[:ids], ends[:ids], first
