"""Cells of any Arrow type as text, and text as spans of bytes for the kernels."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from deepcross.errors import CellError
from deepcross.kernels import Bytes, Codes, Longs, Mask, kernel

_SPACE, _MINUS, _DOT, _ZERO, _NINE = b" -.09"


class Spans(NamedTuple):
    """Strings as ranges of one buffer of UTF-8."""

    data: Bytes
    starts: Longs
    ends: Longs


def is_list(cells: pa.Array) -> bool:
    return isinstance(cells.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def plain(cells: pa.Array) -> pa.Array:
    """The same values without Arrow's alternative layouts."""
    if pa.types.is_dictionary(cells.type):
        cells = plain(cells.dictionary).take(cells.indices)
    if pa.types.is_large_string(cells.type) or pa.types.is_string_view(cells.type):
        return cells.cast(pa.string())
    return cells


def as_text(cells: pa.Array) -> pa.Array:
    """Cells as a CSV file would spell them, so that an id is the same whatever type it arrives in."""
    cells = plain(cells)
    if pa.types.is_string(cells.type):
        return cells
    if pa.types.is_floating(cells.type):
        values = cells.to_numpy(zero_copy_only=False).astype(np.float64)
        whole = (np.abs(values) < 2.0**63) & (values == np.trunc(values))
        integers = pa.array(np.where(whole, values, 0).astype(np.int64), mask=~whole)
        others = pc.if_else(pa.array(whole | np.isnan(values)), pa.scalar(None, cells.type), cells)
        return pc.coalesce(integers.cast(pa.string()), others.cast(pa.string()))
    try:
        return cells.cast(pa.string())
    except pa.ArrowException:
        first = int(true_at(cells.is_valid()).argmax())
        raise CellError(first, f"cannot read {cells.type} as single values. Give it another role.") from None


def trimmed(cells: pa.Array) -> pa.Array:
    """Text without the spaces around it, and null where nothing is left."""
    text = pc.utf8_trim_whitespace(as_text(cells))
    return pc.if_else(pc.equal(text, ""), pa.scalar(None, pa.string()), text)


def raw_spans(text: pa.Array) -> Spans:
    """The bytes of a string array, uncopied. A null is an empty span."""
    _, offset_buffer, data_buffer = text.buffers()
    if not len(text):
        return Spans(_view(b"", np.uint8), np.zeros(0, np.int64), np.zeros(0, np.int64))
    offsets = _view(offset_buffer, np.int32)[text.offset : text.offset + len(text) + 1].astype(np.int64)
    starts, ends = offsets[:-1], offsets[1:].copy()
    if text.null_count:
        ends = np.where(true_at(text.is_null()), starts, ends)
    return Spans(_view(data_buffer or b"", np.uint8), starts, ends)


def _view(buffer: Any, dtype: Any) -> NDArray[Any]:
    array: NDArray[Any] = np.frombuffer(buffer, dtype, len(buffer) // np.dtype(dtype).itemsize)
    array.flags.writeable = False  # Numba compiles once for each combination of flags.
    return array


def id_spans(cells: pa.Array) -> Spans:
    """Cells as ids: trimmed, and 7.0 as 7. An id never passes through a float."""
    spans = raw_spans(as_text(cells))
    trim_ids(*spans)
    return spans


@kernel
def trim_ids(data: Bytes, starts: Longs, ends: Longs) -> None:
    for row in range(len(starts)):
        start, end = starts[row], ends[row]
        while start < end and data[start] <= _SPACE:
            start += 1
        while start < end and data[end - 1] <= _SPACE:
            end -= 1
        if end - start > 2 and data[end - 1] == _ZERO and data[end - 2] == _DOT:
            first = at = start + (data[start] == _MINUS)
            while _ZERO <= data[at] <= _NINE:
                at += 1
            if first < at == end - 2:
                end -= 2
        starts[row], ends[row] = start, end


def holds(text: pa.Array, character: bytes) -> bool:
    """Whether any cell of a string array may hold `character`. Much faster than a search by cell."""
    if not len(text):
        return False
    _, offset_buffer, data_buffer = text.buffers()
    offsets = _view(offset_buffer, np.int32)
    return character in bytes(memoryview(data_buffer or b"")[offsets[text.offset] : offsets[text.offset + len(text)]])


def true_at(flags: pa.Array) -> Mask:
    """A boolean Arrow array in NumPy, with null as false."""
    mask: Mask = (flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False)
    return mask


def matches(text: pa.Array, pattern: str) -> Mask:
    return true_at(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def refuse(bad: Mask, cells: pa.Array, problem: str, skippable: bool = True) -> None:
    """Raise for the first bad cell. `{}` in `problem` stands for its value.

    A cell that only needs a setting to be understood is not `skippable`.
    """

    def describe(index: int) -> tuple[int, str]:
        value = cells[index].as_py() if "{}" in problem else None
        shown = "an empty cell" if value in (None, "") else repr(value)
        return index, problem.replace("{}", shown if len(shown) <= 60 else f"{shown[:57]}...")

    if bad.any():
        every = (lambda: map(describe, np.flatnonzero(bad).tolist())) if skippable else None
        raise CellError(*describe(int(bad.argmax())), every)


def split(cells: pa.Array, delimiter: str) -> tuple[Codes, pa.Array]:
    """The items of lists, of delimited text, or of text such as `['a', 'b']`, with each row's offset."""
    cells = plain(cells)
    if not is_list(cells):
        text = trimmed(cells)
        if holds(text, b"["):
            bare = pc.replace_substring_regex(pc.utf8_trim(text, "[]'\" "), r"""['"]?\s*,\s*['"]?""", delimiter)
            text = pc.if_else(pa.array(matches(text, r"(?s)\[.*\]")), trimmed(bare), text)
        cells = pc.utf8_split_whitespace(text) if delimiter == " " else pc.split_pattern(text, delimiter)
    lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32), cells.flatten()


def joined(cells: pa.Array) -> pa.Array:
    """`as_text`, with the items of a list joined by `|`."""
    if not is_list(cells):
        return as_text(cells)
    offsets, items = split(cells, "|")
    return pc.binary_join(pa.ListArray.from_arrays(offsets, as_text(items).fill_null("")), "|")
