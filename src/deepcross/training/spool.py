"""Parsed rows on disk, so that text is read once however many passes the statistics take."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from deepcross.data.labels import Outcomes
from deepcross.features.base import Feature
from deepcross.kernels import Codes, Doubles, Longs, Mask
from deepcross.team import ALONE, Team
from deepcross.threads import read_ahead
from deepcross.training.fate import FOLDS, fold

_OWN = ("label", "weight", "impressions", "fate", "seconds", "chunk")
_BLOCK_BYTES = 4 << 20


class Block(NamedTuple):
    parsed: pa.RecordBatch
    outcomes: Outcomes
    fate: Longs
    seconds: Doubles
    """The event's time, where the holdout goes by it."""
    chunk: Longs
    """Where the row's batch lies in the log. It restores the order of rows that different workers read."""

    @property
    def size(self) -> int:
        return len(self.fate)

    def take(self, rows: Longs) -> "Block":
        outcomes = Outcomes(*(values[rows] for values in self.outcomes))
        parsed = self.parsed.take(rows) if self.parsed.num_columns else self.parsed
        return Block(parsed, outcomes, self.fate[rows], self.seconds[rows], self.chunk[rows])

    def where(self, mask: Mask) -> "Block":
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def to_arrow(self) -> pa.RecordBatch:
        own = [*self.outcomes, self.fate, self.seconds, self.chunk]
        return pa.record_batch([*own, *self.parsed.columns], [*_OWN, *self.parsed.schema.names])

    @classmethod
    def from_arrow(cls, stored: pa.RecordBatch) -> "Block":
        label, weight, impressions, *places = (cells.to_numpy() for cells in stored.columns[: len(_OWN)])
        parsed = stored.select(range(len(_OWN), stored.num_columns))
        return cls(parsed, Outcomes(label, weight, impressions), *places)


def join(blocks: Iterable[Block], team: Team = ALONE) -> Block | None:
    """The rows of all the workers, in the order in which one worker alone would have read them."""
    own = [block.to_arrow() for block in blocks]
    if not (parts := team.gather_rows(pa.concat_batches(own) if own else None)):
        return None
    if len(parts) == 1:
        return Block.from_arrow(parts[0])
    whole = Block.from_arrow(pa.concat_batches(parts))
    return whole.take(np.lexsort((whole.chunk, fold(whole.fate))))


class Spool:
    """This worker's rows. One file for each fold, so that reading the log fold by fold takes one pass in all."""

    def __init__(self, folder: Path, provisional: Iterable[Feature] = (), team: Team = ALONE) -> None:
        """`provisional` holds the features whose codes have yet to be settled."""
        self.folder, self.team = folder, team
        self._files = [folder / f"{at}.arrow" for at in range(FOLDS)]
        self._provisional = {feature.name: feature for feature in provisional}
        self.rows = 0
        """Of all the workers, once written."""
        self.classes: Codes | None = None
        """The class of each provisional label."""

    def write(self, blocks: Iterable[Block]) -> "Spool":
        self.folder.mkdir(exist_ok=True)
        rows = 0
        with ExitStack() as stack:
            writers: list[pa.RecordBatchStreamWriter] = []
            for block in blocks:
                folds = fold(block.fate).astype(np.uint8)
                stored = block.to_arrow().take(np.argsort(folds, kind="stable"))
                writers = writers or [stack.enter_context(pa.ipc.new_stream(f, stored.schema)) for f in self._files]
                sizes = np.bincount(folds, minlength=FOLDS)
                for writer, end, size in zip(writers, sizes.cumsum(), sizes, strict=True):
                    writer.write_batch(stored.slice(end - size, size))
                rows += block.size
        self.rows = sum(self.team.gather(rows))
        return self

    def read(self, names: Collection[str] | None, folds: Iterable[int]) -> Iterator[Block]:
        """The features with these names, or all of them, in blocks of a few megabytes."""
        if not self._files[0].exists():
            return
        with pa.OSFile(str(self._files[0])) as file:
            stored_names = pa.ipc.open_stream(file).schema.names[len(_OWN) :]
        wanted = [len(_OWN) + at for at, name in enumerate(stored_names) if names is None or name in names]
        options = pa.ipc.IpcReadOptions(included_fields=[*range(len(_OWN)), *wanted], use_threads=False)
        pending, size = [], 0
        for at in folds:
            with pa.OSFile(str(self._files[at])) as file:
                for stored in pa.ipc.open_stream(file, options=options):
                    pending.append(stored)
                    size += stored.nbytes
                    # Each block costs some calls for every feature, so a wide log gets larger ones.
                    if size >= _BLOCK_BYTES * min(max(len(wanted) // 64, 1), 8):
                        yield self._settled(pending)
                        pending, size = [], 0
        if pending:
            yield self._settled(pending)

    def _settled(self, parts: list[pa.RecordBatch]) -> Block:
        block = Block.from_arrow(pa.concat_batches(parts))
        parsed, outcomes = block.parsed, block.outcomes
        if self._provisional and parsed.num_columns:
            parsed = pa.record_batch(
                {name: self._provisional[name].settle(parsed[name]) for name in parsed.schema.names}
            )
        if self.classes is not None:
            outcomes = outcomes._replace(label=self.classes[outcomes.label.astype(np.int64)].astype(np.float32))
        return block._replace(parsed=parsed, outcomes=outcomes)


class Selection(NamedTuple):
    """Some of a spool's rows."""

    spool: Spool
    keep: Callable[[Block], Mask] = lambda block: np.ones(block.size, bool)

    def blocks(self, names: Collection[str] | None = None, folds: Iterable[int] = range(FOLDS)) -> Iterator[Block]:
        chosen = (block.where(self.keep(block)) for block in self.spool.read(names, folds))
        return read_ahead(block for block in chosen if block.size)

    def where(self, also: Callable[[Block], Mask]) -> "Selection":
        return Selection(self.spool, lambda block: self.keep(block) & also(block))

    def without(self, these: Callable[[Block], Mask]) -> "Selection":
        return self.where(lambda block: ~these(block))

    def size(self) -> int:
        """Over all the workers."""
        return sum(self.spool.team.gather(sum(block.size for block in self.blocks(()))))

    def runs(self, folds: Iterable[int]) -> Iterator[tuple[int, int]]:
        """Where this worker's rows lie among all the workers': the start and the size of each stretch of them."""
        done = 0
        for at in folds:
            own: Counter[int] = Counter()
            for block in self.blocks((), [at]):
                chunks, sizes = np.unique(block.chunk, return_counts=True)
                own.update(dict(zip(chunks.tolist(), sizes.tolist(), strict=True)))
            for chunk, size in sorted(pair for pairs in self.spool.team.gather(list(own.items())) for pair in pairs):
                if chunk in own:
                    yield done, size
                done += size
