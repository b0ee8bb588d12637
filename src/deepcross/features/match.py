"""How well two text columns agree, such as a query and a title. Bags alone learn that very slowly."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from deepcross.data.batch import Batch
from deepcross.data.roles import Role
from deepcross.features.base import Feature
from deepcross.features.trigrams import Trigrams, trigrams
from deepcross.features.vector import FloatBlock
from deepcross.features.vocabulary import fingerprints
from deepcross.kernels import Codes, Floats, Longs, inline, kernel, mix

MAX_TEXTS = 6
_MEASURES = 10

Keyed = tuple[Codes, Longs, Codes]
"""`Trigrams`, with a key in the place of each token."""


class Match(FloatBlock, kw_only=True):
    """Looks for each text in the other, word by word. A word's score is the share of its trigrams found.

    Each direction gives: the share of all trigrams found; the words' mean and lowest score; the scores of the
    first and the last word; the shares of words found whole and found mostly; where in the other text the first
    find lies; and the logarithms of the numbers of words and trigrams.
    """

    other: str

    @property
    def columns(self) -> list[str]:
        return [self.column, self.other]

    def check(self) -> None:
        super().check()
        if self.width != 2 * _MEASURES:
            raise ValueError(f"{self.name!r} has the wrong width")

    def floats(self, batch: Batch) -> Floats:
        def read(column: str) -> Keyed:
            return batch.read_once(column, "keyed", lambda _: keyed(trigrams(batch, column)))

        return agreement(read(self.column), read(self.other))


def keyed(cut: Trigrams) -> Keyed:
    return cut.rows, fingerprints(*cut.tokens), cut.words


def agreement(one: Keyed, other: Keyed) -> Floats:
    return np.concatenate([_found_in(*one, *other[:2]), _found_in(*other, *one[:2])], 1)


@inline
def _slot(slots: Codes, keys: Longs, since: Any, key: Any) -> Any:
    """Slots hold positions in `keys`. Those before `since` are left from earlier rows and count as empty."""
    at = mix(key) & (len(slots) - 1)
    while slots[at] >= since and keys[slots[at]] != key:
        at = (at + 1) & (len(slots) - 1)
    return at


@kernel
def _found_in(rows: Codes, keys: Longs, words: Codes, other_rows: Codes, other_keys: Longs) -> Floats:
    out = np.zeros((len(rows) - 1, _MEASURES), np.float32)
    size = 1024
    for row in range(len(out)):
        while size < 4 * (other_rows[row + 1] - other_rows[row]):
            size *= 2
    slots = np.full(size, -1, np.int32)
    for row in range(len(out)):
        since, until = other_rows[row], other_rows[row + 1]
        for position in range(until - 1, since - 1, -1):
            slots[_slot(slots, other_keys, since, other_keys[position])] = position
        measures, earliest = out[row], until
        count = hits = length = 0
        for token in range(rows[row], rows[row + 1]):
            position = slots[_slot(slots, other_keys, since, keys[token])]
            hits += position >= since
            length += 1
            if position >= since and length > 1:
                earliest = min(earliest, position)
            if token + 1 == rows[row + 1] or words[token + 1] != words[token]:
                score = hits / length
                measures[0] += hits
                measures[1] += score
                measures[2] = min(measures[2], score) if count else score
                measures[3] = measures[3] if count else score
                measures[4] = score
                measures[5] += score == 1
                measures[6] += score >= 0.6
                count, hits, length = count + 1, 0, 0
        tokens = rows[row + 1] - rows[row]
        measures[0] /= max(tokens, 1)
        for mean in (1, 5, 6):
            measures[mean] /= max(count, 1)
        measures[7] = (earliest - since + 1) / (until - since + 1)
        measures[8], measures[9] = np.log1p(count), np.log1p(tokens)
    return out


def build(roles: Sequence[Role]) -> list[Feature]:
    texts = [role.column for role in roles if role.kind == "text"][:MAX_TEXTS]
    return [Match(name=f"{a}~{b}", column=a, other=b, width=2 * _MEASURES) for a, b in combinations(texts, 2)]
