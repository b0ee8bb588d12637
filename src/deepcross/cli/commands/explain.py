"""Find the columns and pairs that a model relies on, or explain one prediction"""

from argparse import ArgumentParser
from typing import TYPE_CHECKING, Any

import deepcross
from deepcross.cli import display
from deepcross.cli.options import add_json, add_settings, keys
from deepcross.errors import InputError

if TYPE_CHECKING:
    from deepcross.insight.importance import Explanation

USAGE = "MODEL DATA..."
_COLUMNS_SHOWN, _PAIRS_SHOWN, _BAR = 50, 10, 24


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--row", type=int, metavar="N", help="explain the prediction for this row; the first is 0")
    add_sampling(parser)
    add_settings(parser, ["negative_rate", *keys("reading")])
    add_json(parser)


def add_sampling(parser: ArgumentParser) -> None:
    parser.add_argument("--sample", type=int, metavar="N", help="how many rows to sample (default: up to 100,000)")
    parser.add_argument("--seed", type=int, metavar="N", help="chooses the sample (default: 0)")


def run(model: str, data: list[str], as_json: bool = False, **options: Any) -> None:
    if "row" not in options:
        display.show(deepcross.explain(model, data, **options), _importance, as_json)
        return
    if unused := sorted(options.keys() & {"sample", "seed", "negative_rate"}):
        raise InputError(f"--{unused[0].replace('_', '-')} has no effect on one row. Leave out that or --row.")
    result = deepcross.load(model).explain(data, **options)
    display.show({"row": options["row"], **result.row(0)}, _contributions, as_json)


def _importance(result: "Explanation") -> str:
    from deepcross.insight.importance import with_error

    def table(header: tuple[str, str], names: list[str], found: list[Any], shown: int) -> str:
        bars = _bars([max(each.importance, 0) for each in found])
        lines = list(zip(names, map(with_error, found), bars, strict=True))
        more = f"\n... and {len(lines) - shown:,} more, which --json lists" if len(lines) > shown else ""
        return display.table([(*header, ""), *lines[:shown]]) + more

    parts = [
        f"{result.rows:,} of {result.rows_read:,} rows, log loss {result.log_loss:.4f}, with 95% intervals",
        table(("column", "rise in log loss"), [c.name for c in result.columns], result.columns, _COLUMNS_SHOWN),
    ]
    if result.pairs:
        names = [" * ".join(pair.names) for pair in result.pairs]
        parts.append(table(("pair", "strength in log odds"), names, result.pairs, _PAIRS_SHOWN))
    return "\n\n".join(parts)


def _contributions(row: dict[str, Any]) -> str:
    bars = _bars([column["contribution"] for column in row["columns"]])
    lines = [
        (column["name"], (column["value"] or "")[:40], f"{column['contribution']:+.4f}", bar)
        for column, bar in zip(row["columns"], bars, strict=True)
    ]
    totals = [(f"({name})", "", f"{row[name]:+.4f}", "") for name in ("baseline", "logit")]
    table = display.table([("column", "value", "contribution", ""), totals[0], *lines, totals[1]])
    return f"row {row['row']}: probability {row['probability']:.4f} of {row['class']!r}\n\n{table}"


def _bars(values: list[float]) -> list[str]:
    longest = max(map(abs, values)) or 1
    return [("+" if value > 0 else "-") * round(_BAR * abs(value) / longest) for value in values]
