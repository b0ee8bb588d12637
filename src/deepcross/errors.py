"""The errors that a user can put right. The command line prints them and exits with status 2."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class InputError(ValueError):
    """The data, the settings or a model folder cannot be used. The message says where and what to do."""


class CellError(InputError):
    """One cell is bad. Whoever knows the file and the column adds them to the message."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known name, or else the first few of them."""
    names = list(known)
    if nearest := get_close_matches(name, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(f"This needs {missing[0]}. In deepcross's source folder, run: pip install '.[{extra}]'")
