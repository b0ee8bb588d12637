"""Arguments that several commands take. Flags for settings are made from the settings themselves."""

import argparse
from collections.abc import Sequence
from typing import Any, get_args

from deepcross.config import KEYS, SECTIONS, choices


class Join(argparse.Action):
    """A list flag that is given twice adds to the list."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        before = getattr(namespace, self.dest, None)
        setattr(namespace, self.dest, f"{before},{values}" if before else values)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", dest="as_json", help="print the result as JSON")


def keys(*sections: str) -> list[str]:
    return [name for section in sections for name, key in KEYS.items() if key.section == section]


def add_settings(parser: argparse.ArgumentParser, names: Sequence[str]) -> None:
    sections = dict.fromkeys(KEYS[name].section for name in names)
    groups = {section: parser.add_argument_group(SECTIONS[section].__doc__) for section in sections}
    for name in names:
        key = KEYS[name]
        default = "" if key.default in (None, ()) else f" (default: {str(key.default).lower()})"
        options: dict[str, Any] = {"help": key.description + default}
        if bool in (key.type, *get_args(key.type)):
            options["action"] = argparse.BooleanOptionalAction
        elif key.is_list:
            options |= {"action": Join, "metavar": "A,B"}
        else:
            words = choices(key.type)
            options["metavar"] = "|".join(words if len(words) > 1 else ["VALUE", *words])
        groups[key.section].add_argument(f"--{name.replace('_', '-')}", **options)
