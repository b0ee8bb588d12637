"""The distinct values of a column: their codes, their frequencies and their embedding rows."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from deepcross.data.cells import Spans, raw_spans
from deepcross.errors import InputError
from deepcross.features.index import ABSENT, KeyIndex, look_ahead, probe, pruning_threshold, with_room
from deepcross.kernels import Bytes, Codes, Doubles, Floats, Longs, Mask, checked, inline, kernel, mix
from deepcross.team import Team

# Reserved embedding rows. Values seen only once train UNKNOWN: to their own row they were new, too.
MISSING, UNKNOWN, RARE = 0, 1, 2
_RESERVED = 3
_SLAB = 1 << 16

_TRUE, _FALSE = (
    tuple(int.from_bytes(word, "little") for word in (name, name.title(), name.upper())) for name in (b"true", b"false")
)
# No UTF-8 byte is 0xFF, so the key of a long value can never be that of a short one.
_LONG = -(1 << 56)


class Vocabulary:
    """Gives each distinct text a code. Code 0 is the empty text, and `ABSENT` one that was never seen.

    Codes and embedding rows are only ever appended. With `buckets`, the code is a hash and no text is kept.
    """

    def __init__(self, name: str, limit: int, buckets: int = 0) -> None:
        self.name, self.limit, self.buckets = name, limit, buckets
        self.floor = 1
        """Every value with this many rows is certain to be here, even if rarer ones were pruned."""
        self._load(Spans(np.zeros(0, np.uint8), np.zeros(1, np.int64), np.zeros(1, np.int64)))
        self.counts = np.zeros(len(self), np.int64)
        self.rows = np.array([MISSING, UNKNOWN], np.int32)
        """Each code's embedding row, and last, where `ABSENT` points, the unknown row."""
        self._seen = np.zeros(1, np.int64)
        self._serials: Longs | None = None
        self._issued = 0
        self._fixed = 1
        """The first codes, which pruning spares because counts and embeddings already refer to them."""
        self._merged: tuple[Longs, Codes] | None = None

    def __len__(self) -> int:
        return self.buckets + 1 if self.buckets else len(self._index)

    @property
    def table_rows(self) -> int:
        return max(int(self.rows.max()) + 1, _RESERVED)

    @property
    def own_rows(self) -> int:
        """How many values have an embedding row to themselves."""
        return self.table_rows - _RESERVED

    def values(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self._offsets), pa.py_buffer(self._text)]
        return pa.Array.from_buffers(pa.large_string(), len(self._index), buffers)

    def find(self, spans: Spans) -> Codes:
        if self.buckets:
            return bucket_codes(fingerprints(*spans), self.buckets)
        return self._code(spans, add=False)

    def search_arrays(self) -> tuple[Codes, Longs, Bytes, Longs]:
        """The first arguments of `text_codes`."""
        return self._index.slots, self._index.store, self._text, self._offsets

    @property
    def issued(self) -> int:
        """How many provisional codes `add` has handed out."""
        return len(self) if self._serials is None else self._issued

    def add(self, spans: Spans, times: Longs | int = 1) -> Codes:
        """Provisional codes, which `settle` turns into final ones once everything has been added."""
        if self.buckets:
            return self.find(spans)
        before = len(self)
        # Room is made for every token of a call as if it were new, and a text's millions of tokens mostly are not.
        slabs = (slice(at, at + _SLAB) for at in range(0, max(len(spans.starts), 1), _SLAB))
        codes = np.concatenate([self._code(Spans(spans.data, spans.starts[at], spans.ends[at]), True) for at in slabs])
        self._seen = with_room(self._seen, len(self))
        np.add.at(self._seen, codes, times)
        if self._serials is not None:
            self._serials = with_room(self._serials, len(self))
            self._serials[before : len(self)] = np.arange(self._issued, self._issued + len(self) - before)
            self._issued += len(self) - before
            if self._issued >= 2**31:
                raise InputError(f"Column {self.name!r} has over 2 billion distinct values. Give it --hash.")
            codes = self._serials[codes].astype(np.int32)
        if len(self) > max(self.limit + 1, self._fixed):
            self._prune()
        return codes

    def settle(self, provisional: Codes) -> Codes:
        if self._merged is not None:
            serials, codes = self._merged
            return codes[_positions(serials, provisional)]
        return provisional if self._serials is None else _positions(self._serials[: len(self)], provisional)

    def merge(self, team: Team, chunks: Longs, issued: Longs) -> None:
        """Become the vocabulary of all the workers' rows, with the codes that one reader would have given.

        Args:
            chunks: where each batch that this worker read lies in the whole log.
            issued: the value of `issued` after each of those batches.
        """
        if self.buckets:
            return
        serials = np.arange(len(self)) if self._serials is None else self._serials[: len(self)]
        born = np.append(-1, chunks)[np.searchsorted(np.append(1, issued), serials, side="right")]
        seen = self._seen[: len(self)]
        parts = team.gather_rows(pa.record_batch({"value": self.values(), "seen": seen, "born": born}))
        everyone, whole = pa.concat_batches(parts), Vocabulary(self.name, self.limit)
        codes = np.empty(len(everyone), np.int32)
        order = np.argsort(everyone["born"].to_numpy(), kind="stable")
        for slab in np.array_split(order, len(order) // _SLAB + 1):
            rows = everyone.take(slab)
            codes[slab] = whole.add(raw_spans(rows["value"].cast(pa.string())), rows["seen"].to_numpy())
        start = sum(map(len, parts[: team.rank]))
        whole._merged = serials, np.append(whole.settle(codes[start : start + len(self)]), np.int32(ABSENT))
        whole.floor += sum(team.gather(self.floor - 1))
        vars(self).update(vars(whole))

    def tally(self, codes: Codes) -> None:
        self.counts = with_room(self.counts, len(self))[: len(self)]
        np.add.at(self.counts, codes[codes != ABSENT], 1)

    def assign_rows(self, min_count: int, max_values: int, merit: Doubles | None = None) -> None:
        """Give new embedding rows to the frequent values, or if they are too many, to those of most `merit`."""
        rows = np.full(len(self) + 1, UNKNOWN, np.int32)
        rows[: len(self.rows) - 1] = self.rows[:-1]
        waiting = np.flatnonzero((rows == UNKNOWN)[:-1] | (rows == RARE)[:-1])
        rows[waiting[self.counts[waiting] > 1]] = RARE
        ready = waiting[self.counts[waiting] >= min_count]
        ranks = (-self.counts[ready],) if merit is None else (-self.counts[ready], -merit[ready])
        chosen = ready[np.lexsort(ranks)][: max(max_values - self.own_rows, 0)]
        rows[chosen] = np.arange(len(chosen)) + self.table_rows
        self.rows = rows

    def frequencies(self) -> Floats:
        """How many training rows use each embedding row."""
        return np.bincount(self.rows[:-1], self.counts, self.table_rows).astype(np.float32)

    def state(self) -> dict[str, Any]:
        offsets = self._offsets[: len(self._index) + 1]
        names = {"name": self.name, "limit": self.limit, "buckets": self.buckets, "floor": self.floor}
        arrays = {
            "text": self._text[: offsets[-1]],
            "offsets": offsets,
            "counts": self.counts,
            "rows": self.rows,
        }
        index = self._index.state()
        return names | arrays | (index if "slots" in index else {})

    @classmethod
    def restore(cls, name: str, limit: int, buckets: int, floor: int, **arrays: NDArray[Any]) -> "Vocabulary":
        vocabulary = cls(name, limit, buckets)
        if not isinstance(name, str) or not all(type(n) is int and 0 <= n < 2**62 for n in (limit, buckets, floor)):
            raise ValueError(f"the sizes of {name!r} are out of range")
        text, offsets = checked(arrays["text"], np.uint8), checked(arrays["offsets"], np.int64)
        if offsets[0] or offsets[1] or offsets[-1] != len(text) or (offsets[1:] < offsets[:-1]).any():
            raise ValueError(f"the values of {name!r} are out of order")
        if "slots" in arrays:
            vocabulary._index = KeyIndex.restore(arrays["keys"], arrays["slots"])
            vocabulary._text, vocabulary._offsets = text, offsets
        else:
            vocabulary._load(Spans(text, offsets[:-1], offsets[1:]))
        counts, rows = checked(arrays["counts"], np.int64), checked(arrays["rows"], np.int32)
        vocabulary.floor, vocabulary.counts, vocabulary.rows, vocabulary._fixed = floor, counts, rows, len(vocabulary)
        whole = len(vocabulary._index) == len(offsets) - 1
        if not whole or not len(vocabulary) == len(counts) == len(rows) - 1 or rows.min() < 0:
            raise ValueError(f"the values of {name!r} do not match their rows")
        return vocabulary

    def drop(self, min_count: float) -> tuple[Mask, Longs]:
        """Forget the values in fewer rows. Returns which codes remain, and the embedding rows that do."""
        given = (self.counts == 0) & (self.rows[:-1] >= _RESERVED)  # Their embeddings did not come from the log.
        kept = (self.counts >= min_count) | given | bool(self.buckets)
        kept[0] = True
        if not self.buckets:
            self._load(Spans(self._text, self._offsets[: len(kept)][kept], self._offsets[1 : len(kept) + 1][kept]))
        rows = self.rows[np.append(kept, True)]
        used = np.union1d(rows, np.arange(_RESERVED))
        self.counts, self.rows, self._fixed = self.counts[kept], np.searchsorted(used, rows).astype(np.int32), len(self)
        return kept, used

    def _load(self, spans: Spans) -> None:
        self._index = KeyIndex()
        self._text, self._offsets = np.zeros(0, np.uint8), np.zeros(1, np.int64)
        data = spans.data.view()
        data.flags.writeable = False
        self._code(spans._replace(data=data), add=True)

    def _code(self, spans: Spans, add: bool) -> Codes:
        index = self._index
        if add:
            index.reserve(len(spans.starts))
            self._text = with_room(self._text, int(self._offsets[index.size] + (spans.ends - spans.starts).sum()))
            self._offsets = with_room(self._offsets, index.size + len(spans.starts) + 1)
        keys = fingerprints(*spans)
        codes, index.size = text_codes(*self.search_arrays(), index.size, keys, *spans, add)
        return codes

    def _prune(self) -> None:
        """Forget the rarer half. Codes already handed out stay valid as serial numbers."""
        if self._serials is None:
            self._serials, self._issued = np.arange(len(self)), len(self)
        room = max(self.limit + 1 - self._fixed, 0)
        threshold = pruning_threshold(self._seen[self._fixed : len(self)], room // 2)
        kept = np.flatnonzero((self._seen[: len(self)] > threshold) | (np.arange(len(self)) < self._fixed))
        self.floor += threshold
        self._seen, self._serials = self._seen[kept], self._serials[kept]
        self._load(Spans(self._text, self._offsets[kept], self._offsets[kept + 1]))


def _positions(serials: Longs, wanted: Codes) -> Codes:
    if serials[-1] == len(serials) - 1:  # None was pruned.
        return np.where(wanted < len(serials), wanted, ABSENT).astype(np.int32)
    at = np.minimum(np.searchsorted(serials, wanted), len(serials) - 1)
    return np.where(serials[at] == wanted, at, ABSENT).astype(np.int32)


@kernel
def fingerprints(data: Bytes, starts: Longs, ends: Longs) -> Longs:
    """Up to 8 bytes are their own key, and longer texts get a hash. The empty text is 0."""
    keys = np.empty(len(starts), np.int64)
    for row in range(len(starts)):
        start, end = starts[row], ends[row]
        key = _word(data, start, min(end, start + 8))
        if end - start > 8:
            for at in range(start + 8, end, 8):
                key = mix(key) ^ _word(data, at, min(end, at + 8))
            key = mix(key) | _LONG
        elif key == _TRUE[1] or key == _TRUE[2]:  # Each tool spells a boolean its own way.
            key = _TRUE[0]
        elif key == _FALSE[1] or key == _FALSE[2]:
            key = _FALSE[0]
        keys[row] = key
    return keys


@inline
def _word(data: Bytes, start: Any, end: Any) -> Any:
    word = np.int64(0)
    if start + 8 <= len(data):  # This loop compiles to one load.
        for at in range(np.uint64(8)):
            word |= np.int64(data[np.uint64(start) + at]) << np.int64(8 * at)
        return word if end - start == 8 else word & ((1 << 8 * (end - start)) - 1)
    for at in range(np.uint64(end - start)):
        word |= np.int64(data[np.uint64(start) + at]) << np.int64(8 * at)
    return word


@inline
def _same(text: Bytes, first: Any, last: Any, data: Bytes, start: Any, end: Any) -> Any:
    difference = (last - first) ^ (end - start)
    for at in range(np.uint64(min(last - first, end - start))):
        difference |= np.int64(text[np.uint64(first) + at] ^ data[np.uint64(start) + at])
    return difference == 0


@kernel
def text_codes(
    slots: Codes, store: Longs, text: Bytes, offsets: Longs, size: int,
    keys: Longs, data: Bytes, starts: Longs, ends: Longs, add: bool,
) -> tuple[Codes, int]:  # fmt: skip
    codes = np.empty(len(keys), np.int32)
    for row in range(len(keys)):
        look_ahead(slots, store, keys, row)
        key, start, end = keys[row], starts[row], ends[row]
        at = probe(slots, store, key)
        while end - start > 8 and slots[at] != ABSENT:
            if _same(text, offsets[slots[at]], offsets[slots[at] + 1], data, start, end):
                break
            key = (key + 1) | _LONG  # Two texts share a hash, so this one moves on to another key.
            at = probe(slots, store, key)
        if add and slots[at] == ABSENT:
            slots[at], store[size] = size, key
            for byte in range(end - start):
                text[offsets[size] + byte] = data[start + byte]
            offsets[size + 1] = offsets[size] + end - start
            size += 1
        codes[row] = slots[at]
    return codes, size


@kernel
def bucket_codes(keys: Longs, buckets: int) -> Codes:
    codes = np.zeros(len(keys), np.int32)
    for row in range(len(keys)):
        if keys[row]:
            codes[row] = 1 + mix(keys[row]) % buckets
    return codes
