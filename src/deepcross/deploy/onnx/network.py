"""The input layer and the network, traced by torch."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from torch.overrides import TorchFunctionMode

from deepcross.deploy.onnx.graph import OPSET, Value
from deepcross.errors import InputError
from deepcross.model.scorer import Scorer

_INPUTS = ["gathered", "positions"]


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
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), _Exportable():
        try:
            torch.onnx.export(
                scorer, example, file, input_names=_INPUTS, dynamic_axes=axes, opset_version=OPSET, dynamo=False
            )
        except RuntimeError as error:
            raise InputError(f"torch cannot write this network as ONNX: {str(error).splitlines()[0]}") from error
    return onnx.load_from_string(file.getvalue()).graph


class _Exportable(TorchFunctionMode):
    """Respells two operations: the exporter lacks `mT`, and takes `split`'s last piece to be as long as the rest."""

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function == torch.Tensor.mT.__get__:  # type: ignore[attr-defined]
            return args[0].transpose(-2, -1)
        result = function(*args, **kwargs or {})
        if function not in (torch.split, torch.Tensor.split):
            return result
        dim = args[2] if len(args) > 2 else (kwargs or {}).get("dim", 0)
        return args[0].split_with_sizes([int(piece.shape[dim]) for piece in result], dim)
