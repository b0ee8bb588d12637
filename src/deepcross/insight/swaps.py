"""Scores a sample with some raw columns exchanged between neighbouring rows.

Rows are encoded once. An input that comes from one column moves with it, and only the counted crosses and the text
matches that an exchange splits are worked out again.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from deepcross.data.batch import Batch
from deepcross.features.rows import Rows, join_bags
from deepcross.features.tags import unpack
from deepcross.insight.reading import Sample
from deepcross.kernels import Floats, Longs, Mask
from deepcross.model.lanes import lane_count, lanes
from deepcross.model.lineage import lineage, touched
from deepcross.model.model import Model

Columns = tuple[int, ...]
"""Positions in `encoder.columns`."""
_PIECE_ROWS = 4096


class Swaps:
    """Rows 0 and 1 exchange their cells, rows 2 and 3, and so on. The sample has an even number of rows."""

    def __init__(self, model: Model, sample: Sample) -> None:
        self._scorer, self._encoder, self._texts = model.scorer, model.encoder, sample.texts
        encoder = model.encoder
        self._place = {column: at for at, column in enumerate(encoder.columns)}
        self._derived = {form: lineage(encoder, form) for form in ("id", "bag", "piecewise", "floats")}
        self._rows = encoder.encode(sample.parsed)
        self._bags = [lists for name, lists in self._rows.to_arrow().items() if name.startswith("bag")]

        self._matches, start = [], 0
        for feature in encoder.features:
            width = sum(block.size for block in feature.inputs() if block.form == "floats")
            if len(feature.columns) > 1:
                self._matches.append((feature, slice(start, start + width)))
            start += width
        self._crosses, self._crossed = None, np.zeros(0, np.int64)
        if (counts := encoder.counts) and (chosen := [at for at, t in enumerate(counts.tables) if len(t.keys) > 1]):
            self._crosses = msgspec.structs.replace(counts, tables=[counts.tables[at] for at in chosen])
            self._crossed = (start + counts.width * np.array(chosen)[:, None] + np.arange(counts.width)).ravel()
            self._codes = encoder.codes(sample.parsed, self._crosses.keys)
            self._key_place = {f.name: self._place[f.column] for f in encoder.features}
        self.logits: dict[Columns, Floats] = {}
        """For each set of exchanged columns, `[rows, outputs]` for the first rows, as many as have been scored."""

    def score(self, wanted: Mapping[Columns, int]) -> None:
        """Make `logits` hold at least so many rows for each of these sets."""
        spans = {key: np.arange(len(self.logits.get(key, ())), rows) for key, rows in wanted.items()}
        if not (spans := {key: span for key, span in spans.items() if len(span)}):
            return
        chosen = np.zeros((len(spans), len(self._place)), bool)
        for row, key in zip(chosen, spans, strict=True):
            row[list(key)] = True
        moved = {form: touched(chosen, derived) for form, derived in self._derived.items()}
        sizes = [len(span) for span in spans.values()]
        own, variant = np.concatenate(list(spans.values())), np.repeat(np.arange(len(spans)), sizes)

        def piece(start: int) -> Floats:
            part = slice(start, start + _PIECE_ROWS)
            return self._scorer.logits(self._mixed(own[part], variant[part], chosen, moved))

        with lanes(lane_count()) as pool:
            logits = np.concatenate(list(pool.map(piece, range(0, len(own), _PIECE_ROWS))))
        for key, part in zip(spans, np.split(logits, np.cumsum(sizes)[:-1]), strict=True):
            self.logits[key] = np.concatenate([self.logits.get(key, part[:0]), part])

    def _mixed(self, own: Longs, variant: Longs, chosen: Mask, moved: dict[str, Mask]) -> Rows:
        """The rows `own`, each with the columns `chosen[variant]` of its neighbour."""

        def matrix(values: Any, form: str) -> Any:
            mixed, inputs = values.take(own, 0), np.flatnonzero(moved[form][variant[0] : variant[-1] + 1].any(0))
            rows, at = np.nonzero(moved[form][:, inputs].take(variant, 0))
            mixed[rows, inputs[at]] = values[own[rows] ^ 1, inputs[at]]
            return mixed

        def split(inputs: Any) -> Longs:
            return np.flatnonzero(moved["floats"][:, inputs].any(1).take(variant))

        floats = matrix(self._rows.floats, "floats")
        if self._crosses and len(rows := split(self._crossed)):
            codes = {
                key: values.take(own[rows] ^ chosen[variant[rows], self._key_place[key]])
                for key, values in self._codes.items()
            }
            counted = np.empty((len(self._crossed), len(rows)), np.float32)
            self._crosses.encode(codes, counted)
            floats[rows[:, None], self._crossed] = counted.T
        stale = [(feature, span, rows) for feature, span in self._matches if len(rows := split(span))]
        if stale:
            rows = np.unique(np.concatenate([rows for _, _, rows in stale]))
            cells = {c: text.take(own[rows] ^ chosen[variant[rows], self._place[c]]) for c, text in self._texts.items()}
            batch = Batch(cells, "the sample", rows)
            for feature, span, _ in stale:
                [floats[rows, span]] = feature.encode(feature.parse(batch, learn=False))
        bags = [unpack(lists.take(own ^ moved["bag"][variant, at])) for at, lists in enumerate(self._bags)]
        ids, positions = matrix(self._rows.ids, "id"), matrix(self._rows.positions, "piecewise")
        return Rows(ids, *join_bags(bags, len(own)), positions, floats)
