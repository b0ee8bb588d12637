"""Cut text into letter trigrams, in any script.

Text is lower-cased and stripped of accents, each word gets a boundary mark on both sides, and every window of
three characters around a letter is a token: "Red shoe" gives #re red ed# #sh sho hoe oe#. Chinese has no spaces and
its words are mostly one or two characters, so each ideograph and each pair of them is a token too.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deepcross.data.batch import Batch
from deepcross.data.cells import Spans, joined, plain, raw_spans
from deepcross.kernels import Bytes, Codes, Longs, inline, kernel

_MARK = ord("#")
# Fixed ranges rather than Unicode's tables, which differ between library versions.
_PUNCTUATION = (
    (0x00, 0x2F), (0x3A, 0x40), (0x5B, 0x60), (0x7B, 0xBF), (0xD7, 0xD7), (0xF7, 0xF7), (0x60C, 0x61F),
    (0x964, 0x965), (0x2000, 0x2BFF), (0x3000, 0x3004), (0x3008, 0x3020), (0x30FB, 0x30FB), (0xFE00, 0xFEFF),
)  # fmt: skip


class Trigrams(NamedTuple):
    rows: Codes
    """Each row's offset into the tokens."""
    tokens: Spans
    words: Codes
    """The number of each token's word, counted across all rows."""


def trigrams(batch: Batch, column: str) -> Trigrams:
    return batch.read_once(column, "trigrams", lambda cells: cut_texts(joined(plain(cells))))


def cut_texts(text: pa.Array) -> Trigrams:
    spans = raw_spans(text)
    # The kernel lowers ASCII. Arrow's ascii_lower corrupts a slice that was cast from large strings.
    if len(text) and not spans.data[spans.starts[0] : spans.ends[-1]].tobytes().isascii():
        spans = raw_spans(pc.utf8_lower(pc.utf8_normalize(text, "NFKD")))
    return cut_spans(spans)


def cut_spans(spans: Spans) -> Trigrams:
    """Of texts that are ASCII, or else normalised and in lower case."""
    data, rows, starts, ends, words = _cut(*spans)
    data.setflags(write=False)
    return Trigrams(rows, Spans(data, starts, ends), words)


@inline
def _decode(data: Bytes, at: Any) -> tuple[Any, Any]:
    """The code point at a position, and its length in bytes."""
    lead = np.int64(data[at])
    length = 1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0)
    point = lead if length == 1 else lead & (0xFF >> (length + 1))
    for byte in range(1, length):
        point = point << 6 | (data[at + byte] & 0x3F)
    return point, length


@inline
def _is_letter(point: Any) -> Any:
    if 0x61 <= point | 0x20 <= 0x7A:
        return True
    letter = True
    for low, high in _PUNCTUATION:
        letter &= not low <= point <= high
    return letter


@kernel
def _cut(data: Bytes, starts: Longs, ends: Longs) -> tuple[Bytes, Codes, Longs, Longs, Codes]:
    """Rewrite the rows as `#red#shoe#`, so that every token is a range of that one buffer."""
    room = (ends - starts).sum() + len(starts) + 1  # An ideograph has three bytes and at most three tokens.
    out = np.empty(room, np.uint8)
    first, last, words = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.int32)
    rows = np.zeros(len(starts) + 1, np.int32)
    out[0] = _MARK
    size, count, word = 1, 0, 0
    for row in range(len(starts)):
        at, previous, open_token, after_ideograph = starts[row], size - 1, -1, False
        while at <= ends[row]:
            point, length = _decode(data, at) if at < ends[row] else (0, 1)
            if 0x300 <= point <= 0x36F:  # An accent.
                pass
            elif _is_letter(point):
                for byte in range(length):
                    out[size + byte] = data[at + byte] | (0x20 if 0x41 <= point <= 0x5A else 0)
                if open_token >= 0:
                    last[open_token] = size + length
                open_token = count
                first[count], words[count] = previous, word
                count += 1
                ideograph = 0x3400 <= point <= 0x9FFF or 0x20000 <= point <= 0x323AF
                for extra in range(ideograph + (ideograph and after_ideograph)):
                    first[count], last[count], words[count] = previous if extra else size, size + length, word
                    count += 1
                previous, after_ideograph = size, ideograph
                size += length
            elif open_token >= 0:
                out[size] = _MARK
                last[open_token] = size + 1
                previous, open_token, after_ideograph = size, -1, False
                size += 1
                word += 1
            at += length
        rows[row + 1] = count
    return out[:size], rows, first[:count], last[:count], words[:count]
