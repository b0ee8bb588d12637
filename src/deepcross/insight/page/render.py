"""A report's figures as a page. The template escapes everything but the plots, whose text matplotlib has escaped."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import jinja2
import numpy as np

from deepcross import __version__
from deepcross.analysis.markup import figure
from deepcross.analysis.metrics import TITLES
from deepcross.insight.drift import LARGE, MODERATE
from deepcross.insight.page import plots
from deepcross.model.model import Model

if TYPE_CHECKING:
    from deepcross.insight.report import Report

_LONGEST = 80


def render(
    model: Model, report: "Report", lines: plots.Lines, *, files: Sequence[str], group: str | None, by: str | None
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": figure, "count": "{:,}".format, "percent": _percent, "short": _short}
    return environment.get_template("report.html").render(
        report=report,
        label=model.description.labels.column,
        classes=model.classes,
        summary=model.summary,
        findings=list(_findings(report, lines)),
        lines=lines,
        plots=plots,
        files=files,
        group=group,
        by=by,
        titles={name: title[0].upper() + title[1:] for name, title in TITLES.items()},
        moderate=MODERATE,
        large=LARGE,
        version=__version__,
    )


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.{2 if 0 < share < 0.01 else 1}%}"


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"


def _listed(names: Sequence[str]) -> str:
    *others, last = [*map(_short, names[:3]), *([f"{len(names) - 3:,} more"] if len(names) > 3 else [])]
    return f"{', '.join(others)} and {last}" if others else last


def _findings(report: "Report", lines: plots.Lines) -> Iterator[tuple[str, str]]:
    """The page in a few sentences, each marked `good`, `warn` or `note`."""
    entropy, calibration = report.intervals.get("normalized_entropy"), report.intervals.get("calibration")
    if entropy is None:
        yield "warn", "These rows all have the same outcome, so they cannot show whether the model tells rows apart."
    elif entropy.high is not None and entropy.high < 1:
        yield "good", f"The model beats a constant prediction: its log loss is {1 - entropy.value:.1%} lower."
    else:
        yield "warn", "These rows do not show that the model beats a constant prediction."
    if calibration:
        gap = f"{abs(calibration.value - 1):.1%} too {'many' if calibration.value > 1 else 'few'} clicks"
        if calibration.low is None or calibration.high is None or calibration.low <= 1 <= calibration.high:
            yield "good", f"It predicts {gap} in total, which is within chance."
        else:
            yield "warn" if abs(calibration.value - 1) > 0.02 else "note", f"It predicts {gap} in total."
        if line := lines.get("model"):
            lift = float(line.lift(np.array(0.1)))
            yield "note", f"The tenth of the rows that it scores highest holds {lift / 10:.0%} of the clicks."
    if report.explanation:
        if clear := [c.name for c in report.explanation.columns[:3] if c.importance > 3 * c.standard_error]:
            yield "note", f"It relies most on {_listed(clear)}."
    if moved := [each.column for each in report.drift if each.level in ("moderate", "large")]:
        yield "warn", f"The data has drifted since training in {_listed(moved)}."
    elif any(each.level == "none" for each in report.drift):
        yield "good", "No column shows drift from the training data."
