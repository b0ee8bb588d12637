"""Hold rows out for validation when none are given: the latest if the log tells the event's time."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from deepcross.data.batch import Batch, match_name
from deepcross.data.cells import joined
from deepcross.data.roles import Role
from deepcross.errors import InputError
from deepcross.features.time import read_seconds
from deepcross.kernels import Doubles, Mask
from deepcross.training.fate import holdout_draw, sample_draw
from deepcross.training.spool import Block, Selection, Spool

MAX_VALID_ROWS = 100_000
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
        share = min(0.2 if spool.rows < 5000 else 0.1, MAX_VALID_ROWS / spool.rows) if spool.rows >= 20 else 0
    everything = Selection(spool)
    cutoff = _cutoff(everything, share) if time and share else None
    if cutoff is None and given and share:
        raise InputError("Too many rows share a time to hold out the latest. Use --split-by random, or give --valid.")

    def held(block: Block) -> Mask:
        return holdout_draw(block.fate) < share if cutoff is None else block.seconds > cutoff

    rows = everything.where(held).size()
    if rows in (0, spool.rows):
        return everything, None, "none"
    how = f"the latest {rows:,} rows by {time.column!r}" if time and cutoff is not None else f"{rows:,} rows at random"
    return everything.where(lambda block: ~held(block)), everything.where(held), how


def _cutoff(everything: Selection, share: float) -> float | None:
    """The time after which about `share` of the rows lie. Rows of one time stay together."""
    sample = everything.where(lambda block: sample_draw(block.fate) < 1e6 / everything.spool.rows)
    seconds = np.concatenate([block.seconds for block in sample.blocks(())])
    times, counts = np.unique(seconds[~np.isnan(seconds)], return_counts=True)
    later = (counts.sum() - counts.cumsum())[:-1] / len(seconds)
    if not len(later):
        return None
    best = int(np.abs(np.log(later / share)).argmin())
    return float(times[best]) if share / 5 <= later[best] <= max(0.5, 1.5 * share) else None
