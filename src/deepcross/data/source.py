"""Files, folders, globs and frames as one stream of batches."""

import glob
import hashlib
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
import pyarrow as pa

from deepcross.config import Reading
from deepcross.data.batch import Batch, Spelling, fold_name, match_name
from deepcross.data.cells import plain
from deepcross.data.delimited import read_delimited
from deepcross.data.frames import IN_MEMORY, read_frame, read_parquet
from deepcross.data.numbers import decimal_mark
from deepcross.data.times import proven_date_order
from deepcross.errors import InputError

log = logging.getLogger(__name__)

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

Data = Any
"""A path or glob, a list of them, a frame with the Arrow stream interface, or a list of rows."""


class Source:
    """Reads data once, in order.

    Args:
        expected: names that the header should hold. They show which row it is, and the separator.
        targets: the label's and weights' names, which a file without a header may leave out.
    """

    def __init__(self, data: Data, reading: Reading, expected: Collection[str], targets: Collection[str] = ()) -> None:
        self._data, self._reading, self._expected, self._targets = data, reading, expected, targets
        parts = data if isinstance(data, list | tuple) and data else [data]
        is_paths = all(isinstance(part, str | os.PathLike) for part in parts)
        listed = [pair for part in parts for pair in _expand(part)] if is_paths else []
        self.files = dict(listed)
        if len(self.files) < len(listed):
            log.warning(
                "%s is named more than once, and is read once.", Counter(p for p, _ in listed).most_common()[0][0]
            )
        self.name = ", ".join(map(str, parts)) if is_paths else IN_MEMORY
        self.spelling = Spelling(reading.decimal, reading.date_order)
        self.wants: Callable[[int], bool] = lambda file: True
        """Whether to read the file at this position. A worker that shares a log leaves the others' files unopened."""

    def fingerprint(self) -> str:
        """Changes when the data does: by the files' names, sizes and times, or by a frame's content."""
        digest = hashlib.sha256()
        for path, extra in self.files.items():
            digest.update(repr((str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns, extra)).encode())
        if isinstance(self._data, pa.RecordBatchReader):
            raise InputError("A stream can be read only once, so it cannot be cached. Give files or a frame.")
        for batch in () if self.files else read_frame(self._data):
            block = pa.record_batch({name: plain(cells) for name, cells in batch.columns.items()})
            digest.update(block.schema.serialize())
            digest.update(block.serialize())
        return digest.hexdigest()

    def passing(self, batches: Iterator[Batch], check: Callable[[Batch], object]) -> Iterator[Batch]:
        """The batches to work on. `check` has no side effects, and raises for a bad cell as that work would."""
        return batches

    def remembered(self) -> Reading:
        """How a model trained on this data reads later files."""
        return msgspec.structs.replace(
            self._reading, decimal=self.spelling.decimal, date_order=self.spelling.date_order
        )

    def holds_file(self, path: Path) -> bool:
        return path.exists() and any(path.samefile(file) for file in self.files)

    def __iter__(self) -> Iterator[Batch]:
        """Each file starts with a batch of no rows, so that its columns are checked even if it has none."""
        files: list[Path | None] = list(self.files) or [None]
        # A program's own rows are independent requests: one proves nothing about the next.
        own_rows = not self.files and isinstance(self._data, Sequence | Mapping)
        for file, path in enumerate(files):
            done = 0
            if not self.wants(file):
                continue
            try:
                for batch in self._read(path):
                    if len(batch) and not done and not own_rows:
                        self.spelling = _spelling(batch, self.spelling)
                    spelling = self.spelling
                    if own_rows and spelling.decimal == ",":  # "1.234" is not over a thousand because a file's was.
                        spelling = replace(spelling, decimal=None)
                    yield replace(batch, file=file, start=done, spelling=spelling)
                    done += len(batch)
            except (OSError, pa.ArrowException) as error:
                raise InputError(f"Cannot read {path or IN_MEMORY}: {error}") from error

    def _read(self, path: Path | None) -> Iterator[Batch]:
        if path is None:
            yield from read_frame(self._data)
            return
        with path.open("rb") as file:
            is_parquet = file.read(5) == b"PAR1\x15" or path.suffix.lower() == ".parquet"
        batches = (
            read_parquet(path) if is_parquet else read_delimited(path, self._reading, self._expected, self._targets)
        )
        for batch in batches:
            constants = {name: pa.repeat(value, len(batch)) for name, value in self.files[path].items()}
            yield replace(batch, columns=constants | batch.columns)


def select(batches: Iterator[Batch], names: Sequence[str], optional: str | None = None) -> Iterator[Batch]:
    """The batches that have rows, with just these columns under these names. One may be `optional`."""
    found: dict[str, str] = {}
    for batch in batches:
        if not batch.start and (batch.columns or len(batch)):
            present = set(map(fold_name, batch.columns))
            wanted = [name for name in names if name != optional or fold_name(name) in present]
            found = {name: match_name(name, batch.columns.keys(), batch.origin) for name in wanted}
        if len(batch):
            yield replace(batch, columns={name: batch.columns[actual] for name, actual in found.items()})


def _expand(part: str | os.PathLike[str]) -> Iterator[tuple[Path, dict[str, str]]]:
    """Each file, with the columns that Spark and Hive write as folder names such as `day=2024-01-31`."""
    given = Path(part).expanduser()
    if "://" in str(part):
        raise InputError(f"{part}: only local files can be read. Copy it, or pass a frame.")
    files: dict[Path, dict[str, str]] = {}
    for path in [given] if given.exists() else _visible(glob.glob(str(given), recursive=True)):  # noqa: PTH207
        if not path.is_dir():
            files.setdefault(path, {})
            continue
        # Unlike `rglob`, this follows links to folders.
        for inner in sorted(map(Path, glob.glob("**", root_dir=path, recursive=True))):  # noqa: PTH207
            if not (path / inner).is_dir() and not any(step.startswith("_") for step in inner.parts):
                pairs = (step.split("=", 1) for step in inner.parts[:-1] if re.match(r"\w+=", step))
                files[path / inner] = {name: unquote(value).replace(_HIVE_NULL, "") for name, value in pairs}
    for file in files:
        if not file.is_file():
            raise InputError(f"{file} is a pipe, a device or a broken link. Save the data to a file first.")
    if not files:
        problem = "the folder holds no data files" if given.exists() else "no such file"
        raise InputError(f"{part}: {problem}. Check the path.")
    # Spark writes an empty file for an empty partition.
    yield from ({file: extra for file, extra in files.items() if file.stat().st_size} or files).items()


def _visible(matches: list[str]) -> list[Path]:
    return sorted(path for path in map(Path, matches) if not path.name.startswith(("_", ".")))


def _spelling(first: Batch, assumed: Spelling) -> Spelling:
    """What the start of a file proves, and otherwise what was given or proved before."""
    texts = [cells for cells in map(plain, first.columns.values()) if pa.types.is_string(cells.type)]
    marks = {decimal_mark(text[:2000]) for text in texts} - {None}
    orders = {proven_date_order(text) for text in texts} - {None}
    return Spelling(
        marks.pop() if len(marks) == 1 else assumed.decimal,
        orders.pop() if len(orders) == 1 else assumed.date_order,
    )
