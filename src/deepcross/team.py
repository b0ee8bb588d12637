"""The workers that share a job. Every worker must make the same calls in the same order."""

from typing import Any, TypeVar

import msgspec
import pyarrow as pa

Value = TypeVar("Value")


class Team:
    """A worker on its own. `training.distributed` has the team of several."""

    rank = 0
    size = 1

    def gather_bytes(self, own: Any) -> list[Any]:
        """Every worker's buffer, by rank."""
        return [own]

    def add_up(self, array: Any) -> None:
        """Replace a contiguous array or tensor with its sum over the workers."""

    def aside(self) -> "Team":
        """The same workers, for calls from a background thread."""
        return self

    def gather(self, own: Value, kind: Any = Any) -> list[Value]:
        """Every worker's plain value, by rank."""
        if self.size == 1:
            return [own]
        return [msgspec.msgpack.decode(part, type=kind) for part in self.gather_bytes(msgspec.msgpack.encode(own))]

    def gather_rows(self, own: pa.RecordBatch | None) -> list[pa.RecordBatch]:
        """The rows of the workers that have some, by rank."""
        if self.size == 1:
            return [] if own is None else [own]
        sink = pa.BufferOutputStream()
        if own is not None:
            with pa.ipc.new_stream(sink, own.schema) as writer:
                writer.write_batch(own)
        return [pa.ipc.open_stream(part).read_next_batch() for part in self.gather_bytes(sink.getvalue()) if len(part)]


ALONE = Team()
