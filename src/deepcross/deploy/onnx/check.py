"""Running an exported file against its model, on rows made from the model's own values."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deepcross.deploy.onnx.inputs import OUTPUT, feed
from deepcross.features.base import Feature
from deepcross.features.category import Category
from deepcross.features.number import Number, NumberAsCategory
from deepcross.features.tags import Tags
from deepcross.features.text import Text
from deepcross.features.time import Trend
from deepcross.features.vector import Vector
from deepcross.features.vocabulary import Vocabulary
from deepcross.model.model import Model

ROWS = 1000


def largest_difference(model: Model, path: Path) -> float:
    """Between ONNX Runtime's probabilities and the model's, over batches of many rows, one and none."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    rows = made_up_rows(model, ROWS)
    expected, inputs = model.predict(rows), feed(model, rows)
    differences = [0.0]
    for size in (ROWS, 1, 0):
        (found,) = session.run([OUTPUT], {name: array[:size] for name, array in inputs.items()})
        same_shape = found.shape == expected[:size].shape
        differences.append(np.abs(found - expected[:size]).max(initial=0) if same_shape else np.inf)
    return float(np.max(differences))


def made_up_rows(model: Model, size: int) -> pa.Table:
    """Values as often as training saw them, so that crosses are met too, and a few unseen and missing ones."""
    random = np.random.default_rng(0)
    columns = {column: pa.nulls(size, pa.string()) for column in model.encoder.columns}
    for feature in model.encoder.features:
        if cells := _cells(feature, size, random):
            earlier = columns[feature.column]
            chosen = random.random(size) < (0.95 if earlier.null_count == size else 0.5)
            columns[feature.column] = pc.if_else(chosen, pa.array(cells, pa.string()), earlier)
    return pa.table(columns)


def _cells(feature: Feature, size: int, random: np.random.Generator) -> list[str]:
    if type(feature) is Number or type(feature) is Trend:
        places = random.uniform(0, len(feature.knots) - 1, size)
        places = np.where(random.random(size) < 0.5, places.round(), places)
        values = np.interp(places, np.arange(len(feature.knots)), feature.knots)
        if np.array_equal(feature.knots, np.trunc(feature.knots)):
            values = values.round()
        values[:2] = 2 * np.array(feature.knots)[[0, -1]] - np.array(feature.knots)[[-1, 0]]
        if type(feature) is Trend:
            return list(map(str, values.clip(-3e10, 2e11).astype(np.int64).astype("datetime64[s]")))
        return list(map(repr, values.tolist()))
    if type(feature) is Vector:
        vectors = random.normal(feature.mean, feature.spread, (size, feature.width))
        return [feature.delimiter.join(map(repr, vector)) for vector in vectors.tolist()]
    if type(feature) is Tags or type(feature) is Text:
        delimiter = getattr(feature, "delimiter", " ")
        tokens = np.array(_draw(feature.vocabulary, 4 * size, random), object).reshape(size, 4)
        # The graph is not meant to read every kind of space, or tags that look like a list once they are joined.
        return [delimiter.join(map(str.strip, row[: at % 5])).lstrip("[ ") for at, row in enumerate(tokens)]
    if type(feature) is Category or type(feature) is NumberAsCategory:
        return _draw(feature.vocabulary, size, random)
    return []


def _draw(vocabulary: Vocabulary, size: int, random: np.random.Generator) -> list[str]:
    unseen = [f"new{number}" for number in random.integers(size, size=size)]
    if vocabulary.buckets:
        return unseen
    weights = vocabulary.counts + 1.0
    values = vocabulary.values().take(random.choice(len(weights), size, p=weights / weights.sum())).to_pylist()
    return [new if random.random() < 0.05 else value for new, value in zip(unseen, values, strict=True)]
