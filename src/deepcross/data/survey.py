"""Look at the start of a log to settle its columns, without losing those rows for the pass that follows."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TypeVar

import msgspec

from deepcross.config import Config, Settings, Target, resolve
from deepcross.data.batch import Batch, fold_name, match_name
from deepcross.data.header import is_unnamed
from deepcross.data.labels import Labels, label_check
from deepcross.data.numbers import require_numbers
from deepcross.data.roles import Role, infer_roles
from deepcross.data.source import Data, Source, select
from deepcross.data.times import require_times
from deepcross.data.watch import Revision, no_new_columns, watched
from deepcross.errors import InputError

log = logging.getLogger(__name__)

SAMPLE_ROWS = 50_000
_SAMPLE_CELLS = 4_000_000
_SAMPLE_BYTES = 128 << 20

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
    return _survey(_source(data, settings), settings, {}, repeat=False)


def surveyed(data: Data, settings: Settings, read: Callable[[Survey], Result], may_repeat: bool = True) -> Result:
    """`read` the whole log. If it `may_repeat`, it starts afresh when later rows show a role to be wrong."""
    revised: dict[str, Role] = {}
    while True:  # A column is revised only once.
        source = _source(data, settings)
        repeat = may_repeat and source.repeatable
        try:
            with source.rejects:
                return read(_survey(source, settings, revised, repeat))
        except Revision as revision:
            if not repeat:
                raise InputError(str(revision)) from None
            revised |= {role.column: role for role in revision.roles}
            log.warning("%s. Reading again, with it as %s.", revision.finding, revision.roles[0].kind)


def inspect(data: Data, *, label: str | None = None, config: Config = None, **settings: object) -> list[Role]:
    """The role that `train` would give each column, with the reason. It takes the same arguments."""
    return survey(data, resolve(config, {"label": label, **settings})).roles


def _targets(settings: Settings) -> dict[str, str]:
    target = settings.target
    label = target.label or ("label" if settings.reading.format == "criteo" else None)
    if label is None:
        raise InputError("Name the column to predict with --label.")
    named = {"label": label, "weight": target.weight, "impressions": target.impressions}
    return {kind: name for kind, name in named.items() if name}


def _given(settings: Settings) -> list[str]:
    return [name for names in msgspec.structs.astuple(settings.roles) for name in names]


def _source(data: Data, settings: Settings) -> Source:
    return Source(data, settings.reading, [*_targets(settings).values(), *_given(settings)])


def _survey(source: Source, settings: Settings, revised: Mapping[str, Role], repeat: bool) -> Survey:
    batches, given = iter(source), _given(settings)
    header = next((batch for batch in batches if batch.columns or not batch.partial), None)
    if header is None:
        source.rejects.require_rows()
        raise InputError(f"{source.name} has no rows.")
    columns = {kind: match_name(name, list(header.columns), header.origin) for kind, name in _targets(settings).items()}
    if len(set(columns.values())) < len(columns):
        raise InputError("The label, the weight and the impressions must be different columns.")
    reserved = {name: kind for kind, name in columns.items()}

    present = set(map(fold_name, header.columns))
    later = [name for name in (*revised, *given) if header.partial and fold_name(name) not in present]
    every = list(dict.fromkeys([*header.columns, *later]))
    # What is ignored is never selected, so it may be doubled, or missing from some files.
    ignored = {match_name(name, every, header.origin) for name in settings.roles.ignore} - reserved.keys()
    names = [name for name in every if name not in ignored and (not is_unnamed(name) or name in (*given, *reserved))]
    rest = select(no_new_columns(chain([header], batches), [*every, *revised], header.origin, repeat), names)
    sample, rest, whole = _sample(rest, len(names))

    def infer() -> list[Role]:
        if not sample:
            source.rejects.require_rows()
            raise InputError(f"{source.name} has a header but no rows.")
        found = {role.column: role for role in infer_roles(sample, settings.roles, reserved, every)} | dict(revised)
        return [found[name] for name in every]

    roles = infer()
    labels = Labels(columns["label"], ["0", "1"], columns.get("weight"), columns.get("impressions"))
    if source.rejects.skipping:
        sample, rest = _sifted(Survey(source, roles, labels, sample, rest), settings.target, whole)
        roles = infer()
    if settings.target.positive is not None:
        roles[every.index(labels.column)].reason += f"; {settings.target.positive!r} is a click"
    if not whole:
        rest = watched(rest, [role for role in roles if role.column not in revised], sample, repeat)
    return Survey(source, roles, labels, sample, rest)


def _sample(batches: Iterator[Batch], columns: int) -> tuple[list[Batch], Iterator[Batch], bool]:
    """The first rows, the others, and whether there surely are no others."""
    sample, rows, size = [], max(min(SAMPLE_ROWS, _SAMPLE_CELLS // max(columns, 1)), 1000), 0
    for batch in batches:
        sample.append(batch.slice(0, rows))
        rows -= len(batch)
        size += sum(cells.nbytes for cells in batch.columns.values())
        if rows < 0:
            return sample, chain([batch.slice(len(sample[-1]), -rows)], batches), False
        if rows == 0 or size > _SAMPLE_BYTES:
            return sample, batches, False
    return sample, batches, True


def _sifted(found: Survey, target: Target, whole: bool) -> tuple[list[Batch], Iterator[Batch]]:
    """The sample without the bad cells that would sway the roles, and all rows without bad labels."""
    check_label = label_check(target, found.labels, found.sample, whole)

    def check(batch: Batch) -> None:
        check_label(batch)
        for role in found.roles:
            if role.kind == "number":
                batch.read(role.column, partial(require_numbers, decimal=batch.spelling.decimal))
            elif role.kind == "time":
                batch.read(role.column, partial(require_times, order=batch.spelling.date_order, packed=role.packed))

    rejects, dropped = found.source.rejects, Counter[int]()
    return list(rejects.passing(found.sample, check, dropped)), rejects.passing(found.rest, check_label, dropped)
