"""Search the network and its settings within a time budget"""

from argparse import ArgumentParser
from typing import TYPE_CHECKING, Any

import deepcross
from deepcross.cli import display
from deepcross.cli.options import add_json, add_settings
from deepcross.config import KEYS

if TYPE_CHECKING:
    from deepcross.training.tuning import Tuning

USAGE = "DATA... --label COL --out MODEL --minutes N"


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="MODEL", help="the best model; its settings go to MODEL.toml")
    parser.add_argument("--minutes", type=float, required=True, metavar="N", help="the time budget")
    parser.add_argument("--trials", type=int, metavar="N", help="also stop at this many trials")
    parser.add_argument(
        "--valid", nargs="+", action="extend", metavar="DATA", help="validation rows; otherwise some are held out"
    )
    parser.add_argument("--resume", action="store_true", help="go on with the search in MODEL.study")
    parser.add_argument("--cache", metavar="DIR", help="keep the encoded rows here for later runs")
    add_json(parser)
    add_settings(parser, list(KEYS))


def run(data: list[str], as_json: bool = False, **options: Any) -> None:
    display.show(deepcross.tune(data, **options), _describe, as_json)


def _describe(result: "Tuning") -> str:
    return display.table(
        [
            ("model", result.model),
            ("settings", result.config),
            ("trials", f"{result.trials}, of which {result.pruned} were pruned"),
            ("validation log loss", f"{result.log_loss:.5f}, against {result.default_log_loss:.5f} by default"),
            *((f"  {name}", str(value)) for name, value in result.changes.items()),
        ]
    )
