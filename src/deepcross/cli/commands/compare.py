"""Test whether MODEL2 (B) beats MODEL (A) on labelled rows"""

import logging
from argparse import ArgumentParser
from typing import TYPE_CHECKING, Any

import deepcross
from deepcross.cli import display
from deepcross.cli.options import add_json, add_settings, keys

if TYPE_CHECKING:
    from deepcross.insight.comparison import Comparison

log = logging.getLogger(__name__)

USAGE = "MODEL MODEL2 DATA..."


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--group", metavar="COL", help="cluster the intervals by this column, such as the user")
    parser.add_argument("--confidence", type=float, metavar="P", help="of the intervals (default: 0.95)")
    parser.add_argument(
        "--gate",
        nargs="?",
        const="better",
        choices=("better", "not-worse"),
        help="exit with status 1 unless B is shown to be better; with not-worse, only if a metric shows it worse",
    )
    add_settings(parser, ["negative_rate", *keys("reading")])
    add_json(parser)


def run(
    model: str, model2: str, data: list[str], gate: str | None = None, as_json: bool = False, **options: Any
) -> int:
    def describe(result: "Comparison") -> str:
        rows = f"{result.rows:,}" + (f" in {result.groups:,} groups" if result.groups else "")
        heading = display.table([("A", model), ("B", model2), ("rows", rows)])
        return f"{heading}\n\n{display.table(result.listed())}\n\n{result.conclusion}"

    result = deepcross.compare(model, model2, data, **options)
    display.show(result, describe, as_json)
    if gate is None:
        return 0
    log.info("B %s the gate %r.", "passes" if result.passes(gate) else "fails", gate)
    return int(not result.passes(gate))
