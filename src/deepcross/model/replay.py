"""A module's forward pass, recorded once as a `Program`.

For a few rows, torch spends far longer on its calls than on the arithmetic. The recording follows one row, and keeps
only the operations that depend on it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from deepcross.kernels import Floats, Longs
from deepcross.model.program import ADD, MULTIPLY, NORMALISE, SOFTMAX, TANH, Builder, Program, run

_CHECKED_ROWS = (1, 7, 70)
_METADATA = {"shape", "size", "dim", "ndim", "dtype", "device", "__len__", "is_cpu", "is_cuda", "is_floating_point"}
_REARRANGING = {"cat", "stack", "split", "split_with_sizes", "chunk", "__getitem__", "gather", "expand_as", "transpose"}
_REARRANGING |= {"flatten", "unflatten", "reshape", "view", "squeeze", "unsqueeze", "contiguous"}


class _Unrecordable(Exception):
    """The module does something that no step repeats."""


def _is_live(value: Any) -> bool:
    """Whether it holds places in the line, rather than constants."""
    return isinstance(value, np.ndarray) and value.dtype == np.int64


def _require(usual: bool) -> None:
    if not usual:
        raise _Unrecordable


def _add(build: Builder, x: Any, y: Any) -> Longs:
    x, y = (x, y) if _is_live(x) else (y, x)
    return build.step(ADD, *np.broadcast_arrays(x, y)) if _is_live(y) else build.scale(x, shift=y)


def _multiply(build: Builder, x: Any, y: Any) -> Longs:
    x, y = (x, y) if _is_live(x) else (y, x)
    return build.step(MULTIPLY, *np.broadcast_arrays(x, y)) if _is_live(y) else build.scale(x, y)


def _linear(build: Builder, x: Longs, weight: Any, bias: Any = None) -> Longs:
    _require(x.size == weight.shape[1])
    return build.linear(x, weight, 0 if bias is None else bias)


def _bmm(build: Builder, x: Longs, matrices: Any) -> Longs:
    return _linear(build, x, torch.block_diag(*torch.from_numpy(matrices)).numpy().T)


def _sum(build: Builder, x: Longs, dim: int, keepdim: bool = False) -> Longs:
    terms = x.shape[dim]
    return build.linear(np.moveaxis(x, dim, -1), np.eye(x.size // terms).repeat(terms, 1))


def _batch_norm(build: Builder, x: Longs, mean: Any, variance: Any, **options: Any) -> Longs:
    """With the scale and shift rounded as torch does, since a tiny variance magnifies any difference."""
    options = {name: torch.from_numpy(v) if isinstance(v, np.ndarray) else v for name, v in options.items()}
    mean, variance = torch.from_numpy(mean), torch.from_numpy(variance)
    shift = F.batch_norm(torch.zeros(x.shape), mean, variance, **options)
    options["bias"] = None
    return build.scale(x, F.batch_norm(torch.ones(x.shape), mean * 0, variance, **options).numpy(), shift.numpy())


_ON_ANY: dict[str, Callable[..., Longs]] = {
    "add": _add,
    "mul": _multiply,
    "addcmul": lambda build, base, x, y: _add(build, base, _multiply(build, x, y)),
    "lerp": lambda build, x, y, share: _add(build, _multiply(build, x, 1 - float(share)), _multiply(build, y, share)),
}
_ON_THE_FIRST: dict[str, Callable[..., Longs]] = {
    "linear": _linear,
    "bmm": _bmm,
    "sum": _sum,
    "batch_norm": _batch_norm,
    "layer_norm": lambda build, x, shape, weight, bias, eps: build.scale(
        build.step(NORMALISE, x, constants=[eps]), weight, bias
    ),
    "relu": lambda build, x, inplace=False: build.relu(x),
    "tanh": lambda build, x: build.step(TANH, x),
    "sigmoid": lambda build, x: build.scale(build.step(TANH, build.scale(x, 0.5)), 0.5, 0.5),
    "softmax": lambda build, x, dim: build.step(SOFTMAX, x),
}


class _Recorder(TorchFunctionMode):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        widths = [tensor.shape[1] for tensor in inputs]
        self.build = Builder(sum(widths))
        places = torch.arange(sum(widths))[None].split(widths, 1)
        self.live = {id(tensor): (tensor, own) for tensor, own in zip(inputs, places, strict=True)}
        """Each tensor that depends on the input, and its places. Holding it keeps its id from being used again."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = _tensors([args, list(kwargs.values())])
        before = [tensor._version for tensor in tensors]
        result = function(*args, **kwargs)
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        changed = [tensor for tensor, version in zip(tensors, before, strict=True) if tensor._version != version]
        live = [id(tensor) in self.live for tensor in tensors]
        if not any(live) or name in _METADATA or (args and result is args[0] and not changed):
            return result
        if name in _REARRANGING:
            _require(all(live) if name in ("cat", "stack") else name == "expand_as" or not any(live[1:]))
            if live[0]:
                moved = function(*_each(args, self._places), **kwargs)
                self.live |= {id(t): (t, own) for t, own in zip(_tensors(result), _tensors(moved), strict=True)}
            return result
        operations = _ON_ANY if any(live[1:]) else _ON_ANY | _ON_THE_FIRST
        each = partial(_each, convert=self._operand)
        made = operations[name.rstrip("_")](self.build, *each(args), **{k: each(v) for k, v in kwargs.items()})
        places = torch.from_numpy(made).reshape(result.shape)
        if changed:  # Its views then move too.
            self.live[id(result)][1].copy_(places)
        else:
            self.live[id(result)] = result, places
        return result

    def _places(self, tensor: Tensor) -> Tensor:
        return self.live[id(tensor)][1] if id(tensor) in self.live else tensor

    def _operand(self, tensor: Tensor) -> Any:
        return (self._places(tensor) if id(tensor) in self.live else tensor.detach().float()).numpy()


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, Tensor) else []


def _each(value: Any, convert: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_each(item, convert) for item in value)
    return convert(value) if isinstance(value, Tensor) else value


def replay(program: Program, *inputs: Floats) -> Floats:
    joined = np.hstack(inputs)
    work = np.pad(joined, ((0, 0), (0, program.width - joined.shape[1])))
    run(program.steps, program.numbers, work)
    return work[:, program.result : program.result + program.outputs]


def record(module: Callable[..., Tensor], widths: Sequence[int]) -> Program | None:
    """The program of a module in `eval` mode with inputs `[n, width]`, or None if none gives the same results."""
    random = np.random.default_rng(0)

    def inputs(rows: int) -> list[Floats]:
        return [random.normal(0, 0.3, (rows, width)).astype(np.float32) for width in widths]

    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        try:
            tensors = [torch.from_numpy(array) for array in inputs(1)]
            recorder = _Recorder(tensors)
            with recorder:
                result = module(*tensors)
            program = recorder.build.program(recorder.live[id(result)][1].numpy())
            # Batch norm magnifies rounding in an input that is always zero. Noise there would hide that.
            for arrays in [*map(inputs, _CHECKED_ROWS), [array * 0 for array in inputs(1)]]:
                expected, found = module(*map(torch.tensor, arrays)).numpy(), replay(program, *arrays)
                tolerance = 1e-5 * max(np.abs(expected).max(), 1)
                if found.shape != expected.shape or not np.abs(found - expected).max() <= tolerance:
                    return None
        except Exception:  # Whatever a module of the user's does, it can still run as it is.
            return None
    return program
