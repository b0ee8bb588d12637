"""Write batches as CSV or Parquet, by the file's extension."""

import csv
import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from deepcross.data.cells import joined, plain
from deepcross.errors import CellError, InputError
from deepcross.files import PathLike, replacing

_SPECIAL = r'[",\t\r\n]'
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".lz4": "lz4"}
_OTHER_FORMATS = {".json", ".jsonl", ".ndjson", ".arrow", ".feather", ".xlsx", ".zip", ".xz", ".safetensors", ".onnx"}


def write(batches: Iterable[pa.RecordBatch], out: PathLike | None) -> int:
    """Write at least one batch to `out`, or to standard output, and return the number of rows."""
    stream = iter(batches)
    first = next(stream)
    blocks = chain([first], stream)
    if out is None:
        sys.stdout.flush()
        return _write_text(blocks, first.schema.names, sys.stdout.buffer, ",")
    name = Path(str(out).lower())
    if (name.with_suffix("") if name.suffix in _COMPRESSIONS else name).suffix in _OTHER_FORMATS:
        raise InputError(f"Cannot write the format that {out} names. End it in .csv, .tsv or .parquet.")
    with replacing(out) as path:
        if name.suffix == ".parquet":
            return _write_parquet(blocks, first.schema, path)
        with path.open("wb") as file, pa.output_stream(file, compression=_COMPRESSIONS.get(name.suffix)) as sink:
            return _write_text(blocks, first.schema.names, sink, "\t" if ".tsv" in name.suffixes else ",")


def _write_parquet(blocks: Iterator[pa.RecordBatch], schema: pa.Schema, path: Path) -> int:
    from pyarrow import parquet

    rows = 0
    schema = pa.schema([(field.name, pa.string()) if pa.types.is_null(field.type) else field for field in schema])
    with parquet.ParquetWriter(path, schema) as writer:
        for block in blocks:
            writer.write_batch(pa.record_batch(list(map(_unchanged, block.columns, schema)), schema=schema))
            rows += len(block)
    return rows


def _unchanged(cells: pa.Array, field: pa.Field) -> pa.Array:
    """The cells in the type of the first part file, if that leaves them as they are. "001" must not become 1."""
    if cells.type == field.type:
        return cells
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), field.type)
    with suppress(pa.ArrowException, CellError):
        cast = joined(plain(cells)) if pa.types.is_string(field.type) else cells.cast(field.type)
        if joined(plain(cast)).equals(joined(plain(cells))):
            return cast
    raise InputError(f"The kept column {field.name!r} changes from {field.type} to {cells.type}. Write CSV instead.")


def _write_text(blocks: Iterator[pa.RecordBatch], names: list[str], sink: Any, separator: str) -> int:
    header = io.StringIO()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(names)
    sink.write(header.getvalue().encode())
    rows = 0
    for block in blocks:
        flat = pa.record_batch([_flat(cells) for cells in block.columns], names)
        texts = [cells for cells in flat.columns if pa.types.is_string(cells.type)]
        # Arrow quotes every string or none.
        quoted = any(pc.any(pc.match_substring_regex(text, _SPECIAL)).as_py() for text in texts)
        options = pyarrow.csv.WriteOptions(
            include_header=False, delimiter=separator, quoting_style="needed" if quoted else "none"
        )
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(flat, text, options)
        sink.write(text.getvalue())
        rows += len(block)
    return rows


def _flat(cells: pa.Array) -> pa.Array:
    cells = plain(cells)
    if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
        return cells
    try:
        return joined(cells)
    except CellError:
        raise InputError(f"CSV cannot hold a kept column of {cells.type}. Write Parquet instead.") from None
