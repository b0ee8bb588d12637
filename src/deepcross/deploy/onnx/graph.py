"""Writing an ONNX graph as Python expressions."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# The oldest versions that have StringSplit, RegexFullMatch and a LabelEncoder of doubles.
IR_VERSION, OPSET, ML_OPSET = 9, 20, 4
_ML = "ai.onnx.ml"
_TESTS = {"Equal", "Greater", "Less", "IsNaN", "RegexFullMatch"}


def element_type(dtype: Any) -> int:
    """ONNX's number for a NumPy type, in which strings are `object`."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _operator(kind: str) -> Callable[["Value", Any], "Value"]:
    return lambda value, other: value.op(kind, other)


@dataclass(frozen=True)
class Value:
    """A tensor of the graph. Beside it, a Python scalar takes its type and a list is int64."""

    graph: "Graph"
    name: str
    dtype: Any

    __sub__ = _operator("Sub")
    __mul__ = _operator("Mul")
    __truediv__ = _operator("Div")
    __mod__ = _operator("Mod")
    __lt__ = _operator("Less")
    __gt__ = _operator("Greater")
    __and__ = _operator("And")
    __or__ = _operator("Or")
    equals = _operator("Equal")

    def __add__(self, other: Any) -> "Value":
        return self.op("StringConcat" if self.dtype is object else "Add", other)

    def __floordiv__(self, other: int) -> "Value":
        return (self - self % other) / other  # Div rounds whole numbers towards zero.

    def __invert__(self) -> "Value":
        return self.op("Not")

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        dtype = bool if kind in _TESTS else np.int64 if kind == "Shape" else self.dtype
        return self.graph.node(kind, [self, *others], [dtype], **attributes)[0]

    def cast(self, dtype: Any) -> "Value":
        return self if dtype is self.dtype else self.graph.node("Cast", [self], [dtype], to=element_type(dtype))[0]

    def where(self, condition: "Value", other: Any) -> "Value":
        """This value where `condition` holds, and `other` elsewhere."""
        return self.graph.node("Where", [condition, self, self.graph.tensor(other, self.dtype)], [self.dtype])[0]

    def unless(self, condition: "Value", other: Any) -> "Value":
        return self.graph.tensor(other, self.dtype).where(condition, self)

    def matches(self, pattern: str) -> "Value":
        return self.op("RegexFullMatch", pattern=f"(?s){pattern}")

    def any(self, axis: int = 0) -> "Value":
        return self.cast(np.int32).op("ReduceSum", [axis], keepdims=0) > 0

    def reshape(self, shape: Any) -> "Value":
        return self.op("Reshape", shape, allowzero=1)

    def column(self, index: Any) -> "Value":
        return self.op("Gather", self.graph.tensor(index, np.int64), axis=1)

    def rows(self) -> "Value":
        """The length of the first axis, `[1]`."""
        return self.op("Shape", end=1)

    def look_up(self, keys: Sequence[bytes] | np.ndarray, values: np.ndarray) -> "Value":
        """The value of each key, or -1 for any other. The table is part of the node, and cannot be external."""
        table: dict[str, Any] = {"values_tensor": numpy_helper.from_array(values.astype(np.int64))}
        if isinstance(keys, np.ndarray):
            table["keys_tensor"] = numpy_helper.from_array(keys)
        absent = numpy_helper.from_array(np.array([-1], np.int64))
        found = self.graph.node("LabelEncoder", [self], [np.int64], domain=_ML, default_tensor=absent, **table)[0]
        if not isinstance(keys, np.ndarray):  # `make_attribute` would inspect each of millions of strings.
            strings = self.graph.scope.node[-1].attribute.add(name="keys_strings", type=onnx.AttributeProto.STRINGS)
            strings.strings.extend(keys)
        self.graph.tables_size += table_size(keys)
        return found


def table_size(keys: Sequence[bytes] | np.ndarray) -> int:
    """The bytes that `look_up` takes at most."""
    return 16 * len(keys) if isinstance(keys, np.ndarray) else sum(map(len, keys)) + 12 * len(keys)


def concat(values: Sequence[Value], axis: int = 0) -> Value:
    return values[0].op("Concat", *values[1:], axis=axis) if len(values) > 1 else values[0]


def stack(columns: Sequence[Value]) -> Value:
    """`[n, columns]` from tensors of `[n]`."""
    return concat(columns).reshape([len(columns), -1]).op("Transpose")


