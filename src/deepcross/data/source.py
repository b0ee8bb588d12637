"""Files, folders, globs, URIs, pipes and frames as one stream of batches."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from deepcross.config import Reading
from deepcross.data.batch import Batch, Spelling, fold_name, match_name
from deepcross.data.cells import plain
from deepcross.data.formats import Formats
from deepcross.data.frames import IN_MEMORY, read_frame
from deepcross.data.limits import check_cells
from deepcross.data.locations import File, expand, is_pipe, same_file, shown
from deepcross.data.numbers import decimal_mark
from deepcross.data.rejects import Check, Rejects
from deepcross.data.times import proven_date_order
from deepcross.errors import InputError
from deepcross.kernels import Doubles

log = logging.getLogger(__name__)

Data = Any
"""A path, glob or URI, a list of them, a frame with the Arrow stream interface, or a list of rows."""

PLACE: dict[str, Callable[[Batch], pa.Array]] = {
    "input_file": lambda batch: pa.repeat(batch.origin, len(batch)),
    "input_row": lambda batch: pa.array(batch.numbers),
}
"""Columns that can be selected from any data that lacks them."""


class Source:
    """Reads data once, in order.

    Args:
        expected: names that the header should hold. They show which row it is, and the separator.
        targets: the label's and weights' names, which a file without a header may leave out.
    """

    def __init__(self, data: Data, reading: Reading, expected: Collection[str], targets: Collection[str] = ()) -> None:
        self._data, self._reading = data, reading
        parts = data if isinstance(data, list | tuple) and data else [data]
        is_paths = all(isinstance(part, str | os.PathLike) for part in parts)
        listed = [pair for part in parts for pair in expand(part).items()] if is_paths else []
        self.files = dict(listed)
        if len(self.files) < len(listed):
            log.warning(
                "%s is named more than once, and is read once.", Counter(p for p, _ in listed).most_common()[0][0]
            )
        self.name = ", ".join(map(shown, parts)) if is_paths else IN_MEMORY
        self.spelling = Spelling(reading.decimal, reading.date_order)
        self.wants: Callable[[int], bool] = lambda file: True
        """Whether to read the file at this position. A worker that shares a log leaves the others' files unopened."""
        self.rejects = Rejects(reading)
        self._formats = Formats(reading, expected, targets, self.rejects)
        if reading.bad_rows and self.holds_file(self.rejects.wanted):
            raise InputError(f"{reading.bad_rows} is also the input. Give --bad-rows another file.")

    @property
    def repeatable(self) -> bool:
        """Whether the same data can be read again. A pipe cannot, nor a reader or a cursor over a query."""
        if self.files:
            return not any(map(is_pipe, self.files))
        return not isinstance(self._data, pa.RecordBatchReader | Iterator)

    def fingerprint(self) -> str:
        """Changes when the data does: by the files' names, sizes and times, or by a frame's content."""
        if not self.repeatable:
            raise InputError("A stream can be read only once, so it cannot be cached. Give files or a frame.")
        digest = hashlib.sha256()
        for file, extra in self.files.items():
            name, stat = str(file.resolve()) if isinstance(file, Path) else file, file.stat()
            digest.update(repr((name, stat.st_size, stat.st_mtime_ns, extra)).encode())
        for batch in () if self.files else read_frame(self._data):
            block = pa.record_batch({name: plain(cells) for name, cells in batch.columns.items()})
            digest.update(block.schema.serialize())
            digest.update(block.serialize())
        return digest.hexdigest()

    def passing(self, batches: Iterator[Batch], check: Check) -> Iterator[Batch]:
        """The batches to work on. `check` has no side effects, and raises for a bad cell as that work would."""
        return self._passing(batches, check) if self.rejects.skipping else batches

    def _passing(self, batches: Iterator[Batch], check: Check) -> Iterator[Batch]:
        with self.rejects:
            yield from self.rejects.passing(batches, check, Counter())
            self.rejects.require_rows()

    def aligned(self, scores: Doubles) -> Doubles:
        """A score for each input row, given those of the rows that came `passing`. A skipped row has NaN."""
        return self.rejects.aligned(scores)

    def remembered(self) -> Reading:
        """How a model trained on this data reads later files."""
        spelling = self.spelling
        return msgspec.structs.replace(
            self._reading, decimal=spelling.decimal, date_order=spelling.date_order, on_bad_rows="stop", bad_rows=None
        )

    def holds_file(self, path: File) -> bool:
        return any(same_file(path, file) for file in self.files)

    def __iter__(self) -> Iterator[Batch]:
        """Each file starts with a batch of no rows, so that its columns are checked even if it has none."""
        files: list[File | None] = list(self.files) or [None]
        with self.rejects:
            for at, file in enumerate(files):
                try:
                    if self.wants(at):
                        yield from self._numbered(self._read(file, files[at + 1 : at + 2]), at)
                except (OSError, pa.ArrowException) as error:
                    raise InputError(f"Cannot read {file or IN_MEMORY}: {error}") from error

    def _numbered(self, batches: Iterator[Batch], file: int) -> Iterator[Batch]:
        # A program's own rows are independent requests: one proves nothing about the next.
        own_rows = not self.files and isinstance(self._data, Sequence | Mapping)
        done = 0
        for batch in batches:
            batch = self.rejects.sift(batch, check_cells)
            if len(batch) and not done and not own_rows:
                self.spelling = _spelling(batch, self.spelling)
            spelling = self.spelling
            if spelling.decimal == "," and (own_rows or batch.unit == "line"):  # In JSON, 1.234 is never a thousand.
                spelling = replace(spelling, decimal=None)
            self.rejects.kept += len(batch)
            unselected = batch if self.rejects.skipping else None
            yield replace(batch, file=file, start=done, spelling=spelling, unselected=unselected)
            done += len(batch)

    def _read(self, file: File | None, following: list[File | None]) -> Iterator[Batch]:
        if file is None:
            yield from read_frame(self._data)
            return
        last = all(Path(str(other)).suffix != Path(str(file)).suffix for other in following)
        for batch in self._formats.read(file, last):
            constants = {name: pa.repeat(value, len(batch)) for name, value in self.files[file].items()}
            yield replace(batch, columns=constants | batch.columns)


