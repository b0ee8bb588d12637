"""Synthetic click logs whose true click probabilities are known."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from deepcross.data.simulator import ads, criteo
from deepcross.data.simulator.sampling import Floats, sigmoid
from deepcross.errors import InputError, suggest

BLOCK_ROWS = 65_536
_PILOT_ROWS = 32_768


class Shape(NamedTuple):
    """A kind of log. `draw` takes each row's place in the log, from 0 to 1, and gives features and logits."""

    draw: Callable[[np.random.Generator, Floats], tuple[pa.RecordBatch, Floats]]
    label: str
    label_first: bool
    click_rate: float


SHAPES = {
    "ads": Shape(ads.draw, label="click", label_first=False, click_rate=0.18),
    "criteo": Shape(criteo.draw, label="label", label_first=True, click_rate=0.25),
}


def simulate(
    rows: int, *, shape: str = "ads", seed: int = 0, click_rate: float | None = None, truth: bool = False
) -> pa.RecordBatchReader:
    """Generate a click log lazily, a block at a time.

    Args:
        rows: The length of the log.
        shape: "ads" for a search-ads log with text, or "criteo" for the layout of Criteo's display-ads log.
        seed: Draws the rows only. Vocabularies and effects never change, so another seed gives a test set.
        click_rate: The mean click probability, approximately. By default 0.18 for ads and 0.25 for criteo.
        truth: Append `true_probability`, the best possible prediction. Keep it out of training.
    """
    if shape not in SHAPES:
        raise InputError(f"Unknown shape {shape!r}. {suggest(shape, SHAPES)}")
    for name, value in (("rows", rows), ("seed", seed)):
        if not isinstance(value, int | np.integer) or value < 0:
            raise InputError(f"{name} must be a whole number, 0 or more, but is {value!r}.")
    if click_rate is not None and not 0 < click_rate < 1:
        raise InputError(f"click_rate must be above 0 and below 1, but is {click_rate!r}.")
    log = SHAPES[shape]
    intercept = _intercept(log, click_rate or log.click_rate)

    def block(start: int, stop: int) -> pa.RecordBatch:
        rng = np.random.default_rng([seed, start])
        batch, logit = log.draw(rng, (np.arange(start, stop) + rng.random(stop - start)) / max(rows, 1))
        probability = sigmoid(logit + intercept)
        clicks = pa.array((rng.random(len(logit)) < probability).astype(np.int64))
        batch = batch.add_column(0 if log.label_first else batch.num_columns, log.label, clicks)
        return batch.append_column("true_probability", pa.array(probability)) if truth else batch

    def blocks() -> Iterator[pa.RecordBatch]:
        for start in range(0, rows, BLOCK_ROWS):
            yield block(start, min(start + BLOCK_ROWS, rows))

    return pa.RecordBatchReader.from_batches(block(0, 0).schema, blocks())


@cache
def _intercept(log: Shape, click_rate: float) -> float:
    """Bisect on a fixed sample, so that the intercept is the same for every seed and length."""
    _, logit = log.draw(np.random.default_rng(0), np.arange(_PILOT_ROWS) / _PILOT_ROWS)
    low, high = -50.0, 50.0
    while high - low > 1e-4:
        middle = (low + high) / 2
        low, high = (middle, high) if sigmoid(logit + middle).mean() < click_rate else (low, middle)
    return low
