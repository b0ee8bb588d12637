"""Scoring a request: rows as dicts, and a context that they share."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from deepcross.config import Reading
from deepcross.data.batch import Batch, fold_name, match_name
from deepcross.data.cells import is_list
from deepcross.data.frames import IN_MEMORY
from deepcross.data.source import Source, select
from deepcross.errors import InputError
from deepcross.features.encoder import Encoder
from deepcross.features.online.encoder import OnlineEncoder
from deepcross.features.online.packed import NOT_PLAIN
from deepcross.features.rows import Rows
from deepcross.kernels import Floats, Longs
from deepcross.model.quick import QuickScorer
from deepcross.model.scorer import Scorer

Row = Mapping[str, Any]
_SLICE = 512
_SMALL = 128
_MANY = 16
_KEPT_LAYOUTS = 32
_SURROGATE = re.compile("[\ud800-\udfff]")
_PLAIN_TYPES = {pa.string(), pa.large_string(), pa.string_view(), pa.float64(), pa.bool_(), pa.null()}


class _Layout(NamedTuple):
    """Where a request has each of the model's columns."""

    own: tuple[str, ...]
    keys: tuple[str, ...]
    """What the rows call `own`."""
    shared: dict[str, str]
    """What the context calls the columns that it has."""


class Online:
    """Threads may share it."""

    def __init__(self, encoder: Encoder, scorer: Scorer, reading: Reading) -> None:
        self._encoder, self._scorer = OnlineEncoder(encoder), scorer
        self._reading = Reading(decimal=reading.decimal, date_order=reading.date_order)
        self._columns = tuple(encoder.columns)
        self._whole = _Layout(self._columns, self._columns, {})
        self._layout = lru_cache(_KEPT_LAYOUTS)(self._find_layout)

    def logits(self, rows: Sequence[Row], context: Row | None) -> tuple[Floats, Longs]:
        """The logits and the tally of at least one row."""
        columns = self._by_column(rows, context or {})
        if len(rows) <= _SLICE:
            return self._slice_logits(columns, 0, len(rows))
        parts = []
        for start in range(0, len(rows), _SLICE):
            part = {name: cells[start : start + _SLICE] or cells for name, cells in columns.items()}
            parts.append(self._slice_logits(part, start, min(_SLICE, len(rows) - start)))
        return np.concatenate([logits for logits, _ in parts]), np.sum([tally for _, tally in parts], 0)

    def batch_logits(self, batch: Batch) -> Floats:
        """Of a batch that `is_small`."""
        columns = {name: _values(cells) for name, cells in batch.columns.items()}
        return self._scorer.logits(self._encoder.encode(columns, len(batch), lambda _: batch)[0])

    def _slice_logits(self, columns: Mapping[str, Sequence[Any]], start: int, size: int) -> tuple[Floats, Longs]:
        def general(names: list[str]) -> Batch:
            cells = {name: list(columns[name]) * (size // len(columns[name])) for name in names}
            return _as_batch(cells, start, self._reading)

        rows, tally = self._encoder.encode(columns, size, general)
        return self._network(rows), tally

    @cached_property
    def _network(self) -> Callable[[Rows], Floats]:
        scorer = self._scorer
        return scorer.logits if scorer.bfloat16 or scorer.device.type != "cpu" else QuickScorer(scorer).logits

    def _by_column(self, rows: Sequence[Row], context: Row) -> dict[str, Sequence[Any]]:
        if set(map(type, rows)) != {dict}:
            rows = [_as_dict(row, f"Row {number}") for number, row in enumerate(rows, 1)]
        if not context:
            try:
                return _transposed(rows, self._whole)
            except KeyError:
                pass
        context = _as_dict(context, "The context")
        layout = self._layout(frozenset().union(*rows), frozenset(context))
        shared = {column: context[key] for column, key in layout.shared.items()}
        try:
            own = _transposed(rows, layout)
        except KeyError:  # A row without a column that others have takes the context's value, or else a blank.
            defaults = {key: shared.get(column) for column, key in zip(layout.own, layout.keys, strict=True)}
            own = _transposed([defaults | dict(row) for row in rows], layout)
        return {column: (value,) for column, value in shared.items()} | own

    def _find_layout(self, in_rows: frozenset[Any], in_context: frozenset[Any]) -> _Layout:
        own, shared = self._matched(in_rows), self._matched(in_context)
        if absent := [column for column in self._columns if column not in own and column not in shared]:
            if not in_rows and not in_context:
                raise InputError("The rows are empty. Give each column, with None for a missing value.")
            match_name(absent[0], sorted(map(str, in_rows | in_context)), IN_MEMORY)
        return _Layout(tuple(own), tuple(own.values()), shared)

    def _matched(self, keys: Collection[Any]) -> dict[str, Any]:
        named = {str(key): key for key in keys}
        loose = {fold_name(name) for name in named.keys() - set(self._columns)}
        present = (column for column in self._columns if column in named or fold_name(column) in loose)
        return {column: named[match_name(column, named.keys(), IN_MEMORY)] for column in present}


def is_small(batch: Batch) -> bool:
    """Whether it is quicker to encode as Python values, which have no decimal commas."""
    return len(batch) <= _SMALL and batch.spelling.decimal != ","


def with_context(batches: Iterator[Batch], context: Row, columns: Collection[str]) -> Iterator[Batch]:
    """Give each batch those of the model's `columns` that the context has and it does not."""
    wanted = set(map(fold_name, columns))
    given = {
        str(key): [cell] for key, cell in _as_dict(context, "The context").items() if fold_name(str(key)) in wanted
    }
    shared = _as_batch(given, 0, Reading()).columns if given else {}
    for batch in batches:
        own, first = set(map(fold_name, batch.columns)), np.zeros(len(batch), np.int32)
        added = {name: cell.take(first) for name, cell in shared.items() if fold_name(name) not in own}
        yield replace(batch, columns=batch.columns | added) if own or len(batch) else batch


def _values(cells: pa.Array) -> Sequence[Any]:
    kind = cells.type.value_type if is_list(cells) or pa.types.is_dictionary(cells.type) else cells.type
    return cells.to_pylist() if kind in _PLAIN_TYPES or pa.types.is_integer(kind) else NOT_PLAIN


def _as_batch(columns: dict[str, list[Any]], start: int, reading: Reading) -> Batch:
    """The cells as any data in memory is read. `start` rows of the request come before them."""
    for name, cells in columns.items():
        for number, cell in enumerate(cells, start + 1):
            if problem := _problem(cell):
                raise InputError(f"{IN_MEMORY}, row {number}, column {name!r}: {problem}")
    parts = list(select(iter(Source(columns, reading, ())), list(columns)))
    arrays = {name: pa.concat_arrays([part.columns[name] for part in parts]) for name in columns}
    return replace(parts[0], columns=arrays, numbers=np.concatenate([part.numbers for part in parts]) + start)


def _problem(cell: Any) -> str | None:
    for item in cell if isinstance(cell, list | tuple) else [cell]:
        if isinstance(item, dict | list | tuple):
            return "give one value, or a flat list of them."
        if isinstance(item, str) and not item.isascii() and _SURROGATE.search(item):
            return "the text holds half of a surrogate pair. Decode it again."
    return None


def _as_dict(row: Any, name: str) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        raise InputError(f"{name} must map columns to values, but it is a {type(row).__name__}.")
    return dict(row)


def _transposed(rows: Sequence[Row], layout: _Layout) -> dict[str, Sequence[Any]]:
    if len(layout.keys) < 2:
        return {column: [row[key] for row in rows] for column, key in zip(layout.own, layout.keys, strict=True)}
    keys: Iterable[str] = layout.keys
    if len(rows) > _MANY:  # Rows mostly share their keys, and a dict finds the same object sooner than an equal one.
        keys = map(dict(zip(rows[0], rows[0], strict=True)).__getitem__, keys)
    return dict(zip(layout.own, zip(*map(itemgetter(*keys), rows), strict=True), strict=True))
