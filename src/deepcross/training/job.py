"""The stages of one training run: read, prepare, learn."""

import logging
import math
import time
from concurrent.futures import Executor
from pathlib import Path

import msgspec
import numpy as np
import torch

from deepcross.analysis.evaluation import evaluate_scores
from deepcross.analysis.metrics import Metrics
from deepcross.config import Settings
from deepcross.data.labels import LabelSurvey
from deepcross.data.source import Data
from deepcross.data.survey import survey
from deepcross.errors import InputError
from deepcross.features.counts import class_mass
from deepcross.features.encoder import Encoder
from deepcross.model.calibration import Calibration, calibrate
from deepcross.model.lanes import lanes
from deepcross.model.model import Description, Model
from deepcross.model.scorer import Scorer, plan_parts
from deepcross.model.summary import Summary
from deepcross.training import leaks, plan
from deepcross.training.cache import RowCache
from deepcross.training.fold_in import fold_in
from deepcross.training.hardware import find_device
from deepcross.training.holdout import can_validate, class_rows, event_time, hold_out
from deepcross.training.loop import Validation, fit
from deepcross.training.prepare import Preparation, given_crosses
from deepcross.training.progress import Progress
from deepcross.training.reading import Reader
from deepcross.training.spool import Selection
from deepcross.training.step import Stepper

log = logging.getLogger(__name__)


