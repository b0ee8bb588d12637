"""The one pass over the raw log: infer the roles from its start, then parse it all."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from deepcross.config import Reading
from deepcross.data.batch import Batch
from deepcross.data.labels import Labels, LabelSurvey
from deepcross.data.roles import Role
from deepcross.data.source import Data, Source, select
from deepcross.data.survey import Survey
from deepcross.errors import InputError
from deepcross.features.counts import Map
from deepcross.features.encoder import Encoder
from deepcross.features.time import read_seconds
from deepcross.threads import read_ahead
from deepcross.training.fate import fates
from deepcross.training.progress import Progress
from deepcross.training.spool import Block, Spool


@dataclass
class Reader:
    encoder: Encoder
    seed: int
    each: Map
    progress: Progress

    def training(self, survey: Survey, labels: LabelSurvey, time: Role | None, folder: Path) -> Spool:
        batches = chain(survey.take_sample(), survey.rest)
        spool = Spool(folder, self._blocks(batches, labels, time), self.encoder.features)
        spool.classes = labels.finish(survey.source.name)
        return spool

    def validation(self, data: Data, reading: Reading, labels: Labels, folder: Path) -> tuple[Spool, Source]:
        source = Source(data, reading, self.encoder.columns)
        batches = select(iter(source), [*self.encoder.columns, *labels.columns])
        spool = Spool(folder, self._blocks(batches, labels, None), [])
        if not spool.rows:
            raise InputError(f"{source.name} has no rows to validate on.")
        return spool, source

    def _blocks(self, batches: Iterable[Batch], labels: Labels | LabelSurvey, time: Role | None) -> Iterator[Block]:
        learn = isinstance(labels, LabelSurvey)
        with self.progress.task("reading" if learn else "reading validation", None) as advance:
            for batch in read_ahead(batches):
                outcomes = labels.read(batch)
                parsed = self.encoder.parse(batch, learn, self.each)
                seconds = read_seconds(batch, time.column, time.packed) if time else np.zeros(len(batch))
                yield Block(parsed, outcomes, fates(batch, self.seed), seconds)
                advance(len(batch))
