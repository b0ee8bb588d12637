"""Infer what each column is from its values. Names play no part."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deepcross.config import Roles
from deepcross.data.batch import Batch, Spelling, match_name
from deepcross.data.cells import holds, is_list, joined, matches, plain, split, trimmed
from deepcross.data.numbers import MISSING, parse_numbers
from deepcross.data.times import ELAPSED, PACKED, YEAR_2040, are_recent, parse_times
from deepcross.errors import CellError, InputError
from deepcross.kernels import Doubles

# Fewer rows than this can all differ by chance.
_ENOUGH = 30
WHOLE_NUMBERS = "whole numbers"
_YEAR_2001 = 1e9


class Role(msgspec.Struct, omit_defaults=True):
    column: str
    kind: str
    reason: str
    repeats: bool = False
    """A number whose values recur, so that it can be read as a category too."""
    delimiter: str = "|"
    packed: str | None = None
    """How a time is written in digits: one of `PACKED`, or `ELAPSED`."""
    width: int = 0
    """The length of a vector."""


def infer_roles(
    sample: Sequence[Batch], given: Roles, reserved: dict[str, str], names: Collection[str] = ()
) -> list[Role]:
    """A role for each column. `reserved` maps the label and the weights to what they are.

    The data's `names` may include some that the sample leaves out, which are ignored.
    """
    names = dict.fromkeys(names or sample[0].columns)
    kinds = dict(reserved)
    for kind, columns in msgspec.structs.asdict(given).items():
        for name in (match_name(column, names, sample[0].origin) for column in columns):
            if kinds.setdefault(name, kind) != kind:
                raise InputError(f"Column {name!r} cannot be both {kinds[name]} and {kind}. Give it one role.")

    def role(name: str) -> Role:
        if name in reserved or kinds.get(name) == "ignore":
            return Role(name, kinds[name], "given")
        if name not in sample[0].columns:
            return Role(name, "ignore", "has no name")
        return infer_role(name, [batch.columns[name] for batch in sample], sample[-1].spelling, kinds.get(name))

    return list(map(role, names))


def infer_role(name: str, parts: Sequence[pa.Array], spelling: Spelling, kind: str | None = None) -> Role:
    """The role of a column with these cells. With `kind` given, only its details are inferred."""
    try:
        column = _Column(name, list(map(plain, parts)), spelling)
    except CellError:
        if kind:
            raise InputError(f"Column {name!r} holds {parts[0].type}, which cannot be {kind}.") from None
        return Role(name, "ignore", f"{parts[0].type} is not a supported type")
    return column.as_given(kind) if kind else column.infer()


class _Column:
    """The cells of one column that are not empty."""

    def __init__(self, name: str, parts: list[pa.Array], spelling: Spelling) -> None:
        self.name = name
        # An ambiguous number or date is still a number or a date. Reading it for real asks for the flag.
        self.spelling = replace(spelling, decimal=spelling.decimal or ".", date_order=spelling.date_order or "dmy")
        self.listed = any(map(is_list, parts))
        self.floats = any(is_list(part) and pa.types.is_floating(part.type.value_type) for part in parts)
        self.rows = sum(map(len, parts))
        self.cells = trimmed(pa.concat_arrays([joined(part) for part in parts])).drop_null()
        coded = self.cells.dictionary_encode()
        self.distinct, self.codes = coded.dictionary, coded.indices.to_numpy()
        self.counts = np.bincount(self.codes, minlength=len(self.distinct))
        self.repeats = bool(len(self.distinct) > 2 and self.counts[self.counts > 1].sum() >= 0.3 * len(self.cells))
        self.unique = self.rows >= _ENOUGH and len(self.distinct) == self.rows

    def role(self, kind: str, reason: str) -> Role:
        role = Role(self.name, kind, reason, repeats=kind == "number" and self.repeats)
        if kind in ("tags", "vector"):
            role.delimiter = self.delimiter() or (" " if self.share(r".*\S \S.*") > 0.5 else "|")
        if kind == "vector":
            role.width = int(np.median(np.diff(split(self.cells, role.delimiter)[0]))) if len(self.cells) else 0
        if kind == "time":
            role.packed = self.packed() or (ELAPSED if self.share(r"\d+(?:\.\d+)?") > 0.5 else None)
        return role

    def as_given(self, kind: str) -> Role:
        role = self.role(kind, "given")
        role.repeats = False
        return role

    def infer(self) -> Role:
        if not len(self.cells):
            return self.role("category", f"empty in the first {self.rows:,} rows")
        if self.listed:
            return self.vector() or self.role("tags", "lists")
        return self.number() or self.time() or self.vector() or self.tags() or self.text() or self.category()

    def share(self, pattern: str) -> float:
        """The share of distinct cells that match, judged by the first thousand."""
        return float(matches(self.distinct[:1000], f"(?s){pattern}").mean()) if len(self.distinct) else 0.0

    def number(self) -> Role | None:
        if self.share(r"[^a-zA-Z]*\d[^a-zA-Z]*|[-+\d.,]*[.,]\d*[eE][-+]?\d+|\d+[eE][-+]\d+") < 0.3:
            return None
        values, stray = parse_numbers(self.distinct, self.spelling.decimal)
        stray |= matches(self.distinct, r"\d+[eE]\d+")  # More likely a hexadecimal id than a number.
        known = values[~np.isnan(values) & ~stray]
        whole = bool((known == np.trunc(known)).all())
        strays, cells = int(self.counts[stray].sum()), len(self.cells)
        # A few strays are errors, which reading will report. More are a sign of codes, like postcodes.
        if not len(known) or strays > min(max(2, cells * (0.005 if whole else 0.1)), cells / 4):
            return None
        if not whole:
            return self.role("number", "numbers with fractions")
        if packed := self.packed():  # Even a single value: the start of a large log may lie within one hour.
            return self.role("time", f"dates packed as {packed}")
        ordered = self.is_sorted(values[self.codes])
        if ordered and self.in_living_memory():
            if not (self.unique and np.ptp(known) < 2 * len(known)):
                return self.role("time", "counts of seconds since 1970, in order")
        if matches(self.distinct, r"0\d+|-?\d{16,}").any():
            return self.category("codes with leading zeros or over 15 digits")
        if self.unique and (ordered or np.ptp(known) < 2 * len(known)):
            return self.role("ignore", "a different whole number in every row, like a row index")
        return self.role("number", WHOLE_NUMBERS)

    def is_sorted(self, values: Doubles) -> bool:
        steps = np.diff(values[~np.isnan(values)])
        return len(steps) >= _ENOUGH and bool(steps.any()) and bool((steps >= 0).all() or (steps <= 0).all())

    def in_living_memory(self) -> bool:
        seconds = self.seconds(ELAPSED)
        seconds = seconds[~np.isnan(seconds)]
        return bool(len(seconds) and seconds.min() >= _YEAR_2001 and seconds.max() < YEAR_2040)

    def seconds(self, packed: str | None) -> Doubles:
        return parse_times(self.distinct, self.spelling.date_order, packed)[0]

    def packed(self) -> str | None:
        for pattern in PACKED:
            if self.share(rf"\d{{{len(pattern)}}}(?:\.0)?|{MISSING}") == 1:
                if are_recent(self.seconds(pattern)[~matches(self.distinct, MISSING)]):
                    return pattern
        return None

    def time(self) -> Role | None:
        # Version numbers like 1.2.10 look like dates, so a dotted date needs its full year or padded parts.
        if self.share(r".*\d[-/.年 ,T].*\d\d.*") < 0.5 or self.share(r"\d\.\d+\.\d\d?|\d\d\.\d\.\d\d?") > 0:
            return None
        _, stray = parse_times(self.distinct, self.spelling.date_order)
        return self.role("time", "dates or times") if self.counts[stray].sum() <= 0.05 * len(self.cells) else None

    def delimiter(self) -> str | None:
        if self.listed:
            return "|"
        if self.share(r"\[.*\]") > 0.9:  # Lists saved as text give the model that real lists do.
            return "," if holds(self.distinct, b"|") else "|"
        shares = {mark: self.share(f".*[{mark}].*") for mark in "|;," if holds(self.distinct, mark.encode())}
        return max(shares, key=lambda mark: shares[mark]) if max(shares.values(), default=0) >= 0.1 else None

    def vector(self) -> Role | None:
        if not self.listed and self.share(r"[-+\d.eE\[\]|;, ]*\.[-+\d.eE\[\]|;, ]*") < 0.9:
            return None
        role = self.role("vector", "lists of numbers of one length")
        offsets, items = split(self.distinct[:1000], role.delimiter)
        values, stray = parse_numbers(items, ".")
        fractions = self.floats or (values != np.trunc(values))[~np.isnan(values)].any()
        same_length = (np.diff(offsets) == role.width).mean() >= 0.9
        return role if role.width > 1 and same_length and fractions and not stray.any() else None

    def tags(self) -> Role | None:
        if (delimiter := self.delimiter()) is None:
            return None
        _, items = split(self.distinct[:5000], delimiter)
        items = trimmed(items).drop_null()
        recurring = len(pc.unique(items)) <= 0.5 * len(items)
        wordy = len(items) and pc.mean(pc.count_substring(items, " ")).as_py() >= 1
        if (delimiter == "|" and (recurring or not wordy)) or (recurring and not wordy) or self.share(r"\[.*\]") > 0.9:
            return self.role("tags", f"values separated by {delimiter!r}")
        return None

    def text(self) -> Role | None:
        # The pattern below takes a millisecond to compile, so ids are ruled out first.
        if len(self.distinct) <= min(50, len(self.cells) / 2) or self.share("[!-~]*") > 0.5:
            return None
        # These scripts put no spaces between words.
        if self.share(r".*\pL.*\s.*|.*\s.*\pL.*|.*[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{3}.*") >= 0.5:
            return self.role("text", f"phrases, {len(self.distinct):,} distinct")
        return None

    def category(self, reason: str | None = None) -> Role:
        if self.unique:
            return self.role("ignore", "a different value in every row, like a request id")
        return self.role("category", reason or f"{len(self.distinct):,} distinct values")
