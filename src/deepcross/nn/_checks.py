"""Argument checks. Each error names the argument, the rule and the value received."""

from collections.abc import Sequence
from numbers import Integral


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def check_counts(**arguments: int) -> None:
    for name, value in arguments.items():
        if not _is_count(value):
            raise ValueError(f"{name} must be a whole number of at least 1; got {value!r}")


def check_widths(name: str, value: Sequence[int], *, allow_empty: bool = False) -> None:
    if isinstance(value, str) or not isinstance(value, Sequence) or not all(map(_is_count, value)):
        raise ValueError(f"{name} must be a list of whole numbers of at least 1; got {value!r}")
    if not value and not allow_empty:
        raise ValueError(f"{name} must hold at least one width; got {value!r}")


def check_choice(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
