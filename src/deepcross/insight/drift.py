"""How far each column has moved from the training data, judged by the statistics that the model keeps of it."""

import math
from itertools import pairwise
from typing import Literal

import msgspec
import numpy as np
import pyarrow as pa

from deepcross.analysis.scores import Array
from deepcross.data.numbers import parse_numbers
from deepcross.features.base import Feature
from deepcross.features.category import Category
from deepcross.features.index import ABSENT
from deepcross.features.number import PIECES, Number, NumberAsCategory
from deepcross.features.tags import Bag, unpack
from deepcross.features.text import Text
from deepcross.features.time import Calendar, Trend
from deepcross.features.vector import Vector
from deepcross.features.vocabulary import Vocabulary
from deepcross.model.lineage import counted_rows, vocabulary_users
from deepcross.model.model import Model

MODERATE, LARGE = 0.1, 0.25
_OWN_BINS, _RANGES = 40, 10
_FEWEST = 20  # Expected rows in a bin of one value.
_BANDS = 8 ** np.arange(5)


class Change(msgspec.Struct):
    """The share of the values that are `what`, in training and now."""

    what: str
    before: float
    now: float


class Drift(msgspec.Struct):
    """One column.

    Attributes:
        psi: The population stability index, less what chance alone would give. None if the model keeps nothing to
            compare with.
        unseen: The share of values that training never saw. Even fresh rows from the same log have some.
    """

    column: str
    psi: float | None = None
    level: Literal["none", "moderate", "large", "unknown"] = "unknown"
    largest_change: Change | None = None
    unseen: float | None = None


def drift(model: Model, parsed: pa.RecordBatch) -> list[Drift]:
    """The most changed column first. A column that is read in several ways has the drift of the most changed one."""
    encoder, found = model.encoder, {column: Drift(column) for column in model.encoder.columns}
    users, rows = vocabulary_users(encoder), counted_rows(encoder, model.summary.rows)
    shrunk = not model.description.optimizer
    spelled = {f.column: f.vocabulary for f in encoder.features if isinstance(f, NumberAsCategory)}

    def is_whole(vocabulary: Vocabulary) -> bool:
        """Whether it still has its rarest values, which pruning and shrinking forget."""
        return vocabulary.floor == 1 and not shrunk

    def judge(feature: Feature) -> Drift | None:
        cells = parsed[feature.name]
        if isinstance(feature, Trend):  # Later rows always have later times.
            return None
        if isinstance(feature, Number):
            vocabulary = spelled.get(feature.column)
            if vocabulary is not None and (is_whole(vocabulary) or vocabulary.counts.sum() > 0.99 * rows):
                return _by_values(feature, vocabulary, cells.to_numpy())
            return _by_knots(feature, cells.to_numpy(), rows)
        if isinstance(feature, Vector):
            psi = float((np.square(feature.encode(cells)[0].mean(0))).mean())  # That of shifted normal distributions.
            return _judged(feature.column, psi, 1 / len(cells) + 1 / rows, 1, None)
        if isinstance(feature, Category | Bag) and feature.inputs() and users[feature.vocabulary.name] == 1:
            return _by_counts(feature, cells, rows, is_whole(feature.vocabulary))
        return None

    for each in filter(None, map(judge, encoder.features)):
        found[each.column] = max(each, found[each.column], key=_order)
    for column, (new, values) in encoder.unknown(parsed).items():
        found[column].unseen = new / max(values, 1)
    return sorted(found.values(), key=_order, reverse=True)


def _order(found: Drift) -> tuple[bool, float]:
    return found.level in ("moderate", "large"), -1.0 if found.psi is None else found.psi


def _by_counts(feature: Category | Bag, cells: pa.Array, training_rows: int, whole: bool) -> Drift | None:
    """Frequent values have a bin each, and the others are binned by how often training saw them.

    A training row is counted as it looks to the other rows: a value seen once was unseen to them. That is the
    Good-Turing estimate of what fresh rows will hold, so the new ids of an unchanged log are no drift.
    """
    vocabulary, counts = feature.vocabulary, feature.vocabulary.counts
    codes = unpack(cells)[1] if isinstance(feature, Bag) else feature.codes(cells)
    if not len(codes) or not counts.any():
        return None
    own = np.argsort(-counts, kind="stable")[:_OWN_BINS]
    own = own[np.minimum(counts[own], counts[own] / counts.sum() * len(cells)) >= _FEWEST]
    floor = 1 if whole else max(vocabulary.floor, counts[1:][counts[1:] > 0].min(initial=training_rows))
    # A band that began just below the values with their own bins would hold a sliver, chosen by luck.
    edges = np.unique(_BANDS[counts[own].min(initial=2 * _BANDS[-1]) >= 2 * _BANDS].clip(floor))
    then, now = (np.searchsorted(edges, seen, side="right") for seen in (counts - 1, np.append(counts, 0)))
    then[own] = now[own] = len(edges) + 1 + np.arange(len(own))
    bins = len(edges) + 1 + len(own)
    before = np.bincount(then, counts, bins)
    after = np.bincount(now[np.where(codes == ABSENT, len(counts), codes)], minlength=bins)
    if not whole and isinstance(feature, Category):
        before[0] += max(training_rows - counts.sum(), 0)  # The rows of the forgotten values.
    elif not whole and after[1:].any():  # Nothing tells how many tokens were forgotten.
        before[0] = before[1:].sum() * after[0] / after[1:].sum()

    kind = f"{feature.part} " if isinstance(feature, Calendar) else "trigram " if isinstance(feature, Text) else ""
    values = [f"bucket {code}" for code in own] if vocabulary.buckets else vocabulary.values().take(own).to_pylist()
    names = [
        "new values",
        *(f"values seen {low:,} to {high - 1:,} times" for low, high in pairwise(edges)),
        "other frequent values" if len(edges) > 1 else "other known values",
        *(f"{kind}{value}" if code else "missing" for code, value in zip(own, values, strict=True)),
    ]
    return _compared(feature.column, before, after, names, training_rows, len(cells))


