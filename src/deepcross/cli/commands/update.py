"""Go on training a model with a newer log"""

from argparse import ArgumentParser
from typing import Any

import deepcross
from deepcross.cli import display
from deepcross.cli.commands.train import add_run_options
from deepcross.cli.options import add_settings, keys

USAGE = "MODEL DATA... --out MODEL2"


def arguments(parser: ArgumentParser) -> None:
    add_run_options(parser)
    parser.add_argument("--decay", type=float, metavar="D", help="multiply the earlier counts by this (default: 1)")
    parser.add_argument("--allow-repeat", action="store_true", help="accept a file that the model has learned from")
    add_settings(parser, ["negative_rate", *keys("reading", "training")])


def run(model: str, data: list[str], out: str, as_json: bool = False, **options: Any) -> None:
    summary = deepcross.update(model, data, out=out, **options).summary
    display.show(summary, lambda summary: display.summary(summary, out), as_json)
