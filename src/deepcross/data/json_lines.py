"""Stream JSON Lines as text columns. A number keeps its digits, so an id survives whatever type a line gives it."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from deepcross.data.batch import Batch
from deepcross.data.frames import block_rows
from deepcross.data.limits import MAX_ROW_BYTES, check_width
from deepcross.data.rejects import BadRow, Rejects
from deepcross.data.streams import RowTooLong, Text, last_line_end, not_text
from deepcross.errors import InputError

BLOCK_BYTES = 4 << 20
Row = dict[str, Any]


def read_json_lines(
    text: Text, origin: str, encoding: str, rejects: Rejects, names: dict[str, None], last: bool
) -> Iterator[Batch]:
    """A line may leave out any key, and so may a part file.

    Args:
        names: the keys seen so far, in this file and earlier ones. It grows.
        last: whether no other part file follows.
    """
    done, started = 0, False
    try:
        for block, more in text.blocks(BLOCK_BYTES, last_line_end):
            try:
                lines = [line.decode() for line in block.splitlines()]
            except UnicodeDecodeError as error:
                raise not_text(
                    f"{origin}, line {done + 1 + block.splitlines().index(error.object)}", encoding
                ) from None
            rows, numbers, bad = _parse(lines, done + 1, origin)
            done += len(lines)
            names.update(dict.fromkeys(chain.from_iterable(rows)))
            check_width(names, origin)
            partial = more or not last
            if not started and (names or partial or bad):
                yield _batch([], [], names, origin, partial or not names)
            started = True
            step = block_rows(len(names))
            for at in range(0, max(len(rows), 1), step):
                until = numbers[at + step] if at + step < len(rows) else done + 1
                rejects.add([row for row in bad if row.row < until], "line")
                bad = [row for row in bad if row.row >= until]
                yield _batch(rows[at : at + step], numbers[at : at + step], names, origin, partial or not names)
    except RowTooLong:
        raise InputError(f"{origin}, line {done + 1} is over {MAX_ROW_BYTES >> 20} MB, which is the limit.") from None


def _object(pairs: list[tuple[str, Any]]) -> Row:
    if len(row := dict(pairs)) < len(pairs):
        raise ValueError("it has a key twice")
    return row


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object,
    parse_int=str,
    parse_float=str,
    parse_constant=lambda word: None if word == "NaN" else word,
    strict=False,
)


def _parse(lines: list[str], first: int, origin: str) -> tuple[list[Row], list[int], list[BadRow]]:
    rows, numbers, bad = [], [], []
    for number, line in enumerate(lines, first):
        if not line.strip():
            continue
        try:
            row = _DECODER.decode(line)
            if not isinstance(row, dict):
                raise ValueError("it is another kind of value")
            if "\\ud" in line or "\\uD" in line:
                json.dumps(row, ensure_ascii=False).encode()  # Half of a surrogate pair is not text.
            rows.append(_object(list(_flat(row, ""))) if line.count("{") > 1 else row)
            numbers.append(number)
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg}: character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
            bad.append(BadRow(origin, number, f"not a JSON object ({cause}). Write one on each line.", line))
    return rows, numbers, bad


def _flat(row: Row, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _batch(rows: list[Row], numbers: list[int], names: dict[str, None], origin: str, partial: bool) -> Batch:
    texts = [name for name in names if not any(isinstance(row.get(name), list | bool) for row in rows[:20])]
    try:  # Arrow turns rows into columns several times as fast, if they hold only text.
        whole = pa.array(rows, pa.struct([(name, pa.string()) for name in texts]))
        ready = dict(zip(texts, whole.flatten(), strict=True))
    except pa.ArrowTypeError:
        ready = {}
    columns = {name: ready[name] if name in ready else _column([row.get(name) for row in rows]) for name in names}
    return Batch(columns, origin, np.array(numbers, np.int64), unit="line", partial=partial)


def _column(cells: list[Any]) -> pa.Array:
    try:
        return pa.array(cells, pa.string())
    except pa.ArrowTypeError:
        if all(cell is None or isinstance(cell, list) for cell in cells):
            return pa.array([cell and list(map(_text, cell)) for cell in cells], pa.list_(pa.string()))
        return pa.array(list(map(_text, cells)), pa.string())


def _text(cell: Any) -> str | None:
    return cell if cell is None or isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)
