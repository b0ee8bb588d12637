"""A linear layer for a few rows, on the calling thread.

BLAS would pack the weights again in every call, and wake threads that then spin. Here they are packed once, in panels
of 16 outputs, and a block of rows keeps its sums for one panel in vector registers.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

from deepcross.kernels import Floats, kernel

_PANEL = 16
_BLOCK = 12 if "+avx512f" in binding.get_host_cpu_features().flatten() else 6
_TILE = 8 * _BLOCK


def _block(rows: int) -> Callable[..., None]:
    """`out[row : row + rows, panel] = x[row : row + rows] panels[panel]`, with the panel's last row as the bias."""

    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> None:
        x, panels, out = (target.make_array(signature.args[at])(target, builder, arguments[at]) for at in range(3))
        row, panel = arguments[3:]
        number, vector = ir.IntType(64), ir.VectorType(ir.FloatType(), _PANEL)
        depth, width = (builder.extract_value(array.shape, 1) for array in (x, out))
        weights = builder.gep(_vectors(builder, panels.data), [builder.mul(panel, builder.add(depth, number(1)))])
        lines = [builder.add(row, number(line)) for line in range(rows)]
        inputs = [builder.gep(x.data, [builder.mul(line, depth)]) for line in lines]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in lines]
        with cgutils.for_range(builder, depth) as loop:
            weight = builder.load(builder.gep(weights, [loop.index]), align=4)
            for start, total in zip(inputs, sums, strict=True):
                one = builder.insert_element(vector(None), builder.load(builder.gep(start, [loop.index])), number(0))
                spread = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), _PANEL)(None))
                term = builder.fmul(spread, weight, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        bias = builder.load(builder.gep(weights, [depth]), align=4)
        for line, total in zip(lines, sums, strict=True):
            place = builder.gep(_vectors(builder, builder.gep(out.data, [builder.mul(line, width)])), [panel])
            builder.store(builder.fadd(builder.load(total), bias), place, align=4)

    def typed(context: Any, x: Any, panels: Any, out: Any, row: Any, panel: Any) -> Any:
        return numba.void(x, panels, out, numba.int64, numba.int64), generate

    block: Callable[..., None] = intrinsic(typed)
    return block


def _vectors(builder: Any, floats: Any) -> Any:
    return builder.bitcast(floats, ir.VectorType(ir.FloatType(), _PANEL).as_pointer())


_many_rows, _four_rows, _one_row = _block(_BLOCK), _block(4), _block(1)


@kernel
def _multiply(x: Floats, panels: Floats, out: Floats) -> None:
    for tile in range(0, len(x), _TILE):
        stop = min(tile + _TILE, len(x))
        for panel in range(len(panels)):
            row = tile
            while row + _BLOCK <= stop:
                _many_rows(x, panels, out, row, panel)
                row += _BLOCK
            while row + 4 <= stop:
                _four_rows(x, panels, out, row, panel)
                row += 4
            for last in range(row, stop):
                _one_row(x, panels, out, last, panel)


def linear(weight: Floats, bias: Floats) -> Callable[[Floats], Floats]:
    """The function `x weight' + bias`. A row's result does not depend on the rows around it."""
    outputs, depth = weight.shape
    padded = np.pad(np.column_stack([weight, bias]), ((0, -outputs % _PANEL), (0, 0)))
    room = np.empty(padded.size + _PANEL, np.float32)
    aligned = -room.ctypes.data // room.itemsize % _PANEL  # A load that spans two cache lines counts twice.
    panels = room[aligned : aligned + padded.size].reshape(-1, depth + 1, _PANEL)
    panels[:] = padded.reshape(-1, _PANEL, depth + 1).transpose(0, 2, 1)
    width = len(padded)

    def apply(x: Floats) -> Floats:
        if x.shape[1] != depth:
            raise ValueError(f"{x.shape[1]} inputs do not fit weights for {depth}")
        out = np.empty((len(x), width), np.float32)
        _multiply(np.ascontiguousarray(x, np.float32), panels, out)
        return out if width == outputs else out[:, :outputs]

    return apply
