"""Write a column's values and their vectors"""

from argparse import ArgumentParser

import deepcross
from deepcross.errors import InputError

USAGE = "MODEL --column COL --out FILE"


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--column", required=True, metavar="COL", help="a category, tags or text column")
    parser.add_argument("--out", required=True, metavar="FILE", help="the Parquet file to write")


def run(model: str, column: str, out: str) -> None:
    if not out.lower().endswith(".parquet"):
        raise InputError(f"The embeddings are written as Parquet, so name a .parquet file, not {out}.")
    if not (vectors := deepcross.embeddings(deepcross.load(model), column)):
        raise InputError(f"No value of {column!r} is frequent enough to have an embedding of its own.")
    deepcross.write(vectors.to_batches(), out)