def unstack(joined: Value, columns: int, rows: Value) -> list[Value]:
    """Undo the `concat` of tensors of `[rows]`."""
    return joined.graph.node("Split", [joined, rows.op("Tile", [columns])], [joined.dtype] * columns)


class Graph:
    def __init__(self, taken: Collection[str]) -> None:
        """`taken` holds the names of the inputs, which no inner tensor may have."""
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(_ML, ML_OPSET)]
        self.model = onnx.ModelProto(ir_version=IR_VERSION, opset_import=opsets)
        self.scope = self.model.graph
        self.scope.name = "deepcross"
        self.arrays: dict[str, np.ndarray] = {}
        """The constants, which stay out of `model` until it is known whether they fit."""
        self.tables_size = 0
        self._names = (name for name in map("_{}".format, count()) if name not in taken)
        self._small: dict[str, Value] = {}

    def tensor(self, value: Any, dtype: Any = None) -> Value:
        if isinstance(value, Value):
            return value
        array = np.asarray(value, np.int64 if isinstance(value, list) else getattr(value, "dtype", dtype))
        key = repr((array.dtype, array.shape, array.tolist())) if array.size <= 4 else None
        if key in self._small:
            return self._small[key]
        constant = Value(self, next(self._names), object if array.dtype == object else array.dtype.type)
        self.arrays[constant.name] = array
        if key:
            self._small[key] = constant
        return constant

    def take(self, table: np.ndarray, indices: Value) -> Value:
        """Rows of a constant. As in NumPy, -1 is the last."""
        return self.tensor(table).op("Gather", indices)

    def node(self, kind: str, inputs: Sequence[Any], dtypes: Sequence[Any], **attributes: Any) -> list[Value]:
        names = [self.tensor(value, inputs[0].dtype).name for value in inputs]
        outputs = [Value(self, next(self._names), dtype) for dtype in dtypes]
        self.scope.node.append(helper.make_node(kind, names, [value.name for value in outputs], **attributes))
        return outputs

    def when(self, flags: Value, then: Callable[[], Sequence[Value]], otherwise: Sequence[Value]) -> list[Value]:
        """`then()` if any of the flags is set. Rare spellings so cost nothing in a batch without them."""
        with self._inner() as taken:
            self._give(then())
        with self._inner() as other:
            self._give(otherwise)
        dtypes = [value.dtype for value in otherwise]
        return self.node("If", [flags.any()], dtypes, then_branch=taken, else_branch=other)

    def repeat(
        self,
        times: Any,
        step: Callable[[Value, Value], Value],
        start: Value,
        go_on: Callable[[Value], Value] | None = None,
    ) -> Value:
        """`value = step(turn, value)`, at most `times` times and only while `go_on(value)`."""
        with self._inner() as body:
            turn, going, value = (Value(self, next(self._names), dtype) for dtype in (np.int64, bool, start.dtype))
            body.input.extend([_typed(turn, []), _typed(going, []), _typed(value, None)])
            value = step(turn, value)
            self._give([go_on(value) if go_on else going, value])
        inputs = [self.tensor(times, np.int64), go_on(start) if go_on else self.tensor(True), start]
        return self.node("Loop", inputs, [start.dtype], body=body)[0]

    def include(self, other: onnx.GraphProto, inputs: dict[str, Value], dtype: Any) -> Value:
        """Copy another graph in, with these values as its inputs, and give its output."""
        names = {"": ""} | {name: value.name for name, value in inputs.items()}
        names |= {tensor.name: self.tensor(numpy_helper.to_array(tensor)).name for tensor in other.initializer}
        self._rename(other, names)
        self.scope.node.extend(other.node)
        return Value(self, other.output[0].name, dtype)

    def _rename(self, graph: onnx.GraphProto, names: dict[str, str]) -> None:
        def renamed(name: str) -> str:
            return names[name] if name in names else names.setdefault(name, next(self._names))

        for node in graph.node:
            node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    self._rename(attribute.g, names)
        for end in (*graph.input, *graph.output):
            end.name = renamed(end.name)

    @contextmanager
    def _inner(self) -> Iterator[onnx.GraphProto]:
        outer, self.scope = self.scope, onnx.GraphProto(name=next(self._names))
        yield self.scope
        self.scope = outer

    def _give(self, values: Sequence[Value]) -> None:
        self.scope.output.extend([_typed(value.op("Identity"), None) for value in values])


def _typed(value: Value, shape: list[int] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(value.name, element_type(value.dtype), shape)
