"""Measure a model on labelled rows"""

from argparse import ArgumentParser
from typing import Any

import deepcross
from deepcross.cli import display
from deepcross.cli.options import add_json, add_settings, keys

USAGE = "MODEL DATA..."


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--group", metavar="COL", help="also rank within this column's groups: group AUC and NDCG")
    parser.add_argument("--by", metavar="COL", help="also give the metrics for each value of this column")
    add_settings(parser, ["negative_rate", *keys("reading")])
    add_json(parser)


def run(model: str, data: list[str], as_json: bool = False, **options: Any) -> None:
    display.show(deepcross.load(model).evaluate(data, **options), display.evaluation, as_json)
