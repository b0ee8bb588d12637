"""The one pass over the raw log, which the workers share."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from deepcross.config import Reading
from deepcross.data.batch import Batch, fold_name
from deepcross.data.cells import id_spans, joined
from deepcross.data.labels import Labels, LabelSurvey
from deepcross.data.roles import Role
from deepcross.data.source import Data, Source, select
from deepcross.errors import InputError
from deepcross.features.counts import Map
from deepcross.features.encoder import Encoder
from deepcross.features.time import read_seconds
from deepcross.features.vocabulary import fingerprints
from deepcross.team import Team
from deepcross.threads import read_ahead
from deepcross.training.fate import fates
from deepcross.training.progress import Progress
from deepcross.training.spool import Block, Spool

_SIGNED_ROWS = 1000


@dataclass
class Reader:
    encoder: Encoder
    seed: int
    each: Map
    progress: Progress
    team: Team
    signatures: dict[Source, Counter[int]] = field(default_factory=dict)
    """For each file that was read, a hash of its first rows, by which it is known again under any name."""

    def training(
        self, source: Source, batches: Iterator[Batch], labels: Labels | LabelSurvey, time: Role | None, folder: Path
    ) -> Spool:
        vocabularies = self.encoder.vocabularies()
        label = (labels.labels if isinstance(labels, LabelSurvey) else labels).column
        progress: list[list[int]] = []

        def parse(batch: Batch) -> Block:
            block = self._block(batch, labels, time, learn=True)
            progress.append([block.chunk[0], *(vocabulary.issued for vocabulary in vocabularies)])
            return block

        spool = Spool(folder, self.encoder.features, self.team).write(
            self._blocks(source, batches, parse, label, "reading")
        )
        if self.team.size > 1:
            chunks, *issued = np.array(progress, np.int64).reshape(-1, 1 + len(vocabularies)).T
            for vocabulary, marks in zip(vocabularies, issued, strict=True):
                vocabulary.merge(self.team, chunks, marks)
        if isinstance(labels, LabelSurvey):
            spool.classes = labels.finish(source.name, self.team)
        return spool

    def validation(self, data: Data, reading: Reading, labels: Labels, folder: Path) -> tuple[Spool, Source]:
        def parse(batch: Batch) -> Block:
            return self._block(batch, labels, None, learn=False)

        source = Source(data, reading, self.encoder.columns)
        batches = source.passing(select(iter(source), [*self.encoder.columns, *labels.columns]), parse)
        spool = Spool(folder, (), self.team).write(
            self._blocks(source, batches, parse, labels.column, "reading validation")
        )
        if not spool.rows:
            raise InputError(f"{source.name} has no rows to validate on.")
        return spool, source

    def _blocks(
        self, source: Source, batches: Iterator[Batch], parse: Callable[[Batch], Block], label: str, task: str
    ) -> Iterator[Block]:
        """This worker's share: whole files if there are enough, and otherwise every so many batches."""
        rank, size = self.team.rank, self.team.size
        if by_file := len(source.files) >= size:
            source.wants = lambda file: file % size == rank
        own = (batch for at, batch in enumerate(batches) if (batch.file if by_file else at) % size == rank)
        signed, columns = Counter[int](), [*sorted(self.encoder.columns, key=fold_name), label]
        with self.progress.task(task, None) as advance:
            for batch in read_ahead(own):
                yield parse(batch)
                advance(len(batch) * size)
                if batch.start < _SIGNED_ROWS:
                    signed[batch.file] += _signature(batch.slice(0, _SIGNED_ROWS - batch.start), columns)
        self.signatures[source] = sum(map(Counter, self.team.gather(dict(signed))), Counter())

    def _block(self, batch: Batch, labels: Labels | LabelSurvey, time: Role | None, learn: bool) -> Block:
        outcomes = labels.read(batch)
        parsed = self.encoder.parse(batch, learn, self.each)
        seconds = read_seconds(batch, time.column, time.packed) if time else np.zeros(len(batch))
        chunk = np.full(len(batch), batch.file << 40 | batch.start)
        return Block(parsed, outcomes, fates(batch, self.seed), seconds, chunk)


def _signature(batch: Batch, columns: list[str]) -> int:
    """A sum over the rows, so that it does not depend on how they are batched."""
    hashes = np.zeros(len(batch), np.int64)
    for column in columns:
        hashes = (hashes ^ hashes >> 29) * 0x2545F4914F6CDD1D + fingerprints(*id_spans(joined(batch.columns[column])))
    return int(((hashes ^ hashes >> 29) * 0x2545F4914F6CDD1D >> 14 & (1 << 50) - 1).sum())
