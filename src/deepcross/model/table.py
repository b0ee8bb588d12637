"""The embedding table of all columns, and the gather that reads a batch's rows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor

from deepcross.features.rows import Rows
from deepcross.kernels import AHEAD, Codes, Floats, Longs, kernel, prefetch

# The columns of `Shelf.fields`.
SOURCE, IS_BAG, BASE, START = range(4)


class Part(msgspec.Struct, frozen=True):
    """The rows of one vocabulary."""

    name: str
    rows: int
    width: int
    one_hot: bool = False
    """A fixed identity matrix, which stacks a narrow feature as it is."""


class Field(NamedTuple):
    part: str
    source: int
    """The column of `Rows.ids`, or of `Rows.bag_offsets`."""
    is_bag: bool
    start: int
    """Its first column in the gathered matrix."""


@dataclass
class Shelf:
    """All parts of one width, in one matrix."""

    name: str
    weight: Tensor
    trainable: bool
    spans: dict[str, slice]
    fields: Longs
    """`[fields, 4]`. Fields that share a part are next to each other."""


@dataclass
class Table:
    shelves: list[Shelf]
    scale_bags: bool
    """Divide a bag's sum by the square root of its size, so that long and short bags are of one scale."""

    @classmethod
    def zeros(
        cls,
        parts: Sequence[Part],
        fields: Sequence[Field],
        scale_bags: bool,
        stored: Mapping[str, Tensor] | None = None,
    ) -> "Table":
        """A table of zeros, or of the `stored` matrices."""
        shelves = []
        for width, one_hot in sorted({(part.width, part.one_hot) for part in parts}):
            spans, size = {}, 0
            for part in parts:
                if (part.width, part.one_hot) == (width, one_hot):
                    spans[part.name], size = slice(size, size + part.rows), size + part.rows
            plan = [
                (f.source, f.is_bag, span.start, f.start)
                for name, span in spans.items()
                for f in fields
                if f.part == name
            ]
            name = f"{'one_hot' if one_hot else 'embedding'}_{width}"
            weight = torch.zeros(size, width) if stored is None else stored.get(name)
            if weight is None or weight.shape != (size, width):
                raise ValueError(f"the table {name!r} does not match its vocabularies")
            shelves.append(Shelf(name, weight, not one_hot, spans, np.array(plan, np.int64)))
        return cls(shelves, scale_bags)

    def with_weights(self, weights: Sequence[Tensor]) -> "Table":
        return replace(self, shelves=[replace(s, weight=w) for s, w in zip(self.shelves, weights, strict=True)])

    def part(self, name: str) -> Tensor:
        return next(shelf.weight[shelf.spans[name]] for shelf in self.shelves if name in shelf.spans)

    def gather(self, rows: Rows, out: Tensor) -> None:
        for shelf in self.shelves:
            if out.is_cpu:
                gather_shelf(shelf.weight.numpy(), shelf.fields, *rows[:3], self.scale_bags, out.numpy())
            else:
                gather_in_torch(shelf, rows, self.scale_bags, out)


@kernel
def gather_shelf(
    weight: Floats, fields: Longs, ids: Codes, offsets: Codes, bag_ids: Codes, scale: bool, out: Floats
) -> None:
    width = np.uint64(weight.shape[1])
    for row in range(len(out)):
        for field in range(len(fields)):
            source, base, start = fields[field, SOURCE], fields[field, BASE], np.uint64(fields[field, START])
            if not fields[field, IS_BAG]:
                if row + AHEAD < len(ids):
                    prefetch(weight, (base + ids[row + AHEAD, source]) * weight.shape[1])
                entry = np.uint64(base + ids[row, source])
                for k in range(width):
                    out[row, start + k] = weight[entry, k]
                continue
            first, last = offsets[row, source], offsets[row + 1, source]
            share = np.float32(1 / np.sqrt(max(last - first, 1)) if scale else 1)
            for k in range(width):
                out[row, start + k] = 0
            for token in range(first, last):
                entry = np.uint64(base + bag_ids[token])
                for k in range(width):
                    out[row, start + k] += share * weight[entry, k]


class Lookups(NamedTuple):
    """Some of a batch's reads from a shelf, for devices that work on whole tensors."""

    entries: Tensor
    """The shelf's rows that are read."""
    cells: Tensor
    """`[reads, width]`: where each one goes in the flattened gathered matrix."""
    shares: Tensor


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory a copy only joins the GPU's queue, so the host goes on to the batches after this one."""
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def lookups(shelf: Shelf, rows: Rows, scale_bags: bool, columns: int) -> Lookups:
    """Only the ids go to the device. All sizes are known on the host, which therefore never waits."""
    device = shelf.weight.device
    single = upload(shelf.fields[shelf.fields[:, IS_BAG] == 0], device)
    row_starts = torch.arange(rows.size, device=device) * columns
    entries = [(upload(rows.ids, device)[:, single[:, SOURCE]] + single[:, BASE]).ravel()]
    starts = [(row_starts[:, None] + single[:, START]).ravel()]
    shares = [torch.ones(len(entries[0]), device=device)]
    for source, _, base, start in shelf.fields[shelf.fields[:, IS_BAG] == 1].tolist():
        offsets = rows.bag_offsets[:, source]
        sizes = upload(np.diff(offsets), device)
        entries.append(upload(rows.bag_ids[offsets[0] : offsets[-1]].astype(np.int64), device) + base)
        owners = torch.repeat_interleave(sizes, output_size=len(entries[-1]))
        starts.append(row_starts[owners] + start)
        shares.append(sizes[owners] ** (-0.5 if scale_bags else 0.0))
    cells = torch.cat(starts)[:, None] + torch.arange(shelf.weight.shape[1], device=device)
    return Lookups(torch.cat(entries), cells, torch.cat(shares)[:, None])


def gather_in_torch(shelf: Shelf, rows: Rows, scale_bags: bool, out: Tensor) -> None:
    """The gather for other devices, and the kernel's reference. `out` must hold zeros."""
    reads = lookups(shelf, rows, scale_bags, out.shape[1])
    # Unlike index_add_, this sums in a fixed order on CUDA.
    out.view(-1).index_put_((reads.cells,), shelf.weight[reads.entries] * reads.shares, accumulate=True)
