"""`update`: go on training a model with a newer log."""

import copy
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
import torch

from deepcross.config import KEYS, Settings, resolve
from deepcross.data.batch import Batch
from deepcross.data.source import Data, select
from deepcross.errors import InputError, suggest
from deepcross.features.encoder import Encoder
from deepcross.files import PathLike
from deepcross.model.calibration import Calibration
from deepcross.model.model import Model, load
from deepcross.training.checkpoint import Checkpoints
from deepcross.training.conduct import conduct
from deepcross.training.distributed import find_team
from deepcross.training.fold_in import frequencies
from deepcross.training.holdout import class_rows, event_time
from deepcross.training.job import Job
from deepcross.training.learning import Learning, correction
from deepcross.training.loop import Callback
from deepcross.training.plan import Plan, make_plan
from deepcross.training.prepare import Preparation
from deepcross.training.prepared import Prepared
from deepcross.training.spool import Selection
from deepcross.training.step import Stepper

_CHANGEABLE = [name for name, key in KEYS.items() if key.section in ("reading", "training")]
_CHANGEABLE.append("negative_rate")


def update(
    model: Model | PathLike,
    data: Data,
    *,
    valid: Data | None = None,
    decay: float = 1.0,
    allow_repeat: bool = False,
    progress: bool = True,
    out: PathLike | None = None,
    resume: bool = False,
    checkpoint: PathLike | None = None,
    checkpoint_seconds: float | None = None,
    scratch: PathLike | None = None,
    callback: Callback | Iterable[Callback] | None = None,
    tensorboard: PathLike | None = None,
    **settings: object,
) -> Model:
    """A new model that has also learned from `data`. The given one is not changed.

    Args:
        decay: multiplies the earlier counts before the new rows are added.
        allow_repeat: accept a file that the model has learned from before.
        settings: the keys of `[reading]` and `[training]`, and `negative_rate`. They hold for this update.

    The other arguments are those of `train`.
    """
    if (team := find_team()).size > 1:
        raise InputError("An update runs in one process. Start it without torchrun.")
    if not 0 < decay <= 1:
        raise InputError(f"--decay must be above 0 and at most 1, not {decay}.")
    if fixed := [name for name in settings if name not in _CHANGEABLE]:
        advice = "Train a new model to change it." if fixed[0] in KEYS else suggest(fixed[0], _CHANGEABLE)
        raise InputError(f"An update has no setting {fixed[0]!r}. {advice}")
    base = copy.deepcopy(model) if isinstance(model, Model) else load(model)
    if "steps" not in base.description.optimizer:
        raise InputError("This model was shrunk for scoring, and cannot learn more. Update the one that it came from.")
    resolved = _settings(base, settings, valid is not None)

    def work(job: Job, callbacks: list[Callback], checkpoints: Checkpoints | None) -> Model:
        learning = _Continuation(resolved, job.scratch, job.pool, job.progress, team, callbacks, checkpoints, base=base)
        _read(job, base, data, valid is None, {k: v for k, v in settings.items() if KEYS[k].section == "reading"})
        job.learned = base.description.optimizer.get("signatures", np.zeros(0)).tolist()
        if not allow_repeat:
            _refuse_repeats(job)
        _check_classes(job, base, "negative_rate" in settings)
        job.split(valid)
        prepared = _prepare(job, base, decay)
        prepared.reading = base.settings.reading
        learned = learning.run(prepared, job.folder)
        # What was given for this update must not stick to the next.
        kept = msgspec.structs.replace(learned.settings, training=base.settings.training)
        return Model(msgspec.structs.replace(learned.description, settings=kept), learned.scorer)

    return conduct(
        work,
        resolved,
        team,
        valid,
        progress=progress,
        out=out,
        resume=resume,
        checkpoint=checkpoint,
        checkpoint_seconds=checkpoint_seconds,
        scratch=scratch,
        callback=callback,
        tensorboard=tensorboard,
    )


def _settings(base: Model, given: dict[str, object], has_valid: bool) -> Settings:
    """The model's own, but for those that describe one command's files or machine."""
    sections: dict[str, Any] = msgspec.to_builtins(base.settings)
    del sections["target"]["negative_rate"], sections["training"]["device"]
    if has_valid or given.get("holdout") == 0:
        del sections["training"]["holdout"], sections["training"]["split_by"]
    if given.get("columns") or given.get("format"):
        del sections["reading"]["columns"], sections["reading"]["format"]
    settings = resolve(sections, given)
    if len(base.classes) > 2 and correction(settings):
        raise InputError("--negative-rate needs a label with two classes.")
    return settings


