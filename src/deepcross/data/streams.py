"""Bytes that are read once, from the front, as a pipe demands: unpacked, decoded, and cut into blocks of rows."""

import codecs
import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from deepcross.data.limits import MAX_ROW_BYTES
from deepcross.errors import InputError

CHUNK_BYTES = 1 << 20


class _Replay(io.RawIOBase):
    def __init__(self, start: bytes, stream: Any) -> None:
        self._start, self._stream = start, stream

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        start, self._start = self._start[:size], self._start[size:]
        return start + bytes(self._stream.read(size - len(start)))


def peek(stream: Any) -> tuple[bytes, Any]:
    """The first few bytes, and a stream that still starts with them."""
    start = bytes(stream.read(8))
    if not stream.seekable():
        return start, _Replay(start, stream)
    stream.seek(stream.tell() - len(start))
    return start, stream


def not_text(place: str, encoding: str, example: str = "latin-1") -> InputError:
    return InputError(f"{place}: this is not {encoding} text. Name the file's encoding, such as --encoding {example}.")


def as_utf8(chunks: Iterable[bytes], encoding: str, origin: str) -> Iterator[bytes]:
    """A byte that is not text stays as it is, so that the reader can tell its row."""
    try:
        "a".encode(encoding)
    except (LookupError, UnicodeError):
        raise InputError(f"There is no encoding {encoding!r}. Use a name such as utf-16, latin-1 or gbk.") from None
    if codecs.lookup(encoding).name.startswith("utf-8"):
        yield from chunks
        return
    try:
        for text in codecs.iterdecode(_unless_utf8(chunks, encoding, origin), encoding, "surrogateescape"):
            yield text.encode("utf-8", "surrogateescape")
    except UnicodeError:
        raise not_text(origin, encoding, "utf-8") from None


def _unless_utf8(chunks: Iterable[bytes], encoding: str, origin: str) -> Iterator[bytes]:
    """Latin-1 and its like accept any bytes, so a model that remembers one would garble a UTF-8 file in silence."""
    utf8, valid, only_ascii = codecs.getincrementaldecoder("utf-8")(), True, True
    for chunk in chunks:
        try:
            only_ascii &= not valid or utf8.decode(chunk).isascii()
        except UnicodeError:
            valid = False
        yield chunk
    if valid and not only_ascii and not utf8.getstate()[0]:
        raise InputError(
            f"{origin} is UTF-8 text, which {encoding} would garble. Give --encoding utf-8. "
            "Without the flag, a model reads files in the encoding of its training data."
        )


def last_line_end(block: bytes) -> int:
    """A carriage return at the very end may have its line feed in the next block."""
    return block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1


class RowTooLong(Exception):
    """The reader knows which row it is."""


class Text:
    """UTF-8 without a byte-order mark."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._pending = chunks, bytearray()
        if self.ahead(3) == codecs.BOM_UTF8:
            self.skip(3)

    def ahead(self, size: int) -> bytes:
        """The next bytes, which stay to be read. It looks one further, so that an empty buffer means the end."""
        while len(self._pending) <= size and (chunk := next(self._chunks, None)) is not None:
            self._pending += chunk
        return bytes(memoryview(self._pending)[:size])

    def skip(self, size: int) -> None:
        del self._pending[:size]

    def blocks(self, size: int, row_end: Callable[[bytes], int]) -> Iterator[tuple[bytes, bool]]:
        """Whole rows, and whether more follow. `row_end` finds where the last whole row of some bytes ends."""
        window = size
        while block := self.ahead(window):
            more = len(self._pending) > len(block)
            if end := row_end(block) if more else len(block):
                self.skip(end)
                yield block[:end], more
                window = size
            elif window >= MAX_ROW_BYTES:
                raise RowTooLong
            else:
                window = min(2 * window, MAX_ROW_BYTES)
