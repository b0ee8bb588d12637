"""What each command does. The docstrings are their help."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

import deepcross
from deepcross.cli import display
from deepcross.errors import InputError

Result = TypeVar("Result")


def demo(as_json: bool = False, **options: Any) -> None:
    """Simulate a search-ads log, train on it, and compare the networks"""
    _show(deepcross.demo(**options), display.demo, as_json)


def simulate(out: str, **options: Any) -> None:
    """Write a simulated click log"""
    if options["rows"] < 1:
        raise InputError("--rows must be at least 1.")
    deepcross.write(deepcross.simulate(**options), out)


def inspect(data: list[str], as_json: bool = False, **options: Any) -> None:
    """Show the role that each column would get, and why"""
    _show({"columns": deepcross.inspect(data, **options)}, display.roles, as_json)


def train(data: list[str], out: str, as_json: bool = False, **options: Any) -> None:
    """Train a model on a raw click log"""
    from deepcross.model.storage import check_destination

    check_destination(out)
    model = deepcross.train(data, **options)
    model.save(out)
    _show(model.summary, lambda summary: display.summary(summary, out), as_json)


def evaluate(model: str, data: list[str], as_json: bool = False, **options: Any) -> None:
    """Measure a model on labelled rows"""
    _show(deepcross.load(model).evaluate(data, **options), display.evaluation, as_json)


def predict(model: str, data: list[str], keep: str = "", **options: Any) -> None:
    """Write a probability for each row"""
    kept = [name.strip() for name in keep.split(",") if name.strip()]
    deepcross.load(model).write_predictions(data, keep=kept, **options)


def _show(result: Result, describe: Callable[[Result], str], as_json: bool) -> None:
    # msgspec writes NaN as null, and json writes ASCII, which is valid whatever the encoding of the output.
    print(json.dumps(json.loads(msgspec.json.encode(result)), indent=2) if as_json else describe(result))
