"""Kernels that run the features' own kernels for all columns in one call.

`codes` is `[keys + count tables, rows]`, and `tally` is `[3, keys]`: values, unknown ones and missing ones.
"""

from typing import Any

import numpy as np

from deepcross.data.cells import trim_ids
from deepcross.features.counts import count_features, pair_keys
from deepcross.features.index import ABSENT, number_keys
from deepcross.features.number import scale_numbers
from deepcross.features.online.packed import read_columns
from deepcross.features.vocabulary import bucket_codes, fingerprints, text_codes
from deepcross.kernels import AHEAD, Bytes, Codes, Doubles, Floats, Longs, Mask, array_at, inline, kernel, mix, prefetch

VALUES, UNKNOWN, MISSING = range(3)
NOWHERE = -1


@kernel
def encode(
    message: Any, places: Longs, odd: Mask, numbers: Doubles, codes: Codes,
    ids: Codes, positions: Floats, floats: Floats, tally: Longs,
    forms: Longs, categories: Longs, vocabularies: Longs, quantities: Longs, recipes: Longs,
    tables: Longs, sums: Longs, bounds: Floats, scale: float, prior: Floats, width: int,
) -> bool:  # fmt: skip
    """Stops, with False, if it marks a column as `odd`. Put its `numbers` or `codes` in place, and call again."""
    known = odd.sum()
    data, starts, ends, first = read_columns(message, places, forms, numbers, odd)
    if odd.sum() > known:
        return False
    trim_ids(data, starts, ends)
    _encode_categories(categories, vocabularies, data, starts, ends, first, odd, codes, ids, tally)
    _encode_numbers(quantities, recipes, numbers, codes, positions, floats, tally)
    _encode_counts(tables, sums, bounds, scale, prior, width, codes, floats)
    return True


@inline
def _encode_categories(
    plan: Longs, arrays: Longs, data: Bytes, starts: Longs, ends: Longs, first: Longs, odd: Mask,
    codes: Codes, ids: Codes, tally: Longs,
) -> None:  # fmt: skip
    """`plan` holds each one's column of `ids` and its buckets. The codes of the `odd` ones are in place already."""
    keys = fingerprints(data, starts, ends)
    _ask_ahead(arrays, keys, first)
    for feature in range(len(plan)):
        place, buckets, own = plan[feature, 0], plan[feature, 1], arrays[feature]
        low, high = first[feature], first[feature + 1]
        if odd[feature]:
            found = codes[feature]
        elif buckets:
            found = bucket_codes(keys[low:high], buckets)
        else:
            found = text_codes(
                array_at(own, 0, np.int32), array_at(own, 1, np.int64), array_at(own, 2, np.uint8),
                array_at(own, 3, np.int64), low, keys[low:high], data, starts[low:high], ends[low:high], high < low,
            )[0]  # fmt: skip
        rows, unknown, missing = array_at(own, 4, np.int32), 0, 0
        for row in range(len(ids)):
            code = codes[feature, row] = found[min(row, len(found) - 1)]
            unknown, missing = unknown + (code == ABSENT), missing + (code == 0)
            if place != NOWHERE:
                ids[row, place] = rows[code]
        tally[UNKNOWN, feature], tally[MISSING, feature] = unknown, missing


@inline
def _ask_ahead(arrays: Longs, keys: Longs, first: Longs) -> None:
    """Start loading each vocabulary's first entries, which its own look-ahead cannot reach."""
    for stage in range(2):
        for feature in range(len(arrays)):
            slots = array_at(arrays[feature], 0, np.int32)
            for at in range(first[feature], min(first[feature + 1], first[feature] + 2 * AHEAD)):
                slot = mix(keys[at]) & (len(slots) - 1)
                if not stage:
                    prefetch(slots, slot)
                    continue
                prefetch(array_at(arrays[feature], 1, np.int64), np.int64(slots[slot]))
                prefetch(array_at(arrays[feature], 4, np.int32), np.int64(slots[slot]))


@inline
def _encode_numbers(
    plan: Longs, recipes: Longs, numbers: Doubles, codes: Codes, positions: Floats, floats: Floats, tally: Longs
) -> None:
    """`plan` holds each one's row of `numbers` and `codes`, whether it goes to `positions`, and its column there."""
    for at in range(len(plan)):
        feature, out, place = plan[at, 0], positions if plan[at, 1] else floats, plan[at, 2]
        inputs, ranges = scale_numbers(numbers[feature], array_at(recipes[at], 0, np.float64))
        for row in range(len(out)):
            out[row, place], codes[feature, row] = inputs[row], ranges[row]
            tally[MISSING, feature] += np.isnan(numbers[feature, row])


@inline
def _encode_counts(
    plan: Longs, arrays: Longs, bounds: Floats, scale: float, prior: Floats, width: int, codes: Codes, floats: Floats
) -> None:
    """`plan` holds each table's floor and the rows of `codes` that it pairs; `bounds` its `lowest` and `centre`."""
    rows = len(floats)
    block, keys = np.empty((width, rows), np.float32), np.empty(rows, np.int64)
    for table in range(len(plan)):
        floor, prefix, last, own = plan[table, 0], plan[table, 1], plan[table, 2], arrays[table]
        entries = codes[last]
        if prefix != NOWHERE:
            for row in range(rows):
                keys[row] = pair_keys(codes[prefix, row], codes[last, row])
            entries = number_keys(array_at(own, 1, np.int32), array_at(own, 2, np.int64), rows, keys, rows < 0)[0]
        sums = array_at(own, 0, np.float32)
        count_features(sums.reshape(len(sums) // (1 + len(prior)), 1 + len(prior)), entries, floor, scale, prior, block)
        start = floats.shape[1] - (len(plan) - table) * width
        for row in range(rows):
            codes[len(codes) - len(plan) + table, row] = entries[row]
            block[0, row] = max(block[0, row], bounds[table, 0]) - bounds[table, 1]
            for k in range(width):
                floats[row, start + k] = block[k, row]