def _by_values(feature: Number, vocabulary: Vocabulary, numbers: Array) -> Drift:
    """A number whose values repeat has each one's count in a vocabulary."""
    values, counts = parse_numbers(vocabulary.values(), ".")[0], vocabulary.counts
    order = np.argsort(values)[: int((~np.isnan(values)).sum())]
    mass = np.append(0, counts[order].cumsum())
    quantiles = np.searchsorted(mass[1:], np.arange(1, _RANGES) / _RANGES * mass[-1])
    edges = np.unique(values[order][quantiles]) if len(order) else np.zeros(1)
    before = np.bincount(_range_of(values, edges), counts, len(edges) + 2)
    after = np.bincount(_range_of(numbers, edges), minlength=len(edges) + 2)
    return _compared(feature.column, before, after, _range_names(edges), int(counts.sum()), len(numbers))


def _by_knots(feature: Number, numbers: Array, training_rows: int) -> Drift | None:
    """Any other number has only its knots, which are quantiles once no value may weigh more than one piece."""
    knots, known = np.array(feature.knots), numbers[~np.isnan(numbers)]
    missing = 0 if feature.has_missing else len(numbers) - len(known)  # Training's share of them is not kept.
    if len(knots) < PIECES or np.isin(known, knots).sum() >= 0.95 * len(known):
        # These knots are the distinct values, whose shares are not kept. Only what training never had can show.
        outside = int(((known < feature.low) | (known > feature.high)).sum())
        after = np.array([len(numbers) - outside - missing, outside, missing])
        names = ["within the training range", "outside the training range", "missing"]
        found = _compared(feature.column, np.array([training_rows, 0, 0]), after, names, training_rows, len(numbers))
        return found if found.level != "none" else None
    distinct, counts = np.unique(known, return_counts=True)
    mass, heavy = counts, np.isin(distinct, knots)  # A value that was heavy in training is a knot. A new one is drift.
    for _ in range(8):
        mass = np.where(heavy, np.minimum(counts, mass.sum() / PIECES), counts)
    telling = mass.sum() / len(known)
    mass = mass / telling
    at = np.arange(3, len(knots) - 1, 3)
    after = np.bincount(_range_of(distinct, knots[at]), mass, len(at) + 2)
    # A knot's own rows may carry the total past its level, so give the new rows the benefit of that doubt.
    level, slack = at / (len(knots) - 1), min(mass[heavy].max(initial=0) / len(known), 1 / PIECES)
    below = np.clip(after[: len(at)].cumsum() / len(known), level - slack, level + slack)
    before, after[-1] = np.append(np.diff(below, prepend=0, append=1), 0) * training_rows, missing
    sizes = telling * training_rows, telling * (len(known) + missing)
    return _compared(feature.column, before, after, _range_names(knots[at]), *sizes)


def _range_of(numbers: Array, edges: Array) -> Array:
    return np.where(np.isnan(numbers), len(edges) + 1, np.searchsorted(edges, numbers))


def _range_names(edges: Array) -> list[str]:
    between = (f"over {low:.4g}, up to {high:.4g}" for low, high in pairwise(edges))
    return [f"up to {edges[0]:.4g}", *between, f"over {edges[-1]:.4g}", "missing"]


def _compared(column: str, before: Array, after: Array, names: list[str], training_rows: float, rows: float) -> Drift:
    used = (before > 0) | (after > 0)
    then, now = before / max(before.sum(), 1), after / after.sum()
    pad = 0.5 / min(training_rows, rows)  # Keeps an empty bin finite.
    terms = (now - then) * np.log((now + pad) / (then + pad))
    most = int(terms.argmax())
    change = Change(names[most], float(then[most]), float(now[most]))
    return _judged(column, float(terms.sum()), 1 / training_rows + 1 / rows, int(used.sum()) - 1, change)


def _judged(column: str, psi: float, unit: float, freedom: int, change: Change | None) -> Drift:
    """By chance alone, `psi / unit` is chi-squared."""
    psi = max(float(psi - freedom * unit), 0.0)
    if psi < MODERATE or psi < (10 + 5 * math.sqrt(2 * freedom)) * unit:
        return Drift(column, psi, "none", change)
    return Drift(column, psi, "large" if psi >= LARGE else "moderate", change)
