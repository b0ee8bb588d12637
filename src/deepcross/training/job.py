"""From a raw log to prepared rows: read, hold out, learn the statistics, encode."""

import logging
import shutil
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np

from deepcross.config import Settings
from deepcross.data.batch import Batch
from deepcross.data.labels import Labels, LabelSurvey
from deepcross.data.roles import Role
from deepcross.data.source import Data, Source
from deepcross.data.survey import Survey, surveyed
from deepcross.errors import InputError
from deepcross.features.encoder import Encoder
from deepcross.features.ordering import new_encoder
from deepcross.team import Team
from deepcross.training import leaks
from deepcross.training.cache import RowCache
from deepcross.training.fate import FOLDS
from deepcross.training.holdout import can_validate, class_rows, event_time, hold_out
from deepcross.training.prepare import Preparation, given_crosses
from deepcross.training.prepared import HELD, TRAIN, VALID, Prepared
from deepcross.training.pretrained import read_given
from deepcross.training.progress import Progress
from deepcross.training.reading import Reader
from deepcross.training.spool import Block, Selection, Spool, join
from deepcross.training.workspace import require_space

log = logging.getLogger(__name__)


@dataclass
class Job:
    """Each stage leaves its results as attributes for the next."""

    settings: Settings
    scratch: Path
    pool: Executor
    progress: Progress
    team: Team
    warnings: list[str] = field(default_factory=list)
    learned: list[int] = field(default_factory=list)
    """The signatures of the files that an earlier run learned from."""

    @property
    def folder(self) -> Path:
        """Where the prepared rows go."""
        return self.scratch / "prepared"

    def warn(self, message: str) -> None:
        if not self.team.rank:
            log.warning(message)
        self.warnings.append(message)

    def run(self, data: Data, valid: Data | None) -> Prepared:
        surveyed(data, self.settings, lambda found: self._read_new(found, valid is None), self.team.size == 1)
        self.split(valid)
        preparation = Preparation(self.encoder, self.train, len(self.labels.classes), self.settings, self.pool.map)
        preparation.pretrained = {name: given.vocabulary.find(given.values) for name, given in self._given.items()}
        sample = preparation.learn_statistics()
        self._warn_of_leaks(preparation, sample)
        if preparation.set_aside:
            self.progress.note(f"{preparation.set_aside:,} rows chose ids by their clicks, so the network skips them")
        checked = self.validation_sample(preparation)
        crosses = preparation.count(sample, checked) if self.settings.features.counts else []
        del sample
        return self.encode(preparation, checked, ["*".join(cross) for cross in crosses])

    def _read_new(self, found: Survey, holds_out: bool) -> None:
        settings = self.settings
        for role in found.roles:
            if role.kind == "ignore" and role.reason != "given":
                self.progress.note(f"leaving out {role.column!r}: {role.reason}")

        def check(batch: Batch) -> None:
            LabelSurvey(settings.target, found.labels).read(batch)
            Encoder.for_roles(found.roles, settings.features).parse(batch, learn=True)

        first = found.sample[0]
        self.clock = event_time(found.sample, found.roles, settings.training.split_by) if holds_out else None
        batches = found.source.passing(chain(found.take_sample(), found.rest), check)
        encoder, batches = new_encoder(found.roles, settings.features, batches)
        self.begin(found.source, found.roles, found.labels, encoder)
        given_crosses(encoder, settings.features.crosses)  # A wrong name should not wait for a long read.
        self._given = read_given(encoder, settings.features)
        for given in self._given.values():
            given.enter()
        self._check_space(first)
        labels = LabelSurvey(settings.target, self.labels)
        self.spool = self.reader.training(self.source, batches, labels, self.clock, self.scratch / "train")

    def begin(self, source: Source, roles: list[Role], labels: Labels, encoder: Encoder) -> None:
        self.source, self.roles, self.labels, self.encoder = source, roles, labels, encoder
        self.reader = Reader(encoder, self.settings.training.seed, self.pool.map, self.progress, self.team)

    def _check_space(self, start: Batch) -> None:
        """A low estimate from the size of the files: four bytes for each feature parsed, and four encoded."""
        size = sum(file.stat().st_size for file in self.source.files) / self.team.size
        rows = size / (sum(cells.nbytes for cells in start.columns.values()) / len(start))
        require_space(self.scratch, rows * 8 * (len(self.encoder.features) + 4))

    def split(self, valid: Data | None) -> None:
        training, spool = self.settings.training, self.spool
        self.holds_out = valid is None
        if valid is None:
            chosen = training.split_by not in (None, "random")
            self.train, self.valid, self.how = hold_out(spool, training.holdout, self.clock, chosen)
        else:
            reading = self.settings.reading
            spelling = self.source.spelling
            reading = msgspec.structs.replace(reading, decimal=spelling.decimal, date_order=spelling.date_order)
            valid_spool, source = self.reader.validation(valid, reading, self.labels, self.scratch / "valid")
            self.train, self.valid = Selection(spool), Selection(valid_spool)
            self.how = f"{valid_spool.rows:,} rows given"
            learned = {*self.learned, *self.reader.signatures[self.source].values()}
            if not learned.isdisjoint(self.reader.signatures[source].values()):
                self.warn("The validation data is also training data, so its metrics and early stopping mean little.")
            if not can_validate(class_rows(self.valid)):
                self.valid, self.how = None, "none"
        if self.valid is None and training.holdout != 0:
            self.warn("Too few rows of the rarer class to validate on, so there is no early stopping or calibration.")
        self.progress.note(f"read {spool.rows:,} rows; validation: {self.how}")

    def _warn_of_leaks(self, preparation: Preparation, sample: Block) -> None:
        keys = {feature.name: feature.column for feature in self.encoder.features if feature.key()}
        start = preparation.observe(sample.take(np.arange(min(sample.size, leaks.ROWS))), list(keys))
        for column in dict.fromkeys(keys[key] for key in leaks.leaking_keys(start)):
            self.warn(
                f"Column {column!r} alone predicts the label almost perfectly. "
                f"If it is not known before the click, leave it out with --ignore {column}."
            )

    def validation_sample(self, preparation: Preparation) -> Block | None:
        return preparation.sample(self.valid, self.valid.size()) if self.valid else None

    def encode(self, preparation: Preparation, checked: Block | None, crosses: Sequence[str]) -> Prepared:
        """Every worker keeps the validation rows and the held-out rows, and its own share of the others."""
        self.folder.mkdir()
        rows = preparation.rows * self.settings.target.downsample
        inputs = len(self.encoder.inputs("id", "bag", "piecewise")) + sum(i.size for i in self.encoder.inputs("floats"))
        require_space(self.scratch, rows / self.team.size * 4 * (inputs + 2))
        with self.progress.task("encoding", preparation.rows) as advance:
            train = preparation.training_cache(self.folder / TRAIN, advance).extent
        if not train.weight:
            raise InputError("No rows are left to train on. Give more rows, or raise --downsample.")
        valid = None
        if checked:
            examples = preparation.examples([checked], self.settings.target.negative_rate)
            valid = RowCache.write(self.folder / VALID, examples).extent
        if self.valid and self.holds_out:
            held = self.valid
            pooled = (join(held.blocks(None, [at]), self.team) for at in range(FOLDS))
            Spool(self.folder / HELD).write(held.blocks() if self.team.size == 1 else filter(None, pooled))
        shutil.rmtree(self.spool.folder)
        return Prepared(
            reading=self.source.remembered(),
            roles=self.roles,
            labels=self.labels,
            encoder=self.encoder,
            rows=self.spool.rows,
            counted_rows=preparation.earlier_rows + preparation.rows,
            weight_unit=preparation.weight_unit,
            prior=preparation.prior,
            split=self.how,
            crosses=list(crosses),
            signatures=sorted({*self.learned, *self.reader.signatures[self.source].values()}),
            warnings=self.warnings,
            train=train,
            valid=valid,
        )
