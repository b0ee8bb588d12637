"""Write a simulated click log"""

from argparse import ArgumentParser
from typing import Any

import deepcross
from deepcross.errors import InputError

USAGE = "--rows N --out FILE"


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, required=True, help="how many rows")
    parser.add_argument("--out", required=True, metavar="FILE", help=".csv, .tsv or .parquet; add .gz or .zst to text")
    parser.add_argument("--shape", choices=("ads", "criteo"), help="search ads (the default), or rows like Criteo's")
    parser.add_argument("--seed", type=int, help="draws other rows from the same simulated world")
    parser.add_argument("--click-rate", type=float, help="the mean click rate")
    parser.add_argument("--truth", action="store_true", help="add true_probability, which must not be trained on")


def run(out: str, **options: Any) -> None:
    if options["rows"] < 1:
        raise InputError("--rows must be at least 1.")
    deepcross.write(deepcross.simulate(**options), out)
