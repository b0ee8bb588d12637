"""Invented logs, and short ways to an encoder or a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import deepcross
from deepcross.config import Features
from deepcross.data.batch import Batch
from deepcross.data.roles import Role
from deepcross.features.encoder import Encoder
from deepcross.features.rows import Rows


def batch_of(**columns: Any) -> Batch:
    arrays = {name: cells if isinstance(cells, pa.Array) else pa.array(cells) for name, cells in columns.items()}
    return Batch(arrays, "the rows", np.arange(1, 1 + len(next(iter(arrays.values())))))


def fitted(roles: list[Role], columns: dict[str, Any], min_count: int = 1, **settings: Any) -> Encoder:
    """An encoder that has learned these columns. It has no count tables."""
    encoder = Encoder.for_roles(roles, Features(**settings))
    parsed = encoder.parse(batch_of(**columns), learn=True)
    for feature in encoder.features:
        feature.tally(parsed[feature.name])
        feature.fit(parsed[feature.name])
    for vocabulary in encoder.vocabularies():
        vocabulary.assign_rows(min_count, 1_000_000)
    return encoder


def encoded(encoder: Encoder, **columns: Any) -> Rows:
    return encoder.encode(encoder.parse(batch_of(**columns)))


def ids(prefix: str, numbers: Any) -> list[str]:
    return [f"{prefix}{number}" for number in numbers]


def sigmoid(logits: Any) -> np.ndarray:
    return 1 / (1 + np.exp(-np.asarray(logits, np.float64)))


def toy_log(rows: int, seed: int = 0, bias: float = -0.7) -> pd.DataFrame:
    """Two ids and a price, whose strong effects are the same for every seed. The best AUC is about 0.85."""
    random = np.random.default_rng(seed)
    user, ad, price = random.integers(20, size=rows), random.integers(6, size=rows), random.random(rows).round(4)
    probability = sigmoid(bias + (user - 9.5) / 6 + (ad - 2.5) / 2 + 4 * (0.5 - price))
    click = (random.random(rows) < probability).astype(int)
    return pd.DataFrame({"user": ids("u", user), "ad": ids("a", ad), "price": price, "click": click})


def ads_log(rows: int, seed: int = 0) -> pd.DataFrame:
    """Simulated rows with every kind of column but a vector."""
    return deepcross.simulate(rows, seed=seed).read_all().to_pandas()


def quick_train(data: Any, **settings: Any) -> "deepcross.Model":
    """A small DCN. Whatever decides how fast it learns is given here, so that the defaults are free to change."""
    small = {
        "label": "click",
        "network": "dcn",
        "hidden": [16],
        "epochs": 3,
        "batch_size": 64,
        "learning_rate": 0.01,
        "max_crosses": 0,
        "precision": "float32",
        "progress": False,
    }
    return deepcross.train(data, **small | settings)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
