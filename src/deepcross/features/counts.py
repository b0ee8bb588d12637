"""Counting features: how often a value, or a combination of values, was shown and clicked."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from deepcross.features.index import ABSENT, KeyIndex, pruning_threshold, with_room
from deepcross.kernels import AHEAD, Codes, Doubles, Floats, Longs, checked, formula, kernel, prefetch
from deepcross.team import ALONE, Team

Cross = tuple[str, ...]
KeyCodes = Mapping[str, Codes]
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

# The prior's weight, in events of the rarer outcome. A number of impressions would be too weak at a low click rate.
_PRIOR_EVENTS = 2.0
# Small inputs start with a small influence, so that the network leans on the noisy ones only as far as they help.
_COUNT_SCALE, _RATE_SCALE = 0.1, 0.4


class Observed(NamedTuple):
    """A block of rows to count."""

    codes: KeyCodes
    mass: Floats
    """`[n, 1 + classes]`: 1 for the row, then its weight in each class."""


def class_mass(label: Floats, weight: Floats, classes: int) -> Floats:
    mass = np.zeros((len(label), 1 + classes), np.float32)
    mass[:, 0] = 1
    if classes == 2:
        mass[:, 1], mass[:, 2] = weight * (1 - label), weight * label
    else:
        mass[np.arange(len(label)), 1 + label.astype(np.int64)] = weight
    return mass


@formula
def pair_keys(left: Codes, right: Codes) -> Longs:
    """One exact key for two codes. It is negative if either is absent."""
    return np.int64(left) << 32 | right


class CountTable(msgspec.Struct):
    """The sums for one key or cross. A cross pairs the entry in its prefix's table with its last key's code."""

    keys: Cross
    sums: np.ndarray
    index: KeyIndex | None = None
    floor: int = 1
    """Entries with fewer rows read as unseen, because others like them were pruned."""
    centre: float = 0.0
    """The mean count feature, which is subtracted."""
    lowest: float = 0.0
    """The lowest count feature of any training row. Below it the network would have to guess."""


class Counts(msgspec.Struct):
    tables: list[CountTable]
    prior: list[float]
    """Each class's share of the weight."""
    rows: float = 0
    reference_rows: float = 0
    """Counts are scaled to a log of this many rows, so that they keep their meaning when rows come or go."""

    @classmethod
    def empty(cls, crosses: Iterable[Cross], floors: Mapping[str, int], prior: Sequence[float]) -> "Counts":
        """Tables for `crosses`, and for the prefixes through which they are found."""
        needed = dict.fromkeys(cross[:size] for cross in crosses for size in range(min(2, len(cross)), len(cross) + 1))
        sums = np.zeros((0, 1 + len(prior)), np.float32)
        tables = [
            CountTable(keys, sums, KeyIndex() if len(keys) > 1 else None, max(floors[key] for key in keys))
            for keys in sorted(needed, key=len)
        ]
        return cls(tables, list(prior))

    @property
    def width(self) -> int:
        """The inputs that one table gives: the count, and a rate for each class but the first of two."""
        return 2 if len(self.prior) == 2 else 1 + len(self.prior)

    @property
    def scale(self) -> float:
        return self.reference_rows / max(self.rows, 1)

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for table in self.tables for key in table.keys))

    def check(self, keys: Collection[str], classes: int) -> None:
        """Raise ValueError unless these counts, as they were loaded, fit the encoder's keys and the classes."""
        shares = np.array(self.prior).clip(0, 1).astype(np.float32)
        if len(shares) != classes or not ((shares > 1e-30) & (shares < 1)).all() or not 0 <= self.scale < 1e12:
            raise ValueError("the counts do not match the classes")
        known: set[Cross] = {(), *((key,) for key in keys)}
        for table in self.tables:
            sums = checked(table.sums, np.float32, 2)
            linked = bool(table.keys) and table.keys[-1] in keys and table.keys[:-1] in known
            shaped = sums.shape[1] == 1 + classes and (table.index is None) == (len(table.keys) == 1)
            in_range = 0 <= sums.min(initial=0) <= sums.max(initial=0) < 1e24 and 0 <= table.floor < 2**62
            if not (linked and shaped and in_range and abs(table.centre) + abs(table.lowest) < 100):
                raise ValueError(f"the counts of {'*'.join(table.keys)!r} do not match the features")
            known.add(table.keys)

    def locate(self, codes: KeyCodes, each: Map = map, room: int = 0) -> list[Codes]:
        """Each row's entry in each table. A table with fewer than `room` entries takes in new ones."""
        found: dict[Cross, Codes] = {(key,): values for key, values in codes.items()}

        def find(table: CountTable) -> Codes:
            assert table.index is not None
            keys = pair_keys(found[table.keys[:-1]], codes[table.keys[-1]])
            return table.index.add(keys) if len(table.index) + len(keys) <= room else table.index.find(keys)

        for level in self._levels():
            found.update(zip([table.keys for table in level], list(each(find, level)), strict=True))
        return [np.require(found[table.keys], requirements="W") for table in self.tables]

    def encode(self, codes: KeyCodes, out: Floats) -> None:
        """Write `width` inputs for each table to `out`, which is `[inputs, n]`."""
        prior = np.array(self.prior, np.float32)
        for at, (table, entries) in enumerate(zip(self.tables, self.locate(codes), strict=True)):
            block = out[at * self.width : (at + 1) * self.width]
            count_features(table.sums, entries, table.floor, self.scale, prior, block)
            block[0] = np.maximum(block[0], table.lowest) - table.centre

    def build(
        self, blocks: Callable[[], Iterable[Observed]], rows: int, memory_mb: float, each: Map, team: Team = ALONE
    ) -> None:
        """Count a log of `rows` rows in streaming passes, keeping the crosses within `memory_mb`."""
        room = self.room(memory_mb)
        if choose := rows > room or team.size > 1:
            self._choose_entries(blocks, room, each, team)
        self.add(blocks(), 0 if choose else 2**62, each, team)
        self.reference_rows = self.rows
        for table in self.tables:
            seen, weight = table.sums[:, 0], table.sums[:, 1:].sum(1)
            others = np.log1p(weight * (1 - 1 / np.maximum(seen, 1)))
            table.centre = round(_COUNT_SCALE * float((seen * others).sum(dtype=np.float64)) / self.rows, 2)
            rarest = others[seen > 0].min() if table.floor == 1 and seen.any() else 0
            table.lowest = _COUNT_SCALE * max(int(rarest) - 1.0, 0.0)

    def room(self, memory_mb: float) -> int:
        """The entries that each cross may have: a key, up to four slots and the sums."""
        crosses = sum(table.index is not None for table in self.tables)
        return max(int(memory_mb * 1e6 / max(crosses, 1) / (24 + 4 * (1 + len(self.prior)))), 2)

    def add(self, blocks: Iterable[Observed], room: int, each: Map, team: Team = ALONE) -> None:
        rows, totals = self._sum(blocks, room, each, team)
        self.rows += rows
        for table in self.tables:
            total = totals.pop(0)
            total[: len(table.sums)] += table.sums
            table.sums = total.astype(np.float32)

    @contextmanager
    def without(self, blocks: Iterable[Observed], each: Map, team: Team = ALONE) -> Iterator[None]:
        """Take these rows out of the counts for a while, so that encoding them shows none of their labels."""
        rows, totals = self._sum(blocks, 0, each, team)
        whole = [table.sums for table in self.tables]
        for table in self.tables:
            table.sums = np.maximum(table.sums - totals.pop(0), 0).astype(np.float32)
        self.rows -= rows
        try:
            yield
        finally:
            self.rows += rows
            for table, sums in zip(self.tables, whole, strict=True):
                table.sums = sums

    def _levels(self) -> Iterator[list[CountTable]]:
        for size in range(2, max((len(table.keys) for table in self.tables), default=0) + 1):
            yield [table for table in self.tables if len(table.keys) == size]

    def _sum(self, blocks: Iterable[Observed], room: int, each: Map, team: Team) -> tuple[int, list[Doubles]]:
        """In float64, since float32 stops counting at 16 million."""
        totals: list[Doubles] = [np.zeros(table.sums.shape) for table in self.tables]
        sizes = [len(table.sums) for table in self.tables]
        rows = 0

        def add(job: tuple[int, Codes, Floats]) -> None:
            at, entries, mass = job
            sizes[at] = max(sizes[at], int(entries.max(initial=ABSENT)) + 1)
            totals[at] = with_room(totals[at], sizes[at])
            add_mass(totals[at], entries, mass)

        for codes, mass in blocks:
            rows += len(mass)
            list(each(add, [(at, entries, mass) for at, entries in enumerate(self.locate(codes, each, room))]))
        for at, size in enumerate(map(max, zip(*team.gather(sizes), strict=True))):
            totals[at] = with_room(totals[at], size)[:size]
            team.add_up(totals[at])
        return sum(team.gather(rows)), totals

    def _choose_entries(self, blocks: Callable[[], Iterable[Observed]], room: int, each: Map, team: Team) -> None:
        """Find each cross's most frequent entries, a level at a time, dropping the rarest whenever it is full."""
        for level in self._levels():
            parents = msgspec.structs.replace(self, tables=[t for t in self.tables if len(t.keys) < len(level[0].keys)])
            pruners = [_Pruner(table, room) for table in level]
            for table in level:
                table.floor = max([table.floor, *(t.floor for t in parents.tables if t.keys == table.keys[:-1])])
            for codes, _ in blocks():
                found: dict[Cross, Codes] = {(key,): values for key, values in codes.items()}
                found |= zip([table.keys for table in parents.tables], parents.locate(codes, each), strict=True)
                jobs = [(p, pair_keys(found[p.table.keys[:-1]], codes[p.table.keys[-1]])) for p in pruners]
                list(each(lambda job: job[0].add(job[1]), jobs))
            for pruner in pruners if team.size > 1 else ():
                pruner.merge(team)


