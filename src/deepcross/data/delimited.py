"""Stream CSV and TSV files as text columns. Types are settled later, so that an id like 001 survives."""

import io
import logging
from collections.abc import Collection, Iterator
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


def read_delimited(
    path: Path, reading: Reading, expected: Collection[str], targets: Collection[str]
) -> Iterator[Batch]:
    try:
        with io.TextIOWrapper(pa.input_stream(path), reading.encoding, newline="") as text:
            head = text.read(_HEAD_CHARACTERS).removeprefix("\ufeff")
        if "\0" in head:
            raise UnicodeError("it holds zero bytes")
        header = find_header(head, str(path), reading, expected, targets)
        check_distinct(header.names, str(path))
        if header.title_lines:
            log.info("%s: the header is in row %d; what is above it is not data", path, header.lines)
        yield Batch({name: pa.array([], pa.string()) for name in header.names}, str(path), np.zeros(0, np.int64))
        if len(head.splitlines()) > header.lines:
            yield from _rows(path, header, reading.encoding)
    except (UnicodeError, pa.ArrowInvalid) as error:
        if "straddl" in str(error):
            raise InputError(f"{path} has a row over {BLOCK_BYTES >> 20} MB. Look for an unclosed quote.") from None
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise InputError(
                f"{path} is not {reading.encoding} text ({error}). Name its encoding, such as --encoding latin-1."
            ) from None
        raise
    except LookupError as error:
        raise InputError(f"--encoding: {error}. Use a name such as utf-8, utf-16, latin-1 or gbk.") from None


def _rows(path: Path, header: Header, encoding: str) -> Iterator[Batch]:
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
    last, skipped = header.lines, 0
    try:
        with pa.input_stream(path) as stream, pyarrow.csv.open_csv(stream, read, parse, convert) as reader:
            for block in reader:
                numbers = np.arange(last + 1, last + 1 + len(block) + len(blank))
                numbers = numbers[~np.isin(numbers, blank)][: len(block)]
                last = int(numbers.max(initial=last))
                _check_quotes(block, numbers, path, header.separator)
                if (empty := _empty_rows(block)).any():
                    block, numbers = block.filter(pa.array(~empty)), numbers[~empty]
                    skipped += int(empty.sum())
                yield Batch(dict(zip(header.names, block.columns, strict=True)), str(path), numbers)
    except pa.ArrowInvalid:
        if not ragged:
            raise
        row = ragged[0]
        raise InputError(
            f"{path}, row {row.number}: {row.actual_columns} cells where the header has {row.expected_columns}. "
            f"Correct the row, or quote cells that hold {header.separator!r}. It starts {row.text[:40]!r}."
        ) from None
    if skipped or blank:
        log.info("%s: passed over %d empty rows", path, skipped + len(blank))


def _empty_rows(block: pa.RecordBatch) -> Mask:
    """With one column, an empty line is a missing value. With more it is not a row."""
    empty = np.full(len(block), block.num_columns > 1)
    for cells in block.columns:
        if not empty.any():
            break
        empty &= true_at(trimmed(cells).is_null())
    return empty


def _check_quotes(block: pa.RecordBatch, numbers: Longs, path: Path, separator: str) -> None:
    """A quote left open swallows the rows after it without a parse error, if the cell count works out."""
    whole = block.num_columns - 1
    for position, cells in enumerate(block.columns):
        if not whole or not holds(cells, b"\n"):
            continue
        suspects = pc.and_(
            pc.match_substring(cells, "\n"), pc.greater_equal(pc.count_substring(cells, separator), whole)
        )
        for index in np.flatnonzero(true_at(suspects)):
            first, *middle, last = cells[index].as_py().split("\n")
            if (
                first.count(separator) == whole - position
                and all(line.count(separator) >= whole for line in middle if line.strip())
                and (last.count(separator) == position or not last)
                and (middle or whole > 2)
            ):
                raise InputError(
                    f"{path}, row {numbers[index]}, column {block.schema.names[position]!r}: a quote opens here "
                    "and runs over the following rows. Close it, or double it inside a quoted cell."
                )
