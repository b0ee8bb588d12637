"""Raw batches to encoded rows. Training and every way of scoring go through this one encoder."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from deepcross.config import Features, Roles
from deepcross.data.batch import Batch, match_name
from deepcross.data.roles import Role
from deepcross.data.times import ELAPSED, PACKED
from deepcross.errors import InputError
from deepcross.features import match
from deepcross.features.base import Builder, Feature, Input, Key
from deepcross.features.counts import Counts, Map
from deepcross.features.rows import Rows, join_bags
from deepcross.features.vocabulary import Vocabulary
from deepcross.kernels import Codes

KINDS: dict[str, Callable[[Role, Builder], list[Feature]]] = {
    kind: import_module(f"deepcross.features.{kind}").build for kind in Roles.__struct_fields__ if kind != "ignore"
}
_PATTERNS = (None, ELAPSED, *PACKED)


class Encoder(msgspec.Struct):
    features: list[Feature]
    counts: Counts | None = None
    order: list[str] = []
    """The columns as the log had them, where the features come in another order."""

    @classmethod
    def for_roles(cls, roles: Sequence[Role], settings: Features) -> "Encoder":
        """An encoder that has learned nothing yet."""
        builder = _builder(roles, settings)
        features = [feature for role in roles if role.kind in KINDS for feature in KINDS[role.kind](role, builder)]
        if not features:
            left_out = "; ".join(f"{role.column}: {role.reason}" for role in roles if role.kind == "ignore")
            raise InputError(f"There is no column to learn from. {left_out or 'Check the separator.'}")
        features += match.build(roles) if settings.match else []
        names = [feature.name for feature in features]
        if len(set(names)) < len(names):
            clash = max(names, key=names.count)
            raise InputError(f"The column name {clash!r} is also that of a feature of another column. Rename it.")
        return cls(features)

    @property
    def columns(self) -> list[str]:
        used = dict.fromkeys(column for feature in self.features for column in feature.columns)
        return list({column: None for column in self.order if column in used} | used)

    def inputs(self, *forms: str) -> list[Input]:
        """The inputs of these forms, in the order in which `Rows` holds them."""
        inputs = [block for feature in self.features for block in feature.inputs()]
        if self.counts:
            inputs += [Input("*".join(table.keys), "floats", self.counts.width) for table in self.counts.tables]
        return [block for form in forms for block in inputs if block.form == form]

    def vocabularies(self) -> list[Vocabulary]:
        found = (getattr(feature, "vocabulary", None) for feature in self.features)
        return list({id(vocabulary): vocabulary for vocabulary in found if vocabulary is not None}.values())

    def countable(self) -> list[Key]:
        return [key for feature in self.features if (key := feature.key())]

    def check(self, table_rows: dict[str, int], classes: int) -> None:
        """The kernels do not check bounds, so make sure that a loaded encoder cannot send them astray."""
        for feature in self.features:
            feature.check()
            if getattr(feature, "delimiter", None) == "" or getattr(feature, "packed", None) not in _PATTERNS:
                raise ValueError(f"{feature.name!r} has no way to read its cells")
        if len({feature.name for feature in self.features}) < max(len(self.features), 1):
            raise ValueError("the features do not each have a name")
        blocks = self.inputs("id", "bag")
        needed = {block.vocabulary.name: block.vocabulary.table_rows for block in blocks if block.vocabulary}
        if needed.keys() != table_rows.keys() or any(rows > table_rows[name] for name, rows in needed.items()):
            raise ValueError("the vocabularies do not match the embedding tables")
        if self.counts:
            self.counts.check({key.name for key in self.countable()}, classes)

    def parse(self, batch: Batch, learn: bool = False, each: Map = map) -> pa.RecordBatch:
        """A column for each feature. `each` may run groups that share no state at the same time."""
        groups: dict[str | tuple[str], list[Feature]] = {}
        shared = {f.column for f in self.features if getattr(f, "vocabulary", f).name != f.name}
        for f in self.features:
            key = (f.name,) if len(f.columns) > 1 else "" if f.column in shared else f.column
            groups.setdefault(key, []).append(f)
        parsed: dict[str, pa.Array] = {}
        for stage in (str, tuple):  # Features of several columns come last, and reuse what the others have read.
            due = [group for key, group in groups.items() if isinstance(key, stage)]
            for part in each(lambda group: {feature.name: feature.parse(batch, learn) for feature in group}, due):
                parsed |= part
        return pa.record_batch({feature.name: parsed[feature.name] for feature in self.features})

    def codes(self, parsed: pa.RecordBatch, keys: Sequence[str]) -> dict[str, Codes]:
        return {f.name: f.codes(parsed[f.name]) for f in self.features if f.name in keys}

    def encode(self, parsed: pa.RecordBatch) -> Rows:
        size = len(parsed)
        arrays: dict[str, list[Any]] = {"id": [], "bag": [], "piecewise": [], "floats": []}
        for feature in self.features:
            for block, array in zip(feature.inputs(), feature.encode(parsed[feature.name]), strict=True):
                arrays[block.form].append(array.T if block.form == "floats" else array)
        if self.counts:
            counted = np.empty((len(self.counts.tables) * self.counts.width, size), np.float32)
            self.counts.encode(self.codes(parsed, self.counts.keys), counted)
            arrays["floats"].append(counted)

        def matrix(form: str, dtype: type) -> Any:
            columns: np.ndarray = np.vstack([np.zeros((0, size), dtype), *arrays[form]], dtype=dtype)
            return np.ascontiguousarray(columns.T)

        offsets, bag_ids = join_bags(arrays["bag"], size)
        return Rows(
            matrix("id", np.int32),
            offsets,
            bag_ids,
            matrix("piecewise", np.float32),
            matrix("floats", np.float32),
        )

    def unknown(self, parsed: pa.RecordBatch) -> dict[str, tuple[int, int]]:
        """For each column with a vocabulary: how many values are new, and out of how many."""
        found: dict[str, tuple[int, int]] = {}
        for feature in self.features:
            if counts := feature.unknown(parsed[feature.name]):
                found.setdefault(feature.column, counts)
        return found


def _builder(roles: Sequence[Role], settings: Features) -> Builder:
    kinds = {role.column: role.kind for role in roles}

    def column(name: str, setting: str, allowed: tuple[str, ...]) -> str:
        name = match_name(name.strip(), list(kinds), "The data")
        if kinds[name] not in allowed:
            raise InputError(f"{setting} takes {' or '.join(allowed)} columns, but {name!r} is {kinds[name]}.")
        return name

    hashed = {column(name, "hash", ("category", "tags")) for name in settings.hash}
    shared: dict[str, str] = {}
    for group in settings.share:
        members = [column(name, "share", ("category", "tags", "text")) for name in group.split("+")]
        alike = len({(kinds[name] == "text", name in hashed) for name in members}) == 1
        if len(set(members)) < 2 or shared.keys() & members or not alike:
            raise InputError(
                f"Cannot share a table as in {group!r}. Join two or more columns with '+', each in one group, "
                "and do not mix text with ids, or hashed columns with others."
            )
        shared |= dict.fromkeys(members, "+".join(members))
    return Builder(settings, hashed, shared)
