"""From prepared rows to a model: train, calibrate, and learn from the held-out rows."""

import logging
import math
import time
import zlib
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from deepcross.analysis.evaluation import evaluate_scores
from deepcross.analysis.metrics import Metrics
from deepcross.config import Settings
from deepcross.features.counts import class_mass
from deepcross.model.calibration import Calibration, calibrate
from deepcross.model.lanes import lanes
from deepcross.model.model import Description, Model
from deepcross.model.scorer import Scorer, plan_parts
from deepcross.model.summary import Summary
from deepcross.team import Team
from deepcross.training.cache import RowCache
from deepcross.training.checkpoint import Checkpoints
from deepcross.training.fold_in import fold_in, frequencies
from deepcross.training.hardware import find_device
from deepcross.training.loop import Callback, Loop
from deepcross.training.plan import Plan, choose_network, make_plan
from deepcross.training.prepare import Preparation
from deepcross.training.prepared import HELD, TRAIN, VALID, Prepared
from deepcross.training.pretrained import read_given
from deepcross.training.progress import Progress
from deepcross.training.spool import Selection, Spool
from deepcross.training.step import Stepper
from deepcross.training.validation import Validation

log = logging.getLogger(__name__)


def correction(settings: Settings) -> float:
    """The network learns the odds among the negatives that it sees. This restores those of the whole log."""
    return math.log(settings.target.negative_rate * settings.target.downsample)