def _read(job: Job, base: Model, data: Data, holds_out: bool, reading: dict[str, object]) -> None:
    labels, source = base.description.labels, base.source(data, reading)

    def check(batch: Batch) -> None:
        labels.read(batch)
        Encoder.for_roles(base.roles, base.settings.features).parse(batch, learn=True)

    job.begin(source, base.roles, labels, base.encoder)
    batches = source.passing(select(iter(source), [*base.encoder.columns, *labels.columns]), check)
    if not (start := list(islice(batches, 1))):
        raise InputError(f"{source.name} has no rows to learn from.")
    job.clock = event_time(start, base.roles, job.settings.training.split_by) if holds_out else None
    job.spool = job.reader.training(source, chain(start, batches), labels, job.clock, job.scratch / "train")


def _refuse_repeats(job: Job) -> None:
    known = set(job.learned)
    for file, signature in job.reader.signatures[job.source].items():
        if signature in known:
            raise InputError(
                f"The model has already learned from {[*job.source.files, job.source.name][file]}, or from data "
                "that starts with the same rows. To count them twice, add --allow-repeat."
            )
        known.add(signature)


def _check_classes(job: Job, base: Model, rate_given: bool) -> None:
    rows, before, rate = class_rows(Selection(job.spool)), base.summary.metrics, base.settings.target.negative_rate
    if np.count_nonzero(rows) < 2:
        raise InputError(f"{job.source.name} has rows of one class only. Check the label, or add more rows.")
    if rate < 1 and not rate_given and before and before.click_rate and not job.labels.impressions:
        if rows[1] / rows[0] * rate**0.5 > before.click_rate / (1 - before.click_rate):
            raise InputError(
                f"The model's log kept {rate:g} of its negatives, and by its click rate {job.source.name} is sampled "
                "too. Give its share with --negative-rate, which is 1 for a whole log."
            )


def _prepare(job: Job, base: Model, decay: float) -> Prepared:
    """The new rows join the counts first, and each fold is then encoded without its own, as in training."""
    state, classes = base.description.optimizer, len(base.classes)
    preparation = Preparation(base.encoder, job.train, classes, job.settings, job.pool.map, job.train.size())
    preparation.earlier_rows = int(state.get("counted_rows", [base.summary.rows])[0])
    preparation.weight_unit = float(state.get("weight_unit", [1.0])[0])
    preparation.learn_values()
    if counts := base.encoder.counts:
        counts.rows *= decay
        for table in counts.tables if decay < 1 else ():  # The rows of an entry only say whether it is too rare.
            table.sums = table.sums * np.array([1] + [decay] * classes, np.float32)
    preparation.count_more()
    return job.encode(preparation, job.validation_sample(preparation), base.summary.crosses)


@dataclass(kw_only=True)
class _Continuation(Learning):
    base: Model

    def plan(self, prepared: Prepared, device: torch.device) -> Plan:
        """With a day's rows alone, the usual batches would give too few steps to follow the drift."""
        training, usual = self.settings.training, super().plan(prepared, device).batch_size
        smaller = msgspec.structs.replace(training, batch_size=training.batch_size or max(usual // 4, 32))
        plan = make_plan(prepared.train.rows, smaller, device, prepared.valid is not None)
        return plan if plan.stops_early or training.epochs else replace(plan, epochs=1)

    def start(self, prepared: Prepared, schedule: Plan, device: torch.device, pool: Executor) -> Stepper:
        scorer, uses = self.base.scorer, frequencies(prepared.encoder)
        before = scorer.table
        scorer.grow({name: len(rows) for name, rows in uses.items()})
        scorer.get_parameter("network.bias").data.add_(self._shift())
        scorer.move(device)
        stepper = Stepper(scorer, uses, self.settings.training, schedule, pool, self.team)
        stepper.inherit(self.base.description.optimizer, before)
        return stepper

    def origins(self, prepared: Prepared) -> list[np.ndarray]:
        return [parameter.detach().numpy() for parameter in self.base.scorer.parameters()]

    def unvalidated(self, plain: Calibration) -> Calibration:
        old = self.base.description.calibration
        return Calibration(tuple(shift - old.slope * self._shift() for shift in old.intercepts), old.slope)

    def _shift(self) -> float:
        """How the network's logit moves, now that it sees another share of the negatives."""
        return correction(self.base.settings) - correction(self.settings)
