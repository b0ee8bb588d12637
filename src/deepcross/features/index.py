"""A hash table that numbers int64 keys in the order in which they arrive."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from deepcross.kernels import AHEAD, Codes, Longs, checked, inline, kernel, mix, prefetch

Scalar = TypeVar("Scalar", bound=np.generic)
ABSENT = -1
# An index this large is stored whole, so that it loads at once and processes can share it. Others are built again.
STORED_WHOLE = 1 << 16


def with_room(array: NDArray[Scalar], length: int) -> NDArray[Scalar]:
    """`array`, or a longer copy padded with zeros. Growing by half keeps appends cheap."""
    if length <= len(array):
        return array
    grown = np.zeros((max(length, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


class KeyIndex:
    """Open addressing: `slots` holds positions in `store`, whose first `size` entries are the keys."""

    def __init__(self, keys: Longs | None = None) -> None:
        self.store = np.zeros(0, np.int64) if keys is None else np.array(keys, np.int64)
        self.size = len(self.store)
        self.slots = np.zeros(0, np.int32)
        self.reserve(0)

    def __len__(self) -> int:
        return self.size

    @property
    def keys(self) -> Longs:
        return self.store[: self.size]

    def state(self) -> dict[str, NDArray[Any]]:
        if self.size < STORED_WHOLE:
            return {"keys": self.keys}
        return {"keys": self.keys, "slots": (self if len(self.slots) <= 4 * self.size else KeyIndex(self.keys)).slots}

    @classmethod
    def restore(cls, keys: Longs, slots: Codes | None = None) -> "KeyIndex":
        if slots is None:
            return cls(checked(keys, np.int64))
        index = cls()
        index.store, index.slots, index.size = checked(keys, np.int64), checked(slots, np.int32), len(keys)
        fits = len(slots) > 2 * len(keys) and len(slots).bit_count() == 1
        if not fits or slots.min() < ABSENT or slots.max() >= len(keys) or np.sum(slots != ABSENT) != len(keys):
            raise ValueError("an index does not match its keys")
        return index

    def reserve(self, extra: int) -> None:
        self.store = with_room(self.store, self.size + extra)
        if len(self.slots) <= 2 * (self.size + extra):
            self.slots = np.full(1 << (2 * (self.size + extra)).bit_length(), ABSENT, np.int32)
            _rebuild(self.slots, self.store, self.size)

    def find(self, keys: Longs) -> Codes:
        return number_keys(self.slots, self.store, self.size, keys, False)[0]

    def add(self, keys: Longs) -> Codes:
        """Like `find`, after adding the new keys. A negative key stands for "absent" and is never added."""
        self.reserve(len(keys))
        found, self.size = number_keys(self.slots, self.store, self.size, keys, True)
        return found


@inline
def probe(slots: Codes, store: Longs, key: Any) -> Any:
    """The slot that holds `key`, or the empty one where it belongs."""
    at = mix(key) & (len(slots) - 1)
    while slots[at] != ABSENT and store[slots[at]] != key:
        at = (at + 1) & (len(slots) - 1)
    return at


@inline
def look_ahead(slots: Codes, store: Longs, keys: Longs, row: Any) -> None:
    if row + 2 * AHEAD < len(keys):
        prefetch(slots, mix(keys[row + 2 * AHEAD]) & (len(slots) - 1))
        prefetch(store, np.int64(slots[mix(keys[row + AHEAD]) & (len(slots) - 1)]))


@kernel
def _rebuild(slots: Codes, store: Longs, size: int) -> None:
    for position in range(size):
        slots[probe(slots, store, store[position])] = position


@kernel
def number_keys(slots: Codes, store: Longs, size: int, keys: Longs, add: bool) -> tuple[Codes, int]:
    found = np.empty(len(keys), np.int32)
    for row in range(len(keys)):
        look_ahead(slots, store, keys, row)
        at = probe(slots, store, keys[row])
        if add and slots[at] == ABSENT and keys[row] >= 0:
            slots[at], store[size] = size, keys[row]
            size += 1
        found[row] = slots[at]
    return found, size


def pruning_threshold(counts: NDArray[Any], keep: int) -> int:
    """The lowest count such that at most `keep` entries lie above it."""
    return int(np.partition(counts, len(counts) - keep - 1)[len(counts) - keep - 1]) if len(counts) > keep else 0
