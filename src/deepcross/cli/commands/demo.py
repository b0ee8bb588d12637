"""Simulate a search-ads log, train on it, and compare the networks"""

from argparse import ArgumentParser
from typing import Any

import deepcross
from deepcross.cli import display
from deepcross.cli.options import add_json

USAGE = ""


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, help="rows to train on")
    parser.add_argument("--seed", type=int, help="the seed of the log and of training")
    add_json(parser)


def run(as_json: bool = False, **options: Any) -> None:
    display.show(deepcross.demo(**options), display.demo, as_json)
