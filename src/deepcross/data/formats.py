"""Tell a file's format by its first bytes, and hand it to its reader."""

import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from deepcross.config import Reading
from deepcross.data.batch import Batch
from deepcross.data.delimited import read_delimited
from deepcross.data.frames import read_arrow_file, read_arrow_stream, read_parquet
from deepcross.data.json_lines import read_json_lines
from deepcross.data.locations import File, is_pipe, open_file
from deepcross.data.rejects import Rejects
from deepcross.data.streams import CHUNK_BYTES, Text, as_utf8, peek
from deepcross.errors import InputError
from deepcross.threads import read_ahead

_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"\x28\xb5\x2f\xfd": "zstd", rb"BZh\d1AY": "bz2", rb"\x04\x22\x4d\x18": "lz4"}
_UNREADABLE = {
    b"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save it as CSV",
    b"\xfd7zXZ": "packed with xz. Unpack it, or pipe it in",
    b"FEA1": "in Feather's first format. Save it as Arrow or Parquet",
}


@dataclass
class Formats:
    """Reads the files of one source."""

    reading: Reading
    expected: Collection[str]
    targets: Collection[str]
    rejects: Rejects
    _keys: dict[str, None] = field(default_factory=dict)

    def read(self, file: File, last: bool) -> Iterator[Batch]:
        """The file's columns in a batch of no rows, then its rows. `last` says that no file of its kind follows."""
        origin = str(file)
        with ExitStack() as stack:
            start, stream = peek(stack.enter_context(open_file(file)))
            codec = next((name for magic, name in _COMPRESSIONS.items() if re.match(magic, start)), None)
            if codec:
                start, stream = peek(pa.input_stream(stream, codec, CHUNK_BYTES))
            for magic, what in _UNREADABLE.items():
                if start.startswith(magic):
                    raise InputError(f"{origin} is {what}.")
            is_parquet = start.startswith(b"PAR1\x15") or origin.lower().endswith(".parquet")
            if is_parquet or start.startswith(b"ARROW1\0"):
                if not stream.seekable():
                    raise InputError(f"{origin} has its index at the end. Save it to a file of its own, unpacked.")
                yield from (read_parquet if is_parquet else read_arrow_file)(stream, origin)
            elif start.startswith(b"\xff\xff\xff\xff"):
                yield from read_arrow_stream(stream, origin)
            else:
                chunks: Any = iter(partial(stream.read, CHUNK_BYTES), b"")
                if codec and not is_pipe(file):  # A thread that waits on a pipe could not be stopped.
                    chunks = stack.enter_context(closing(read_ahead(chunks)))  # type: ignore[type-var]
                yield from self._read_text(Text(as_utf8(chunks, self.reading.encoding, origin)), origin, last)

    def _read_text(self, text: Text, origin: str, last: bool) -> Iterator[Batch]:
        start = text.ahead(4096)
        if re.match(rb'\s*\[\s*\{\s*"', start):
            raise InputError(f"{origin} is one JSON array. Save it as JSON Lines, with an object on each line.")
        named = re.search(r"\.(jsonl|ndjson)(\.\w+)?$", origin.lower()) and start.strip() and b"\0" not in start
        if named or re.match(rb'\s*\{\s*["}]', start):
            return read_json_lines(text, origin, self.reading.encoding, self.rejects, self._keys, last)
        return read_delimited(text, origin, self.reading, self.expected, self.targets, self.rejects)
