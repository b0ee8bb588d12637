"""Which raw columns each input of the network comes from."""

import numpy as np

from deepcross.features.encoder import Encoder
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


def touched(chosen: Mask, derived: Mask) -> Mask:
    """`[sets, inputs]`: whether an input comes from any column of each set. `chosen` is `[sets, columns]`."""
    return np.asarray(chosen.astype(np.float32) @ derived.T.astype(np.float32) > 0)
