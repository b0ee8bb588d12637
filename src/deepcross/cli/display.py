"""Results as text for people."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

import msgspec

from deepcross.analysis.markup import figure

if TYPE_CHECKING:
    from deepcross.analysis.evaluation import Evaluation
    from deepcross.data.roles import Role
    from deepcross.model.summary import Summary
    from deepcross.training.demo import Contender

_SEGMENTS_SHOWN = 30

Result = TypeVar("Result")


def show(result: Result, describe: Callable[[Result], str], as_json: bool) -> None:
    # msgspec writes NaN as null, and json writes ASCII, which is valid whatever the encoding of the output.
    print(json.dumps(json.loads(msgspec.json.encode(result)), indent=2) if as_json else describe(result))


def table(rows: Iterable[Sequence[str]]) -> str:
    from rich.cells import cell_len

    # Values from the data must not reach a terminal as control sequences.
    cells = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = (
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        for row in cells
    )
    return "\n".join(line.rstrip() for line in lines)


def roles(result: dict[str, list["Role"]]) -> str:
    def reason(role: "Role") -> str:
        return role.reason + ("; values repeat, so a category too" if role.repeats else "")

    return table(
        [
            ("column", "role", "reason"),
            *((role.column, role.kind, reason(role)) for role in result["columns"]),
        ]
    )


def summary(result: "Summary", out: str) -> str:
    rows = [
        ("model", out),
        (
            "network",
            f"{result.network}, {result.dense_parameters:,} dense weights, {result.table_rows:,} embeddings",
        ),
        (
            "trained",
            f"{result.rows:,} rows, weights of epoch {result.best_epoch:.2f}, {result.seconds:.1f} s",
        ),
        *(("" if at else "crosses", cross) for at, cross in enumerate(result.crosses or ["none"])),
        ("calibrator", "kept" if result.calibrated else "none"),
        ("validation", result.validation),
        *((f"  {title}", value) for title, value in (result.metrics.listed() if result.metrics else ())),
        *(("WARNING", warning) for warning in result.warnings),
    ]
    return table(rows)


def evaluation(result: "Evaluation") -> str:
    from deepcross.analysis.metrics import TITLES

    rows = [("rows", f"{result.rows:,}"), *result.listed()]
    if group := result.group:
        rows += [("group AUC", figure(group.auc)), ("NDCG", figure(group.ndcg))]
        rows.append(("groups", f"{group.groups:,} scored, {group.skipped:,} skipped for having one class"))
    parts = [table(rows)]
    if result.segments:
        names = [
            "log_loss",
            *(("auc", "calibration", "click_rate") if result.accuracy is None else ("accuracy",)),
        ]
        segments = [
            (value, f"{metrics.rows:,}", *(figure(getattr(metrics, name)) for name in names))
            for value, metrics in list(result.segments.items())[:_SEGMENTS_SHOWN]
        ]
        parts.append(table([("segment", "rows", *(TITLES[name] for name in names)), *segments]))
        if (more := len(result.segments) - _SEGMENTS_SHOWN) > 0:
            parts[-1] += f"\n... and {more:,} smaller segments, which --json lists"
    if unknown := sorted(((rate, column) for column, rate in result.unknown_rate.items() if rate), reverse=True):
        parts.append(
            table([("column", "never seen in training"), *((column, f"{rate:.2%}") for rate, column in unknown)])
        )
    return "\n\n".join(parts)


def demo(result: list["Contender"]) -> str:
    rows = [
        (c.name, figure(c.auc), figure(c.log_loss), "" if c.seconds is None else f"{c.seconds:.1f}") for c in result
    ]
    return table([("on new simulated rows", "AUC", "log loss", "seconds"), *rows])
