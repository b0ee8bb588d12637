"""The inputs of an exported model, and raw rows in that form."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deepcross.data.batch import Batch
from deepcross.data.cells import as_text, id_spans, matches, refuse, split
from deepcross.data.numbers import parse_numbers
from deepcross.data.source import Data
from deepcross.features.base import Feature
from deepcross.features.category import Category
from deepcross.features.encoder import Encoder
from deepcross.features.index import ABSENT
from deepcross.features.number import Number, NumberAsCategory
from deepcross.features.tags import Tags, WholeTags
from deepcross.features.time import Calendar, Trend, read_seconds
from deepcross.features.vector import Vector
from deepcross.model.model import Model

OUTPUT = "probability"
Form = Literal["id", "number", "number or id", "time", "tags", "vector", "encoded"]

# By exact type: a subclass may read its cells in any way.
_FORMS: dict[type, Form] = {
    Category: "id",
    Number: "number",
    NumberAsCategory: "number or id",
    Calendar: "time",
    Trend: "time",
    Tags: "tags",
    WholeTags: "tags",
    Vector: "vector",
}
_CONTROLS = "".join(map(chr, range(33)))
# How far, in quantiles, rounding to float32 may move a number before its input becomes a double.
_MOST_ROUNDING = 2e-5


class Port(msgspec.Struct, omit_defaults=True):
    """One input of the file."""

    name: str
    columns: list[str]
    form: Form
    type: Literal["string", "float32", "float64", "int32"]
    shape: list[str | int]
    delimiter: str | None = None

    @property
    def dtype(self) -> Any:
        return object if self.type == "string" else np.dtype(self.type).type


class Layout:
    """Which columns enter the graph raw, and which features enter it encoded."""

    def __init__(self, encoder: Encoder) -> None:
        self.keys = encoder.counts.keys if encoder.counts else []
        self.features = [feature for feature in encoder.features if feature.inputs() or feature.name in self.keys]
        self.raw: dict[str, tuple[Port, Feature]] = {}
        """For each raw column, its input and a feature that reads it."""
        self.encoded: dict[str, list[Port]] = {}
        """For each other feature, the input of each of its blocks and then that of its key."""
        self.ports: list[Port] = []
        self._taken = {"", OUTPUT, *encoder.columns}
        for feature in self.features:
            kin = [other for other in encoder.features if other.columns == feature.columns]
            if not all(map(_is_expressible, kin)):
                self.encoded[feature.name] = [self._add(port) for port in self._encoded_ports(feature)]
            elif feature.column not in self.raw:
                reader = next((other for other in kin if type(other) is NumberAsCategory), feature)
                self.raw[feature.column] = self._add(_raw_port(reader)), reader
        places = {column: at for at, column in enumerate(encoder.columns)}
        self.ports.sort(key=lambda port: max(places[column] for column in port.columns))

    def fill(self, batch: Batch) -> dict[str, np.ndarray]:
        arrays = {port.name: _raw_cells(port, feature, batch) for port, feature in self.raw.values()}
        for feature in self.features:
            if ports := self.encoded.get(feature.name):
                for port, array in zip(ports, self._encode(feature, batch), strict=True):
                    arrays[port.name] = np.asarray(array, port.dtype)
        return arrays

    def _add(self, port: Port) -> Port:
        """ONNX has one space of names for inputs and outputs, and no empty name."""
        if port.name in ("", OUTPUT, *(other.name for other in self.ports)) or port.columns != [port.name]:
            while port.name in self._taken:
                port.name += "_"
        self._taken.add(port.name)
        self.ports.append(port)
        return port

    def _encoded_ports(self, feature: Feature) -> Iterator[Port]:
        if type(feature) is Category:  # Its code is enough to find its embedding.
            yield Port(feature.name, feature.columns, "encoded", "int32", ["batch"])
            return
        for block in feature.inputs():
            inner: dict[str, list[str | int]] = {"bag": [f"length{len(self.ports)}"], "floats": [block.size]}
            shape = ["batch", *inner.get(block.form, [])]
            kind: Any = "int32" if block.form in ("id", "bag") else "float32"
            yield Port(block.name, feature.columns, "encoded", kind, shape)
        if feature.name in self.keys:
            yield Port(f"{feature.name}:key", feature.columns, "encoded", "int32", ["batch"])

    def _encode(self, feature: Feature, batch: Batch) -> Iterator[np.ndarray]:
        parsed = feature.parse(batch, False)
        if type(feature) is not Category:
            for block, array in zip(feature.inputs(), feature.encode(parsed), strict=True):
                if block.form == "floats":
                    array = array.reshape(len(batch), block.size)
                yield _padded(*array) if block.form == "bag" else array
        if type(feature) is Category or feature.name in self.keys:
            yield feature.codes(parsed)


def feed(model: Model, data: Data, **reading: object) -> dict[str, np.ndarray]:
    """Every input of the model's exported file, for whatever `model.predict` takes.

    Raw columns are respelled in a way that the graph reads, and the others are encoded.
    """
    layout = Layout(model.encoder)
    parts = list(model.map(model.source(data, reading), (), layout.fill, check=layout.fill))
    return {port.name: _joined(port, [part[port.name] for part in parts]) for port in layout.ports}


def _joined(port: Port, parts: list[np.ndarray]) -> np.ndarray:
    if not parts:
        return np.empty([0, *(size if isinstance(size, int) else 1 for size in port.shape[1:])], port.dtype)
    if parts[0].ndim == 2:
        width = max(part.shape[1] for part in parts)
        parts = [np.pad(part, [(0, 0), (0, width - part.shape[1])], constant_values=-1) for part in parts]
    return np.concatenate(parts)


def _padded(offsets: np.ndarray, rows: np.ndarray) -> np.ndarray:
    lengths = np.diff(offsets)
    padded = np.full((len(lengths), lengths.max(initial=1)), -1, np.int32)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = rows
    return padded


def _is_expressible(feature: Feature) -> bool:
    """ONNX cannot hash a string."""
    return type(feature) in _FORMS and not (isinstance(feature, Category | Tags) and feature.vocabulary.buckets)


def _raw_port(feature: Feature) -> Port:
    port = Port(feature.column, feature.columns, _FORMS[type(feature)], "string", ["batch"])
    port.delimiter = getattr(feature, "delimiter", None)
    if type(feature) is Number:
        port.type = "float32" if _fits_float32(np.array(feature.knots)) else "float64"
    return port


def _fits_float32(knots: np.ndarray) -> bool:
    if (knots == np.trunc(knots)).all() and np.abs(knots).max() <= 2**24:
        return True
    rounding = np.spacing(np.maximum(np.abs(knots[:-1]), np.abs(knots[1:])).astype(np.float32)) / 2
    return bool((rounding <= _MOST_ROUNDING * np.diff(knots)).all())


def _raw_cells(port: Port, feature: Feature, batch: Batch) -> np.ndarray:
    if type(feature) is Number:
        return np.array(feature.parse(batch, False), port.dtype)
    if isinstance(feature, Calendar | Trend):
        seconds = read_seconds(batch, feature.column, feature.packed)
        text = pa.array(seconds, from_pandas=True).cast(pa.int64()).cast(pa.timestamp("s")).cast(pa.string())
    elif isinstance(feature, Vector):
        text = _vector_text(feature, batch)
    elif isinstance(feature, Tags | WholeTags):
        text = batch.read(feature.column, lambda cells: _tags_text(cells, feature.delimiter))
    else:
        assert isinstance(feature, Category)
        text = pc.utf8_trim(feature.values(batch), _CONTROLS)
        if isinstance(feature, NumberAsCategory):
            stray = parse_numbers(text, ".")[1] & (feature.vocabulary.find(id_spans(text)) == ABSENT)
            text = pc.if_else(stray, "unknown", text)
    return np.asarray(text.fill_null("").to_numpy(zero_copy_only=False))


def _vector_text(feature: Vector, batch: Batch) -> pa.Array:
    items = pa.array(feature.floats(batch).ravel()).cast(pa.string())
    return pc.binary_join(pa.ListArray.from_arrays(np.arange(len(batch) + 1) * feature.width, items), feature.delimiter)


def _tags_text(cells: pa.Array, delimiter: str) -> pa.Array:
    offsets, items = split(cells, delimiter)
    items = pc.utf8_trim(as_text(items).fill_null(""), _CONTROLS)
    text = pc.binary_join(pa.ListArray.from_arrays(offsets, items), delimiter)
    clashes = np.append(0, np.cumsum(pc.match_substring(items, delimiter).to_numpy(zero_copy_only=False)))
    problem = f"{{}} cannot be written as tags separated by {delimiter!r}, which is what the exported model takes."
    refuse((np.diff(clashes[offsets]) > 0) | matches(text, r"(?s)\[.*\]"), cells, problem)
    return text