def select(batches: Iterator[Batch], names: Sequence[str], optional: str | None = None) -> Iterator[Batch]:
    """The batches that have rows, with just these columns under these names. One may be `optional`."""
    found: dict[str, str] = {}
    layout = None
    for batch in batches:
        if (batch.columns or len(batch)) and layout != (layout := (list(batch.columns), batch.partial)):
            present = set(map(fold_name, batch.columns))
            absent = {name for name in names if fold_name(name) not in present}
            excused = absent if batch.partial else absent & {optional, *PLACE}
            found = {
                name: match_name(name, batch.columns.keys(), batch.origin) for name in names if name not in excused
            }
        for name in batch.doubled:
            if name in found.values():
                raise InputError(
                    f"{batch.origin} has two columns named {name!r}, and they differ. "
                    "Rename one, or train without both by giving --ignore."
                )
        if len(batch):
            wanted = (name for name in names if name in found or name != optional)
            yield replace(batch, columns={name: _column(batch, name, found) for name in wanted})


def _column(batch: Batch, name: str, found: dict[str, str]) -> pa.Array:
    if name in found:
        return batch.columns[found[name]]
    return PLACE[name](batch) if name in PLACE else pa.nulls(len(batch), pa.string())


def _spelling(first: Batch, assumed: Spelling) -> Spelling:
    """What the start of a file proves, and otherwise what was given or proved before."""
    texts = [cells for cells in map(plain, first.columns.values()) if pa.types.is_string(cells.type)]
    marks = {decimal_mark(text[:2000]) for text in texts} - {None}
    orders = {proven_date_order(text) for text in texts} - {None}
    return Spelling(
        marks.pop() if len(marks) == 1 else assumed.decimal,
        orders.pop() if len(orders) == 1 else assumed.date_order,
    )
