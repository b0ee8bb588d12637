"""Bad rows. The first stops the work, unless they are to be skipped: then they are counted and kept in a file."""

import json
import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from deepcross.config import Reading
from deepcross.data.batch import Batch
from deepcross.errors import InputError, RowError
from deepcross.files import local_path
from deepcross.kernels import Doubles

log = logging.getLogger(__name__)

Check = Callable[[Batch], object]


class BadRow(NamedTuple):
    file: str
    row: int
    reason: str
    content: str | dict[str, Any]
    """The row's cells, or its text if it could not be cut into cells."""


class Rejects:
    """As a context it may be entered many times over. The last to leave reports, and an error removes the file."""

    def __init__(self, reading: Reading) -> None:
        self.skipping = reading.on_bad_rows == "skip"
        self.wanted = local_path(reading.bad_rows or "bad-rows.jsonl")
        self.path: Path | None = None
        self.skipped = self.kept = 0
        self._first, self._users, self._reported, self._lock = "", 0, 0, threading.RLock()
        self._unplaced: list[tuple[str, int]] = []
        self._gaps: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if kind is not None and issubclass(kind, Exception):
                self._discard()
            elif self.path and not self._users and self.skipped > self._reported:
                self._reported = self.skipped
                rows = f"{self.skipped:,} bad row{'s' * (self.skipped > 1)}"
                log.warning("Skipped %s, written to %s. One is %s", rows, self.path, self._first)

    def _discard(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)
        self.path = None

    def add(self, rows: list[BadRow], unit: str = "row") -> None:
        if not rows:
            return
        first = f"{rows[0].file}, {unit} {rows[0].row}: {rows[0].reason}"
        if not self.skipping:
            raise InputError(first)
        with self._lock:
            try:
                self.path = self.path or _claim(self.wanted)
                with self.path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                    file.writelines(json.dumps(row._asdict(), ensure_ascii=False, default=str) + "\n" for row in rows)
            except OSError as error:
                raise InputError(f"Cannot write {self.wanted}: {error.strerror}. Choose it with --bad-rows.") from None
            self._first = self._first or first
            self.skipped += len(rows)
            self._unplaced += [row[:2] for row in rows]

    def require_rows(self) -> None:
        if self.skipped and not self.kept:
            raise InputError(f"Every row is bad. One is {self._first}")

    def sift(self, batch: Batch, check: Check) -> Batch:
        """The rows that pass. Each attempt finds all the rows with the same fault in a column."""
        bad: list[BadRow] = []
        while len(batch):
            try:
                check(batch)
                break
            except RowError as error:
                if not self.skipping:
                    raise
                reasons = error.reasons()
            failed = np.isin(batch.numbers, list(reasons))
            numbers = batch.numbers[failed]
            rows = zip(numbers.tolist(), (batch.unselected or batch).rows(numbers), strict=True)
            bad += [BadRow(batch.origin, number, reasons[number], cells) for number, cells in rows]
            batch = batch.where(~failed)
        self.add(sorted(bad, key=lambda row: row.row), batch.unit)
        return batch

    def passing(self, batches: Iterable[Batch], check: Check, dropped: Counter[int]) -> Iterator[Batch]:
        """The good rows, numbered as if the others had never been there. `dropped` counts those for each file."""
        done = 0
        for batch in batches:
            good = self.sift(batch, check)
            if before := dropped[batch.file]:
                good = replace(good, start=good.start - before)
            dropped[batch.file] += len(batch) - len(good)
            with self._lock:
                self.kept -= len(batch) - len(good)
                earlier = [number if origin == batch.origin else 0 for origin, number in self._unplaced]
                self._gaps += (done + np.searchsorted(good.numbers, earlier)).tolist()
                self._unplaced.clear()
            done += len(good)
            if len(good):
                yield good

    def aligned(self, scores: Doubles) -> Doubles:
        """The scores of the rows that passed, with NaN in the place of each skipped row."""
        gaps = self._gaps + [len(scores)] * len(self._unplaced)
        return np.insert(scores, gaps, np.nan, axis=0) if gaps else scores

    def among_passed(self, position: int) -> int | None:
        """Where this input row is among those that passed, or None if it was skipped. It must have been read."""
        skipped = np.sort(self._gaps) + np.arange(len(self._gaps))
        return None if position in skipped else position - int((skipped < position).sum())


def _claim(wanted: Path) -> Path:
    """A new file under this name or a numbered one, so that no input, earlier run or other worker loses its own."""
    wanted.parent.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        path = wanted if number == 1 else wanted.with_stem(f"{wanted.stem}-{number}")
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            continue
        break
    return path
