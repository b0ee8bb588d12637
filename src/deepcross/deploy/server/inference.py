"""The Open Inference Protocol (KServe V2) over REST, with Triton's extension for binary tensors."""

import math
from functools import partial
from typing import Annotated, Any

import msgspec
import numpy as np

from deepcross import __version__
from deepcross.data.roles import Role
from deepcross.deploy.server.http import JSON, Headers, Refusal, Reply, decode, encode
from deepcross.deploy.server.options import Options
from deepcross.deploy.server.rows import Job, check_count, scalar
from deepcross.deploy.server.served import Contract
from deepcross.kernels import Doubles

SERVER = {"name": "deepcross", "version": __version__, "extensions": ["binary_tensor_data"]}
_OUTPUT = "probability"
_JSON_LENGTH = b"inference-header-content-length"
_NUMERIC = {
    "BOOL": "?",
    **{f"INT{bits}": f"<i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": f"<u{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
}
_Size = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


class _Parameters(msgspec.Struct, frozen=True):
    binary_data_size: _Size | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False
    classification: int = 0


class _Output(msgspec.Struct, kw_only=True):
    name: str
    parameters: _Parameters | None = None


class _Input(_Output, kw_only=True):
    shape: Annotated[list[_Size], msgspec.Meta(min_length=1, max_length=2)]
    datatype: str
    data: list[Any] | None = None


class _Request(msgspec.Struct):
    inputs: Annotated[list[_Input], msgspec.Meta(min_length=1)]
    outputs: list[_Output] | None = None
    id: str | None = None
    parameters: _Parameters | None = None


class InferenceRoutes:
    """Each column is an input of its own, with the rows along the first axis."""

    def __init__(self, name: str, contract: Contract, options: Options) -> None:
        self._name, self._contract, self._options = name, contract, options

    def metadata(self) -> dict[str, Any]:
        classes = [len(self._contract.classes)] if self._contract.several_classes else []
        return {
            "name": self._name,
            "versions": [self._contract.version],
            "platform": "deepcross",
            "inputs": [_describe(role) for role in self._contract.roles.values()],
            "outputs": [{"name": _OUTPUT, "datatype": "FP32", "shape": [-1, *classes]}],
        }

    def infer(self, body: bytes, headers: Headers) -> Job:
        length = headers.get(_JSON_LENGTH, b"%d" % len(body))
        if not length.isdigit() or len(length) > 18 or int(length) > len(body):
            raise Refusal(400, "Inference-Header-Content-Length must be the number of bytes of JSON in the body.")
        request, rest = decode(body[: int(length)], _Request), memoryview(body)[int(length) :]
        count = request.inputs[0].shape[0]
        check_count(count, self._options)
        columns: dict[str, list[Any]] = {}
        for tensor in request.inputs:
            size = tensor.parameters.binary_data_size if tensor.parameters else None
            try:
                if tensor.name in columns:
                    raise ValueError("it is given twice.")
                if tensor.shape[0] != count:
                    raise ValueError(f"it has {tensor.shape[0]} rows, and the first input has {count}.")
                if size is not None and size > len(rest):
                    raise ValueError("binary_data_size goes past the end of the body.")
                columns[tensor.name] = _cells(tensor, None if size is None else rest[:size])
            except ValueError as error:
                raise Refusal(400, f"Input {tensor.name!r}: {error}") from None
            rest = rest[size:] if size else rest
        if len(rest):
            raise Refusal(400, f"{len(rest):,} bytes at the end of the body belong to no input.")
        rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
        return Job(rows, None, partial(self._render, request.id, _wants_binary(request)))

    def _render(self, identifier: str | None, binary: bool, probability: Doubles) -> Reply:
        values = probability.astype(_NUMERIC["FP32"])
        output: dict[str, Any] = {"name": _OUTPUT, "datatype": "FP32", "shape": values.shape}
        output |= {"parameters": {"binary_data_size": values.nbytes}} if binary else {"data": values.ravel().tolist()}
        response = {"model_name": self._name, "model_version": self._contract.version, "outputs": [output]}
        text = encode(response if identifier is None else {"id": identifier, **response})
        if not binary:
            return text, JSON
        headers = (b"content-type", b"application/octet-stream"), (_JSON_LENGTH, b"%d" % len(text))
        return text + values.tobytes(), headers


def _describe(role: Role) -> dict[str, Any]:
    datatype = {"number": "FP64", "vector": "FP32"}.get(role.kind, "BYTES")
    return {"name": role.column, "datatype": datatype, "shape": [-1, role.width] if role.kind == "vector" else [-1]}


def _wants_binary(request: _Request) -> bool:
    binary = bool(request.parameters and request.parameters.binary_data_output)
    for output in request.outputs or ():
        wish = output.parameters or _Parameters()
        if output.name != _OUTPUT or wish.classification:
            raise Refusal(400, f"The only output is {_OUTPUT!r}, without the classification extension.")
        binary = binary if wish.binary_data is None else wish.binary_data
    return binary


def _cells(tensor: _Input, raw: memoryview | None) -> list[Any]:
    """A cell for each row: a value, or with a second axis of more than one a list."""
    if tensor.datatype != "BYTES" and tensor.datatype not in _NUMERIC:
        raise ValueError(f"the datatype must be one of BYTES, {', '.join(_NUMERIC)}.")
    values: list[Any]
    if raw is not None:
        values = _strings(raw) if tensor.datatype == "BYTES" else _numbers(raw, tensor.datatype)
    elif tensor.data is not None:
        values = [value for part in tensor.data for value in (part if isinstance(part, list) else [part])]
    else:
        raise ValueError("it has neither data nor binary_data_size.")
    width = math.prod(tensor.shape[1:])
    if not width or len(values) != tensor.shape[0] * width:
        raise ValueError(f"{len(values)} values do not make rows of the shape {tensor.shape}.")
    for at, value in enumerate(values):
        try:
            values[at] = scalar(value)
        except ValueError as error:
            raise ValueError(f"row {at // width + 1}: {error}") from None
    return values if width == 1 else [values[start : start + width] for start in range(0, len(values), width)]


def _strings(raw: memoryview) -> list[bytes]:
    """Each is preceded by its length in four bytes."""
    strings, end = [], 0
    while end < len(raw):
        start = end + 4
        end = start + int.from_bytes(raw[end:start], "little")
        strings.append(bytes(raw[start:end]))
    if end > len(raw):
        raise ValueError(f"string {len(strings)} goes past binary_data_size.")
    return strings


def _numbers(raw: memoryview, datatype: str) -> list[Any]:
    values = np.frombuffer(raw, _NUMERIC[datatype])
    if datatype == "FP32":  # A number may be a category too, so 0.1 must not become 0.10000000149.
        with np.errstate(invalid="ignore"):
            values = np.where(values == np.trunc(values), values, values.astype(str).astype(np.float64))
    return list(values.tolist())
