"""A model as an ONNX file, with its large constants beside it if protobuf cannot hold them."""

import hashlib
import re
from pathlib import Path

import msgspec
import numpy as np
import onnx
from onnx import helper, numpy_helper

import deepcross
from deepcross.deploy.onnx.encoding import Encoding
from deepcross.deploy.onnx.graph import Graph, element_type
from deepcross.deploy.onnx.inputs import OUTPUT, Layout
from deepcross.deploy.onnx.scoring import probabilities
from deepcross.errors import InputError
from deepcross.model.model import Model

INLINE_BYTES = 2**31 - 2**26
"""What the tables and constants may take of protobuf's 2 GiB. The rest is for the nodes."""
_SMALL = 1024
_ALIGNMENT = 2**16  # Lets a runtime map the tensors into memory, on Windows too.


def write(model: Model, layout: Layout, path: Path) -> Path | None:
    """Returns the file of external data, if there is one."""
    graph = _build(model, layout)
    external = graph.tables_size + sum(array.nbytes for array in graph.arrays.values()) > INLINE_BYTES
    large = {name: a for name, a in graph.arrays.items() if external and a.nbytes > _SMALL and a.dtype != object}
    constants = graph.model.graph.initializer
    constants.extend(numpy_helper.from_array(a, name) for name, a in graph.arrays.items() if name not in large)
    data = _write_external(large, graph.model.graph, path) if large else None
    path.write_bytes(graph.model.SerializeToString())
    return data


def data_files(path: Path) -> list[Path]:
    """The external data that exports to `path` have written."""
    pattern = re.escape(path.name) + r"\.[0-9a-f]{16}\.data"
    return [file for file in path.parent.iterdir() if re.fullmatch(pattern, file.name)]


def _build(model: Model, layout: Layout) -> Graph:
    graph = Graph({port.name for port in layout.ports})
    encoding = Encoding(graph, layout, model.settings.reading.date_order)
    if graph.tables_size > INLINE_BYTES:
        raise InputError(
            f"The vocabularies take {graph.tables_size / 1e6:,.0f} MB. ONNX keeps strings inside the file, which has "
            f"room for {INLINE_BYTES / 1e6:,.0f} MB. Train with a lower --max-tracked, or --hash the largest columns."
        )
    result = probabilities(model, encoding, INLINE_BYTES)
    onnx_graph, classes = graph.model.graph, list(model.classes)
    onnx_graph.node.append(helper.make_node("Identity", [result.name], [OUTPUT]))
    for port in layout.ports:
        onnx_graph.input.append(helper.make_tensor_value_info(port.name, element_type(port.dtype), port.shape))
    shape: list[str | int] = ["batch", len(classes)] if len(classes) > 2 else ["batch"]
    onnx_graph.output.append(helper.make_tensor_value_info(OUTPUT, element_type(np.float32), shape))
    _prune(graph)
    graph.model.producer_name, graph.model.producer_version = "deepcross", deepcross.__version__
    described = {"deepcross.inputs": layout.ports, "deepcross.classes": classes}
    helper.set_model_props(graph.model, {key: msgspec.json.encode(value).decode() for key, value in described.items()})
    return graph


def _prune(graph: Graph) -> None:
    """Drop what the output does not depend on. A runtime would compute it, or warn of it."""
    needed: set[str] = set()

    def prune(scope: onnx.GraphProto) -> None:
        needed.update(output.name for output in scope.output)
        for at in reversed(range(len(scope.node))):
            node = scope.node[at]
            if needed.isdisjoint(node.output):
                del scope.node[at]
                continue
            needed.update(node.input)
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    prune(attribute.g)

    prune(graph.model.graph)
    graph.arrays = {name: array for name, array in graph.arrays.items() if name in needed}


def _write_external(arrays: dict[str, np.ndarray], graph: onnx.GraphProto, path: Path) -> Path:
    """The file is named by its content, so an older export's data stays whole until its graph is replaced."""
    digest, offsets = hashlib.sha256(), []
    with path.open("wb") as file:
        for array in arrays.values():
            offsets.append(file.seek(-file.tell() % _ALIGNMENT, 1))
            content = np.ascontiguousarray(array).data
            file.write(content)
            digest.update(content)
    data = path.rename(path.with_name(f"{path.name}.{digest.hexdigest()[:16]}.data"))
    for (name, array), offset in zip(arrays.items(), offsets, strict=True):
        tensor = graph.initializer.add(name=name, dims=array.shape, data_type=element_type(array.dtype))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": data.name, "offset": offset, "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
    return data
