"""A request, which is rows as dicts and a context that they share, as one list of cells."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from operator import iadd, itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from deepcross.config import Reading
from deepcross.data.batch import Batch, fold_name, match_name
from deepcross.data.frames import IN_MEMORY
from deepcross.data.source import Source, select
from deepcross.errors import InputError
from deepcross.features.online.request import Request

Row = Mapping[str, Any]
_MANY = 16
_SURROGATE = re.compile("[\ud800-\udfff]")


class _Layout(NamedTuple):
    """Where a request has each of the model's columns."""

    own: tuple[str, ...]
    keys: tuple[str, ...]
    """What the rows call `own`."""
    shared: dict[str, str]
    """What the context calls the columns that it has."""


def flattened(rows: Sequence[Row], context: Row | None, columns: tuple[str, ...]) -> Request:
    if set(map(type, rows)) != {dict}:
        rows = [_as_dict(row, f"Row {number}") for number, row in enumerate(rows, 1)]
    if not context:
        try:
            return Request((), columns, _extended([], rows, columns), len(rows))
        except KeyError:
            pass
    context = _as_dict(context or {}, "The context")
    layout = _layout(columns, frozenset().union(*rows), frozenset(context))
    shared = {column: context[key] for column, key in layout.shared.items()}
    try:
        cells = _extended([*shared.values()], rows, layout.keys)
    except KeyError:  # A row without a column that others have takes the context's value, or else a blank.
        defaults = {key: shared.get(column) for column, key in zip(layout.own, layout.keys, strict=True)}
        cells = _extended([*shared.values()], [{**defaults, **row} for row in rows], layout.keys)
    return Request(tuple(shared), layout.own, cells, len(rows))


@lru_cache(32)
def _layout(columns: tuple[str, ...], in_rows: frozenset[Any], in_context: frozenset[Any]) -> _Layout:
    own, shared = _matched(columns, in_rows), _matched(columns, in_context)
    if absent := [column for column in columns if column not in own and column not in shared]:
        if not in_rows and not in_context:
            raise InputError("The rows are empty. Give each column, with None for a missing value.")
        match_name(absent[0], sorted(map(str, in_rows | in_context)), IN_MEMORY)  # It raises, with a suggestion.
    return _Layout(tuple(own), tuple(own.values()), shared)


def _matched(columns: Sequence[str], keys: Collection[Any]) -> dict[str, Any]:
    named = {str(key): key for key in keys}
    loose = {fold_name(name) for name in named.keys() - set(columns)}
    present = (column for column in columns if column in named or fold_name(column) in loose)
    return {column: named[match_name(column, named.keys(), IN_MEMORY)] for column in present}


def _extended(cells: list[Any], rows: Sequence[Row], keys: Sequence[str]) -> list[Any]:
    if len(keys) < 2:
        return cells + [row[key] for row in rows for key in keys]
    if len(rows) > _MANY:  # Rows mostly share their keys, and a dict finds the same object sooner than an equal one.
        keys = itemgetter(*keys)(dict(zip(rows[0], rows[0], strict=True)))
    return reduce(iadd, map(itemgetter(*keys), rows), cells)


def with_context(batches: Iterator[Batch], context: Row, columns: Collection[str]) -> Iterator[Batch]:
    """Give each batch those of the model's `columns` that the context has and it does not."""
    wanted = set(map(fold_name, columns))
    given = {
        str(key): [cell] for key, cell in _as_dict(context, "The context").items() if fold_name(str(key)) in wanted
    }
    shared = as_batch(given, 0, Reading()).columns if given else {}
    for batch in batches:
        own, first = set(map(fold_name, batch.columns)), np.zeros(len(batch), np.int32)
        added = {name: cell.take(first) for name, cell in shared.items() if fold_name(name) not in own}
        yield replace(batch, columns=batch.columns | added) if own or len(batch) else batch


def as_batch(columns: dict[str, list[Any]], start: int, reading: Reading) -> Batch:
    """The cells as any data in memory is read. `start` rows of the request come before them."""
    for name, cells in columns.items():
        for number, cell in enumerate(cells, start + 1):
            if problem := _problem(cell):
                raise InputError(f"{IN_MEMORY}, row {number}, column {name!r}: {problem}")
    batch = whole(select(iter(Source(columns, reading, ())), list(columns)))
    return replace(batch, numbers=batch.numbers + start)


def whole(batches: Iterable[Batch]) -> Batch:
    """Even a few rows come in several batches if their cells are large."""
    parts = list(batches)
    arrays = {name: pa.concat_arrays([part.columns[name] for part in parts]) for name in parts[0].columns}
    return replace(parts[0], columns=arrays, numbers=np.concatenate([part.numbers for part in parts]))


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
