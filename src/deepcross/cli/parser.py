"""The commands' arguments. Flags for settings are made from the settings themselves."""

import argparse
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, get_args

from deepcross import __version__
from deepcross.cli import commands
from deepcross.config import KEYS, SECTIONS, choices
from deepcross.errors import suggest


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\nSee `{self.prog} --help`.\n")


class _Command(_Parser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # So that `--classes -1,0,1` has a value.

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        parsed, unknown = super().parse_known_args(args, namespace)
        if flags := [word.partition("=")[0] for word in unknown if word.startswith("--")]:
            self.error(f"There is no option {flags[0]}. {suggest(flags[0], self._option_string_actions)}")
        return parsed, unknown


class _Join(argparse.Action):
    """A list flag that is given twice adds to the list."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        before = getattr(namespace, self.dest, None)
        setattr(namespace, self.dest, f"{before},{values}" if before else values)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="deepcross", description="From a raw click log to a calibrated click-through-rate model.")
    parser.add_argument("--version", action="version", version=f"deepcross {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=_Command)

    def command(run: Callable[..., None], *, usage: str, result: bool = True) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(
            run.__name__,
            help=run.__doc__,
            description=run.__doc__,
            usage=f"deepcross {run.__name__} {usage}[options]",
            prog=f"deepcross {run.__name__}",
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )
        sub.set_defaults(command=run)
        if usage.startswith("MODEL"):
            sub.add_argument("model", metavar="MODEL", help="a model folder")
        if "DATA" in usage:
            sub.add_argument("data", nargs="+", metavar="DATA", help="CSV, TSV or Parquet files, folders or globs")
        if "--label" in usage:
            sub.add_argument("--config", metavar="FILE", help="settings in TOML; flags override them")
        if result:
            sub.add_argument("--json", action="store_true", dest="as_json", help="print the result as JSON")
        return sub

    demo = command(commands.demo, usage="")
    demo.add_argument("--rows", type=int, help="rows to train on")
    demo.add_argument("--seed", type=int, help="the seed of the log and of training")

    simulate = command(commands.simulate, usage="--rows N --out FILE ", result=False)
    simulate.add_argument("--rows", type=int, required=True, help="how many rows")
    simulate.add_argument(
        "--out", required=True, metavar="FILE", help=".csv, .tsv or .parquet; add .gz or .zst to text"
    )
    simulate.add_argument("--shape", choices=("ads", "criteo"), help="search ads (the default), or rows like Criteo's")
    simulate.add_argument("--seed", type=int, help="draws other rows from the same simulated world")
    simulate.add_argument("--click-rate", type=float, help="the mean click rate")
    simulate.add_argument("--truth", action="store_true", help="add true_probability, which must not be trained on")

    inspect = command(commands.inspect, usage="DATA... --label COL ")
    _add_settings(inspect, ["label", "positive", "weight", "impressions", *_keys("roles"), *_keys("reading")])

    train = command(commands.train, usage="DATA... --label COL --out MODEL ")
    train.add_argument("--out", required=True, metavar="MODEL", help="the model folder to write")
    train.add_argument(
        "--valid",
        nargs="+",
        action="extend",
        metavar="DATA",
        help="validation rows; otherwise some are held out",
    )
    _add_settings(train, _keys("target", "roles", "reading", "features", "network", "training"))

    evaluate = command(commands.evaluate, usage="MODEL DATA... ")
    evaluate.add_argument("--group", metavar="COL", help="also rank within this column's groups: group AUC and NDCG")
    evaluate.add_argument("--by", metavar="COL", help="also give the metrics for each value of this column")
    _add_settings(evaluate, ["negative_rate", *_keys("reading")])

    predict = command(commands.predict, usage="MODEL DATA... ", result=False)
    predict.add_argument("--out", metavar="FILE", help="CSV or Parquet, by the extension; otherwise standard output")
    predict.add_argument("--keep", action=_Join, metavar="COLS", help="columns to copy, separated by commas")
    predict.add_argument("--threshold", type=float, metavar="T", help="add a prediction: 1 from this probability up")
    _add_settings(predict, _keys("reading"))
    return parser


def _keys(*sections: str) -> list[str]:
    return [name for section in sections for name, key in KEYS.items() if key.section == section]


def _add_settings(parser: argparse.ArgumentParser, names: Sequence[str]) -> None:
    sections = dict.fromkeys(KEYS[name].section for name in names)
    groups = {section: parser.add_argument_group(SECTIONS[section].__doc__) for section in sections}
    for name in names:
        key = KEYS[name]
        default = "" if key.default in (None, ()) else f" (default: {str(key.default).lower()})"
        options: dict[str, Any] = {"help": key.description + default}
        if bool in (key.type, *get_args(key.type)):
            options["action"] = argparse.BooleanOptionalAction
        elif key.is_list:
            options |= {"action": _Join, "metavar": "A,B"}
        else:
            words = choices(key.type)
            options["metavar"] = "|".join(words if len(words) > 1 else ["VALUE", *words])
        groups[key.section].add_argument(f"--{name.replace('_', '-')}", **options)
