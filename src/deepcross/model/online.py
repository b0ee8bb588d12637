"""Scoring a request: rows as dicts, and a context that they share."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from deepcross.data.batch import Batch, fold_name, match_name
from deepcross.data.frames import IN_MEMORY
from deepcross.errors import InputError
from deepcross.features.encoder import Encoder
from deepcross.features.online.encoder import OnlineEncoder
from deepcross.features.rows import Rows
from deepcross.kernels import Floats, Longs
from deepcross.model.replay import Replay, record
from deepcross.model.scorer import Scorer

Row = Mapping[str, Any]
_SLICE = 512
_KEPT_LAYOUTS = 32


class _Layout(NamedTuple):
    """Where a request has each of the model's columns."""

    own: tuple[str, ...]
    keys: tuple[str, ...]
    """What the rows call `own`."""
    shared: dict[str, str]
    """What the context calls the columns that it has."""


class Online:
    """Args:
    as_batch: turns lists of cells into a batch, as any data in memory is read.
    """

    def __init__(self, encoder: Encoder, scorer: Scorer, as_batch: Callable[[dict[str, list[Any]]], Batch]) -> None:
        self._encoder, self._scorer, self._as_batch = OnlineEncoder(encoder), scorer, as_batch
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

    def _slice_logits(self, columns: Mapping[str, Sequence[Any]], start: int, size: int) -> tuple[Floats, Longs]:
        def general(names: list[str]) -> Batch:
            batch = self._as_batch({name: list(columns[name]) * (size // len(columns[name])) for name in names})
            return replace(batch, numbers=batch.numbers + start)

        rows, tally = self._encoder.encode(columns, size, general)
        return self._network(rows), tally

    def _network(self, rows: Rows) -> Floats:
        scorer = self._scorer
        if scorer.bfloat16 or scorer.device.type != "cpu" or self._replay is None:
            return scorer.logits(rows)
        gathered = np.empty((rows.size, scorer.gathered_width), np.float32)
        scorer.gather_into(rows, gathered)
        return self._replay(gathered, rows.positions)

    @cached_property
    def _replay(self) -> Replay | None:
        return record(self._scorer, [self._scorer.gathered_width, self._scorer.numbers])

    def _by_column(self, rows: Sequence[Row], context: Row) -> dict[str, Sequence[Any]]:
        if not all(type(row) is dict for row in rows):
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


def _as_dict(row: Any, name: str) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        raise InputError(f"{name} must map columns to values, but it is a {type(row).__name__}.")
    return dict(row)


def _transposed(rows: Sequence[Row], layout: _Layout) -> dict[str, Sequence[Any]]:
    if len(layout.keys) < 2:
        return {column: [row[key] for row in rows] for column, key in zip(layout.own, layout.keys, strict=True)}
    return dict(zip(layout.own, zip(*map(itemgetter(*layout.keys), rows), strict=True), strict=True))
