"""Limits on input, above what real logs hold. Past them a file is more likely broken than large."""

from collections.abc import Iterator, Sized

import pyarrow as pa
import pyarrow.compute as pc

from deepcross.data.batch import Batch
from deepcross.data.cells import is_list, plain, refuse, true_at
from deepcross.errors import InputError

MAX_COLUMNS = 10_000
MAX_ROW_BYTES = 16 << 20
MAX_CELL_BYTES = 1 << 20
MAX_TOKENS = 100_000


def check_width(names: Sized, origin: str) -> None:
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"{origin} has over {MAX_COLUMNS:,} columns, which is the limit. Leave some out, or join them in a vector."
        )


def check_cells(batch: Batch) -> None:
    for name, cells in batch.columns.items():
        if cells.get_total_buffer_size() >= MAX_TOKENS:
            batch.read(name, _check_sizes)


def _check_sizes(cells: pa.Array) -> None:
    coded = pa.types.is_dictionary(cells.type)
    for over, limit in _oversize(plain(cells.dictionary if coded else cells)):
        bad = true_at(over.take(cells.indices) if coded else over)
        refuse(bad, cells, f"the cell holds over {limit}, which is the limit. Shorten it.")


def _oversize(cells: pa.Array) -> Iterator[tuple[pa.Array, str]]:
    tokens = f"{MAX_TOKENS:,} words or items"
    if is_list(cells):
        yield pc.greater(pc.list_value_length(cells), MAX_TOKENS), tokens
        if cells.type.value_type in (pa.string(), pa.large_string()):
            cells = pc.binary_join(cells.cast(pa.list_(pa.string())), "")
    if pa.types.is_string(cells.type) and (pc.max(sizes := pc.binary_length(cells)).as_py() or 0) >= MAX_TOKENS:
        yield pc.greater(sizes, MAX_CELL_BYTES), f"{MAX_CELL_BYTES >> 20} MB"
        marks = pc.max_element_wise(*(pc.count_substring(cells, mark) for mark in "|;, "))
        yield pc.greater_equal(marks, MAX_TOKENS), tokens
