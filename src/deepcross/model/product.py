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

from deepcross.kernels import Doubles, Floats, inline

PANEL, _FEW = 16, 4
_BLOCK = 12 if "+avx512f" in binding.get_host_cpu_features().flatten() else 6


def _block(rows: int, panels: int) -> Callable[..., None]:
    """The outputs of so many panels for so many rows. The arguments are those of `multiply`, and the first row."""

    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> None:
        work, numbers = (target.make_array(signature.args[at])(target, builder, arguments[at]) for at in range(2))
        start, source, depth, out, floor, row = arguments[2:]
        number, vector = ir.IntType(64), ir.VectorType(ir.FloatType(), PANEL)

        def spread(value: Any) -> Any:
            one = builder.insert_element(vector(None), value, number(0))
            return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), PANEL)(None))

        def vectors(floats: Any, first: Any, at: Any) -> Any:
            return builder.gep(builder.bitcast(builder.gep(floats, [first]), vector.as_pointer()), [at])

        def weights(panel: int, at: Any) -> Any:
            before = builder.mul(number(panel), builder.add(depth, number(1)))
            return builder.load(vectors(numbers.data, start, builder.add(before, at)), align=4)

        width = builder.extract_value(work.shape, 1)
        lines = [builder.gep(work.data, [builder.mul(builder.add(row, number(at)), width)]) for at in range(rows)]
        sums = [(x, panel, cgutils.alloca_once_value(builder, vector(None))) for x in lines for panel in range(panels)]
        with cgutils.for_range(builder, depth) as loop:
            loaded = [weights(panel, loop.index) for panel in range(panels)]
            for line, panel, total in sums:
                value = builder.load(builder.gep(builder.gep(line, [source]), [loop.index]))
                term = builder.fmul(spread(value), loaded[panel], flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for line, panel, total in sums:
            result = builder.fadd(builder.load(total), weights(panel, depth))
            result = builder.select(builder.fcmp_ordered("<", result, spread(floor)), spread(floor), result)
            builder.store(result, vectors(line, out, number(panel)), align=4)

    def typed(context: Any, work: Any, numbers: Any, start: Any, x: Any, n: Any, out: Any, floor: Any, row: Any) -> Any:
        return numba.void(work, numbers, *[numba.int64] * 4, numba.float32, numba.int64), generate

    block: Callable[..., None] = intrinsic(typed)
    return block


_many_rows, _four_rows, _one_row, _one_wide_row = _block(_BLOCK, 1), _block(4, 1), _block(1, 1), _block(1, 4)


@inline
def multiply(
    work: Floats, numbers: Floats, start: int, source: int, depth: int, out: int, outputs: int, floor: Any
) -> None:
    """In each row of `work`, `max(x weight' + bias, floor)` of `depth` columns from `source`, to columns from `out`.

    `numbers` holds the `packed` layer from `start`. A row's result does not depend on the rows around it.
    """
    done, whole = 0, _in_panels(outputs)
    while len(work) == 1 and done + 4 * PANEL <= whole:  # One panel's sums would wait for each other.
        _one_wide_row(work, numbers, start + done * (depth + 1), source, depth, out + done, floor, 0)
        done += 4 * PANEL
    for column in range(done, whole, PANEL):
        row, panel = 0, start + column * (depth + 1)
        while row + _BLOCK <= len(work):
            _many_rows(work, numbers, panel, source, depth, out + column, floor, row)
            row += _BLOCK
        while row + 4 <= len(work):
            _four_rows(work, numbers, panel, source, depth, out + column, floor, row)
            row += 4
        for last in range(row, len(work)):
            _one_row(work, numbers, panel, source, depth, out + column, floor, last)
    for column in range(whole, outputs):
        x, weights = np.uint64(source), np.uint64(start + column * (depth + 1))
        for row in range(len(work)):
            total = numbers[weights + np.uint64(depth)]
            for k in range(np.uint64(depth)):
                total += work[row, x + k] * numbers[weights + k]
            work[row, out + column] = floor if total < floor else total


@inline
def _in_panels(outputs: int) -> int:
    """The outputs that panels cover. A few more do not repay another, and are summed one by one."""
    return (outputs + PANEL - 1 - _FEW) // PANEL * PANEL


def packed(layer: Doubles) -> Doubles:
    """`[outputs, depth + 1]`, with the bias last, as panels."""
    whole = _in_panels(len(layer))
    panels = np.pad(layer, ((0, PANEL), (0, 0)))[:whole].reshape(-1, PANEL, layer.shape[1])
    return np.append(panels.transpose(0, 2, 1), layer[whole:])
