"""The encoder as a graph: from the inputs to each feature's blocks and keys."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from deepcross.data.cells import as_text, id_spans, matches
from deepcross.data.numbers import parse_numbers
from deepcross.deploy.onnx import strings, times
from deepcross.deploy.onnx.graph import Graph, Value, concat, stack, unstack
from deepcross.deploy.onnx.inputs import Layout
from deepcross.features.base import Feature
from deepcross.features.category import Category
from deepcross.features.index import ABSENT
from deepcross.features.number import Number, NumberAsCategory
from deepcross.features.tags import Tags, WholeTags
from deepcross.features.time import Calendar, Trend
from deepcross.features.vector import FARTHEST, Vector
from deepcross.features.vocabulary import Vocabulary

_BOOLEANS = ["true", "True", "TRUE", "false", "False", "FALSE"]
_NO_TIME = -(2**62)


class Encoding:
    """Columns of one form are read together, since a node costs more than a cell in a small batch."""

    def __init__(self, graph: Graph, layout: Layout, date_order: str | None) -> None:
        self.graph, self._layout, self._date_order = graph, layout, date_order
        self._inputs = {port.name: Value(graph, port.name, port.dtype) for port in layout.ports}
        self.rows = next(iter(self._inputs.values())).rows()
        self.blocks: dict[str, list[Value]] = {}
        """For each feature, its `inputs`. A bag is `[n, longest]`, padded with -1."""
        self.codes: dict[str, Value] = {}
        self.unread: list[Value] = []
        """Flags of `[n]` or `[columns * n]` for the cells that the graph cannot read."""

        self._cells = self._together("id", strings.ids) | self._together("number or id", strings.numbers)
        for column, (port, feature) in layout.raw.items():
            if column not in self._cells:
                self._cells[column] = self._read(self._inputs[port.name], feature)
        numbers = []
        for feature in layout.features:
            if feature.name in layout.encoded:
                self._take_encoded(feature)
            elif isinstance(feature, Number):
                numbers.append(feature)
            else:
                self._encode(feature)
        if numbers:
            self._encode_numbers(numbers)

    def _together(self, form: str, read: Callable[[Value], list[Value]]) -> dict[str, list[Value]]:
        ports = {column: port for column, (port, _) in self._layout.raw.items() if port.form == form}
        if not ports:
            return {}
        *results, unread = read(concat([self._inputs[port.name] for port in ports.values()]))
        self.unread.append(unread)
        parts = [unstack(result, len(ports), self.rows) for result in results]
        return {column: [part[at] for part in parts] for at, column in enumerate(ports)}

    def _read(self, cells: Value, feature: Feature) -> list[Value]:
        if isinstance(feature, Calendar | Trend):
            *results, unread = times.seconds(cells, self._date_order, feature.packed)
        elif isinstance(feature, Tags | WholeTags | Vector):
            *results, unread = strings.items(cells, feature.delimiter, getattr(feature, "width", 1))
        else:
            return [cells.cast(np.float64)]
        self.unread.append(unread)
        return results

    def _each_item(self, items: Value, read: Callable[[Value], list[Value]]) -> list[Value]:
        shape = items.op("Shape")
        *results, unread = (result.reshape(shape) for result in read(items.reshape([-1])))
        self.unread.append(unread.any(1))
        return results

    def _take_encoded(self, feature: Feature) -> None:
        values = [self._inputs[port.name] for port in self._layout.encoded[feature.name]]
        if type(feature) is Category:
            self._add_category(feature, values[0].cast(np.int64))
            return
        if feature.name in self._layout.keys:
            self.codes[feature.name] = values.pop().cast(np.int64)
        self.blocks[feature.name] = values

    def _encode(self, feature: Feature) -> None:
        cells = self._cells[feature.column]
        if isinstance(feature, Vector):
            self.blocks[feature.name] = [self._vector(feature, *cells)]
        elif isinstance(feature, Tags):
            (tags,) = self._each_item(cells[0], strings.ids)
            rows = self.graph.take(feature.vocabulary.rows, _find(tags, feature.vocabulary))
            self.blocks[feature.name] = [rows.unless(tags.equals(""), -1)]
        elif isinstance(feature, WholeTags):
            (tags,) = self._each_item(cells[0], strings.trimmed)
            whole, _ = strings.ids(strings.join(tags, ~tags.equals(""), "|"))
            self._add_category(feature, _find(whole, feature.vocabulary))
        elif isinstance(feature, Calendar):
            keys = np.array([int(text) if text else _NO_TIME for text in feature.vocabulary.values().to_pylist()])
            part = times.calendar_part(cells[0], feature.part).unless(cells[1], _NO_TIME)
            self._add_category(feature, part.look_up(keys, np.arange(len(keys))))
        elif isinstance(feature, NumberAsCategory):
            self._add_category(feature, _find_number(feature.vocabulary, *cells))
        else:
            assert isinstance(feature, Category)
            self._add_category(feature, _find(cells[0], feature.vocabulary))

    def _add_category(self, feature: Category, codes: Value) -> None:
        self.codes[feature.name] = codes
        self.blocks[feature.name] = [self.graph.take(feature.vocabulary.rows, codes)] if feature.embedded else []

    def _vector(self, feature: Vector, items: Value, counts: Value) -> Value:
        def read(cells: Value) -> list[Value]:
            values, _, stray, _, unread = strings.numbers(cells)
            return [values, stray | unread]

        (values,) = self._each_item(items.op("Slice", [0], [feature.width], [1]), read)
        self.unread.append(~(counts.equals(0) | counts.equals(feature.width)))
        scaled = (values.cast(np.float32).cast(np.float64) - np.array(feature.mean)) / np.array(feature.spread)
        return scaled.op("Clip", -FARTHEST, FARTHEST).unless(values.op("IsNaN"), 0).cast(np.float32)

    def _number(self, feature: Number) -> Value:
        cells = self._cells[feature.column]
        return cells[0].cast(np.float64).unless(cells[1], np.nan) if isinstance(feature, Trend) else cells[0]

    def _encode_numbers(self, features: list[Number]) -> None:
        values = [self._number(feature) for feature in features]
        # With the knots rounded as the input is, a value that lay on a knot still does.
        rounded = [self._layout.raw[feature.column][0].type == "float32" for feature in features]
        knots = [np.array(f.knots, np.float32 if low else np.float64) for f, low in zip(features, rounded, strict=True)]
        missing = np.array([-1 if feature.has_missing else feature.centre for feature in features], np.float64)
        exact = _positions(stack(values), knots, missing).op("Transpose").reshape([-1])
        positions = unstack(exact.cast(np.float32), len(features), self.rows)
        for feature, value, position in zip(features, values, positions, strict=True):
            block = position if feature.scale == "piecewise" else _scaled(feature, value)
            self.blocks[feature.name] = [block if feature.is_piecewise else block.reshape([-1, 1])]
        if any(feature.name in self._layout.keys for feature in features):
            below = exact.cast(np.int64)
            pieces = unstack(below + (exact > below.cast(np.float64)).cast(np.int64), len(features), self.rows)
            for feature, piece in zip(features, pieces, strict=True):
                if feature.name in self._layout.keys:  # A key is the same up to and on the next knot.
                    codes = feature.codes(pa.array([*feature.knots, np.nan]))
                    self.codes[feature.name] = self.graph.take(codes.astype(np.int64), piece)


def _positions(values: Value, knots: list[np.ndarray], missing: np.ndarray) -> Value:
    """`np.interp` of each column over its knots, as a sum of ramps."""
    shape = len(knots), max(2, *map(len, knots)) - 1
    starts, gaps = np.full(shape, 1e300), np.ones(shape)
    for at, points in enumerate(knots):
        starts[at, : len(points) - 1], gaps[at, : len(points) - 1] = points[:-1], np.diff(points.astype(np.float64))
    ramps = ((values.op("Clip", -1e299, 1e299).op("Unsqueeze", [2]) - starts) / gaps).op("Clip", 0, 1)
    return ramps.op("ReduceSum", [2], keepdims=0).unless(values.op("IsNaN"), missing)


def _scaled(feature: Number, values: Value) -> Value:
    scaled = values.op("Clip", feature.low, feature.high)
    if feature.scale == "log":
        scaled = ((scaled.op("Abs") + 1).op("Log") * scaled.op("Sign") - feature.centre) / feature.spread
    return scaled.unless(values.op("IsNaN"), 0).cast(np.float32)


def _find(text: Value, vocabulary: Vocabulary) -> Value:
    values = vocabulary.values()
    spellings = vocabulary.find(id_spans(pa.array(_BOOLEANS)))
    keys: list[Any] = values.cast(pa.large_binary()).to_pylist()
    others = {
        word.encode(): code
        for word, code in zip(_BOOLEANS, spellings, strict=True)
        if code != ABSENT and keys[code] != word.encode()
    }
    return text.look_up([*keys, *others], np.append(np.arange(len(keys)), list(others.values())))


def _find_number(vocabulary: Vocabulary, values: Value, text: Value, stray: Value, as_written: Value) -> Value:
    """The model spells a number's double again to get its id. The graph cannot, so it looks the double up."""
    known = vocabulary.values().cast(pa.string())
    numbers, strays = parse_numbers(known, ".")
    respelled = np.flatnonzero(np.array(as_text(pa.array(numbers)).fill_null("")) == np.array(known))
    codes = values.look_up(numbers[respelled], respelled)
    if not len(written := np.flatnonzero(strays | matches(known, strings.AS_WRITTEN))):
        return codes.unless(stray | as_written, ABSENT)
    keys = known.take(written).cast(pa.binary()).to_pylist()
    return text.look_up(keys, written).where(stray | as_written, codes)