@dataclass
class Learning:
    """The training of a new model. An update overrides how it starts."""

    settings: Settings
    scratch: Path
    pool: Executor
    progress: Progress
    team: Team
    callbacks: Sequence[Callback]
    checkpoints: Checkpoints | None
    started: float = field(default_factory=time.perf_counter)

    def run(self, prepared: Prepared, folder: Path) -> Model:
        network = choose_network(self.settings.network, prepared.rows)
        self.settings = settings = msgspec.structs.replace(self.settings, reading=prepared.reading, network=network)
        training, team, device = settings.training, self.team, find_device(settings.training.device)
        cache = RowCache(folder / TRAIN, prepared.train, team)
        run = self._describe_run(prepared) if self.checkpoints else {}
        start = self.checkpoints.latest(run) if self.checkpoints else None
        schedule = self.plan(prepared, device)
        if start:
            self.progress.note(f"resuming at epoch {start.position.rows / cache.rows:.2f}")
            if device.type == "cpu" and start.lanes % team.size == 0:  # Batch norm and dropout go by the lane.
                schedule = replace(schedule, lanes=start.lanes // team.size)
        plain, validation, metrics = Calibration((correction(settings),) * prepared.labels.outputs), None, None
        if prepared.valid:
            validation = Validation(
                RowCache(folder / VALID, prepared.valid), plain, training.calibrate, self.pool, team
            )

        with lanes(schedule.lanes) as pool:
            torch.default_generator.manual_seed(training.seed)
            stepper, calibration = self.start(prepared, schedule, device, pool), self.unvalidated(plain)
            loop = Loop(stepper, cache, validation, training, self.progress, self.callbacks, self.checkpoints, run)
            position, scorer = loop.fit(start), stepper.scorer.eval()
            del loop, start
            if validation:
                calibration, metrics = self._calibrate(validation, scorer, prepared)
            if (folder / HELD).exists():
                # These rows have only the sampled negatives, so their calibration leaves out the correction.
                shifts = tuple(shift - correction(settings) for shift in calibration.intercepts)
                held = Preparation(
                    prepared.encoder,
                    Selection(Spool(folder / HELD)),
                    len(prepared.labels.classes),
                    settings,
                    self.pool.map,
                )
                held.earlier_rows, held.weight_unit = prepared.counted_rows, prepared.weight_unit
                fold_in(stepper, held, Calibration(shifts, calibration.slope), cache.unit, self.scratch, self.progress)
        scorer.move("cpu")

        summary = Summary(
            network=str(network.name),
            rows=prepared.rows,
            validation=prepared.split,
            crosses=prepared.crosses,
            batch_size=schedule.batch_size,
            precision="bfloat16" if schedule.bfloat16 else "float32",
            dense_parameters=sum(parameter.numel() for parameter in scorer.parameters()),
            table_rows=sum(part.rows for part in scorer.parts),
            history=position.history,
            best_epoch=position.best_epoch,
            calibrated=calibration != plain,
            metrics=metrics,
            warnings=prepared.warnings,
            rows_per_second=position.rows / position.seconds,
            seconds=time.perf_counter() - self.started,
        )
        for_updates = {
            "signatures": np.array(prepared.signatures, np.int64),
            "weight_unit": np.array([prepared.weight_unit]),
            "counted_rows": np.array([prepared.counted_rows]),
        }
        description = Description(
            settings=settings,
            roles=prepared.roles,
            labels=prepared.labels,
            calibration=calibration,
            summary=summary,
            encoder=prepared.encoder,
            optimizer=stepper.learned() | for_updates,
        )
        return Model(description, scorer)

    def plan(self, prepared: Prepared, device: torch.device) -> Plan:
        training = self.settings.training
        return make_plan(prepared.train.rows, training, device, prepared.valid is not None, self.team)

    def start(self, prepared: Prepared, schedule: Plan, device: torch.device, pool: Executor) -> Stepper:
        """An untrained scorer that predicts the prior, and its optimisers."""
        encoder, network = prepared.encoder, self.settings.network
        given = read_given(encoder, self.settings.features)
        parts = [
            msgspec.structs.replace(part, width=given[part.name].vectors.shape[1], one_hot=False)
            if part.name in given
            else part
            for part in plan_parts(encoder, network)
        ]
        scorer = Scorer(encoder, parts, network, prepared.labels.outputs)
        scorer.initialise()
        placed = {name: source.rows() for name, source in given.items()}
        for name, (rows, vectors) in placed.items():
            scorer.table.part(name)[rows] = vectors
            if not given[name].vocabulary.frequencies()[rows].any():
                self._warn(prepared, f"No pretrained value of {name!r} occurs in the log. Check their spelling.")
        odds = torch.tensor(prepared.prior).log()
        bias = odds[1:] - odds[0] - correction(self.settings) if len(odds) == 2 else odds
        scorer.get_parameter("network.bias").data.copy_(bias)
        scorer.move(device)
        stepper = Stepper(scorer, frequencies(encoder), self.settings.training, schedule, pool, self.team)
        for name, (rows, _) in placed.items():
            if given[name].frozen:
                stepper.sparse.freeze(name, rows)
        return stepper

    def origins(self, prepared: Prepared) -> list[np.ndarray]:
        """What the starting weights depend on, beside the settings."""
        return [given.vectors for given in read_given(prepared.encoder, self.settings.features).values()]

    def unvalidated(self, plain: Calibration) -> Calibration:
        """The calibration to use if there are no validation rows."""
        return plain

    def _calibrate(self, validation: Validation, scorer: Scorer, prepared: Prepared) -> tuple[Calibration, Metrics]:
        logits, label, weight = validation.score(scorer, validation.cache.rows)
        calibration = validation.plain
        if validation.calibrates:
            own = calibrate(calibration, logits, class_mass(label, weight, len(prepared.labels.classes))[:, 1:])
            calibration = self.team.gather(own, Calibration)[0]
        metrics = msgspec.convert(evaluate_scores(calibration.probabilities(logits), label, weight).to_dict(), Metrics)
        if (metrics.normalized_entropy or 0) >= 1:
            self._warn(prepared, "On the validation rows the model is no better than always predicting the base rate.")
        return calibration, metrics

    def _warn(self, prepared: Prepared, message: str) -> None:
        prepared.warnings.append(message)
        if not self.team.rank:
            log.warning(message)

    def _describe_run(self, prepared: Prepared) -> dict[str, Any]:
        """How the files were read and where the run computes may change. Their effect on the rows may not."""
        sections = msgspec.json.decode(msgspec.json.encode(self.settings))
        keys = {
            key: value
            for name in ("target", "features", "network", "training")
            for key, value in sections[name].items()
        }
        del keys["device"], keys["pretrained"]
        keys["start"] = [zlib.crc32(array.tobytes()) for array in self.origins(prepared)]
        return keys | {"data": [[part.rows, part.checksum] for part in (prepared.train, prepared.valid) if part]}
