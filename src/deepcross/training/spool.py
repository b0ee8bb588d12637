"""Parsed rows on disk, so that text is read once however many passes the statistics take."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from deepcross.data.labels import Outcomes
from deepcross.features.base import Feature
from deepcross.kernels import Codes, Doubles, Longs, Mask
from deepcross.training.fate import FOLDS, fold

_OWN = ("label", "weight", "impressions", "fate", "seconds")
_BLOCK_BYTES = 4 << 20


class Block(NamedTuple):
    parsed: pa.RecordBatch
    outcomes: Outcomes
    fate: Longs
    seconds: Doubles
    """The event's time, where the holdout goes by it."""

    @property
    def size(self) -> int:
        return len(self.fate)

    def take(self, rows: Longs) -> "Block":
        outcomes = Outcomes(*(values[rows] for values in self.outcomes))
        parsed = self.parsed.take(rows) if self.parsed.num_columns else self.parsed
        return Block(parsed, outcomes, self.fate[rows], self.seconds[rows])

    def where(self, mask: Mask) -> "Block":
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def to_arrow(self) -> pa.RecordBatch:
        own = [*self.outcomes, self.fate, self.seconds]
        return pa.record_batch([*own, *self.parsed.columns], [*_OWN, *self.parsed.schema.names])

    @classmethod
    def from_arrow(cls, stored: pa.RecordBatch) -> "Block":
        label, weight, impressions, fate, seconds = (cells.to_numpy() for cells in stored.columns[: len(_OWN)])
        parsed = stored.select(range(len(_OWN), stored.num_columns))
        return cls(parsed, Outcomes(label, weight, impressions), fate, seconds)


def join(blocks: Iterable[Block]) -> Block:
    return Block.from_arrow(pa.concat_batches([block.to_arrow() for block in blocks]))


class Spool:
    """One file for each fold, so that reading the log fold by fold takes one pass in all."""

    def __init__(self, folder: Path, blocks: Iterable[Block], provisional: list[Feature]) -> None:
        """`provisional` holds the features whose codes in `blocks` have yet to be settled."""
        folder.mkdir()
        self._files = [folder / f"{at}.arrow" for at in range(FOLDS)]
        self._provisional = {feature.name: feature for feature in provisional}
        self.rows = 0
        self.classes: Codes | None = None
        """The class of each provisional label."""
        with ExitStack() as stack:
            writers: list[pa.RecordBatchStreamWriter] = []
            for block in blocks:
                folds = fold(block.fate).astype(np.uint8)
                stored = block.to_arrow().take(np.argsort(folds, kind="stable"))
                self._names = block.parsed.schema.names
                writers = writers or [stack.enter_context(pa.ipc.new_stream(f, stored.schema)) for f in self._files]
                sizes = np.bincount(folds, minlength=FOLDS)
                for writer, end, size in zip(writers, sizes.cumsum(), sizes, strict=True):
                    writer.write_batch(stored.slice(end - size, size))
                self.rows += block.size

    def read(self, names: Collection[str] | None, folds: Iterable[int]) -> Iterator[Block]:
        """The features with these names, or all of them, in blocks of a few megabytes."""
        wanted = [len(_OWN) + at for at, name in enumerate(self._names) if names is None or name in names]
        options = pa.ipc.IpcReadOptions(included_fields=[*range(len(_OWN)), *wanted], use_threads=False)
        pending, size = [], 0
        for at in folds:
            with pa.OSFile(str(self._files[at])) as file:
                for stored in pa.ipc.open_stream(file, options=options):
                    pending.append(stored)
                    size += stored.nbytes
                    if size >= _BLOCK_BYTES:
                        yield self._settled(pending)
                        pending, size = [], 0
        if pending:
            yield self._settled(pending)

    def _settled(self, parts: list[pa.RecordBatch]) -> Block:
        parsed, outcomes, fate, seconds = Block.from_arrow(pa.concat_batches(parts))
        if self._provisional and parsed.num_columns:
            parsed = pa.record_batch(
                {name: self._provisional[name].settle(parsed[name]) for name in parsed.schema.names}
            )
        if self.classes is not None:
            outcomes = outcomes._replace(label=self.classes[outcomes.label.astype(np.int64)].astype(np.float32))
        return Block(parsed, outcomes, fate, seconds)


class Selection(NamedTuple):
    """Some of a spool's rows."""

    spool: Spool
    keep: Callable[[Block], Mask] = lambda block: np.ones(block.size, bool)

    def blocks(self, names: Collection[str] | None = None, folds: Iterable[int] = range(FOLDS)) -> Iterator[Block]:
        chosen = (block.where(self.keep(block)) for block in self.spool.read(names, folds))
        return (block for block in chosen if block.size)

    def where(self, also: Callable[[Block], Mask]) -> "Selection":
        return Selection(self.spool, lambda block: self.keep(block) & also(block))

    def without(self, these: Callable[[Block], Mask]) -> "Selection":
        return self.where(lambda block: ~these(block))

    def size(self) -> int:
        return sum(block.size for block in self.blocks(()))
