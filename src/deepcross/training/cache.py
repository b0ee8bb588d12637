"""Encoded rows on disk, read back through a block shuffle."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from deepcross.features.rows import Rows
from deepcross.kernels import Floats

# A buffer mixes hundreds of blocks from all over the log, so a sorted log trains like a shuffled one.
_BLOCK_ROWS = 256
_BUFFER_BYTES = 32 << 20


class Examples(NamedTuple):
    rows: Rows
    label: Floats
    weight: Floats

    def slice(self, start: int, stop: int) -> "Examples":
        return Examples(self.rows.slice(start, stop), self.label[start:stop], self.weight[start:stop])

    def to_arrow(self) -> pa.RecordBatch:
        return pa.record_batch(self.rows.to_arrow() | {"label": self.label, "weight": self.weight})

    @classmethod
    def from_arrow(cls, block: pa.RecordBatch) -> "Examples":
        return cls(Rows.from_arrow(block), np.array(block["label"]), np.array(block["weight"]))


class RowCache:
    def __init__(self, path: Path, parts: Iterable[Examples]) -> None:
        self._path, self.rows, self.weight = path, 0, 0.0
        writer, rest = None, None
        with pa.OSFile(str(path), "wb") as file:
            for part in parts:
                self.rows += part.rows.size
                self.weight += float(part.weight.sum(dtype=np.float64))
                stored = part.to_arrow()
                writer = writer or pa.ipc.new_file(file, stored.schema)
                # Blocks have one size, so that the shuffle does not depend on how the rows arrived.
                stored = stored if rest is None else pa.concat_batches([rest, stored])
                whole = len(stored) // _BLOCK_ROWS * _BLOCK_ROWS
                for start in range(0, whole, _BLOCK_ROWS):
                    writer.write_batch(stored.slice(start, _BLOCK_ROWS))
                rest = stored.slice(whole)
            if writer and rest is not None:
                if len(rest):
                    writer.write_batch(rest)
                writer.close()
        self._blocks = -(-self.rows // _BLOCK_ROWS)
        self._buffer_blocks = max(_BUFFER_BYTES * self._blocks // max(path.stat().st_size, 1), 64)

    def sample(self, rows: int, random: np.random.Generator) -> Examples:
        buffer = next(self.buffers(random))
        return Examples.from_arrow(buffer.slice(0, rows).to_arrow())  # A copy, so that the buffer can go.

    def buffers(self, random: np.random.Generator | None = None, multiple: int = 1) -> Iterator[Examples]:
        """All rows once, shuffled if `random` is given. Each buffer but the last holds a `multiple` of rows."""
        order = np.arange(self._blocks) if random is None else random.permutation(self._blocks)
        groups = np.array_split(order, -(-self._blocks // self._buffer_blocks))
        carried: list[pa.RecordBatch] = []
        with pa.OSFile(str(self._path)) as file:
            reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
            for group in groups:
                buffer = pa.concat_batches([*carried, *map(reader.get_batch, group)])
                if random is not None:
                    buffer = buffer.take(random.permutation(len(buffer)))
                size = len(buffer) if group is groups[-1] else len(buffer) // multiple * multiple
                carried = [buffer.slice(size)]
                if size:
                    yield Examples.from_arrow(buffer.slice(0, size))
