"""Everything that a reviewer asks about a model, worked out in one pass and written as one HTML file."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from deepcross.analysis import markup
from deepcross.analysis.curves import Curves, curves
from deepcross.analysis.evaluation import Evaluation
from deepcross.analysis.intervals import Clusters, Estimate, estimates
from deepcross.analysis.metrics import TITLES, Metrics, class_totals, measure
from deepcross.analysis.scores import Scores
from deepcross.data.source import Data
from deepcross.errors import InputError, require_extra
from deepcross.files import PathLike, replacing
from deepcross.insight.drift import Drift, drift
from deepcross.insight.importance import Explanation, explain_sample
from deepcross.insight.reading import Ledger, Sample, sample_size, scan
from deepcross.insight.segments import Breakdown, by_main_columns, by_novelty
from deepcross.model.model import Model, opened

_PERMUTED_ROWS = 30_000
_CLASSES_DRAWN = 5


class Report(msgspec.Struct, kw_only=True):
    """The figures in the file at `path`.

    Attributes:
        evaluation: As `Model.evaluate` gives it, on all the rows.
        intervals: Its metrics with 95% confidence intervals.
        constant: What always predicting these rows' own class rates would score.
        sample_rows: The size of the sample behind `segments`, `novelty` and `drift`.
        segments: By the main columns, if no column was asked for.
        novelty: Seen against unseen ids.
        explanation: None if there are too few rows to permute.
    """

    path: str
    evaluation: Evaluation
    intervals: dict[str, Estimate]
    constant: dict[str, float]
    sample_rows: int
    segments: Breakdown
    novelty: Breakdown
    explanation: Explanation | None
    drift: list[Drift]

    def to_dict(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))

    def listed(self) -> list[tuple[str, ...]]:
        """A header, and a line of text for each headline metric."""
        lines = [
            (TITLES[name], f"{found.value:.4f}", found.span(), markup.figure(self.constant.get(name)))
            for name, found in self.intervals.items()
        ]
        return [("", "model", "95% interval", "constant"), *lines]

    def _repr_html_(self) -> str:
        header, *lines = self.listed()
        return markup.panel(f"Report on {self.evaluation.rows:,} rows: {self.path}", markup.table(header, lines))


def report(
    model: Model | PathLike,
    data: Data,
    out: PathLike,
    *,
    group: str | None = None,
    by: str | None = None,
    sample: int | None = None,
    seed: int = 0,
    negative_rate: float = 1.0,
    **reading: object,
) -> Report:
    """Write a page about a model on labelled rows that it was not trained on. The page needs no other file.

    Args:
        group: a column such as the user, to cluster the intervals by and to rank within.
        by: the column to break the metrics down by. Without it, the most important columns that suit are used.
        sample: how many rows to draw for importance, drift and the other breakdowns.
        negative_rate: the share of its negatives that `data` kept.
    """
    require_extra("report", "jinja2", "matplotlib")
    model = opened(model)
    source, ledger = model.source(data, reading), Ledger(model, negative_rate, group, by)
    if source.holds_file(Path(out)):
        raise InputError(f"{out} is also the input. Write the report to another file.")
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page, so --out must end in .html, unlike {out}.")
    if group and len(model.classes) > 2:
        raise InputError("--group needs a label with two classes.")

    with replacing(out) as path:
        drawn = scan(model, source, ledger, sample_size(model, sample), seed, score=True)
        whole = ledger.arrays(source.name)
        scores = Scores(whole["probability"], whole["label"], whole["weight"])
        metrics, sampled = measure(scores), scores.take(drawn.positions)
        intervals = estimates(scores, metrics, Clusters(scores.weight, whole.get("group")))
        lines, constant = _curves(model, scores), _constant(scores, metrics)
        del whole, scores  # The ledger needs their room.
        evaluation = ledger.finish(source.name)
        explanation = _explained(model, drawn, sampled, sample or _PERMUTED_ROWS, evaluation.rows)
        ranked = [column.name for column in explanation.columns] if explanation else []
        result = Report(
            path=str(out),
            evaluation=evaluation,
            intervals=intervals,
            constant=constant,
            sample_rows=sampled.rows,
            segments={} if by else by_main_columns(model.encoder, drawn.parsed, sampled, ranked),
            novelty=by_novelty(model.encoder, drawn.parsed, sampled),
            explanation=explanation,
            drift=drift(model, drawn.parsed),
        )
        from deepcross.insight.page.render import render

        files = [Path(str(file)).name for file in source.files]
        path.write_text(render(model, result, lines, files=files, group=group, by=by), encoding="utf-8")
    return result


def _explained(model: Model, drawn: Sample, sampled: Scores, rows: int, rows_read: int) -> Explanation | None:
    first = np.arange(min(rows, sampled.rows))
    return explain_sample(model, drawn.take(first), sampled.label[first], sampled.weight[first], rows_read)


def _curves(model: Model, scores: Scores) -> dict[str, Curves]:
    """Of the click, or of each of the most frequent classes against the rest."""
    totals = class_totals(scores)
    if np.count_nonzero(totals) < 2:
        return {}
    if scores.binary:
        return {"model": curves(scores)}
    return {
        model.classes[at]: curves(Scores(scores.probability[:, at], scores.label == at, scores.weight))
        for at in np.argsort(-totals, kind="stable")[:_CLASSES_DRAWN]
        if totals[at]
    }


def _constant(scores: Scores, metrics: Metrics) -> dict[str, float]:
    totals = class_totals(scores)
    rates = totals / totals.sum()
    entropy = abs(float(rates[rates > 0] @ np.log(rates[rates > 0])))
    constant = {"auc": 0.5, "log_loss": entropy, "normalized_entropy": 1.0, "calibration": 1.0}
    constant |= {"pr_auc": float(rates[1]), "accuracy": float(rates.max())}
    return {name: value for name, value in constant.items() if getattr(metrics, name) is not None}
