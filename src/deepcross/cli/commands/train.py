"""Train a model on a raw click log"""

from argparse import ArgumentParser
from typing import Any

import deepcross
from deepcross.cli import display
from deepcross.cli.options import add_json, add_settings, keys

USAGE = "DATA... --label COL --out MODEL"


def arguments(parser: ArgumentParser) -> None:
    add_run_options(parser)
    parser.add_argument("--cache", metavar="DIR", help="keep the encoded rows here, and reuse them if they still hold")
    add_settings(parser, keys("target", "roles", "reading", "features", "network", "training"))


def add_run_options(parser: ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="MODEL", help="the model folder to write")
    parser.add_argument(
        "--valid", nargs="+", action="extend", metavar="DATA", help="validation rows; otherwise some are held out"
    )
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint of an interrupted run")
    parser.add_argument("--checkpoint", metavar="DIR", help="where it is kept (default: MODEL.checkpoint)")
    parser.add_argument("--checkpoint-seconds", type=float, metavar="S", help="how often (default: 30 or more)")
    parser.add_argument("--scratch", metavar="DIR", help="where encoded rows go during the run (default: TMPDIR)")
    parser.add_argument("--tensorboard", metavar="DIR", help="log the losses here for TensorBoard")
    add_json(parser)


def run(data: list[str], out: str, as_json: bool = False, **options: Any) -> None:
    from deepcross.training.distributed import find_team

    model = deepcross.train(data, out=out, **options)
    if not find_team().rank:
        display.show(model.summary, lambda summary: display.summary(summary, out), as_json)
