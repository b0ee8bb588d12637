"""Write a smaller model, for scoring"""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import deepcross
from deepcross.cli import display
from deepcross.cli.options import add_json
from deepcross.errors import InputError

USAGE = "MODEL"


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", metavar="MODEL2", required=True, help="the folder to write")
    parser.add_argument(
        "--min-count", metavar="N", type=int, help="forget values that fewer training rows had (default: 2)"
    )
    parser.add_argument("--tables", metavar="int8|float16|float32", help="how to store embeddings (default: int8)")
    add_json(parser)


def run(model: str, out: str, as_json: bool = False, **options: Any) -> None:
    from deepcross.model import storage

    if Path(out).resolve() == Path(model).resolve():
        raise InputError(f"{out} is also the input, and shrinking cannot be undone. Write to another folder.")
    storage.check_destination(out)
    before = deepcross.load(model, mmap=True)
    after = before.shrink(**options)
    after.save(out)
    sizes = {
        name: {
            "bytes": storage.size(folder),
            "values": sum(map(len, found.encoder.vocabularies())),
            "embeddings": sum(part.rows for part in found.scorer.parts),
        }
        for name, folder, found in (("before", model, before), ("after", out, after))
    }
    display.show(sizes, _text, as_json)


def _text(sizes: dict[str, dict[str, int]]) -> str:
    return "\n".join(f"{name:<12}{size:>15,} -> {sizes['after'][name]:,}" for name, size in sizes["before"].items())
