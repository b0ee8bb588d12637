"""The whole result of an evaluation: overall, within groups and by segment."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from deepcross.analysis import markup
from deepcross.analysis.metrics import TITLES, Metrics, measure
from deepcross.analysis.ranking import GroupMetrics, measure_groups
from deepcross.analysis.scores import Array, Scores, run_starts
from deepcross.errors import InputError


class Evaluation(Metrics, kw_only=True):
    """The metrics of all the rows, and the breakdowns that were asked for.

    Attributes:
        group: Ranking within groups.
        segments: The metrics of each segment that has rows, those with the most rows first.
        unknown_rate: For each column, the share of values that the model did not know.
    """

    group: GroupMetrics | None = None
    segments: dict[str, Metrics] = msgspec.field(default_factory=dict)
    unknown_rate: dict[str, float] = msgspec.field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Plain dictionaries, numbers and strings, ready for JSON."""
        return dict(msgspec.to_builtins(self))

    def _repr_html_(self) -> str:
        overall = self.listed()
        if self.group:
            overall += [("group AUC", markup.figure(self.group.auc)), ("NDCG", markup.figure(self.group.ndcg))]
        names = ("log_loss", *(("auc", "calibration", "click_rate") if self.accuracy is None else ("accuracy",)))
        segments = (
            (value, f"{metrics.rows:,}", *(markup.figure(getattr(metrics, name)) for name in names))
            for value, metrics in self.segments.items()
        )
        unknown = sorted(((rate, column) for column, rate in self.unknown_rate.items() if rate), reverse=True)
        return markup.panel(
            f"Evaluation on {self.rows:,} rows",
            markup.table(("metric", "value"), overall),
            markup.table(("segment", "rows", *map(TITLES.__getitem__, names)), segments),
            markup.table(("column", "never seen in training"), ((column, f"{rate:.2%}") for rate, column in unknown)),
        )


def evaluate_scores(
    probability: Array,
    label: Array,
    weight: Array,
    *,
    groups: Array | None = None,
    segments: tuple[Array, Sequence[str]] | None = None,
    unknown_rate: dict[str, float] | None = None,
) -> Evaluation:
    """Compare predictions with what happened.

    Args:
        probability: [n] for two classes, or [n, k] for several.
        label: [n]: the clicked share of each row for two classes, or class indices for several.
        weight: [n], 0 or more. A row of impressions and clicks weighs its impressions.
        groups: [n] integer codes, 0 or more and in any order, to rank within. For two classes only.
        segments: [n] integer codes, and the name of each code, to break the metrics down by.
        unknown_rate: Carried into the result.
    """
    scores = Scores.checked(probability, label, weight)
    if groups is not None:
        if not scores.binary:
            raise InputError("Ranking within groups needs a label with two classes. Leave out the group.")
        groups = np.asarray(groups)
        scores.check_column("groups", groups, whole=True)
    return Evaluation(
        segments={} if segments is None else measure_segments(scores, np.asarray(segments[0]), segments[1]),
        group=None if groups is None else measure_groups(scores, groups),
        unknown_rate={column: float(rate) for column, rate in (unknown_rate or {}).items()},
        **msgspec.structs.asdict(measure(scores)),
    )


def measure_segments(scores: Scores, codes: Array, names: Sequence[str]) -> dict[str, Metrics]:
    """The metrics of each segment that has rows, those with the most rows first."""
    scores.check_column("segment codes", codes, len(names) - 1, whole=True)
    if len(set(names)) < len(names):
        raise InputError("Every segment needs a name of its own, but two share one.")
    order = np.argsort(codes, kind="stable")
    members = sorted(np.split(order, run_starts(codes[order]))[1:], key=len, reverse=True)
    return {str(names[int(codes[rows[0]])]): measure(scores.take(rows)) for rows in members}
