"""Stream Parquet files and data that is already in memory."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from deepcross.data.batch import Batch, check_distinct
from deepcross.errors import InputError

IN_MEMORY = "the data"
_BLOCK_CELLS = 1 << 20


def _block_rows(columns: int) -> int:
    return min(max(_BLOCK_CELLS // max(columns, 1), 1024), 65_536)


def read_parquet(path: Path) -> Iterator[Batch]:
    import pyarrow.parquet

    # With a buffer size, pages are read as they are needed, so that one huge row group streams.
    with pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 18) as file:
        schema = file.schema_arrow
        yield from _batches(schema, file.iter_batches(_block_rows(len(schema)), use_threads=False), str(path))


def read_frame(data: Any) -> Iterator[Batch]:
    """Any frame with the Arrow stream interface, a list of rows, or a mapping of columns."""
    if isinstance(data, Mapping):
        if not all(isinstance(cells, Collection) and not isinstance(cells, str) for cells in data.values()):
            raise InputError("A mapping must hold a list for each column. Put a single row in a list: [row].")
        data = _table(data.items())
    elif isinstance(data, Sequence) and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        if data and not names:
            raise InputError("The rows are empty. Give each column, with None for a missing value.")
        data = _table((name, [row.get(name) for row in data]) for name in names)
    elif not hasattr(data, "__arrow_c_stream__"):
        raise InputError(f"Cannot read a {type(data).__name__}. Give paths, a data frame or a list of rows.")
    try:
        reader = pa.RecordBatchReader.from_stream(data)
    except (ValueError, TypeError, OverflowError, NotImplementedError) as error:
        if not (hasattr(data, "items") and hasattr(data, "columns")):
            raise InputError(
                f"Cannot read this {type(data).__name__} as a table ({error}). Give a data frame."
            ) from error
        reader = _table(data.items()).to_reader()  # pandas refuses a column of mixed types.
    yield from _batches(reader.schema, reader, IN_MEMORY)


def _table(columns: Iterable[tuple[Any, Any]]) -> pa.Table:
    names, arrays = [], []
    for name, cells in columns:
        names.append(str(name))
        try:
            arrays.append(_array(cells))
        except UnicodeError:
            raise InputError(f"Column {name!r} holds half of a surrogate pair. Decode its text again.") from None
    return pa.table(arrays, names)


def _array(cells: Any) -> pa.Array:
    """A column of Python values. Mixed types, such as 7 beside "7", and huge integers become text."""
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array([_text(cell) for cell in cells], pa.string())


def _text(cell: Any) -> str | None:
    if isinstance(cell, list | tuple | np.ndarray):
        return f"[{', '.join(_text(item) or '' for item in cell)}]"
    return None if cell is None or (not isinstance(cell, str) and str(cell) in ("nan", "<NA>", "NaT")) else str(cell)


def _batches(schema: pa.Schema, blocks: Iterable[pa.RecordBatch], origin: str) -> Iterator[Batch]:
    kept = {at: name for at, name in enumerate(schema.names) if not name.startswith("__index_level_")}
    check_distinct(kept.values(), origin)
    yield Batch({name: pa.nulls(0) for name in kept.values()}, origin, np.zeros(0, np.int64))
    done, step = 0, _block_rows(len(kept))
    for block in blocks:
        for start in range(0, len(block), step):
            part = block.slice(start, step)
            numbers = np.arange(done + 1, done + 1 + len(part))
            done += len(part)
            yield Batch({name: part.column(at) for at, name in kept.items()}, origin, numbers)
