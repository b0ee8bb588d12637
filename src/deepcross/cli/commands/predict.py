"""Write a probability for each row"""

from argparse import ArgumentParser
from typing import Any

import deepcross
from deepcross.cli.options import Join, add_settings, keys

USAGE = "MODEL DATA..."


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", metavar="FILE", help="CSV or Parquet, by the extension; otherwise standard output")
    parser.add_argument("--keep", action=Join, metavar="COLS", help="columns to copy, separated by commas")
    parser.add_argument("--threshold", type=float, metavar="T", help="add a prediction: 1 from this probability up")
    add_settings(parser, keys("reading"))


def run(model: str, data: list[str], keep: str = "", **options: Any) -> None:
    kept = [name.strip() for name in keep.split(",") if name.strip()]
    deepcross.load(model).write_predictions(data, keep=kept, **options)
