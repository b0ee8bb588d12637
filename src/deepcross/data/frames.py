"""Stream Parquet and Arrow files, and data that is already in memory."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from deepcross.data.batch import Batch
from deepcross.data.cells import as_text
from deepcross.data.limits import check_width
from deepcross.errors import InputError

IN_MEMORY = "the data"
_BLOCK_CELLS = 1 << 20
_BLOCK_BYTES = 32 << 20


def block_rows(columns: int, row_bytes: float = 1) -> int:
    by_cells = min(max(_BLOCK_CELLS // max(columns, 1), 1024), 65_536)
    return min(by_cells, max(int(max(_BLOCK_BYTES, columns << 14) / max(row_bytes, 1)), 1))


def read_parquet(stream: Any, origin: str) -> Iterator[Batch]:
    import pyarrow.parquet

    # With a buffer size, pages are read as they are needed, so that one huge row group streams.
    with pyarrow.parquet.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 18) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        row_bytes = max((group.total_byte_size / max(group.num_rows, 1) for group in groups), default=1)
        # A value that repeats is stored once, so the file's size can hide long cells.
        row_bytes = max(
            row_bytes, sum(first.nbytes / 16 for first in islice(file.iter_batches(16, use_threads=False), 1))
        )
        blocks = file.iter_batches(block_rows(len(file.schema_arrow), row_bytes), use_threads=False)
        yield from _batches(file.schema_arrow, blocks, origin)


def read_arrow_file(stream: Any, origin: str) -> Iterator[Batch]:
    file = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
    return _batches(file.schema, map(_validated, map(file.get_batch, range(file.num_record_batches))), origin)


def read_arrow_stream(stream: Any, origin: str) -> Iterator[Batch]:
    reader = pa.ipc.open_stream(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
    return _batches(reader.schema, map(_validated, reader), origin)


def _validated(block: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow takes a file's offsets on trust, and so do the kernels."""
    block.validate(full=True)
    return block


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
        array = pa.array(cells, from_pandas=True)
        # Beside dates, Arrow takes a whole number for microseconds.
        if not (pa.types.is_temporal(array.type) and any(isinstance(cell, int) for cell in cells)):
            return array
    except (pa.ArrowException, OverflowError):
        pass
    return pa.array([_text(cell) for cell in cells], pa.string())


def _text(cell: Any) -> str | None:
    """As the cell would be spelled in a column of its own type, so that its neighbours do not change it."""
    if isinstance(cell, bool | np.bool_ | float | np.floating):
        spelled: str | None = as_text(pa.array([cell]))[0].as_py()
        return spelled
    if isinstance(cell, list | tuple | np.ndarray):
        return f"[{', '.join(_text(item) or '' for item in cell)}]"
    return None if cell is None or (not isinstance(cell, str) and str(cell) in ("nan", "<NA>", "NaT")) else str(cell)


def _batches(schema: pa.Schema, blocks: Iterable[pa.RecordBatch], origin: str) -> Iterator[Batch]:
    kept = {at: name for at, name in enumerate(schema.names) if not name.startswith("__index_level_")}
    check_width(kept, origin)
    names = list(kept.values())
    yield Batch.named(names, [pa.nulls(0)] * len(names), origin, np.zeros(0, np.int64))
    done = 0
    for block in blocks:
        step = block_rows(len(kept), block.nbytes / len(block) if len(block) > 1 else 1)
        for start in range(0, len(block), step):
            part = block.slice(start, step)
            numbers = np.arange(done + 1, done + 1 + len(part))
            done += len(part)
            yield Batch.named(names, [part.column(at) for at in kept], origin, numbers)
