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
_SEPARATORS = ",\t;|"


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    lines: int
    """The lines before the first data row."""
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
    # Ties go to the first candidate, so a separator that was given only loses to one that finds more names.
    preferred = {"tab": "\t", r"\t": "\t", None: ""}.get(reading.separator, reading.separator) or ""
    if len(preferred.encode()) > 1:
        raise InputError(f"The separator must be one ASCII character or 'tab', not {preferred!r}.")

    def merit(separator: str) -> tuple[int, ...]:
        records = _records(head, separator)
        width, agreeing = _usual_width(records)
        names = max((_hits(record, wanted) for record in records), default=0)
        return names, width > 1, separator == preferred, 10 * agreeing // (len(records) + 1), width

    separator = max(preferred + _SEPARATORS, key=merit)
    records = _records(head, separator)
    if not records:
        raise InputError(f"{origin} is empty. It needs a header and at least one row.")
    at = _header_position(records, wanted)
    if given and 2 * _hits(records[at], wanted) <= records[at].filled:
        names = _given_names(given, targets, _usual_width(records)[0], origin)
        return Header(separator, _fit_to_rows(names, records), 0)
    if wanted and not _hits(records[at], wanted) and any(map(_is_number, records[at].cells)):
        raise InputError(
            f"{origin} seems to have no header: its first row holds numbers, and none of the columns "
            f"{', '.join(list(expected)[:5])}. Name the columns with --columns, or give --format criteo."
        )
    return Header(separator, _fit_to_rows(records[at].cells, records[at + 1 :]), records[at].line, at)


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
    """The row with the most names. Only sparser rows count as a title, so that no data is skipped."""
    width = _usual_width(records)[0]
    sparse = (at for at, record in enumerate(records) if len(record.cells) >= width < 2 * record.filled)
    candidates = records[: next(sparse, 0) + 3]
    at = max(range(len(candidates)), key=lambda at: (_hits(records[at], wanted), records[at].filled, -at))
    if _hits(records[at], wanted) and all(record.filled < records[at].filled for record in records[:at]):
        return at
    return next((at for at, record in enumerate(records) if record.filled > 1), 0) if not wanted else 0


def _given_names(given: tuple[str, ...], targets: Collection[str], width: int, origin: str) -> list[str]:
    unlabelled = [name for name in given if fold_name(name) not in set(map(fold_name, targets))]
    if width == len(unlabelled):
        return unlabelled
    if width not in (len(given), len(given) + 1):
        raise InputError(f"{origin} has {width} columns, but {len(given)} are named. Check --columns or --format.")
    return list(given)


def _fit_to_rows(names: list[str], rows: list[_Record]) -> list[str]:
    """Allow for a trailing separator, and for the index column that R writes without a name."""
    widths = {len(row.cells) for row in rows[:-1] or rows}  # The last row may be cut short.
    if widths == {len(names) + 1}:
        if not any(row.cells[-1] for row in rows[:-1] or rows):
            names = [*names, ""]
        elif len(rows) > 1 and all(row.cells[0].isdecimal() for row in rows):
            if len({row.cells[0] for row in rows}) == len(rows):
                names = ["", *names]
    elif widths == {len(names) - 1} and not names[-1]:
        names = names[:-1]
    return [name or f"Unnamed: {at}" for at, name in enumerate(names)]
