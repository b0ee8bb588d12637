"""Find the separator and the column names in the first lines of a delimited file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from deepcross.config import Reading
from deepcross.data.batch import fold_name
from deepcross.errors import InputError

CRITEO_COLUMNS = ("label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27)))
_SEPARATORS = "\t;,|"
"""Ties go to the first: commas and bars are the likeliest to occur inside cells."""


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    lines: int
    """The lines before the first data row."""
    padded: bool
    """Whether spaces stand before quoted cells."""
    title_lines: int = 0


@dataclass(frozen=True)
class _Record:
    cells: list[str]
    line: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def is_unnamed(name: str) -> bool:
    """Whether the header cell was blank. pandas uses the same stand-in."""
    return bool(re.fullmatch(r"Unnamed: \d+|", name))


def find_header(
    head: str, origin: str, reading: Reading, expected: Collection[str], targets: Collection[str]
) -> Header:
    """Read `head` the way in which it shows the most `expected` names.

    A file without a header may lack the `targets` among its given columns, as a file to score does.
    """
    given = CRITEO_COLUMNS if reading.format == "criteo" else reading.columns
    wanted = {fold_name(name) for name in (*expected, *given)}
    preferred = "\t" if reading.separator in ("tab", r"\t") else reading.separator or ""
    if len(preferred.encode()) > 1 or preferred in ('"', "\r", "\n", "\0"):
        raise InputError(f"The separator must be one ASCII character, such as ';', or 'tab', not {preferred!r}.")

    unlabelled = [name for name in given if fold_name(name) not in set(map(fold_name, targets))]

    # A model remembers its separator, so one that was given still loses to one that finds more names.
    def merit(separator: str) -> tuple[int, ...]:
        records = _records(head, separator)
        width, agreeing = _usual_width(records)
        names, cells = max(((_hits(record, wanted), len(record.cells)) for record in records), default=(0, 0))
        splits = (cells if names else width) > 1
        regular = 10 * agreeing // (len(records) + 1)
        if given:
            return names, splits, separator == preferred, width in (len(given), len(unlabelled)), regular
        return names, splits, separator == preferred, regular, width if splits else -width

    spaced = bool(re.match(r'"[^"\n]*" "', head))  # What R's `write.table` does by default.
    separator = max(preferred + _SEPARATORS + " " * spaced, key=merit)
    records = _records(head, separator)
    if not records:
        raise InputError(f"{origin} is empty. It needs a header and at least one row.")
    at = _header_position(records, wanted)
    padded = separator != " " and bool(re.search(f'{re.escape(separator)} +"[^"]', head))
    if given and 2 * _hits(records[at], wanted) <= records[at].filled:
        return Header(separator, _given_names(list(given), unlabelled, records, origin), 0, padded)
    if wanted and not _hits(records[at], wanted) and any(map(_is_number, records[at].cells)):
        raise InputError(
            f"{origin} seems to have no header: its first row holds numbers, and none of the columns "
            f"{', '.join(list(expected)[:5])}. Name the columns with --columns, or give --format criteo."
        )
    rows = records[at + 1 :]
    names = [""] * _has_row_names(records[at], rows, head) + records[at].cells
    return Header(separator, _fit_to_rows(names, rows), records[at].line, padded, at)


def _records(head: str, separator: str) -> list[_Record]:
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=separator != " ")
    records = []
    try:
        for cells in islice((cells for cells in reader if "".join(cells).strip()), 60):
            records.append(_Record([cell.strip() for cell in cells], reader.line_num))
    except csv.Error:  # A very long cell. The rows before it are enough.
        pass
    return records


def _hits(record: _Record, wanted: set[str]) -> int:
    return len(wanted.intersection(map(fold_name, record.cells)))


def _is_number(cell: str) -> bool:
    return cell.lstrip("-").replace(".", "", 1).isdecimal()


def _usual_width(records: list[_Record]) -> tuple[int, int]:
    widths = Counter(len(record.cells) for record in records)
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def _header_position(records: list[_Record], wanted: set[str]) -> int:
    """The first well-filled row with a wanted name. Only sparser rows count as a title, so that no data is skipped."""
    fullest = max(record.filled for record in records)
    for at, record in enumerate(records):
        if 2 * record.filled > fullest and (_hits(record, wanted) or not wanted):
            return at if all(title.filled < record.filled for title in records[:at]) else 0
    return 0


def _given_names(given: list[str], unlabelled: list[str], rows: list[_Record], origin: str) -> list[str]:
    width = _usual_width(rows)[0]
    names = _fit_to_rows(unlabelled if width == len(unlabelled) else given, rows)
    if len(names) != width:
        raise InputError(f"{origin} has {width} columns, but {len(given)} are named. Check --columns or --format.")
    return names


def _has_row_names(header: _Record, rows: list[_Record], head: str) -> bool:
    """R's `write.table` numbers the rows in a column that has no cell in the header.

    A subset keeps its old numbers. Those differ from ids under a header that lost its last name by being quoted.
    """
    names = [row.cells[0] for row in rows]
    quoted = len(set(names)) == len(names) and all(name.isdecimal() and f'\n"{name}"' in head for name in names)
    numbered = quoted or any(names == [str(at + first) for at in range(len(names))] for first in (0, 1))
    longer = all(len(row.cells) == len(header.cells) + 1 for row in rows[:-1])
    return len(header.cells) > 1 and numbered and longer and any(row.cells[-1] for row in rows[:-1])


def _fit_to_rows(names: list[str], rows: list[_Record]) -> list[str]:
    """Allow for a trailing separator in only the header or only the rows, and name the blank cells."""
    rows = rows[:-1] or rows  # The last row may be cut short.
    widths = {len(row.cells) for row in rows}
    if widths == {len(names) + 1} and not any(row.cells[-1] for row in rows):
        names = [*names, ""]
    elif widths == {len(names) - 1} and not names[-1]:
        names = names[:-1]
    return [name or f"Unnamed: {at}" for at, name in enumerate(names)]
