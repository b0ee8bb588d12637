"""Encoded rows: what the encoder gives and the network takes."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from deepcross.features.tags import unpack
from deepcross.kernels import Codes, Floats


class Rows(NamedTuple):
    ids: Codes
    """`[n, fields]`: embedding rows, each within its own table."""
    bag_offsets: Codes
    """`[n + 1, bags]`: where each row's share of `bag_ids` starts."""
    bag_ids: Codes
    positions: Floats
    """`[n, piecewise numbers]`"""
    floats: Floats

    @property
    def size(self) -> int:
        return len(self.ids)

    def slice(self, start: int, stop: int) -> "Rows":
        offsets = self.bag_offsets[start : stop + 1]
        return Rows(self.ids[start:stop], offsets, self.bag_ids, self.positions[start:stop], self.floats[start:stop])

    def to_arrow(self) -> dict[str, pa.Array]:
        """Columns that Arrow can store, join and shuffle."""
        matrices = {"ids": self.ids, "positions": self.positions, "floats": self.floats}
        columns = {
            name: pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
            for name, matrix in matrices.items()
            if matrix.shape[1]
        }
        for bag, offsets in enumerate(self.bag_offsets.T):
            columns[f"bag{bag}"] = pa.ListArray.from_arrays(
                offsets - offsets[0], self.bag_ids[offsets[0] : offsets[-1]]
            )
        return columns

    @classmethod
    def from_arrow(cls, block: pa.RecordBatch) -> "Rows":
        def matrix(name: str, dtype: type) -> np.ndarray:
            if name not in block.schema.names:
                return np.zeros((len(block), 0), dtype)
            # A copy, since Arrow's view is read-only, which torch warns of and Numba compiles again for.
            return np.array(block[name].flatten().to_numpy().reshape(len(block), -1))

        bags = [unpack(block[name]) for name in block.schema.names if name.startswith("bag")]
        offsets, bag_ids = join_bags(bags, len(block))
        return cls(
            matrix("ids", np.int32),
            offsets,
            bag_ids,
            matrix("positions", np.float32),
            matrix("floats", np.float32),
        )


def join_bags(bags: list[tuple[Codes, Codes]], rows: int) -> tuple[Codes, Codes]:
    offsets = np.empty((rows + 1, len(bags)), np.int32)
    before = 0
    for bag, (starts, ids) in enumerate(bags):
        offsets[:, bag] = starts + before
        before += len(ids)
    return offsets, np.concatenate([ids for _, ids in bags], dtype=np.int32) if bags else np.zeros(0, np.int32)
