"""What the Numba kernels share: how they are compiled, a prefetch, and an integer hash."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Codes = NDArray[np.int32]
Longs = NDArray[np.int64]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Mask = NDArray[np.bool_]

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a serial loop that releases the GIL. Numba's own thread pools break under fork or threads."""
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp", "nsz"}}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No folder is writable, so compile in every process.
        return cast(Function, numba.njit(**options)(function))


def inline(function: Function) -> Function:
    """A part of a kernel."""
    return cast(Function, numba.njit(inline="always")(function))


def _prefetch(context: Any, array: Any, index: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = target.make_array(signature.args[0])(target, builder, arguments[0]).data
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [address, word(0), word(3), word(1)])

    return numba.void(array, numba.int64), generate


# Starts loading element `index` of a contiguous array. Random access to a large table waits on memory,
# and asking a few rows ahead overlaps those waits.
prefetch: Callable[[NDArray[Any], Any], None] = intrinsic(_prefetch)
AHEAD = 12


@inline
def mix(key: Any) -> Any:
    """SplitMix64's finaliser. Stored models depend on it through hashed columns, so it must not change."""
    x = np.uint64(key)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(x ^ (x >> np.uint64(31)))
