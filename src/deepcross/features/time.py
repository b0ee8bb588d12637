"""Times: the hour and the weekday as categories, a trend, and calendar parts for the search for crosses."""

from typing import Literal

import numpy as np
import pyarrow as pa

from deepcross.data.batch import Batch
from deepcross.data.roles import Role
from deepcross.data.times import require_times
from deepcross.features.base import Builder, Feature
from deepcross.features.category import Category
from deepcross.features.number import Number
from deepcross.kernels import Doubles, Longs

Part = Literal["hour", "weekday", "day", "month", "date", "date-hour"]
_ALWAYS: tuple[Part, ...] = ("hour", "weekday")
# A log often spans one month or one year, and a date never recurs. These are counted only if that helps
# on the validation rows.
_ON_TRIAL: tuple[Part, ...] = ("day", "month", "date", "date-hour")


def read_seconds(batch: Batch, column: str, packed: str | None) -> Doubles:
    return batch.read_once(column, "seconds", lambda cells: require_times(cells, batch.spelling.date_order, packed))


def calendar_parts(seconds: Doubles) -> dict[Part, Longs]:
    hours = (seconds // 3600).astype(np.int64)
    days = hours // 24
    months = days.astype("datetime64[D]").astype("datetime64[M]")
    return {
        "hour": hours % 24,
        "weekday": (days + 3) % 7,
        "day": 1 + days - months.astype("datetime64[D]").astype(np.int64),
        "month": 1 + months.astype(np.int64) % 12,
        "date": days,
        "date-hour": hours,
    }


class Calendar(Category, kw_only=True):
    part: Part
    packed: str | None

    def values(self, batch: Batch) -> pa.Array:
        seconds = read_seconds(batch, self.column, self.packed)

        def by_hour(_: pa.Array) -> tuple[pa.Array, dict[Part, Longs]]:
            hours = pa.array(np.floor(seconds / 3600), from_pandas=True).dictionary_encode()
            return hours.indices, calendar_parts(hours.dictionary.to_numpy() * 3600)

        rows, parts = batch.read_once(self.column, "calendar", by_hour)
        return pa.array(parts[self.part]).cast(pa.string()).take(rows)


class Trend(Number, kw_only=True):
    """The time as a quantity. Any time after the log scores like the log's end."""

    packed: str | None

    def values(self, batch: Batch, learn: bool) -> Doubles:
        return read_seconds(batch, self.column, self.packed)


def build(role: Role, builder: Builder) -> list[Feature]:
    def calendar(part: Part) -> Feature:
        name, always = f"{role.column}:{part}", part in _ALWAYS
        return Calendar(
            name=name,
            column=role.column,
            vocabulary=builder.vocabulary(role, name),
            embedded=always,
            counted=always,
            part=part,
            packed=role.packed,
        )

    parts = _ALWAYS + _ON_TRIAL if builder.settings.counts else _ALWAYS
    trend = Trend(name=f"{role.column}:range", column=role.column, scale="piecewise", packed=role.packed)
    return [*map(calendar, parts), trend]
