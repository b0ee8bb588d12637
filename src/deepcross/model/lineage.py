"""Where a model's inputs come from: which raw columns, and how many training rows."""

from collections import Counter

import numpy as np

from deepcross.features.category import Category
from deepcross.features.encoder import Encoder
from deepcross.features.tags import Bag
from deepcross.kernels import Mask


def lineage(encoder: Encoder, form: str) -> Mask:
    """`[inputs, encoder.columns]`, with the inputs of this form in the order in which `Rows` holds them.

    A block of floats has a row for each float. Counted crosses and text matches come from several columns.
    """
    sources = [
        feature.columns
        for feature in encoder.features
        for block in feature.inputs()
        if block.form == form
        for _ in range(block.size if form == "floats" else 1)
    ]
    if form == "floats" and (counts := encoder.counts):
        column_of = {feature.name: feature.column for feature in encoder.features}
        sources += [[column_of[key] for key in table.keys] for table in counts.tables for _ in range(counts.width)]
    place = {column: at for at, column in enumerate(encoder.columns)}
    derived = np.zeros((len(sources), len(place)), bool)
    for row, columns in zip(derived, sources, strict=True):
        row[[place[column] for column in columns]] = True
    return derived


def vocabulary_users(encoder: Encoder) -> Counter[str]:
    """How many features each vocabulary serves. One that is shared has their counts added up."""
    return Counter(f.vocabulary.name for f in encoder.features if isinstance(f, Category | Bag))


def counted_rows(encoder: Encoder, last_run: int) -> int:
    """The rows behind the vocabularies' counts. After an update they are more than those of the last run."""
    users, vocabularies = vocabulary_users(encoder), (f.vocabulary for f in encoder.features if isinstance(f, Category))
    sums = (int(vocabulary.counts.sum()) for vocabulary in vocabularies if users[vocabulary.name] == 1)
    return max(last_run, int(encoder.counts.rows) if encoder.counts else 0, *sums)


def touched(chosen: Mask, derived: Mask) -> Mask:
    """`[sets, inputs]`: whether an input comes from any column of each set. `chosen` is `[sets, columns]`."""
    return np.asarray(chosen.astype(np.float32) @ derived.T.astype(np.float32) > 0)
