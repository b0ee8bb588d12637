"""Watch the rows after the sample for a column that turns out to be of another kind."""

import logging
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deepcross.data.batch import Batch, Spelling, fold_name
from deepcross.data.cells import holds, is_list, joined, matches, plain, trimmed, true_at
from deepcross.data.header import is_unnamed
from deepcross.data.numbers import MISSING
from deepcross.data.roles import WHOLE_NUMBERS, Role, infer_role
from deepcross.errors import InputError
from deepcross.kernels import Mask

log = logging.getLogger(__name__)

_EVIDENCE = 2000
_FEW = 20
"""Fewer unexpected cells than this are slips, not another kind."""
_PROBE = 64
_AMOUNT = rf"[-+]?(?:0|[1-9]\d{{0,14}})(?:[.,]\d+)*|(?:{MISSING})"


class Revision(InputError):
    """Later rows call for other roles. It reaches the user only if the data cannot be read again."""

    def __init__(self, place: str, cause: str, roles: list[Role]) -> None:
        self.finding, self.roles = f"{place}: {cause}", roles
        name, kind = roles[0].column, roles[0].kind
        super().__init__(
            f"{self.finding}, and this run cannot read its data again. "
            f"Give --{kind} {name}, or train from files in one process."
        )


class _Watch:
    """Gathers the cells of one column that its sample did not lead us to expect."""

    def __init__(self, role: Role, start: pa.Array) -> None:
        self.role, self.start, self.found, self.place, self.settled = role, start, [start[:0]], "", False

    def look(self, batch: Batch, following: Batch | None) -> Role | None:
        raise NotImplementedError

    def verdict(self, spelling: Spelling) -> Role | None:
        old = self.role
        new = infer_role(old.column, [self.start, *self.found], spelling, old.kind if old.reason == "given" else None)
        if new.kind == "ignore":
            new = Role(old.column, "category", "ids")
        if all(getattr(old, key) == getattr(new, key) for key in ("kind", "repeats", "delimiter", "packed", "width")):
            return None
        return new


class _Undecided(_Watch):
    """A column that was empty, or had a value or two. Any other value tells more."""

    def __init__(self, role: Role, start: pa.Array, known: pa.Array) -> None:
        super().__init__(role, pa.concat_arrays([start, known]))
        self.known, self.cells, self.due = known, 0, _FEW

    def look(self, batch: Batch, following: Batch | None) -> Role | None:
        name, before = self.role.column, self.cells
        if len(fresh := batch.read(name, self._fresh)):
            self.place = self.place or batch.place(int(fresh[0]), name)
            self.found.append(plain(batch.columns[name]).take(fresh[:_EVIDENCE]))
            self.cells += len(fresh)
        self.settled = self.cells >= _EVIDENCE
        if following is None or self.settled:
            return self.verdict(batch.spelling) if self.cells >= _FEW else None
        # A category takes any cell, so it can wait for more evidence. Another kind would fail on this batch.
        if self.role.kind == "category" or self.cells == before or self.cells < self.due:
            return None
        self.due = 2 * self.cells
        return self.verdict(batch.spelling)

    def _fresh(self, cells: pa.Array) -> np.ndarray:
        def unknown(cells: pa.Array) -> Mask:
            text = _text(cells)
            return true_at(text.is_valid()) & ~true_at(pc.is_in(text, self.known))

        cells = plain(cells)
        if cells.null_count == len(cells) or not (is_list(cells) or unknown(pc.unique(cells)).any()):
            return np.zeros(0, np.int64)
        return np.flatnonzero(unknown(cells))


