"""Metrics for parts of a sample: the values of its main columns, and ids that training did or did not see."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from deepcross.analysis.evaluation import measure_segments
from deepcross.analysis.metrics import Metrics
from deepcross.analysis.scores import Array, Scores
from deepcross.features.base import Feature
from deepcross.features.category import Category
from deepcross.features.encoder import Encoder
from deepcross.features.index import ABSENT
from deepcross.features.number import Number, NumberAsCategory
from deepcross.features.time import Calendar, Trend

Breakdown = dict[str, dict[str, Metrics]]
"""For each column, the metrics of each of its segments."""
_COLUMNS, _VALUES, _ID_COLUMNS = 3, 6, 6


class _Parts(NamedTuple):
    codes: Array
    names: list[str]


def by_main_columns(encoder: Encoder, parsed: pa.RecordBatch, scores: Scores, ranked: Sequence[str]) -> Breakdown:
    """For the first columns of `ranked` that fall into a few sizeable parts."""
    found: Breakdown = {}
    for column in ranked:
        views = (_parts(f, parsed[f.name]) for f in encoder.features if f.column == column)
        if parts := next(filter(None, views), None):
            segments = measure_segments(scores, *parts)
            if len(segments) > 1:
                found[column] = {name: segments[name] for name in parts.names if name in segments}
        if len(found) == _COLUMNS:
            break
    return found


def by_novelty(encoder: Encoder, parsed: pa.RecordBatch, scores: Scores) -> Breakdown:
    """Seen against unseen values, for the categories that have the most unseen ones."""
    ids = [f for f in encoder.features if _is_id(f) and f.inputs()]
    unseen = {feature.column: feature.codes(parsed[feature.name]) == ABSENT for feature in ids}
    most = sorted((column for column in unseen if unseen[column].any()), key=lambda column: -unseen[column].sum())
    return {
        column: dict(sorted(measure_segments(scores, unseen[column].view(np.int8), ["seen", "unseen"]).items()))
        for column in most[:_ID_COLUMNS]
    }


def _is_id(feature: Feature) -> bool:
    return isinstance(feature, Category) and not isinstance(feature, Calendar | NumberAsCategory)


def _parts(feature: Feature, cells: pa.Array) -> _Parts | None:
    if isinstance(feature, Number) and not isinstance(feature, Trend):
        return _ranges(cells.to_numpy())
    if isinstance(feature, Category) and _is_id(feature) and feature.embedded and not feature.vocabulary.buckets:
        codes = feature.codes(cells)
        known, counts = np.unique(codes[codes != ABSENT], return_counts=True)
        top = np.argsort(-counts, kind="stable")[:_VALUES]
        if counts[top].sum() < 0.5 * len(codes):
            return None
        names = [value or "(missing)" for value in feature.vocabulary.values().take(known[top]).to_pylist()]
        names.append("(all others)")
        places = np.select([codes == code for code in known[top]], list(range(len(top))), len(top))
        return _Parts(places, names) if len(set(names)) == len(names) else None
    return None


def _ranges(numbers: Array) -> _Parts | None:
    """Up to five ranges of about equal size."""
    known = np.sort(numbers[~np.isnan(numbers)])
    if not len(known):
        return None
    highs = np.unique(known[np.arange(1, 6) * (len(known) - 1) // 5])
    lows = known[np.append(0, np.searchsorted(known, highs[:-1], side="right"))]
    for digits in (4, 8, 17):
        names = [
            " to ".join(dict.fromkeys(f"{end:.{digits}g}" for end in ends)) for ends in zip(lows, highs, strict=True)
        ]
        if len(set(names)) == len(names):
            break
    return _Parts(np.searchsorted(highs, numbers), [*names, "(missing)"])
