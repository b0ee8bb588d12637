"""The program's arguments, put together from its commands."""

import argparse
import re
from importlib import import_module
from typing import Any, NoReturn

from deepcross import __version__
from deepcross.cli.commands import COMMANDS
from deepcross.errors import redacted, suggest

_POSITIONALS: dict[str, dict[str, Any]] = {
    "MODEL": {"help": "a model folder"},
    "MODEL2": {"help": "another model folder"},
    "DATA...": {"nargs": "+", "help": "files, folders, globs or URIs; - is standard input"},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {redacted(message)}\nSee `{self.prog} --help`.\n")


class _Command(_Parser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # So that `--classes -1,0,1` has a value.

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        parsed, unknown = super().parse_known_args(args, namespace)
        if flags := [word.partition("=")[0] for word in unknown if word.startswith("--")]:
            self.error(f"There is no option {flags[0]}. {suggest(flags[0], self._option_string_actions)}")
        return parsed, unknown


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="deepcross", description="From a raw click log to a calibrated click-through-rate model.")
    parser.add_argument("--version", action="version", version=f"deepcross {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=_Command)
    for name in COMMANDS:
        command = import_module(f"deepcross.cli.commands.{name}")
        sub = subparsers.add_parser(
            name,
            help=command.__doc__,
            description=command.__doc__,
            usage=f"deepcross {name} {command.USAGE} [options]".replace("  ", " "),
            prog=f"deepcross {name}",
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )
        sub.set_defaults(command=command.run)
        for word in command.USAGE.partition("--")[0].split():
            sub.add_argument(word.rstrip(".").lower(), metavar=word.rstrip("."), **_POSITIONALS[word])
        if "--label" in command.USAGE:
            sub.add_argument("--config", metavar="FILE", help="settings in TOML; flags override them")
        command.arguments(sub)
    return parser