class _Pruner:
    """Misra and Gries's frequent items: an entry that is dropped has fewer rows than `table.floor`."""

    def __init__(self, table: CountTable, room: int) -> None:
        self.table, self._room, self._seen, self._lost = table, room, np.zeros(0, np.int64), 0

    def merge(self, team: Team) -> None:
        """Start again from what all the workers found, so that they number the entries alike."""
        assert self.table.index is not None
        keys = self.table.index.keys
        parts = team.gather_rows(pa.record_batch({"keys": keys, "seen": self._seen[: len(keys)]}))
        self.table.index, self._seen, self._lost = KeyIndex(), self._seen[:0], sum(team.gather(self._lost))
        self.table.floor = max(self.table.floor, self._lost + 1)
        for part in parts:
            self.add(np.array(part["keys"]), np.array(part["seen"]))

    def add(self, keys: Longs, times: Longs | None = None) -> None:
        index = self.table.index
        assert index is not None
        entries = index.add(keys)
        self._seen = with_room(self._seen, len(index))
        np.add.at(self._seen, entries[entries != ABSENT], 1 if times is None else times)
        if len(index) > self._room:
            threshold = pruning_threshold(self._seen[: len(index)], self._room // 2)
            kept = np.flatnonzero(self._seen[: len(index)] > threshold)
            self.table.index, self._seen = KeyIndex(index.keys[kept]), self._seen[kept] - threshold
            self._lost += threshold
            self.table.floor = max(self.table.floor, self._lost + 1)


@kernel
def add_mass(sums: Doubles, entries: Codes, mass: Floats) -> None:
    for row in range(len(entries)):
        if row + AHEAD < len(entries):
            prefetch(sums, np.int64(entries[row + AHEAD]) * sums.shape[1])
        if entries[row] >= 0:
            for column in range(sums.shape[1]):
                sums[entries[row], column] += mass[row, column]


@kernel
def count_features(sums: Floats, entries: Codes, floor: int, scale: float, prior: Floats, out: Floats) -> None:
    """The log of the impressions, and each class's smoothed log odds less the prior's. Zeros if unseen."""
    classes, one = len(prior), np.float32(1)
    first = 1 if classes == 2 else 0
    for row in range(len(entries)):
        if row + AHEAD < len(entries):
            prefetch(sums, np.int64(entries[row + AHEAD]) * sums.shape[1])
        entry = entries[row]
        if entry < 0 or entry >= len(sums) or sums[entry, 0] < floor:
            for feature in range(len(out)):
                out[feature, row] = 0
            continue
        total = np.float32(0)
        for label in range(classes):
            total += sums[entry, 1 + label]
        out[0, row] = np.float32(_COUNT_SCALE) * np.log(one + total * np.float32(scale))
        for label in range(first, classes):
            share, hits = prior[label], sums[entry, 1 + label]
            strength = np.float32(_PRIOR_EVENTS) / min(share, one - share)
            odds = (hits / share + strength) / (max(total - hits, np.float32(0)) / (one - share) + strength)
            out[1 + label - first, row] = np.float32(_RATE_SCALE) * np.log(odds)
