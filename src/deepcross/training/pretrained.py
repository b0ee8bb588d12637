"""Embeddings out to Parquet, and in from such a file."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from deepcross.config import Features, Reading
from deepcross.data.batch import match_name
from deepcross.data.cells import Spans, id_spans, is_list, joined, refuse
from deepcross.data.source import Source, select
from deepcross.errors import InputError
from deepcross.features.encoder import Encoder
from deepcross.features.vocabulary import RARE, Vocabulary
from deepcross.kernels import Floats, Longs
from deepcross.model.model import Model

_NEVER_PRUNED = 2**40


def vocabulary_of(encoder: Encoder, column: str) -> Vocabulary:
    """The values that a column, or a part such as `time:hour`, has embeddings for."""
    found = {block.name: block.vocabulary for block in encoder.inputs("id", "bag") if block.vocabulary is not None}
    vocabulary = found[match_name(column.strip(), list(found), "Among those with embeddings, the model")]
    if vocabulary.buckets:
        raise InputError(f"Column {column!r} is hashed, so its embeddings belong to no values.")
    return vocabulary


def embeddings(model: Model, column: str) -> pa.Table:
    """A column's values that have an embedding to themselves, commonest first: `value`, `count` and `vector`."""
    vocabulary = vocabulary_of(model.encoder, column)
    codes = np.flatnonzero(vocabulary.rows[:-1] > RARE)
    codes = codes[np.argsort(-vocabulary.counts[codes], kind="stable")]
    vectors = model.scorer.table.part(vocabulary.name).float().numpy()[vocabulary.rows[codes]]
    return pa.table(
        {
            "value": vocabulary.values().take(codes).cast(pa.string()),
            "count": vocabulary.counts[codes],
            "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]),
        }
    )


class Given(NamedTuple):
    vocabulary: Vocabulary
    values: Spans
    vectors: Floats
    frozen: bool

    def enter(self) -> None:
        """Add the values to the vocabulary, so that those which the log lacks can be scored too."""
        self.vocabulary.add(self.values, _NEVER_PRUNED)

    def rows(self) -> tuple[Longs, torch.Tensor]:
        """The embedding rows that the values got, and their vectors."""
        rows = self.vocabulary.rows[self.vocabulary.find(self.values)].astype(np.int64)
        return rows[rows > RARE], torch.from_numpy(self.vectors[rows > RARE])


def files(settings: Features) -> dict[str, str]:
    pairs = [entry.partition("=") for entry in settings.pretrained]
    if not all(column.strip() and path for column, _, path in pairs):
        raise InputError("pretrained takes a column and a file, such as item=vectors.parquet.")
    return {column: path.strip() for column, _, path in pairs}


def read_given(encoder: Encoder, settings: Features) -> dict[str, Given]:
    """The vectors to start from, by the name of their vocabulary."""
    frozen, found = {vocabulary_of(encoder, column).name for column in settings.freeze}, {}
    for column, path in files(settings).items():
        vocabulary = vocabulary_of(encoder, column)
        values, vectors = _read(path)
        found[vocabulary.name] = Given(vocabulary, values, vectors, vocabulary.name in frozen)
    if missing := frozen - found.keys():
        raise InputError(f"Only a pretrained column can be frozen. Give --pretrained {missing.pop()}=FILE.")
    return found


def _read(path: str) -> tuple[Spans, Floats]:
    values: list[pa.Array] = []
    vectors: list[Floats] = []

    def matrix(cells: pa.Array) -> Floats:
        if not is_list(cells) or not (pa.types.is_floating(kind := cells.type.value_type) or pa.types.is_integer(kind)):
            raise InputError(f"{path}: the column 'vector' must hold lists of numbers, not {cells.type}.")
        lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
        width = vectors[0].shape[1] if vectors else max(lengths[0], 1)
        refuse(lengths != width, cells, f"{{}} does not hold {width} numbers.")
        numbers = cells.flatten().cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False).reshape(-1, width)
        refuse(~np.isfinite(numbers).all(1), cells, "{} holds a number that is missing or not finite.")
        return np.asarray(numbers)

    for batch in select(iter(Source(path, Reading(), ["value", "vector"])), ["value", "vector"]):
        values.append(batch.read("value", joined))
        vectors.append(batch.read("vector", matrix))
    if not values:
        raise InputError(f"{path} holds no vectors.")
    spans = id_spans(texts := pa.concat_arrays(values))
    codes = Vocabulary(path, 2**30).add(spans)
    if (repeats := np.bincount(codes)[codes] > 1).any():
        raise InputError(f"{path} has several vectors for {texts[int(repeats.argmax())].as_py()!r}. Keep one.")
    return spans, np.concatenate(vectors)
