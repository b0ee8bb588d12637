"""Python values to the `Rows` that `Encoder` would give."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from deepcross.data.batch import Batch
from deepcross.features.category import Category
from deepcross.features.counts import Counts
from deepcross.features.encoder import Encoder
from deepcross.features.index import ABSENT, KeyIndex
from deepcross.features.match import Match
from deepcross.features.number import Number, NumberAsCategory
from deepcross.features.online import fused, packed
from deepcross.features.online.fused import MISSING, NOWHERE, UNKNOWN, VALUES
from deepcross.features.online.plain import ODD, Cells, repeated
from deepcross.features.online.request import Request, place
from deepcross.features.rows import Rows, join_bags
from deepcross.features.tags import Bag, Tags, WholeTags
from deepcross.features.text import Text
from deepcross.features.time import Calendar, Trend
from deepcross.features.vector import FloatBlock, Vector, standardised
from deepcross.kernels import Addresses, Codes, Longs, Mask

Reader = Callable[[Cells, Any], Any]
General = Callable[[list[str]], Batch]
"""Gives these columns as a batch, for the features' own `parse`."""

# By exact type, since a subclass may read its cells in another way.
_FORMS: dict[type, int] = {
    **dict.fromkeys((Category, Calendar, WholeTags), packed.ID),
    NumberAsCategory: packed.NUMBER_ID,
    **dict.fromkeys((Number, Trend), packed.NUMBER),
}
_READERS: dict[type, Reader] = {
    Calendar: Cells.calendar,
    Trend: Cells.trend,
    WholeTags: Cells.whole_tags,
    Tags: Cells.tags,
    Text: Cells.text,
    Match: Cells.match,
    Vector: Cells.vector,
}


