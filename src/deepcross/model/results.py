"""From probabilities to what users get: output columns, a ranking, and an evaluation."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from deepcross.analysis.evaluation import Evaluation, evaluate_scores
from deepcross.data.batch import Batch
from deepcross.data.cells import id_spans, joined
from deepcross.data.labels import Labels
from deepcross.errors import InputError
from deepcross.features.vocabulary import Vocabulary
from deepcross.kernels import Doubles, Longs

log = logging.getLogger(__name__)

MAX_SEGMENTS = 10_000


class Ranking(NamedTuple):
    indices: Longs
    """The candidates' positions, best first. Equal ones keep their order."""
    probabilities: Doubles

    @classmethod
    def of(cls, probabilities: Doubles, top: int | None = None) -> "Ranking":
        if probabilities.ndim != 1:
            raise InputError("Ranking needs a label with two classes. Use predict, and sort by the class you want.")
        if top is not None and (isinstance(top, bool) or not isinstance(top, int | np.integer) or top < 1):
            raise InputError(f"top must be a whole number of at least 1, not {top!r}.")
        indices = np.argsort(-probabilities, kind="stable")[:top]
        return cls(indices, probabilities[indices])


def output_columns(probability: Doubles, classes: Sequence[str], threshold: float | None) -> dict[str, pa.Array]:
    if probability.ndim == 2:
        if threshold is not None:
            raise InputError("--threshold needs two classes. With more, the prediction is the likeliest class.")
        columns = {f"probability_{name}": pa.array(probability[:, at]) for at, name in enumerate(classes)}
        return columns | {"prediction": pa.array(classes).take(probability.argmax(1))}
    if threshold is None:
        return {"probability": pa.array(probability)}
    if not 0 <= threshold <= 1:
        raise InputError(f"--threshold must be between 0 and 1, not {threshold}.")
    return {
        "probability": pa.array(probability),
        "prediction": pa.array((probability >= threshold).astype(np.int8)),
    }


class Tally:
    """Collects scored batches. Exact ranking metrics need every score, so it keeps 16 to 24 bytes for each row."""

    def __init__(self, labels: Labels, negative_rate: float, group: str | None, by: str | None) -> None:
        self._labels, self._negative_rate = labels, negative_rate
        self._keys = {role: Vocabulary(name, 2**30) for role, name in (("group", group), ("by", by)) if name}
        self.columns = [*labels.columns, *(key.name for key in self._keys.values())]
        self._parts: dict[str, list[Any]] = {name: [] for name in ("probability", "label", "weight", *self._keys)}
        self._unknown: Counter[str] = Counter()
        self._values: Counter[str] = Counter()

    def add(self, batch: Batch, probability: Doubles, unknown: dict[str, tuple[int, int]]) -> None:
        if self._labels.weight and self._labels.weight not in batch.columns:
            log.warning("%s has no weight column %r, so every row counts once.", batch.origin, self._labels.weight)
            self._labels = msgspec.structs.replace(self._labels, weight=None)
        label, weight = self._labels.read(batch).weighted(self._negative_rate)
        # With two classes the loss needs 1 - p, which float32 rounds away for a confident score.
        kept = probability if probability.ndim == 1 else probability.astype(np.float32)
        for name, part in (("probability", kept), ("label", label), ("weight", weight)):
            self._parts[name].append(part)
        for role, key in self._keys.items():
            self._parts[role].append(key.add(id_spans(batch.read(key.name, joined))))
        if "by" in self._keys and len(self._keys["by"]) - 1 > MAX_SEGMENTS:  # The blank always has a code.
            raise InputError(f"--by {self._keys['by'].name} has over {MAX_SEGMENTS:,} values. Try it as --group.")
        for column, (new, values) in unknown.items():
            self._unknown[column] += new
            self._values[column] += values

    def finish(self, origin: str) -> Evaluation:
        if not self._parts["label"]:
            raise InputError(f"{origin} has no rows to evaluate.")
        whole = {name: np.concatenate(self._parts.pop(name)) for name in list(self._parts)}
        segments = None
        if "by" in whole:
            names = self._keys["by"].values().to_pylist()
            segments = whole["by"], ["" if "(missing)" in names else "(missing)", *names[1:]]
        return evaluate_scores(
            whole["probability"],
            whole["label"],
            whole["weight"],
            groups=whole.get("group"),
            segments=segments,
            unknown_rate={column: self._unknown[column] / max(total, 1) for column, total in self._values.items()},
        )
