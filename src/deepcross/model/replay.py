"""A module's forward pass, recorded once and replayed on NumPy arrays.

For a few rows, torch spends far longer on its calls than on the arithmetic. The recording keeps only the operations
that depend on the input. The common ones are replayed by `shortcuts`, on the calling thread, and any other by torch.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import getitem, itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from deepcross.kernels import Floats
from deepcross.model.shortcuts import shortcut

_RECORDED_ROWS, _CHECKED_ROWS = 3, (1, 7, 70)
_METADATA = {"shape", "size", "dim", "ndim", "dtype", "device", "__len__", "is_cpu", "is_cuda", "is_floating_point"}


class _Unrecordable(Exception):
    """The module does something that a fixed list of operations cannot repeat."""


class Replay:
    """Has no state between calls, so threads may share it."""

    def __init__(self, inputs: int) -> None:
        self.values: list[Any] = [None] * inputs
        """The inputs, and then the constants and the places of the steps' results."""
        self.steps: list[tuple[Callable[..., Any], Callable[[list[Any]], Any], int]] = []
        self.result = 0

    def __call__(self, *inputs: Floats) -> Floats:
        values = [*inputs, *self.values[len(inputs) :]]
        with np.errstate(all="ignore"):
            for function, arguments, place in self.steps:
                values[place] = function(*arguments(values))
        result: Floats = values[self.result]
        return result

    def constant(self, value: Any) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def step(self, function: Callable[..., Any], places: Sequence[int]) -> int:
        arguments = itemgetter(*places) if len(places) > 1 else itemgetter(slice(places[0], places[0] + 1))
        self.steps.append((function, arguments, self.constant(None)))
        return len(self.values) - 1


class _Recorder(TorchFunctionMode):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self.replay = Replay(len(inputs))
        # Holding each tensor keeps its id from being used again.
        self.live = {id(tensor): (tensor, place) for place, tensor in enumerate(inputs)}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = _tensors([args, list(kwargs.values())])
        before = [tensor._version for tensor in tensors]
        result = function(*args, **kwargs)
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        changed = [tensor for tensor, version in zip(tensors, before, strict=True) if tensor._version != version]
        if not self._is_live(tensors) or name in _METADATA or (args and result is args[0] and not changed):
            return result
        if not _tensors(result) or self._is_live(list(kwargs.values())) or not all(map(self._is_live, changed)):
            raise _Unrecordable(name)
        fixed = not self._is_live(args[1:])
        replayed, kept = shortcut(name, args, kwargs, fixed) or (partial(_in_torch, function, kwargs), args)
        self._keep(result, self.replay.step(replayed, [self._place(argument) for argument in kept]))
        return result

    def _is_live(self, value: Any) -> bool:
        return any(id(tensor) in self.live for tensor in _tensors(value))

    def _place(self, value: Any) -> int:
        if id(value) in self.live:
            return self.live[id(value)][1]
        if self._is_live(value):
            return self.replay.step(_tuple, [self._place(item) for item in value])
        return self.replay.constant(_each(value, Tensor, lambda tensor: tensor.detach().numpy()))

    def _keep(self, result: Any, place: int) -> None:
        if isinstance(result, Tensor):
            self.live[id(result)] = result, place
            return
        for at, item in enumerate(result):
            self._keep(item, self.replay.step(getitem, [place, self.replay.constant(at)]))


def _tuple(*items: Any) -> tuple[Any, ...]:
    return items


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, Tensor) else []


def _each(value: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_each(item, kind, convert) for item in value)
    return convert(value) if isinstance(value, kind) else value


def _in_torch(function: Any, kwargs: dict[str, Any], *args: Any) -> Any:
    result = function(*_each(args, np.ndarray, torch.from_numpy), **kwargs)
    return _each(result, Tensor, lambda tensor: tensor.detach().numpy())


def record(module: Callable[..., Tensor], widths: Sequence[int]) -> Replay | None:
    """The replay of a module in `eval` mode with inputs `[n, width]`, or None if it does not give the same results."""
    random = np.random.default_rng(0)

    def inputs(rows: int) -> list[Floats]:
        return [random.normal(0, 0.3, (rows, width)).astype(np.float32) for width in widths]

    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        try:
            tensors = [torch.from_numpy(array) for array in inputs(_RECORDED_ROWS)]
            recorder = _Recorder(tensors)
            with recorder:
                result = module(*tensors)
            replay = recorder.replay
            replay.result = recorder.live[id(result)][1]
            # Batch norm magnifies rounding in an input that is always zero. Noise there would hide that.
            for arrays in [*map(inputs, _CHECKED_ROWS), [array * 0 for array in inputs(1)]]:
                expected, found = module(*map(torch.tensor, arrays)).numpy(), replay(*arrays)
                tolerance = 1e-5 * max(np.abs(expected).max(), 1)
                if found.shape != expected.shape or not np.abs(found - expected).max() <= tolerance:
                    return None
        except Exception:  # Whatever a module of the user's does, it can still run as it is.
            return None
    return replay
