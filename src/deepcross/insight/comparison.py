"""Whether one model beats another on the same rows, beyond chance."""

import logging
from collections.abc import Callable
from typing import Any, Literal

import msgspec
import numpy as np

from deepcross.analysis import markup
from deepcross.analysis.intervals import Clusters, add_influence, check_confidence
from deepcross.analysis.metrics import TITLES, measure
from deepcross.analysis.scores import Array, Scores
from deepcross.data.batch import Batch, fold_name
from deepcross.data.source import Data
from deepcross.errors import InputError
from deepcross.files import PathLike, scratch_folder
from deepcross.insight.reading import NO_SCORES, Ledger
from deepcross.kernels import Codes, Doubles
from deepcross.model.model import Model, opened

log = logging.getLogger(__name__)

Verdict = Literal["better", "worse", "mixed", "unclear"]
GATES = {"better": ("better",), "not-worse": ("better", "unclear")}
_FEW_UNITS = 30


class Difference(msgspec.Struct):
    """One metric. `difference` is B's less A's, and lies from `low` to `high`. The verdict is on B."""

    a: float
    b: float
    difference: float
    low: float
    high: float
    verdict: Verdict


class Comparison(msgspec.Struct, kw_only=True):
    """Model B against model A.

    Attributes:
        groups: How many groups the intervals treat as independent, or None if they treat the rows so.
        auc: None with several classes, or on rows of one class.
        accuracy: With several classes only.
        verdict: B is `better` if an interval shows a gain and none a loss, `worse` the other way round, `mixed` if
            they show both, and `unclear` if they all include zero.
        conclusion: The verdict as a sentence.
    """

    rows: int
    groups: int | None
    confidence: float
    auc: Difference | None
    log_loss: Difference
    accuracy: Difference | None
    verdict: Verdict
    conclusion: str

    def passes(self, gate: str = "better") -> bool:
        """Whether B may replace A: if it is shown to be `better`, or for `not-worse`, if no metric shows a loss."""
        if gate not in GATES:
            raise InputError(f"The gate must be {' or '.join(map(repr, GATES))}, not {gate!r}.")
        return self.verdict in GATES[gate]

    def to_dict(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))

    def listed(self) -> list[tuple[str, ...]]:
        """A header, and a line of text for each metric."""
        lines = [
            (title, f"{d.a:.5f}", f"{d.b:.5f}", f"{d.difference:+z.5f}", f"{d.low:+z.5f} to {d.high:+z.5f}", d.verdict)
            for name, title in TITLES.items()
            if (d := getattr(self, name, None))
        ]
        return [("", "A", "B", "B - A", f"{100 * self.confidence:g}% interval", "B is"), *lines]

    def _repr_html_(self) -> str:
        header, *lines = self.listed()
        return markup.panel(f"{self.conclusion} ({self.rows:,} rows)", markup.table(header, lines))


def compare(
    a: Model | PathLike,
    b: Model | PathLike,
    data: Data,
    *,
    group: str | None = None,
    confidence: float = 0.95,
    negative_rate: float = 1.0,
    **reading: object,
) -> Comparison:
    """Compare a candidate `b` with `a` on labelled rows that neither was trained on. The data is read as `a` reads it.

    Args:
        group: a column such as the user, whose rows are not independent. The intervals are clustered by it.
        negative_rate: the share of its negatives that `data` kept.
    """
    check_confidence(confidence)
    first, second = opened(a), opened(b)
    classes = _shared_classes(first, second)
    source, ledger = first.source(data, reading), Ledger(first, negative_rate, group)

    def scored(batch: Batch) -> tuple[Batch, Doubles, Doubles]:
        one, other = first.score(batch)[0], second.score(batch)[0]
        if one.ndim == 2:
            return batch, one.astype(np.float32), other[:, classes].astype(np.float32)
        return batch, one, other if classes[1] else 1 - other

    # The scores wait on disk, so that only one model's are ever in memory, as in an evaluation.
    with scratch_folder() as folder:
        paths, extra = (folder / "a", folder / "b"), [*second.encoder.columns, *ledger.columns]
        weight = first.description.labels.weight
        optional = None if weight in second.encoder.columns else weight
        with paths[0].open("wb") as one, paths[1].open("wb") as other:
            for batch, *scores in first.map(source, extra, scored, optional, labelled=True, check=second.encoder.parse):
                ledger.add(batch, NO_SCORES, {})
                one.write(scores[0].tobytes())
                other.write(scores[1].tobytes())
        whole, kind = ledger.arrays(source.name), np.dtype(float if len(classes) == 2 else (np.float32, len(classes)))
        return compare_scores(
            lambda side: np.fromfile(paths[side], kind), whole["label"], whole["weight"], whole.get("group"), confidence
        )


def compare_scores(
    probability: Callable[[int], Array], label: Array, weight: Array, groups: Array | None, confidence: float
) -> Comparison:
    """`probability(0)` gives A's scores and `probability(1)` B's."""
    clusters, units = Clusters(weight, groups, confidence), "rows" if groups is None else "groups"
    if clusters.count < 2:
        raise InputError(
            f"An interval needs two or more {units}. Check the data{'' if groups is None else ' and --group'}."
        )
    if clusters.count < _FEW_UNITS:
        log.warning("There are only %d %s, so the intervals are rough.", clusters.count, units)
    metrics = [measure(Scores(probability(side), label, weight)) for side in (0, 1)]
    found = {}
    for name, better in (("auc", 1), ("log_loss", -1), ("accuracy", 1)):
        a, b = (getattr(side, name) for side in metrics)
        if a is None:
            continue
        influence = np.zeros(len(label), np.float32)
        add_influence(influence, name, Scores(probability(0), label, weight), a, sign=-1)
        add_influence(influence, name, Scores(probability(1), label, weight), b)
        difference, low, high = msgspec.structs.astuple(clusters.estimate(b - a, influence))
        verdict: Verdict = "unclear" if low <= 0 <= high else "better" if better * difference > 0 else "worse"
        found[name] = Difference(a, b, difference, low, high, verdict)
    verdict, conclusion = _conclude(found)
    return Comparison(
        rows=len(label),
        groups=None if groups is None else clusters.count,
        confidence=confidence,
        auc=found.get("auc"),
        log_loss=found["log_loss"],
        accuracy=found.get("accuracy"),
        verdict=verdict,
        conclusion=conclusion,
    )


def _conclude(found: dict[str, Difference]) -> tuple[Verdict, str]:
    gains, losses = (
        " and ".join(TITLES[name] for name, each in found.items() if each.verdict == verdict)
        for verdict in ("better", "worse")
    )
    if gains and losses:
        return "mixed", f"B is better than A in {gains}, but worse in {losses}."
    if gains or losses:
        verdict: Verdict = "better" if gains else "worse"
        return verdict, f"B is {verdict} than A in {gains or losses}."
    return "unclear", "These rows show no clear difference between A and B."


def _shared_classes(first: Model, second: Model) -> Codes:
    """Where each of the first model's classes is among the second's."""
    one, other = first.description.labels, second.description.labels
    classes = other.codes(one.classes)
    if fold_name(one.column) != fold_name(other.column) or sorted(classes) != list(range(len(other.classes))):
        a, b = (f"{labels.column!r} ({', '.join(labels.classes[:10])})" for labels in (one, other))
        raise InputError(f"The models predict different things: {a} and {b}. Compare two models of one label.")
    if (one.weight, one.impressions) != (other.weight, other.impressions):
        log.warning("The models were trained with different weight or impression columns. Rows count as for A.")
    return classes
