"""Look at the start of a log to settle its columns, without losing those rows for the pass that follows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

import msgspec

from deepcross.config import Config, Settings, resolve
from deepcross.data.batch import Batch, fold_name, match_name
from deepcross.data.header import is_unnamed
from deepcross.data.labels import Labels
from deepcross.data.roles import Role, infer_roles
from deepcross.data.source import Data, Source, select
from deepcross.errors import InputError

SAMPLE_ROWS = 50_000
_SAMPLE_CELLS = 4_000_000

Result = TypeVar("Result")


@dataclass
class Survey:
    source: Source
    roles: list[Role]
    labels: Labels
    """Its classes are not known yet."""
    sample: list[Batch]
    rest: Iterator[Batch]

    def take_sample(self) -> Iterator[Batch]:
        while self.sample:
            yield self.sample.pop(0)


def survey(data: Data, settings: Settings) -> Survey:
    target = settings.target
    label = target.label or ("label" if settings.reading.format == "criteo" else None)
    if label is None:
        raise InputError("Name the column to predict with --label.")
    named = {"label": label, "weight": target.weight, "impressions": target.impressions}
    given = [name for names in msgspec.structs.astuple(settings.roles) for name in names]
    source = Source(data, settings.reading, [*filter(None, named.values()), *given])
    batches = iter(source)
    header = next(batches)
    columns = {kind: match_name(name, list(header.columns), header.origin) for kind, name in named.items() if name}
    if len(set(columns.values())) < len(columns):
        raise InputError("The label, the weight and the impressions must be different columns.")

    names = [name for name in header.columns if not is_unnamed(name) or name in (*given, *columns.values())]
    rest = select(_no_new_columns(chain([header], batches), header), names)
    sample, limit = [], max(min(SAMPLE_ROWS, _SAMPLE_CELLS // len(names)), 1000)
    for batch in rest:
        sample.append(batch.slice(0, limit))
        limit -= len(batch)
        if limit < 0:
            rest = chain([batch.slice(len(sample[-1]), -limit)], rest)
        if limit <= 0:
            break
    if not sample:
        raise InputError(f"{source.name} has a header but no rows.")
    found = {role.column: role for role in infer_roles(sample, settings.roles, {v: k for k, v in columns.items()})}
    roles = [found.get(name) or Role(name, "ignore", "has no name") for name in header.columns]
    if target.positive is not None:
        found[columns["label"]].reason += f"; {target.positive!r} is a click"
    labels = Labels(columns["label"], ["0", "1"], columns.get("weight"), columns.get("impressions"))
    return Survey(source, roles, labels, sample, rest)


def surveyed(data: Data, settings: Settings, read: Callable[[Survey], Result], may_repeat: bool = True) -> Result:
    """`read` the whole log. If it `may_repeat`, it starts afresh when later rows show a role to be wrong."""
    return read(survey(data, settings))


def _no_new_columns(batches: Iterator[Batch], first: Batch) -> Iterator[Batch]:
    known = set(map(fold_name, first.columns))
    for batch in batches:
        if not len(batch) and (new := [n for n in batch.columns if fold_name(n) not in known and not is_unnamed(n)]):
            raise InputError(f"{batch.origin} has a column {new[0]!r} that {first.origin} lacks. Make the files agree.")
        yield batch


def inspect(data: Data, *, label: str | None = None, config: Config = None, **settings: object) -> list[Role]:
    """The role that `train` would give each column, with the reason. It takes the same arguments."""
    return survey(data, resolve(config, {"label": label, **settings})).roles
