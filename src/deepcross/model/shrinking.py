"""A smaller model: without the rarest values, and without the optimiser's state."""

from typing import Any

import msgspec
import numpy as np

from deepcross.features.counts import Counts, Cross, pair_keys
from deepcross.features.index import ABSENT, KeyIndex
from deepcross.kernels import Codes, Floats, Mask
from deepcross.model.stored import Stored, TableType, narrowed
from deepcross.model.table import Table


def shrink(stored: Stored, table: Table, min_count: int, table_type: TableType) -> None:
    """Change `stored`, whose embeddings are `table`. A value in fewer than `min_count` rows becomes unknown."""
    encoder = stored.encoder
    features: list[Any] = [feature for feature in encoder.features if hasattr(feature, "vocabulary")]
    counted = set(encoder.counts.keys if encoder.counts else ())
    used = {feature.vocabulary.name for feature in features if feature.inputs() or feature.name in counted}
    kept, rows = {}, {}
    for vocabulary in encoder.vocabularies():
        kept[vocabulary.name], rows[vocabulary.name] = vocabulary.drop(min_count if vocabulary.name in used else np.inf)
    if encoder.counts:
        _drop_counts(encoder.counts, {feature.name: kept[feature.vocabulary.name] for feature in features}, min_count)
    stored.parts = [msgspec.structs.replace(part, rows=len(rows[part.name])) for part in stored.parts]
    for shelf in table.shelves:
        parts: list[Floats] = [table.part(name).cpu().numpy()[rows[name]] for name in shelf.spans]
        stored.tables[shelf.name] = narrowed(np.concatenate(parts), table_type)
    stored.table_type, stored.optimizer = table_type, {}
    stored.summary.table_rows = sum(part.rows for part in stored.parts)


def _drop_counts(counts: Counts, kept_codes: dict[str, Mask], min_count: int) -> None:
    kept: dict[Cross, Mask] = {(name,): mask for name, mask in kept_codes.items()}

    def renumbered(keys: Cross, codes: Codes) -> Codes:
        if keys not in kept:  # The ranges of a number.
            return codes
        return np.where(kept[keys], np.cumsum(kept[keys]) - 1, ABSENT).astype(np.int32)[codes]

    for table in counts.tables:
        if table.index is not None:
            prefixes, lasts = (part.astype(np.int32) for part in divmod(table.index.keys, 1 << 32))
            keys = pair_keys(renumbered(table.keys[:-1], prefixes), renumbered(table.keys[-1:], lasts))
            seen = np.pad(table.sums[:, 0], (0, len(keys) - len(table.sums)))
            kept[table.keys] = (keys >= 0) & (seen >= min_count)
            table.index = KeyIndex(keys[kept[table.keys]])
        if table.keys in kept:
            table.sums = table.sums[kept[table.keys][: len(table.sums)]]
