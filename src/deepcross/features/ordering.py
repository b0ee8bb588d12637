"""An order of the columns that follows from their values.

A column's place decides its first weights and its dropout. By this order, a log gives the same model whatever its
columns are called and however they are arranged.
"""

import zlib
from collections.abc import Iterator, Sequence
from itertools import chain

from deepcross.config import Features
from deepcross.data.batch import Batch, fold_name
from deepcross.data.roles import Role
from deepcross.features.encoder import KINDS, Encoder

_ROWS = 200


def new_encoder(roles: Sequence[Role], settings: Features, batches: Iterator[Batch]) -> tuple[Encoder, Iterator[Batch]]:
    """An encoder that has learned nothing, and all of the batches, of which it looks at the first."""
    start: list[Batch] = []
    while sum(map(len, start)) < _ROWS and (batch := next(batches, None)) is not None:
        start.append(batch)

    def place(role: Role) -> tuple[int, str]:
        """Parsed values are the same for every spelling. Only columns that begin alike go by their names."""
        trial = Encoder.for_roles([role], Features(counts=False))
        values = [value for batch in start for value in trial.parse(batch.slice(0, _ROWS), True)[0].to_pylist()]
        return zlib.crc32(repr(values[:_ROWS]).encode()), fold_name(role.column)

    used = sorted((role for role in roles if role.kind in KINDS), key=place)
    encoder = Encoder.for_roles(used + [role for role in roles if role.kind not in KINDS], settings)
    encoder.order = [role.column for role in roles if role.kind in KINDS]
    return encoder, chain(start, batches)
