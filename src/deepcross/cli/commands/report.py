"""Write a model's metrics, plots, importances and drift as one HTML file"""

from argparse import ArgumentParser
from typing import TYPE_CHECKING, Any

import deepcross
from deepcross.cli import display
from deepcross.cli.commands.explain import add_sampling
from deepcross.cli.options import add_json, add_settings, keys

if TYPE_CHECKING:
    from deepcross.insight.report import Report

USAGE = "MODEL DATA... --out FILE.html"


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="FILE.html", help="the page to write")
    parser.add_argument("--group", metavar="COL", help="cluster the intervals by this column, and rank within it")
    parser.add_argument("--by", metavar="COL", help="the column to segment by; otherwise the most important ones")
    add_sampling(parser)
    add_settings(parser, ["negative_rate", *keys("reading")])
    add_json(parser)


def run(model: str, data: list[str], as_json: bool = False, **options: Any) -> None:
    display.show(deepcross.report(model, data, **options), _describe, as_json)


def _describe(result: "Report") -> str:
    heading = display.table([("report", result.path), ("rows", f"{result.evaluation.rows:,}")])
    return f"{heading}\n\n{display.table(result.listed())}"
