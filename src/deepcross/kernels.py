"""What the Numba kernels share: how they are compiled, a prefetch, arrays by address, and an integer hash."""

import os
import stat
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, register_jitable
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
    return _compiled(function, {"reassoc", "contract", "arcp", "nsz"})


def exact_kernel(function: Function) -> Function:
    """A kernel that rounds every operation as it is written."""
    return _compiled(function, False)


def _compiled(function: Function, fastmath: set[str] | bool) -> Function:
    options = {"nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy", "fastmath": fastmath}
    with suppress(RuntimeError):  # None of Numba's own folders may be writable.
        return cast(Function, numba.njit(cache=True, **options)(function))
    given = numba.config.CACHE_DIR
    try:
        numba.config.CACHE_DIR = str(_private_folder())
        return cast(Function, numba.njit(cache=True, **options)(function))
    except (OSError, RuntimeError):  # Compile in every process.
        return cast(Function, numba.njit(**options)(function))
    finally:
        numba.config.CACHE_DIR = given


def _private_folder() -> Path:
    """In the temporary folder. A cache is code, so no other user may be able to fill it or to swap it."""
    if os.name != "posix":
        raise PermissionError("the owner cannot be checked")
    folder = Path(tempfile.gettempdir(), f"deepcross-kernels-{os.geteuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    own, parent = folder.lstat(), folder.parent.stat()
    is_fixed = parent.st_uid in (0, os.geteuid()) and (parent.st_mode & stat.S_ISVTX or not parent.st_mode & 0o022)
    if not (is_fixed and stat.S_ISDIR(own.st_mode) and own.st_uid == os.geteuid() and not own.st_mode & 0o077):
        raise PermissionError(f"{folder} is not private")
    return folder


def inline(function: Function) -> Function:
    """A part of a kernel. LLVM inlines it, since Numba would count references to its arrays in the inner loop."""
    return cast(Function, register_jitable(forceinline=True, error_model="numpy")(function))


def checked(array: Any, dtype: Any, dimensions: int = 1) -> NDArray[Any]:
    """A stored array, if it is of the type that the kernels take."""
    if not isinstance(array, np.ndarray) or array.dtype != dtype or array.ndim != dimensions:
        raise ValueError(f"an array should be {np.dtype(dtype)} in {dimensions} dimensions")
    return array


def finite(values: Any) -> bool:
    """Whether all are within float32's range. It makes no copy of a large array."""
    return bool(np.min(values, initial=0) > -1e38 and np.max(values, initial=0) < 1e38)


def formula(function: Function) -> Function:
    """A function that NumPy runs on arrays, and a kernel on single values."""
    return cast(Function, register_jitable(function))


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


class Addresses:
    """Lets one call of a kernel reach any number of arrays, uncopied. They live as long as this does."""

    def __init__(self, groups: Iterable[Iterable[NDArray[Any]]], size: int) -> None:
        self._groups = [[np.ascontiguousarray(array) for array in group] for group in groups]
        places = [[(array.ctypes.data, array.size) for array in group] for group in self._groups]
        self.table: Longs = np.array(places, np.int64).reshape(len(places), size, 2)
        """`[groups, size, 2]`: the places to give to `array_at`."""


def _pointer(context: Any, address: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], ir.IntType(8).as_pointer())

    return numba.types.voidptr(numba.int64), generate


_as_pointer = intrinsic(_pointer)


@inline
def array_at(places: Longs, which: int, dtype: Any) -> Any:
    """An array of one group of `Addresses`, flattened."""
    return numba.carray(_as_pointer(places[which, 0]), places[which, 1], dtype)


@inline
def mix(key: Any) -> Any:
    """SplitMix64's finaliser. Stored models depend on it through hashed columns, so it must not change."""
    x = np.uint64(key)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(x ^ (x >> np.uint64(31)))
