"""Hold rows out for validation when none are given: the latest if the log tells the event's time."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from deepcross.data.batch import Batch, match_name
from deepcross.data.cells import joined
from deepcross.data.labels import MAX_CLASSES
from deepcross.data.roles import Role
from deepcross.errors import InputError
from deepcross.features.time import read_seconds
from deepcross.kernels import Doubles, Longs, Mask
from deepcross.training.fate import holdout_draw, sample_draw
from deepcross.training.spool import Block, Selection, Spool, join

MAX_VALID_ROWS = 100_000
_MIN_EVENTS = 3
_DAY = 86400


def event_time(sample: Sequence[Batch], roles: Sequence[Role], split_by: str | None) -> Role | None:
    """The column that tells when each row happened, as opposed to a birthday or a signup date."""
    times = {role.column: role for role in roles if role.kind == "time"}
    if split_by == "random":
        return None
    if split_by:
        column = match_name(split_by, [role.column for role in roles], "The data")
        if column not in times:
            raise InputError(f"split_by needs a time column, and {column!r} is not one. Add --time {column}.")
        return times[column]
    ids = [role.column for role in roles if role.kind == "category" or role.repeats]
    merit: dict[str, tuple[bool, bool, float]] = {}
    for column, role in times.items():
        seconds = np.concatenate([read_seconds(batch, column, role.packed) for batch in sample])
        if np.isnan(seconds).mean() > 0.01:  # Every event has a time. A purchase that may not follow does not.
            continue
        known = np.nan_to_num(seconds, nan=np.nanmax(seconds))
        steps = np.diff(known)
        in_order = (steps < 0).sum() <= 0.05 * (steps > 0).sum() or (steps > 0).sum() <= 0.05 * (steps < 0).sum()
        lifelong = np.ptp(known) > 366 * _DAY and not (known % _DAY).any()
        # A request id fixes the event's time too, but then the log is in order or the rows are close in time.
        fixed = (not in_order or np.ptp(known) > 92 * _DAY) and any(_fixes(sample, name, known) for name in ids)
        if not fixed and (in_order or not lifelong):
            # A time that stands still in the sample may be the log's first day, or only the date of the export.
            merit[column] = bool(in_order), bool(steps.any()), float(np.median(known))
    return times[max(merit, key=lambda column: merit[column])] if merit else None


def _fixes(sample: Sequence[Batch], column: str, seconds: Doubles) -> bool:
    """Whether rows with the same id have the same time, as they do if the time describes the user or the item."""
    cells = pa.concat_arrays([joined(batch.columns[column]) for batch in sample])
    ids = cells.fill_null("").dictionary_encode().indices.to_numpy()
    order = np.argsort(ids, kind="stable")
    repeats = np.diff(ids[order]) == 0
    return bool(repeats.sum() >= 10 and (np.diff(seconds[order])[repeats] == 0).mean() > 0.99)


def hold_out(
    spool: Spool, share: float | None, time: Role | None, given: bool
) -> tuple[Selection, Selection | None, str]:
    """The training rows, the validation rows, and how they were chosen. `given` says that the user chose `time`."""
    if share is None:
        share = min(0.2 if spool.rows < 5000 else 0.1, MAX_VALID_ROWS / spool.rows)
    everything = Selection(spool)
    ways: dict[str, Callable[[Block], Mask]] = {}
    if time and share and (cutoff := _cutoff(everything, share)) is not None:
        ways[f"the latest ROWS rows by {time.column!r}"] = lambda block: block.seconds > cutoff
    if not given:
        ways["ROWS rows at random"] = lambda block: holdout_draw(block.fate) < share
    total = class_rows(everything)
    for how, held in ways.items():
        rows = class_rows(everything.where(held))
        if can_validate(rows) and ((total > rows) | (total == 0)).all():
            return (
                everything.without(held),
                everything.where(held),
                how.replace("ROWS", f"{everything.where(held).size():,}", 1),
            )
    if given:
        raise InputError(
            "Too many rows share a time to hold out the latest, or those lack a class. "
            "Use --split-by random, or give --valid."
        )
    return everything, None, "none"


def class_rows(selection: Selection) -> Longs:
    """How many rows have weight in each class. A row of impressions can have some in both."""
    rows = np.zeros(MAX_CLASSES, np.int64)
    for block in selection.blocks(()):
        label, weight = block.outcomes.weighted(1)
        label = label[weight > 0]
        rows += np.bincount(np.append(np.floor(label), np.ceil(label[label % 1 > 0])).astype(int), None, MAX_CLASSES)
    selection.spool.team.add_up(rows)
    return rows


def can_validate(rows: Longs) -> bool:
    """On rows of one class the loss falls for as long as the network grows sure of that class."""
    return bool(rows.sum() - rows.max() >= _MIN_EVENTS)


def _cutoff(everything: Selection, share: float) -> float | None:
    """The time after which about `share` of the rows lie. Rows of one time stay together."""
    sample = everything.where(lambda block: sample_draw(block.fate) < 1e6 / everything.spool.rows)
    seconds = rows.seconds if (rows := join(sample.blocks(()), everything.spool.team)) else np.zeros(0)
    times, counts = np.unique(seconds[~np.isnan(seconds)], return_counts=True)
    later = (counts.sum() - counts.cumsum())[:-1] / len(seconds)
    if not len(later):
        return None
    best = int(np.abs(np.log(later / share)).argmin())
    return float(times[best]) if share / 5 <= later[best] <= max(0.5, 1.5 * share) else None
