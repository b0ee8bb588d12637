"""Stream CSV and TSV files as text columns. Types are settled later, so that an id like 001 survives."""

import io
import logging
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from deepcross.config import Reading
from deepcross.data.batch import Batch
from deepcross.data.cells import holds, trimmed, true_at
from deepcross.data.header import Header, find_header
from deepcross.data.limits import MAX_ROW_BYTES, check_width
from deepcross.data.rejects import BadRow, Rejects
from deepcross.data.streams import RowTooLong, Text, last_line_end, not_text
from deepcross.errors import InputError
from deepcross.kernels import Bytes, Longs, Mask, kernel

log = logging.getLogger(__name__)

BLOCK_BYTES = 4 << 20
_NARROW = 256
"""Blocks grow with the columns past these, or the work for each column of a block would outweigh its few rows."""
_HEAD_BYTES = 1 << 20
_QUOTE, _FEED, _RETURN = b'"\n\r'
_OPEN_QUOTE = "a quote opens here and runs over the following rows. Close it, or double it inside a quoted cell."


def read_delimited(
    text: Text, origin: str, reading: Reading, expected: Collection[str], targets: Collection[str], rejects: Rejects
) -> Iterator[Batch]:
    header = _read_header(text, origin, reading, expected, targets)
    yield Batch.named(header.names, [pa.array([], pa.string())] * len(header.names), origin, np.zeros(0, np.int64))

    def row_end(block: bytes) -> int:
        return _position(block, header)[0] if b'"' in block else last_line_end(block)

    done, last_filled, empty, rows = header.lines, 0, 0, 0
    try:
        for block, more in text.blocks(BLOCK_BYTES * max(len(header.names), _NARROW) // _NARROW, row_end):
            _check_text(block, header, origin, done, reading.encoding)
            block = _unpadded(block, header.separator) if header.padded else block
            block, cut = (block, []) if more else _without_cut_row(block, header, origin, done)
            table, numbers, ragged, size = _parse(block, header, origin, done, rejects)
            _check_quotes(table, numbers, origin, header.separator, "\n" if b"\n" in block else "\r")
            rejects.add(ragged + cut)
            if (blank := _empty_rows(table)).any():
                table, numbers = table.filter(pa.array(~blank)), numbers[~blank]
            done, rows, empty = done + size, rows + len(table) + len(ragged), empty + size - len(table) - len(ragged)
            last_filled = int(numbers.max(initial=last_filled))
            yield Batch.named(header.names, table.columns, origin, numbers)
    except RowTooLong:
        raise InputError(
            f"{origin}, row {done + 1} is over {MAX_ROW_BYTES >> 20} MB, which is the limit. Look for an open quote."
        ) from None
    if empty:
        # Empty rows between others shift the scores against the file's lines. Those at the end do not.
        level = logging.WARNING if last_filled - header.lines > rows else logging.INFO
        log.log(level, "%s: passed over %d rows in which every cell is empty", origin, empty)


def _read_header(
    text: Text, origin: str, reading: Reading, expected: Collection[str], targets: Collection[str]
) -> Header:
    start = text.ahead(_HEAD_BYTES)
    if b"\0" in start.partition(b"\n")[0]:
        raise not_text(origin, reading.encoding, "utf-16")
    if len(start) == _HEAD_BYTES and not (start := start[: last_line_end(start)]):
        raise InputError(f"{origin}: the first line is over {_HEAD_BYTES >> 20} MB, which is the limit for a header.")
    try:
        head = start.decode()
    except UnicodeDecodeError as error:
        raise not_text(f"{origin}, row {start.count(_FEED, 0, error.start) + 1}", reading.encoding) from None
    header = find_header(head, origin, reading, expected, targets)
    check_width(header.names, origin)
    if header.title_lines:
        log.info("%s: the header is in row %d; what is above it is not data", origin, header.lines)
    text.skip(len("".join(islice(io.StringIO(head, newline=""), header.lines)).encode()))
    return header


def _position(block: bytes, header: Header) -> tuple[int, int, int, bool]:
    return _scan(np.frombuffer(block, np.uint8), ord(header.separator))


@kernel
def _scan(data: Bytes, separator: int) -> tuple[int, int, int, bool]:
    """Where the last whole row ends, the number of rows, the cell reached after them, and if its quote is open."""
    end, rows, cell, quoted, may_open = 0, 0, 0, False, True
    for at in range(len(data)):
        byte = data[at]
        if quoted:
            quoted = byte != _QUOTE  # A second quote opens it again.
        elif byte == _QUOTE and may_open:
            quoted = True
        else:
            may_open = byte == separator
            cell += may_open
            if byte == _FEED or (byte == _RETURN and at + 1 < len(data) and data[at + 1] != _FEED):
                end, rows, cell, may_open = at + 1, rows + 1, 0, True
    return end, rows, cell, quoted


def _place(origin: str, row: int, cell: int, header: Header) -> str:
    return f"{origin}, row {row}" + (f", column {header.names[cell]!r}" if cell < len(header.names) else "")


def _check_text(block: bytes, header: Header, origin: str, done: int, encoding: str) -> None:
    try:
        if not block.isascii():
            block.decode()
    except UnicodeDecodeError as error:
        _, rows, cell, _ = _position(block[: error.end], header)
        raise not_text(_place(origin, done + rows + 1, cell, header), encoding) from None


def _unpadded(block: bytes, separator: str) -> bytes:
    """Arrow takes a quote only straight after the separator. The first branch steps over cells that are so quoted."""
    mark = re.escape(separator)
    cell = rf'(?<![^{mark}\r\n])(?:("(?:[^"]++|"")*+")| ++("(?:[^"\r\n]++|"")*+") *+(?![^{mark}\r\n]))'
    return re.sub(cell.encode(), rb"\1\2", block)


def _without_cut_row(block: bytes, header: Header, origin: str, done: int) -> tuple[bytes, list[BadRow]]:
    """The file's last block, apart from a last row that ends inside a quote."""
    end, rows, cell, quoted = _position(block, header) if b'"' in block else (0, 0, 0, False)
    if not quoted:
        return block, []
    if len(block[end:].strip().splitlines()) > 1:
        raise InputError(f"{_place(origin, done + rows + 1, cell, header)}: {_OPEN_QUOTE}")
    return block[:end], [BadRow(origin, done + rows + 1, "a quote is left open. Close it.", block[end:].decode())]


def _parse(
    block: bytes, header: Header, origin: str, done: int, rejects: Rejects
) -> tuple[pa.RecordBatch, Longs, list[BadRow], int]:
    """The regular rows with their numbers, the ragged rows, and how many rows there were in all."""
    left_out: list[Any] = []
    ragged: list[BadRow] = []

    def on_ragged(row: Any) -> str:
        left_out.append(row)
        if row.text.strip(f'{header.separator} \t"\x1a'):
            reason = (
                f"{row.actual_columns} cells where the header has {row.expected_columns}. "
                f"Correct the row, or quote cells that hold {header.separator!r}. It starts {row.text[:40]!r}."
            )
            ragged.append(BadRow(origin, done + row.number, reason, row.text))
        return "error" if ragged and not rejects.skipping else "skip"

    schema = pa.schema([(name, pa.string()) for name in header.names])
    # With threads, Arrow cannot tell the number of a bad row.
    read = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=header.names)
    parse = pyarrow.csv.ParseOptions(
        delimiter=header.separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=on_ragged
    )
    convert = pyarrow.csv.ConvertOptions(
        column_types=schema, null_values=[""], strings_can_be_null=True, check_utf8=False
    )
    try:
        table = pyarrow.csv.read_csv(pa.BufferReader(block), read, parse, convert) if block else schema.empty_table()
    except pa.ArrowInvalid:
        rejects.add(ragged)
        raise
    for row in ragged:
        # Skipping this as one row would hide the good rows that it swallowed.
        if any(line.count(header.separator) >= len(schema) - 1 for line in str(row.content).splitlines()[1:]):
            raise InputError(f"{origin}, row {row.row}: {_OPEN_QUOTE}")
    size = len(table) + len(left_out)
    numbers = np.delete(np.arange(done + 1, done + 1 + size), [row.number - 1 for row in left_out])
    columns = [cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks() for cells in table.columns]
    return pa.record_batch(columns, schema=schema), numbers, ragged, size