class _Drifting(_Watch):
    """Whole numbers may turn into codes, and single values into tags. A lasting change shows at a batch's end."""

    def look(self, batch: Batch, following: Batch | None) -> Role | None:
        name = self.role.column
        if not batch.read(name, lambda cells: self._unexpected(cells[-_PROBE:]).any()):
            return None
        first = int(batch.read(name, self._unexpected).argmax())
        last = plain(batch.columns[name][max(first, len(batch) - _EVIDENCE) :])
        self.found = [last, *([plain(following.columns[name][: _EVIDENCE - len(last)])] if following else [])]
        unexpected = np.concatenate([self._unexpected(cells) for cells in self.found])
        if unexpected.sum() < max(_FEW, len(unexpected) / 10):
            return None
        self.place, self.settled = batch.place(first, name), True
        return self.verdict(batch.spelling)

    def _unexpected(self, cells: pa.Array) -> Mask:
        text = joined(plain(cells))
        if self.role.kind == "number":
            return true_at(text.is_valid()) & ~matches(text, rf"\s*(?:{_AMOUNT})?\s*")
        return true_at(pc.match_substring(text, "|")) if holds(text, b"|") else np.zeros(len(text), bool)


def _text(cells: pa.Array) -> pa.Array:
    return trimmed(joined(plain(cells)))


def _watch(role: Role, sample: Sequence[Batch]) -> _Watch | None:
    if role.kind not in ("category", "number", "tags", "time"):
        return None
    start = _text(sample[0].columns[role.column][:_EVIDENCE])
    known = pc.unique(start).drop_null()
    if len(known) <= 2:
        known = pc.unique(pa.concat_arrays([_text(batch.columns[role.column]) for batch in sample])).drop_null()
    if role.reason == "given":
        return _Undecided(role, start, known) if role.kind in ("tags", "time") and not len(known) else None
    if len(known) <= 2:
        return _Undecided(role, start, known)
    return _Drifting(role, start) if role.kind == "category" or role.reason == WHOLE_NUMBERS else None


def watched(batches: Iterator[Batch], roles: Sequence[Role], sample: Sequence[Batch], repeat: bool) -> Iterator[Batch]:
    """The batches that follow the sample, until they show one of these roles to be wrong."""
    return _looking(batches, [watch for role in roles if (watch := _watch(role, sample))], repeat)


def _looking(batches: Iterator[Batch], watches: list[_Watch], repeat: bool) -> Iterator[Batch]:
    for batch, following in pairwise(chain(batches, [None])):
        assert batch is not None
        changed = [(watch, role) for watch in watches if (role := watch.look(batch, following))]
        for watch, role in changed:
            if repeat or not role.kind == watch.role.kind == "number":
                cause = f"the cells from here on are unlike the first, which made it {watch.role.kind}"
                raise Revision(watch.place, cause, [role, *(other for _, other in changed if other is not role)])
            # It is still read as the number that it is, which is no cause to stop.
            log.warning("%s: its numbers start to repeat. If they are ids, give --category.", watch.place)
            watch.settled = True
        watches = [watch for watch in watches if not watch.settled]
        yield batch


def no_new_columns(batches: Iterator[Batch], names: Collection[str], first: str, repeat: bool) -> Iterator[Batch]:
    """Part files must agree, but a key of JSON may turn up anywhere. To `repeat` only once, it finds them all."""
    known, place, spelling = set(map(fold_name, names)), "", Spelling()
    late: dict[str, list[pa.Array]] = {}
    for batch in batches:
        keyed = batch.unit == "line"
        for name, cells in batch.columns.items() if keyed or not len(batch) else ():
            if fold_name(name) in known or is_unnamed(name):
                continue
            if not keyed:
                raise InputError(f"{batch.origin} has a column {name!r} that {first} lacks. Make the files agree.")
            if cells.null_count < len(cells) and sum(map(len, late.setdefault(name, []))) < _EVIDENCE:
                place = place or batch.place(int(true_at(cells.is_valid()).argmax()), name)
                late[name].append(cells.drop_null())
                spelling = batch.spelling
        if not late:
            yield batch
        elif not repeat:
            break
    if late:
        roles = [infer_role(name, [pa.nulls(1), *parts], spelling) for name, parts in late.items()]
        raise Revision(place, "the first rows lack this key", roles)
