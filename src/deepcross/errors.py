"""The errors that a user can put right. The command line prints them and exits with status 2."""

import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from importlib.util import find_spec

# A path loses one of the slashes. A password may hold any character, and signatures come among the options.
_SECRETS = re.compile(
    r"(?P<scheme>\b[a-z][a-z\d+.-]{1,15}://?)(?:[^\s/:]{0,200}:(?!\d+/)\S{0,2000}?@(?![^\s/]*@)|[^\s/@]{1,200}@)?"
    r"(?P<place>[^\s?]*)(?:\?\w+=\S*?(?=['\":,.]*(?:\s|$)))?",
    re.IGNORECASE,
)


def redacted(text: str) -> str:
    """Without the user, the password and the options of any URI in it."""
    return _SECRETS.sub(r"\g<scheme>\g<place>", text)


class InputError(ValueError):
    """The data, the settings or a model folder cannot be used. The message says where and what to do."""

    def __init__(self, message: str) -> None:
        super().__init__(redacted(message))


class CellError(InputError):
    """One cell is bad. Whoever knows the file and the column adds them to the message."""

    def __init__(self, index: int, problem: str, every: Callable[[], Iterable[tuple[int, str]]] | None = None) -> None:
        """`every` lists all such cells with their problems, if leaving out their rows would be a cure."""
        super().__init__(problem)
        self.index, self.every = index, every


class RowError(InputError):
    """Some rows are bad, and could be skipped. The message names the first, and `reasons` has each by its number."""

    def __init__(self, message: str, reasons: Callable[[], dict[int, str]]) -> None:
        super().__init__(message)
        self.reasons = reasons

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return InputError, (str(self),)  # Only the message can travel to another process.


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known name, or else the first few of them."""
    names = list(known)
    if nearest := get_close_matches(name, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(f"This needs {missing[0]}. In deepcross's source folder, run: pip install '.[{extra}]'")
