"""The report's figures, as SVG whose text stays text, so that the browser's fonts show any script."""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate, Literal, ParamSpec

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from rich.cells import cell_len, set_cell_size

from deepcross.analysis.curves import Curves
from deepcross.insight.importance import Z_95, Explanation
from deepcross.model.summary import Summary

Arguments = ParamSpec("Arguments")
Lines = dict[str, Curves]

COLUMNS_DRAWN, _COLUMNS_PAIRED = 15, 10
_COLOURS = ["#2563eb", "#ea580c", "#059669", "#9333ea", "#ca8a04"]
_INK, _MUTED, _FAINT = "#1e293b", "#64748b", "#e2e8f0"
_GUIDE: dict[str, Any] = {"color": "#94a3b8", "linestyle": (0, (4, 3)), "linewidth": 1}
_WIDTH = 4.6
_TICKS = {"labelcolor": _MUTED, "major.size": 0, "major.pad": 5}
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "text.color": _INK,
    "font.size": 9.5,
    "axes.prop_cycle": f"cycler(color={_COLOURS})",
    "axes.edgecolor": "#cbd5e1",
    "axes.labelcolor": _MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": _FAINT,
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.8,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in _TICKS.items()},
}


def _figure(draw: Callable[Concatenate[Axes, Arguments], None]) -> Callable[Arguments, Markup]:
    @wraps(draw)
    def svg(*arguments: Arguments.args, **options: Arguments.kwargs) -> Markup:
        text = io.StringIO()
        with (
            matplotlib.style.context(["default", {**_STYLE, "svg.hashsalt": draw.__name__}]),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "Glyph .* missing|.* does not support")  # The browser draws the glyphs.
            figure = Figure((_WIDTH, 3.2))
            draw(figure.add_axes((0.145, 0.14, 0.815, 0.83)), *arguments, **options)
            figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        # Inside HTML it needs no prolog and no namespaces, and its groups' ids would repeat from figure to figure.
        inside = re.sub(r'<g id="[^"]*"', "<g", text.getvalue().partition("<svg")[2].partition(">")[2])
        width, height = figure.get_size_inches() * 72
        return Markup(f'<svg viewBox="0 0 {width:g} {height:g}" role="img">{inside}')

    return svg


def _short(name: str, cells: int) -> str:
    """Layout cannot measure the browser's fonts, so names are cut to the room that is set aside for them."""
    name = "".join(letter if letter.isprintable() else " " for letter in name[:200])
    return name if cell_len(name) <= cells else set_cell_size(name, cells - 1).rstrip() + "…"


def _legend(axes: Axes, names: Sequence[str], where: Literal["best", "lower right"]) -> None:
    # Without the space, a name that starts with an underscore would be dropped.
    axes.legend(axes.get_lines()[: len(names)], [f" {_short(name, 16)}" for name in names], loc=where)


def _rates(axes: Axes, x: str, y: str, *, y_in_percent: bool = True) -> None:
    axes.set(xlabel=x, ylabel=y)
    for axis in (axes.xaxis, axes.yaxis) if y_in_percent else (axes.xaxis,):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(lambda share, _: f"{round(100 * share, 6):g}%")


@_figure
def roc(axes: Axes, lines: Lines) -> None:
    for seen, hits, *_ in lines.values():
        axes.plot((seen - hits) / (seen - hits)[-1], hits / hits[-1], clip_on=False)
    axes.plot([0, 1], [0, 1], **_GUIDE)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    _rates(axes, "false positive rate", "true positive rate")
    _legend(axes, [*lines, "constant"], "lower right")


@_figure
def precision_recall(axes: Axes, lines: Lines) -> None:
    for seen, hits, *_ in lines.values():
        precision = hits[1:] / seen[1:]
        axes.plot(hits / hits[-1], [precision[0], *precision], drawstyle="steps-pre", clip_on=False)
    if len(lines) == 1:
        axes.axhline(precision[-1], **_GUIDE)
    axes.set(xlim=(0, 1), ylim=(0, min(axes.get_ylim()[1], 1)))
    _rates(axes, "recall", "precision")


@_figure
def lift(axes: Axes, lines: Lines) -> None:
    shares = np.linspace(0.01, 1, 100)
    for line in lines.values():
        axes.plot(shares, line.lift(shares))
    axes.axhline(1, **_GUIDE)
    axes.set(xlim=(0, 1), ylim=(0, None))
    _rates(axes, "share of the rows, highest scores first", "lift over the average rate", y_in_percent=False)
    axes.yaxis.set_major_formatter("{x:g}\u00d7")