class Job:
    """Each stage leaves its results as attributes for the next."""

    def __init__(self, settings: Settings, folder: Path, pool: Executor, progress: Progress) -> None:
        self.settings, self.folder, self.pool, self.progress = settings, folder, pool, progress
        self.device = find_device(settings.training.device)
        self.warnings: list[str] = []
        self.started = time.perf_counter()

    def warn(self, message: str) -> None:
        log.warning(message)
        self.warnings.append(message)

    def read(self, data: Data, valid_data: Data | None) -> None:
        settings, training = self.settings, self.settings.training
        found = survey(data, settings)
        self.roles, self.labels = found.roles, found.labels
        for role in self.roles:
            if role.kind == "ignore" and role.reason != "given":
                self.progress.note(f"leaving out {role.column!r}: {role.reason}")
        self.encoder = Encoder.for_roles(self.roles, settings.features)
        given_crosses(self.encoder, settings.features.crosses)  # A wrong name should not wait for a long read.
        clock = event_time(found.sample, self.roles, training.split_by) if valid_data is None else None
        reader = Reader(self.encoder, training.seed, self.pool.map, self.progress)
        spool = reader.training(found, LabelSurvey(settings.target, self.labels), clock, self.folder / "train")
        self.rows = spool.rows
        spelling = found.source.spelling
        reading = msgspec.structs.replace(settings.reading, decimal=spelling.decimal, date_order=spelling.date_order)
        network = plan.choose_network(settings.network, spool.rows)
        self.settings = msgspec.structs.replace(settings, reading=reading, network=network)
        if valid_data is None:
            chosen = training.split_by not in (None, "random")
            self.train, self.valid, self.split = hold_out(spool, training.holdout, clock, chosen)
        else:
            valid_spool, source = reader.validation(valid_data, reading, self.labels, self.folder / "valid")
            self.train, self.valid = Selection(spool), Selection(valid_spool)
            self.split = f"{valid_spool.rows:,} rows given"
            if valid_data is data or any(map(found.source.holds_file, source.files)):
                self.warn("The validation data is also training data, so its metrics and early stopping mean little.")
            if not can_validate(class_rows(self.valid)):
                self.valid, self.split = None, "none"
        if self.valid is None and training.holdout != 0:
            self.warn("Too few rows of the rarer class to validate on, so there is no early stopping or calibration.")
        self.progress.note(f"read {self.rows:,} rows; validation: {self.split}")

    def prepare(self) -> None:
        self.prepared = prepared = Preparation(
            self.encoder, self.train, len(self.labels.classes), self.settings, self.pool.map
        )
        sample = prepared.learn_statistics()
        keys = {feature.name: feature.column for feature in self.encoder.features if feature.key()}
        start = sample.take(np.arange(min(sample.size, leaks.ROWS)))
        for column in dict.fromkeys(keys[key] for key in leaks.leaking_keys(prepared.observe(start, list(keys)))):
            self.warn(
                f"Column {column!r} alone predicts the label almost perfectly. "
                f"If it is not known before the click, leave it out with --ignore {column}."
            )
        if prepared.set_aside:
            self.progress.note(f"{prepared.set_aside:,} rows chose ids by their clicks, so the network skips them")
        self.checked = prepared.sample(self.valid, self.valid.size()) if self.valid else None
        self.crosses = prepared.count(sample, self.checked) if self.settings.features.counts else []

    def learn(self, fold_in_valid: bool) -> Model:
        settings, training, prepared = self.settings, self.settings.training, self.prepared
        cache = prepared.training_cache(self.folder / "rows.arrow")
        if not cache.weight:
            raise InputError("No rows are left to train on. Give more rows, or raise --downsample.")
        schedule = plan.make_plan(cache.rows, training, self.device, self.checked is not None)
        # The network learns the odds among the negatives that it sees. This restores those of the whole log.
        correction = math.log(settings.target.negative_rate * settings.target.downsample)
        calibration = plain = Calibration((correction,) * self.labels.outputs)
        scorer, validation, metrics = self._new_scorer(correction), None, None
        if self.checked:
            examples = prepared.examples([self.checked], settings.target.negative_rate)
            validation = Validation(
                RowCache(self.folder / "valid.arrow", examples), plain, training.calibrate, self.pool
            )

        with lanes(schedule.lanes) as pool:
            stepper = Stepper(scorer, prepared.frequencies(), training, schedule, pool)
            run = fit(stepper, cache, validation, training, self.progress)
            if validation:
                logits, label, weight = validation.score(scorer.eval(), validation.cache.rows)
                if training.calibrate:
                    calibration = calibrate(plain, logits, class_mass(label, weight, prepared.classes)[:, 1:])
                metrics = msgspec.convert(
                    evaluate_scores(calibration.probabilities(logits), label, weight).to_dict(), Metrics
                )
                if (metrics.normalized_entropy or 0) >= 1:
                    self.warn("On the validation rows the model is no better than always predicting the base rate.")
            if fold_in_valid and self.valid:
                # These rows have only the sampled negatives, so their calibration leaves out the correction.
                sampled = Calibration(tuple(shift - correction for shift in calibration.intercepts), calibration.slope)
                fold_in(stepper, prepared, self.valid, sampled, cache.weight / cache.rows, self.folder, self.progress)
        scorer.move("cpu")

        summary = Summary(
            network=str(settings.network.name),
            rows=self.rows,
            validation=self.split,
            crosses=["*".join(cross) for cross in self.crosses],
            batch_size=schedule.batch_size,
            precision="bfloat16" if schedule.bfloat16 else "float32",
            dense_parameters=sum(parameter.numel() for parameter in scorer.parameters()),
            table_rows=sum(part.rows for part in scorer.parts),
            history=run.history,
            best_epoch=run.best_epoch,
            calibrated=calibration != plain,
            metrics=metrics,
            warnings=self.warnings,
            rows_per_second=run.rows_per_second,
            seconds=time.perf_counter() - self.started,
        )
        description = Description(
            settings=settings,
            roles=self.roles,
            labels=self.labels,
            calibration=calibration,
            summary=summary,
            encoder=self.encoder,
            optimizer=stepper.state(),
        )
        return Model(description, scorer)

    def _new_scorer(self, correction: float) -> Scorer:
        """An untrained scorer that predicts the prior."""
        network = self.settings.network
        torch.default_generator.manual_seed(self.settings.training.seed)
        scorer = Scorer(self.encoder, plan_parts(self.encoder, network), network, self.labels.outputs)
        scorer.initialise()
        odds = torch.tensor(self.prepared.prior).log()
        scorer.get_parameter("network.bias").data.copy_(odds[1:] - odds[0] - correction if len(odds) == 2 else odds)
        scorer.move(self.device)
        return scorer
