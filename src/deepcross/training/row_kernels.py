"""The two halves of a row update on a CPU. `sparse` has their twins in torch operations."""

import numpy as np

from deepcross.kernels import AHEAD, Codes, Floats, Longs, kernel, mix, prefetch
from deepcross.model.table import BASE, IS_BAG, SOURCE, START
from deepcross.training.dense import AVERAGING_POWER, BETA1, BETA2, EPSILON

# The columns of a row's state, which share a cache line. A frozen row has a pace of 0.
SQUARES, L2, AVERAGED_AT, PACE = range(4)


@kernel
def sum_rows(
    weight: Floats, gradient: Floats, fields: Longs, ids: Codes, offsets: Codes, bag_ids: Codes,
    scale: float, scale_bags: bool,
) -> tuple[Longs, Floats, Floats]:  # fmt: skip
    """The distinct rows that the fields read, in order of first use, with their summed gradients and their uses."""
    most = reads = everything = 0
    for field in range(len(fields)):
        source = fields[field, SOURCE]
        more = offsets[-1, source] - offsets[0, source] if fields[field, IS_BAG] else len(ids)
        reads = more + (reads if field and fields[field, BASE] == fields[field - 1, BASE] else 0)
        most, everything = max(most, min(reads, len(weight))), min(everything + more, len(weight))
    size = 2
    while size < 2 * most:
        size *= 2
    # One part at a time, so that the slots stay in the cache. Those of earlier parts count as empty.
    slots, entries = np.full(size, -1, np.int32), np.empty(everything, np.int64)
    totals, uses = np.empty((everything, weight.shape[1]), np.float32), np.empty(everything, np.float32)
    width, count, since = np.uint64(weight.shape[1]), 0, 0
    for field in range(len(fields)):
        source, base, start = fields[field, SOURCE], fields[field, BASE], np.uint64(fields[field, START])
        is_bag = fields[field, IS_BAG]
        since = since if field and fields[field - 1, BASE] == base else count
        for row in range(len(ids)):
            if row + AHEAD < len(ids):
                prefetch(gradient, (row + AHEAD) * gradient.shape[1] + fields[field, START])
            first, last = (offsets[row, source], offsets[row + 1, source]) if is_bag else (0, 1)
            share = np.float32(scale / np.sqrt(max(last - first, 1)) if is_bag and scale_bags else scale)
            for token in range(first, last):
                entry = base + (bag_ids[token] if is_bag else ids[row, source])
                at = mix(entry) & (size - 1)
                while slots[at] >= since and entries[slots[at]] != entry:
                    at = (at + 1) & (size - 1)
                if slots[at] < since:
                    slots[at], entries[count], uses[count] = count, entry, 0
                    for k in range(width):
                        totals[count, k] = 0
                    count += 1
                slot = np.uint64(slots[at])
                uses[slot] += 1
                for k in range(width):
                    totals[slot, k] += share * gradient[row, start + k]
    return entries[:count], totals[:count], uses[:count]


@kernel
def update_rows(
    weight: Floats, state: Floats, moments: Floats, average: Floats, entries: Longs, totals: Floats, uses: Floats,
    number: float, rate: float, decay: float, mean: bool,
) -> None:  # fmt: skip
    width, single = np.uint64(weight.shape[1]), np.float32
    kept_now = single(((number - 1) / number) ** AVERAGING_POWER)
    for slot in range(len(entries)):
        if slot + AHEAD < len(entries):
            prefetch(weight, entries[slot + AHEAD] * weight.shape[1])
            prefetch(average, entries[slot + AHEAD] * weight.shape[1] * (len(average) > 0))
            prefetch(state, entries[slot + AHEAD] * state.shape[1])
        entry = np.uint64(entries[slot])
        divisor = uses[slot] if mean else single(1)
        pull, squares = uses[slot] * state[entry, L2] / divisor + single(decay), single(0)
        for k in range(width):
            totals[slot, k] = totals[slot, k] / divisor + pull * weight[entry, k]
            squares += totals[slot, k] * totals[slot, k]
        size = single(rate) * state[entry, PACE]
        if len(moments):
            for k in range(width):
                moments[entry, 0, k] += single(1 - BETA1) * (totals[slot, k] - moments[entry, 0, k])
                moments[entry, 1, k] += single(1 - BETA2) * (totals[slot, k] * totals[slot, k] - moments[entry, 1, k])
                totals[slot, k] = moments[entry, 0, k] / (np.sqrt(moments[entry, 1, k]) + single(EPSILON))
        else:
            state[entry, SQUARES] += squares / single(width)
            size /= np.sqrt(state[entry, SQUARES])
        if len(average):
            kept = single((state[entry, AVERAGED_AT] / number) ** AVERAGING_POWER)
            for k in range(width):
                lag = kept * (average[entry, k] - weight[entry, k])
                average[entry, k] = weight[entry, k] + lag - (1 - kept_now) * size * totals[slot, k]
        for k in range(width):
            weight[entry, k] -= size * totals[slot, k]
        state[entry, AVERAGED_AT] = number
