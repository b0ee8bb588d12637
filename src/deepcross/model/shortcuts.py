"""Torch's common operations in NumPy and Numba, for `replay`. None of them starts a thread."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from operator import getitem, itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from deepcross.kernels import Floats, kernel
from deepcross.model.product import linear

Step = tuple[Callable[..., Any], Sequence[Any]]
"""A function on arrays, and its arguments: tensors of the call, or constants."""

_ZERO, _HALF = np.array(0, np.float32), np.array(0.5, np.float32)


def shortcut(name: str, args: Sequence[Any], kwargs: dict[str, Any], fixed: bool) -> Step | None:
    """The step that repeats this call, if there is one. With `fixed`, only the first argument depends on the input."""
    if not (make := _ANY.get(name) or (_FIXED.get(name) if fixed else None)):
        return None
    try:
        return make(*args, **kwargs)
    except TypeError:  # Arguments that the shortcut does not have.
        return None


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Step | None:
    if x.ndim != 2 or weight.ndim != 2 or weight.dtype != torch.float32:
        return None
    shift = weight.new_zeros(len(weight)) if bias is None else bias
    return linear(weight.detach().numpy(), shift.detach().numpy()), (x,)


def _batch_norm(x: Tensor, mean: Tensor, variance: Tensor, **options: Any) -> Step | None:
    if x.ndim != 2 or options.get("training"):
        return None
    weight = options.get("weight")
    scale = 1 / (variance + options.get("eps", 1e-5)).sqrt() * (1 if weight is None else weight)
    return _scaled, (x, scale, F.batch_norm(torch.zeros_like(x), mean, variance, **options)[0])


def _scaled(x: Floats, scale: Floats, shift: Floats) -> Floats:
    out = np.array(x, order="C")
    _scale_and_shift(out, scale, shift)
    return out


@kernel
def _scale_and_shift(x: Floats, scale: Floats, shift: Floats) -> None:
    """With one rounding, as in torch."""
    for row in range(len(x)):
        for k in range(min(x.shape[1], len(scale))):
            x[row, k] = x[row, k] * scale[k] + shift[k]


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Step | None:
    def normalise(x: Floats, weight: Floats, bias: Floats) -> Floats:
        centred = x - x.sum(1, keepdims=True) / x.shape[1]
        variance = (centred * centred).sum(1, keepdims=True) / x.shape[1]
        return _scaled(centred / np.sqrt(variance + eps), weight, bias)

    usual = x.ndim == 2 and len(shape) == 1 and weight is not None and bias is not None
    return (normalise, (x, weight, bias)) if usual else None


def _gather(x: Tensor, dim: int, index: Tensor) -> Step | None:
    """Of the same columns in every row."""
    usual = x.ndim == 2 and dim == 1 and not index.stride(0)
    return (lambda x, index: x.take(index[0], 1), (x, index)) if usual else None


def _split(x: Tensor, sizes: int | Sequence[int], dim: int = 0) -> Step | None:
    if isinstance(sizes, int):
        sizes = [len(part) for part in x.movedim(dim, 0).split(sizes)]
    before = (slice(None),) * (dim % x.ndim)
    parts = [(*before, slice(*bounds)) for bounds in pairwise(accumulate(sizes, initial=0))]
    return (itemgetter(*parts), (x,)) if before and len(parts) > 1 else None


def _reshape(x: Tensor, shape: Sequence[int]) -> Step:
    """To a shape whose first axis is the rows."""
    return np.ndarray.reshape, (x, (-1, *shape[1:]))


def _sigmoid(x: Floats, out: Floats | None = None) -> Floats:
    return np.asarray(np.add(np.tanh(x * _HALF) * _HALF, _HALF, out=out))


def _softmax(x: Floats, axis: int) -> Floats:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def _arithmetic(function: np.ufunc, in_place: bool = False) -> Callable[..., Step]:
    return lambda x, y: (function, (x, y, x) if in_place else (x, y))


def _relu(x: Tensor, inplace: bool = False) -> Step:
    return (lambda x: np.maximum(x, _ZERO, out=x), (x,)) if inplace else (np.maximum, (x, _ZERO))


_ANY: dict[str, Callable[..., Step | None]] = {
    "add": _arithmetic(np.add),
    "add_": _arithmetic(np.add, in_place=True),
    "mul": _arithmetic(np.multiply),
    "addcmul": lambda base, x, y: (lambda base, x, y: base + x * y, (base, x, y)),
    "lerp": lambda x, y, share: (lambda x, y, share: x + share * (y - x), (x, y, share)),
    "expand_as": lambda x, other: (lambda x, other: np.broadcast_to(x, other.shape), (x, other)),
    "gather": _gather,
    "bmm": lambda x, y: (np.matmul, (x, y)),
}
_FIXED: dict[str, Callable[..., Step | None]] = {
    "linear": _linear,
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "relu": _relu,
    "relu_": partial(_relu, inplace=True),
    "tanh_": lambda x: (np.tanh, (x, x)),
    "sigmoid_": lambda x: (_sigmoid, (x, x)),
    "softmax": lambda x, dim: (_softmax, (x, dim)),
    "sum": lambda x, dim, keepdim=False: (np.add.reduce, (x, dim, None, None, keepdim)),
    "cat": lambda tensors, dim=0: (np.concatenate, (tensors, dim)),
    "split": _split,
    "split_with_sizes": _split,
    "chunk": lambda x, chunks, dim=0: _split(x, -(-x.shape[dim] // chunks), dim),
    "__getitem__": lambda x, index: (getitem, (x, index)),
    "transpose": lambda x, one, other: (np.ndarray.swapaxes, (x, one, other)),
    "flatten": lambda x, *dims: _reshape(x, x.flatten(*dims).shape),
    "unflatten": lambda x, dim, sizes: _reshape(x, x.unflatten(dim, sizes).shape),
}
