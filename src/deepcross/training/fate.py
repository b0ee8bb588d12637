"""Each row's random draws. They depend on the seed, the file and the row alone, never on how rows are batched."""

import numpy as np

from deepcross.data.batch import Batch
from deepcross.kernels import Doubles, Longs, kernel, mix

FOLDS = 5
_BITS = 26


def fates(batch: Batch, seed: int) -> Longs:
    return _fates(seed, batch.file, batch.start, len(batch))


@kernel
def _fates(seed: int, file: int, start: int, rows: int) -> Longs:
    base = mix(mix(seed + 1) + file)
    out = np.empty(rows, np.int64)
    for row in range(rows):
        out[row] = mix(base + start + row)
    return out


def fold(fate: Longs) -> Longs:
    return ((fate >> 2 * _BITS & 0xFFF) * FOLDS) >> 12


def holdout_draw(fate: Longs) -> Doubles:
    """Uniform in [0, 1)."""
    return (fate & (1 << _BITS) - 1) / (1 << _BITS)


def sample_draw(fate: Longs) -> Doubles:
    """Uniform in [0, 1), and independent of the other draws."""
    return holdout_draw(fate >> _BITS)


def hiding_draw(fate: Longs) -> Doubles:
    """Uniform in [0, 1). It takes the last bits of the sample's draw, which have no say in any choice by that one."""
    return (fate >> _BITS & 0xFF) / 0x100
