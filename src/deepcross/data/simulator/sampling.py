"""What the simulated logs share: skewed draws, and a fixed world read from a hash.

A hash needs no table for a column of ten million ids, and depends on neither the seed nor NumPy's generators.
"""

import zlib
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]


def zipf(rng: np.random.Generator, rows: int, values: int, exponent: float) -> Ints:
    """Ranks in [0, values) whose frequency falls like (rank + 1) ** -exponent. The exponent cannot be 1."""
    power = 1 - exponent
    ranks: Floats = (1 + rng.random(rows) * ((values + 1) ** power - 1)) ** (1 / power)
    return (ranks - 1).clip(max=values - 1).astype(np.int64)


def scramble(name: str, keys: Ints) -> NDArray[np.uint32]:
    """A different permutation of the 32-bit integers for each name."""
    bits = keys.astype(np.uint32)
    # Every step can be undone, so keys never collide. The name enters twice, or two names would give
    # the same values to slightly different keys.
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        bits += np.uint32(zlib.crc32(name.encode()))
        bits ^= bits >> 16
        bits *= np.uint32(multiplier)
    bits ^= bits >> 16
    return bits


def effect(name: str, keys: Ints) -> Floats:
    """A fixed number for each key, uniform with mean 0 and variance 1."""
    return (scramble(name, keys).astype(np.float64) / 2**32 - 0.5) * 12**0.5


def side(name: str, keys: Ints) -> Floats:
    """A fixed -1 or 1 for each key.

    Keys pair off on opposite sides. The sides of a skewed column thus stay nearly balanced, and a product
    of two sides leaves little for a model without crosses to find.
    """
    return np.where((scramble(name, keys // 2) + keys) % 2, 1.0, -1.0)


def sigmoid(logit: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -logit))