class OnlineEncoder:
    """Shares the encoder's arrays, which must not change afterwards. Threads may share it."""

    def __init__(self, encoder: Encoder) -> None:
        counts = encoder.counts or Counts([], [])
        keys = set(counts.keys)
        used: list[Any] = [feature for feature in encoder.features if feature.inputs() or feature.name in keys]
        categories = [f for f in used if _FORMS.get(type(f)) in (packed.ID, packed.NUMBER_ID)]
        numbers = [f for f in used if _FORMS.get(type(f)) == packed.NUMBER]
        self._packed, self._others = categories + numbers, [f for f in used if type(f) not in _FORMS]
        self._sources = [feature.column for feature in self._packed]
        self._locate = lru_cache(32)(partial(_locate, self._sources))
        self._derived = [(at, _READERS[type(f)], f) for at, f in enumerate(self._packed) if type(f) in _READERS]
        forms = np.array([_FORMS[type(feature)] for feature in self._packed], np.int64)
        self._watchers = {f.column: f for f in encoder.features if type(f) is NumberAsCategory and not f.embedded}
        self._row = {feature.name: at for at, feature in enumerate(self._packed + self._others)}
        self._keys = keys
        self._scales = {f.name: (np.array(f.mean), np.array(f.spread)) for f in used if isinstance(f, FloatBlock)}

        self._widths = dict.fromkeys(("id", "bag", "piecewise", "floats"), 0)
        self._places: dict[str, list[tuple[str, int]]] = {feature.name: [] for feature in used}
        for feature in used:
            for block in feature.inputs():
                self._places[feature.name].append((block.form, self._widths[block.form]))
                self._widths[block.form] += block.size if block.form == "floats" else 1

        plan = [(self._places[f.name][0][1] if f.embedded else NOWHERE, f.vocabulary.buckets) for f in categories]
        categories_plan = _table(plan, 2)
        self._vocabularies = Addresses(((*f.vocabulary.search_arrays(), f.vocabulary.rows) for f in categories), 5)
        numbers_plan = _table([(self._row[f.name], f.is_piecewise, self._places[f.name][0][1]) for f in numbers], 3)
        self._recipes = Addresses(([feature.recipe()] for feature in numbers), 1)
        self._plans: tuple[Any, ...] = forms, categories_plan, self._vocabularies.table, numbers_plan
        self._plans += self._recipes.table, *self._plan_counts(counts)

        # A column is tallied by its first feature with a vocabulary, as in `Encoder.unknown`, or else by its first.
        speakers: dict[str, int] = {}
        for feature in sorted(used, key=lambda f: not any(block.vocabulary is not None for block in f.inputs())):
            speakers.setdefault(feature.column, self._row[feature.name])
        self._speakers = np.array([speakers.get(column, len(self._row)) for column in encoder.columns])

    def _plan_counts(self, counts: Counts) -> tuple[Any, ...]:
        tables = counts.tables
        self._code_rows = len(self._row) + len(tables)
        row = {table.keys: len(self._row) + at for at, table in enumerate(tables)}
        row |= {(name,): at for name, at in self._row.items()}
        indexes = [KeyIndex() if table.index is None else table.index for table in tables]
        self._tables = Addresses(((t.sums, i.slots, i.store) for t, i in zip(tables, indexes, strict=True)), 3)
        self._widths["floats"] += len(tables) * counts.width
        return (
            _table([(table.floor, row.get(table.keys[:-1], NOWHERE), row[table.keys[-1:]]) for table in tables], 3),
            self._tables.table,
            np.array([(table.lowest, table.centre) for table in tables], np.float32).reshape(-1, 2),
            counts.scale,
            np.array(counts.prior, np.float32),
            counts.width,
        )

    def encode(self, request: Request, general: General) -> tuple[Rows, Longs]:
        """The rows, and `[3, encoder.columns]`: the values, the unknown ones and the missing ones."""
        size, cells, places = request.size, Cells(request), self._locate(request.shared, request.own)
        values, places = self._with_derived(request, cells, places) if self._derived else (request.cells, places)
        codes, tally = np.empty((self._code_rows, size), np.int32), np.zeros((3, len(self._row) + 1), np.int64)
        tally[VALUES] = size
        ids = np.empty((size, self._widths["id"]), np.int32)
        positions = np.empty((size, self._widths["piecewise"]), np.float32)
        floats = np.empty((size, self._widths["floats"]), np.float32)
        bags, matrices = [], {"id": ids, "piecewise": positions, "floats": floats}
        for feature in self._others:
            at = self._row[feature.name]
            arrays = self._encode_other(feature, cells, general, codes[at], tally[:, at])
            for (form, column), array in zip(self._places[feature.name], arrays, strict=True):
                if form == "bag":
                    bags.append(array)
                else:
                    block = array.reshape(len(array), -1)
                    matrices[form][:, column : column + block.shape[1]] = block

        odd, numbers = np.zeros(len(places), np.bool_), np.empty((len(places), size))
        message = packed.pack(values)
        while not fused.encode(message, places, odd, numbers, codes, ids, positions, floats, tally, *self._plans):
            self._parse_odd(odd, general, codes, numbers, tally)
        return Rows(ids, *join_bags(bags, size), positions, floats), tally.take(self._speakers, 1)

    def _with_derived(self, request: Request, cells: Cells, places: Longs) -> tuple[list[Any], Longs]:
        """The cells, and after them what features such as the hour make of theirs."""
        values, places = request.cells.copy(), places.copy()
        for at, reader, feature in self._derived:
            try:
                derived = reader(cells, feature)
            except ODD:
                derived = [packed.NOT_PLAIN]
            places[at] = len(values), len(derived) > 1
            values += derived
        return values, places

    def _parse_odd(self, odd: Mask, general: General, codes: Codes, numbers: Any, tally: Longs) -> None:
        batch = general([self._sources[at] for at in np.flatnonzero(odd)])
        for at in np.flatnonzero(odd):
            feature = self._packed[at]
            (numbers if isinstance(feature, Number) else codes)[at] = feature.parse(batch, False).to_numpy()
            if watcher := self._watchers.get(feature.column):  # Text is unknown, though it reads as a blank.
                tally[UNKNOWN, at] = strays = watcher.unknown(watcher.parse(batch, False))[0]
                tally[MISSING, at] = -strays

    def _encode_other(self, feature: Any, cells: Cells, general: General, codes: Codes, tally: Longs) -> list[Any]:
        size = len(codes)
        if type(feature) not in _READERS:
            parsed = feature.parse(general(feature.columns), False)
            if feature.name in self._keys:
                codes[:] = feature.codes(parsed)
            tally[UNKNOWN], tally[VALUES] = feature.unknown(parsed) or (0, size)
            return list(feature.encode(parsed))
        try:
            read = _READERS[type(feature)](cells, feature)
        except ODD:
            read = None
        if read is None:
            read = (feature.tokens if isinstance(feature, Bag) else feature.floats)(general(feature.columns))
        if isinstance(feature, Bag):
            offsets, found = repeated(read[0], feature.vocabulary.find(read[1]), size)
            empty = size - np.count_nonzero(offsets[1:] != offsets[:-1])
            tally[:] = len(found) + empty, np.count_nonzero(found == ABSENT), empty
            return [(offsets, feature.vocabulary.rows.take(found))]
        if type(feature) is Vector:
            tally[MISSING] = np.count_nonzero(np.isnan(read).all(1)) * (size // len(read))
        return [standardised(read, *self._scales[feature.name])]


def _locate(columns: Sequence[str], shared: tuple[str, ...], own: tuple[str, ...]) -> Longs:
    return _table([place(shared, own, column) for column in columns], 2)


def _table(rows: Sequence[Sequence[int]], width: int) -> Longs:
    return np.array(rows, np.int64).reshape(-1, width)