def _empty_rows(block: pa.RecordBatch) -> Mask:
    """With one column, an empty line is a missing value. With more it is not a row."""
    empty = np.full(len(block), block.num_columns > 1)
    for cells in block.columns:
        if not empty.any():
            break
        empty &= true_at(trimmed(cells).is_null())
    return empty


def _check_quotes(block: pa.RecordBatch, numbers: Longs, origin: str, separator: str, newline: str) -> None:
    """A quote left open swallows the rows after it without a parse error, if the cell count works out."""
    whole = block.num_columns - 1
    for position, cells in enumerate(block.columns):
        if not whole or not holds(cells, newline.encode()):
            continue
        suspects = pc.and_(
            pc.match_substring(cells, newline), pc.greater_equal(pc.count_substring(cells, separator), whole)
        )
        for index in np.flatnonzero(true_at(suspects)):
            first, *middle, last = cells[index].as_py().split(newline)
            if (
                first.count(separator) == whole - position
                and all(line.count(separator) >= whole for line in middle if line.strip())
                and (last.count(separator) == position or not last)
                and (middle or whole > 2 or separator == "\t")  # Two lines of prose can hold a comma or two.
            ):
                raise InputError(
                    f"{origin}, row {numbers[index]}, column {block.schema.names[position]!r}: {_OPEN_QUOTE}"
                )
