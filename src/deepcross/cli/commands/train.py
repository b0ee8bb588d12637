"""Train a model on a raw click log"""

from argparse import ArgumentParser
from typing import Any

import deepcross
from deepcross.cli import display
from deepcross.cli.options import add_json, add_settings, keys

USAGE = "DATA... --label COL --out MODEL"


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="MODEL", help="the model folder to write")
    parser.add_argument(
        "--valid",
        nargs="+",
        action="extend",
        metavar="DATA",
        help="validation rows; otherwise some are held out",
    )
    add_settings(parser, keys("target", "roles", "reading", "features", "network", "training"))
    add_json(parser)


def run(data: list[str], out: str, as_json: bool = False, **options: Any) -> None:
    from deepcross.model.storage import check_destination

    check_destination(out)
    model = deepcross.train(data, **options)
    model.save(out)
    display.show(model.summary, lambda summary: display.summary(summary, out), as_json)
