"""Stream CSV and TSV files as text columns. Types are settled later, so that an id like 001 survives."""

import atexit
import io
import logging
import re
from collections.abc import Collection, Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from deepcross.config import Reading
from deepcross.data.batch import Batch, check_distinct
from deepcross.data.cells import holds, trimmed, true_at
from deepcross.data.header import Header, find_header
from deepcross.errors import InputError
from deepcross.kernels import Longs, Mask

log = logging.getLogger(__name__)

BLOCK_BYTES = 4 << 20
_HEAD_CHARACTERS = 1 << 18
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}


def read_delimited(
    path: Path, reading: Reading, expected: Collection[str], targets: Collection[str]
) -> Iterator[Batch]:
    head = _head(path, reading.encoding)
    header = find_header(head, str(path), reading, expected, targets)
    check_distinct(header.names, str(path))
    if header.title_lines:
        log.info("%s: the header is in row %d; what is above it is not data", path, header.lines)
    yield Batch({name: pa.array([], pa.string()) for name in header.names}, str(path), np.zeros(0, np.int64))
    if len(io.StringIO(head, newline="").readlines()) > header.lines:
        rows = _rows(path, header, reading.encoding, "\n" if "\n" in head else "\r")
        # Arrow decodes ahead on a thread that calls into Python, and hangs if that outlives the interpreter.
        atexit.register(rows.close)
        try:
            yield from rows
        finally:
            atexit.unregister(rows.close)


def _open(path: Path) -> pa.NativeFile:
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PK\x03\x04":
        raise InputError(f"{path} is a zip archive or a workbook. Unpack it, or save it as CSV.")
    known = (name for magic, name in _COMPRESSIONS.items() if start.startswith(magic))
    return pa.input_stream(path, compression=next(known, "detect"))


def _head(path: Path, encoding: str) -> str:
    try:
        # A byte that is not text becomes a surrogate, which tells its row.
        with _open(path) as stream, io.TextIOWrapper(stream, encoding, "surrogateescape", newline="") as text:
            head = text.read(_HEAD_CHARACTERS).removeprefix("\ufeff")
    except UnicodeError:
        raise _not_text(path, encoding) from None
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}. Use a name such as utf-16, latin-1 or gbk.") from None
    if "\0" in head.partition("\n")[0]:
        raise _not_text(path, encoding, "utf-16")
    if bad := re.search("[\udc80-\udcff]", head):
        row = head.count("\n", 0, bad.start()) + 1
        raise _not_text(f"{path}, row {row}", encoding)
    return head


def _not_text(place: Path | str, encoding: str, example: str = "latin-1") -> InputError:
    return InputError(f"{place}: this is not {encoding} text. Name the file's encoding, such as --encoding {example}.")


def _rows(path: Path, header: Header, encoding: str, newline: str) -> Generator[Batch, None, None]:
    ragged: list[Any] = []
    blank: list[int] = []

    def on_ragged(row: Any) -> str:
        if row.text.strip(f'{header.separator} \t"\x1a'):
            ragged.append(row)
            return "error"
        blank.append(row.number)
        return "skip"

    read = pyarrow.csv.ReadOptions(
        use_threads=False,  # With threads, Arrow cannot tell the number of a bad row.
        block_size=BLOCK_BYTES,
        skip_rows=header.lines,
        column_names=header.names,
        encoding=encoding,
    )
    parse = pyarrow.csv.ParseOptions(
        delimiter=header.separator,
        newlines_in_values=True,
        ignore_empty_lines=False,
        invalid_row_handler=on_ragged,
    )
    convert = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(header.names, pa.string()), null_values=[""], strings_can_be_null=True
    )
    last, last_filled, rows = header.lines, 0, 0
    try:
        with _open(path) as stream, pyarrow.csv.open_csv(stream, read, parse, convert) as reader:
            for block in reader:
                numbers = np.arange(last + 1, last + 1 + len(block) + len(blank))
                numbers = numbers[~np.isin(numbers, blank)][: len(block)]
                last = int(numbers.max(initial=last))
                _check_quotes(block, numbers, path, header.separator, newline)
                if (empty := _empty_rows(block)).any():
                    block, numbers = block.filter(pa.array(~empty)), numbers[~empty]
                rows, last_filled = rows + len(block), int(numbers.max(initial=last_filled))
                yield Batch(dict(zip(header.names, block.columns, strict=True)), str(path), numbers)
    except UnicodeError:
        raise _not_text(path, encoding) from None
    except pa.ArrowInvalid as error:
        if ragged:
            row = ragged[0]
            raise InputError(
                f"{path}, row {row.number}: {row.actual_columns} cells where the header has {row.expected_columns}. "
                f"Correct the row, or quote cells that hold {header.separator!r}. It starts {row.text[:40]!r}."
            ) from None
        if "straddl" in str(error):
            raise InputError(
                f"{path}: a row after row {last} is over {BLOCK_BYTES >> 20} MB. Look for an unclosed quote."
            ) from None
        # A ragged row only gets here if Arrow could not decode it for `on_ragged`.
        if found := re.search(r"(?:column #(\d+): )?Row #(\d+): (?:.*invalid UTF8|Expected \d+ columns)", str(error)):
            column = f", column {header.names[int(found[1])]!r}" if found[1] else ""
            raise _not_text(f"{path}, row {found[2]}{column}", encoding) from None
        raise
    finally:
        reader = None  # Only its destructor stops the reading thread, and a traceback would keep it alive.
    if skipped := max([last, *blank]) - header.lines - rows:
        # Empty rows between others shift the scores against the file's lines. Those at the end do not.
        level = logging.WARNING if last_filled - header.lines > rows else logging.INFO
        log.log(level, "%s: passed over %d rows in which every cell is empty", path, skipped)


def _empty_rows(block: pa.RecordBatch) -> Mask:
    """With one column, an empty line is a missing value. With more it is not a row."""
    empty = np.full(len(block), block.num_columns > 1)
    for cells in block.columns:
        if not empty.any():
            break
        empty &= true_at(trimmed(cells).is_null())
    return empty


def _check_quotes(block: pa.RecordBatch, numbers: Longs, path: Path, separator: str, newline: str) -> None:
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
                    f"{path}, row {numbers[index]}, column {block.schema.names[position]!r}: a quote opens here "
                    "and runs over the following rows. Close it, or double it inside a quoted cell."
                )