@_figure
def calibration(axes: Axes, lines: Lines) -> None:
    top = 0.0
    for line in lines.values():
        predicted, observed, error = line.bins(15)
        axes.errorbar(predicted, observed, Z_95 * error, marker="o", linewidth=1.2, elinewidth=1)
        top = max(top, predicted.max(), observed.max())
    axes.plot([0, 1], [0, 1], zorder=1, **_GUIDE)
    axes.set(xlim=(0, min(1.1 * top, 1)), ylim=(0, min(1.1 * top, 1)))
    _rates(axes, "predicted rate", "observed rate")


@_figure
def learning(axes: Axes, summary: Summary) -> None:
    checks = summary.history[:: len(summary.history) // 500 + 1]
    epochs, marker = [check.epoch for check in checks], "o" if len(checks) < 40 else ""
    axes.plot(epochs, [check.train_loss for check in checks], marker=marker, color="#94a3b8")
    names = ["training"]
    if any(check.valid_loss is not None for check in checks):
        axes.plot(epochs, np.array([check.valid_loss for check in checks], float), marker=marker, color=_COLOURS[0])
        names.append("validation")
    axes.axvline(summary.best_epoch, **_GUIDE)
    axes.set(xlabel="epoch", ylabel="log loss")
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    _legend(axes, [*names, "weights kept"], "best")


@_figure
def importance(axes: Axes, explanation: Explanation) -> None:
    columns = explanation.columns[:COLUMNS_DRAWN]
    names = [_short(column.name, 20) for column in columns]
    _place(axes, _room(names), 0.5, height=max(min(0.32 * len(columns), 3.7), 1.2))
    values, errors = [c.importance for c in columns], [Z_95 * c.standard_error for c in columns]
    axes.barh(
        range(len(columns)), values, 0.64, xerr=errors, error_kw={"elinewidth": 1, "ecolor": _INK}, color="#6d9cf5"
    )
    axes.set_yticks(range(len(columns)), names)
    axes.set(xlabel="rise in log loss when shuffled", ylim=(len(columns) - 0.4, -0.6))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.tick_params("y", labelcolor=_INK)
    axes.grid(False, axis="y")


@_figure
def pairs(axes: Axes, explanation: Explanation) -> None:
    """The columns of the strongest pairs. Every pair of them was measured, as columns are paired all with all."""
    columns = list(dict.fromkeys(name for pair in explanation.pairs for name in pair.names))[:_COLUMNS_PAIRED]
    grid = np.full((len(columns),) * 2, np.nan)
    for pair in explanation.pairs:
        if set(pair.names) <= set(columns):
            first, second = sorted(map(columns.index, pair.names))
            grid[second, first] = pair.importance
    grid, names = grid[1:, :-1], [_short(name, 14) for name in columns]
    room, most = _room(names), max(float(np.nanmax(grid)), 0.1)  # So that pairs of no strength stay pale.
    _place(axes, room, 0.8 * room, height=min(_WIDTH - 0.15 - room, 0.7 * len(grid)))
    shades = LinearSegmentedColormap.from_list("", ["#f1f5fd", "#6d9cf5", "#1e3a8a"])
    axes.pcolormesh(np.ma.masked_invalid(grid), cmap=shades, vmin=0, vmax=most, edgecolors="white", linewidth=1.5)
    for row, column in np.argwhere(~np.isnan(grid)):
        colour = "white" if grid[row, column] > 0.55 * most else _INK
        axes.text(column + 0.5, row + 0.5, f"{grid[row, column]:.2f}", ha="center", va="center", size=8, color=colour)
    ticks = np.arange(len(grid)) + 0.5
    axes.set_xticks(ticks, names[:-1], rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(ticks, names[1:])
    axes.set(ylim=(len(grid), 0), frame_on=False)
    axes.tick_params(labelcolor=_INK)
    axes.grid(False)


def _room(names: Sequence[str]) -> float:
    """The inches that the longest of these names needs."""
    return 0.2 + 0.08 * max(map(cell_len, names))


def _place(axes: Axes, left: float, below: float, height: float) -> None:
    """Size the figure around axes of this height, with these margins, all in inches."""
    total = below + height + 0.05
    assert isinstance(axes.figure, Figure)
    axes.figure.set_size_inches(_WIDTH, total)
    axes.set_position((left / _WIDTH, below / total, 1 - (left + 0.15) / _WIDTH, height / total))
