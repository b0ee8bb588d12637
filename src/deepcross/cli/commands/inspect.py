"""Show the role that each column would get, and why"""

from argparse import ArgumentParser
from typing import Any

import deepcross
from deepcross.cli import display
from deepcross.cli.options import add_json, add_settings, keys

USAGE = "DATA... --label COL"


def arguments(parser: ArgumentParser) -> None:
    add_settings(parser, ["label", "positive", "weight", "impressions", *keys("roles"), *keys("reading")])
    add_json(parser)


def run(data: list[str], as_json: bool = False, **options: Any) -> None:
    display.show({"columns": deepcross.inspect(data, **options)}, display.roles, as_json)
