"""Encoded rows on disk, read back through a block shuffle."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from deepcross.features.rows import Rows
from deepcross.kernels import Floats, Longs
from deepcross.team import ALONE, Team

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


class Extent(msgspec.Struct):
    """What a cache holds, over all the workers."""

    rows: int
    weight: float
    size: int
    """In bytes."""
    checksum: int
    starts: np.ndarray
    """The position among all the rows of each batch in this worker's file."""


@dataclass
class RowCache:
    """Each worker keeps the rows that it encoded. They all draw the same shuffle, and pool each buffer's rows."""

    path: Path
    extent: Extent
    team: Team = ALONE

    @classmethod
    def write(
        cls, path: Path, parts: Iterable[Examples], team: Team = ALONE, runs: Iterable[tuple[int, int]] = ((0, 2**62),)
    ) -> "RowCache":
        """`runs` says where the rows lie among all the workers' rows."""
        rows, weight, size, checksum, starts = 0, 0.0, 0, 0, []
        cuts = _cuts(runs)
        writer, rest, (start, wanted) = None, None, next(cuts)
        with pa.OSFile(str(path), "wb") as file:
            for part in parts:
                arrays = [part.rows.ids, part.rows.bag_ids, part.rows.positions, part.rows.floats, *part[1:]]
                rows, weight = rows + part.rows.size, weight + float(part.weight.sum(dtype=np.float64))
                size += sum(array.nbytes for array in arrays)
                checksum += sum(int(a.view(np.uint32).sum()) for a in (*arrays, part.rows.ids[part.label > 0]))
                stored = part.to_arrow()
                writer = writer or pa.ipc.new_file(file, stored.schema)
                rest = stored if rest is None else pa.concat_batches([rest, stored])
                while len(rest) >= wanted:
                    writer.write_batch(rest.slice(0, wanted))
                    starts.append(start)
                    rest, (start, wanted) = rest.slice(wanted), next(cuts)
            if writer and rest is not None:
                if len(rest):
                    writer.write_batch(rest)
                    starts.append(start)
                writer.close()
        rows, weight, size, checksum = map(sum, zip(*team.gather((rows, weight, size, checksum % 2**62)), strict=True))
        return cls(path, Extent(rows, weight, size, checksum % 2**62, np.array(starts, np.int64)), team)

    @property
    def rows(self) -> int:
        return self.extent.rows

    @property
    def unit(self) -> float:
        """The mean weight of a row."""
        return self.extent.weight / max(self.rows, 1)

    def sample(self, rows: int, random: np.random.Generator) -> Examples:
        buffer = next(self.buffers(random))
        return Examples.from_arrow(buffer.slice(0, rows).to_arrow())  # A copy, so that the buffer can go.

    def buffers(
        self, random: np.random.Generator | None = None, multiple: int = 1, skip: int = 0
    ) -> Iterator[Examples]:
        """All rows once, shuffled if `random` is given, less the first `skip`, which are not read.

        Each buffer but the last holds a `multiple` of rows.
        """
        blocks = -(-self.rows // _BLOCK_ROWS)
        order = np.arange(blocks) if random is None else random.permutation(blocks)
        groups = np.array_split(order, -(-blocks // max(_BUFFER_BYTES * blocks // self.extent.size, 64)))
        left = np.zeros(0, np.int64)
        carried: list[pa.RecordBatch] = []
        with pa.OSFile(str(self.path)) as file:
            options = pa.ipc.IpcReadOptions(use_threads=False)
            reader = pa.ipc.open_file(file, options=options) if len(self.extent.starts) else None
            for group in groups:
                positions = np.append(left, self._positions(group))
                shuffle = np.arange(len(positions)) if random is None else random.permutation(len(positions))
                size = len(positions) if group is groups[-1] else len(positions) // multiple * multiple
                if skip < size or carried:
                    if len(left) and not carried:
                        sources = np.unique(left // _BLOCK_ROWS)
                        found = np.searchsorted(self._positions(sources), left)
                        carried = [pa.concat_batches(self._read(reader, sources)).take(found)]
                    buffer = pa.concat_batches([*carried, *self._read(reader, group)]).take(shuffle)
                    carried = [buffer.take(np.arange(size, len(buffer)))]
                    examples = Examples.from_arrow(buffer.slice(skip, size - skip)) if size else None
                    del buffer
                    if examples:
                        yield examples
                left, skip = positions[shuffle[size:]], max(skip - size, 0)

    def _positions(self, blocks: Longs) -> Longs:
        positions = (blocks[:, None] * _BLOCK_ROWS + np.arange(_BLOCK_ROWS)).ravel()
        return np.asarray(positions[positions < self.rows])

    def _read(self, reader: pa.RecordBatchFileReader, blocks: Longs) -> list[pa.RecordBatch]:
        starts, team = self.extent.starts, self.team.aside()
        bounds = np.searchsorted(starts, (blocks[:, None] + [0, 1]) * _BLOCK_ROWS).tolist()
        own = [(at, number) for at, (first, last) in enumerate(bounds) for number in range(first, last)]
        batches = [reader.get_batch(number) for _, number in own]
        if team.size == 1:
            return batches
        places = [(at, int(starts[number]), len(batch)) for (at, number), batch in zip(own, batches, strict=True)]
        parts, pieces = iter(team.gather_rows(pa.concat_batches(batches) if batches else None)), {}
        for theirs in filter(None, team.gather(places)):
            part, done = next(parts), 0
            for at, start, size in theirs:
                pieces[at, start], done = part.slice(done, size), done + size
        return [pieces[place] for place in sorted(pieces)]


def _cuts(runs: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """The runs, cut at the blocks' ends. Blocks have one size, so the shuffle does not depend on how rows arrive."""
    for start, size in runs:
        end = start + size
        while start < end:
            stop = min(start - start % _BLOCK_ROWS + _BLOCK_ROWS, end)
            yield start, stop - start
            start = stop
    yield 0, 2**62
