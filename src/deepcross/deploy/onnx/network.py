"""The input layer and the network, traced by torch."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from deepcross.deploy.onnx.graph import OPSET, Value
from deepcross.errors import InputError
from deepcross.model.scorer import Scorer

_INPUTS = ["gathered", "positions"]
_NEARLY_CONSTANT = 1e-3


def logits(scorer: Scorer, gathered: Value, positions: Value) -> Value:
    rows = gathered.rows()
    # A traced reshape cannot work out a width from no rows, so an empty batch gets one.
    padding = rows.equals(0).cast(np.int64) * [0, 0, 1, 0]
    inputs = {name: value.op("Pad", padding) for name, value in zip(_INPUTS, (gathered, positions), strict=True)}
    return gathered.graph.include(_traced(scorer), inputs, np.float32).op("Slice", [0], rows)


def _traced(scorer: Scorer) -> onnx.GraphProto:
    file: Any = io.BytesIO()
    example = torch.zeros(3, scorer.gathered_width), torch.zeros(3, scorer.numbers)
    axes = {name: {0: "batch"} for name in _INPUTS}
    # The tracing exporter is deprecated, but it needs no further package and is many times faster than the other.
    # The faults that it warns of would fail the export's own check.
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), _Respelling():
        try:
            torch.onnx.export(
                scorer, example, file, input_names=_INPUTS, dynamic_axes=axes, opset_version=OPSET, dynamo=False
            )
        except RuntimeError as error:
            raise InputError(f"torch cannot write this network as ONNX: {str(error).splitlines()[0]}") from error
    return onnx.load_from_string(file.getvalue()).graph


class _Respelling(TorchFunctionMode):
    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _RESPELLED.get(function, function)(*args, **kwargs or {})


def _split(x: Tensor, size: Any, dim: int = 0) -> Any:
    """The exporter would take a short last piece to be as long as the others."""
    return x.split_with_sizes([int(piece.shape[dim]) for piece in x.split(size, dim)], dim)


def _batch_norm(x: Tensor, mean: Tensor | None, variance: Tensor | None, **options: Any) -> Tensor:
    """A constant column's rounding errors grow 300-fold in each layer, so there the graph rounds as torch does."""
    if mean is None or variance is None or x.dim() != 2 or variance.min() > _NEARLY_CONSTANT:
        return F.batch_norm(x, mean, variance, **options)
    zeros = torch.zeros(1, len(mean))
    scale = F.batch_norm(zeros + 1, zeros[0], variance, options["weight"], eps=options["eps"])
    shift = F.batch_norm(zeros, mean, variance, **options)
    scale, shift = (torch.tensor(part.tolist(), dtype=torch.float64) for part in (scale, shift))  # Out of the trace.
    return (x.double() * scale + shift).float()


_RESPELLED: dict[Any, Callable[..., Any]] = {
    Tensor.mT.__get__: lambda x: x.transpose(-2, -1),  # type: ignore[attr-defined]
    Tensor.split: _split,
    torch.split: _split,
    F.batch_norm: _batch_norm,
}
