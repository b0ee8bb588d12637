"""`tune`: search the network and its settings within a time budget."""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from deepcross.config import Config, Settings, resolve
from deepcross.data.source import Data
from deepcross.errors import InputError, require_extra
from deepcross.files import PathLike, replacing, scratch_folder
from deepcross.model import storage
from deepcross.model.summary import Check
from deepcross.team import ALONE
from deepcross.training import space
from deepcross.training.api import settings_of, train
from deepcross.training.distributed import find_team
from deepcross.training.progress import Progress
from deepcross.training.validation import DivergedError
from deepcross.training.workspace import cache_key

require_extra("tune", "optuna")
import optuna  # noqa: E402
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock  # noqa: E402

_HEADING = "# Written by deepcross tune."
_PRUNE_MARGIN = 0.02


class Tuning(msgspec.Struct):
    """The losses are those of the validation rows. The search chose by them, so the best is optimistic."""

    model: str
    config: str
    """The TOML file with which `train` gives the same model."""
    default_log_loss: float
    log_loss: float
    changes: dict[str, Any]
    """The best trial's settings. It is empty if no trial beat the default."""
    trials: int
    pruned: int


def tune(
    data: Data,
    *,
    out: PathLike,
    minutes: float,
    label: str | None = None,
    valid: Data | None = None,
    config: Config = None,
    trials: int | None = None,
    resume: bool = False,
    cache: PathLike | None = None,
    progress: bool = True,
    **settings: object,
) -> Tuning:
    """Save the best model as `out`, its settings as `out`.toml, and the search so far as `out`.study.

    Args:
        minutes: the budget of this call. The first trial is the default, which always finishes.
        trials: also stop when the study has this many.
        resume: go on with the study that an earlier call left.

    The other arguments are those of `train`. Settings that are given are not searched.
    """
    if not minutes > 0 or (trials is not None and trials < 1):
        raise InputError("--minutes and --trials must be above 0.")
    if find_team().size > 1:
        raise InputError("A search runs in one process. Start it without torchrun.")
    deadline, given = time.monotonic() + 60 * minutes, settings_of(config, label, settings)
    storage.check_destination(out)
    home = Path(out).absolute()
    toml, journal = (home.with_name(f"{home.name}.{suffix}") for suffix in ("toml", "study"))
    if toml.exists() and not toml.read_bytes().startswith(_HEADING.encode()):
        raise InputError(f"{toml} would be overwritten with the best settings. Move it, or choose another --out.")
    identity = hashlib.sha256(msgspec.json.encode([cache_key(data, valid, given, ALONE), given])).hexdigest()
    with scratch_folder(cache) as scratch, _study(journal, identity, resume, given.training.seed) as study:
        search = _Search(study, data, valid, given, home, toml, cache or scratch, deadline, Progress(progress))
        if search.finished and not (home / storage.MANIFEST).exists():
            raise InputError(f"{out} is gone. Train it again with --config {toml}, or remove {journal} to start anew.")
        while not search.finished or (time.monotonic() < deadline and search.tried < (trials or 2**31)):
            search.try_next()
        default, best = search.finished[0], study.best_trial
        pruned = len(study.get_trials(False, [optuna.trial.TrialState.PRUNED]))
        losses = default.values[0], best.values[0]
        return Tuning(str(out), str(toml), *losses, best.user_attrs["changes"], search.tried, pruned)


@contextmanager
def _study(journal: Path, identity: str, resume: bool, seed: int) -> Iterator[optuna.Study]:
    if journal.exists() and not resume:
        raise InputError(f"{journal} holds an earlier search. Go on with it by adding --resume, or remove it.")
    journal.parent.mkdir(parents=True, exist_ok=True)
    if journal.exists():
        if not b'{"op_code"'.startswith((written := journal.read_bytes())[:10]):
            raise InputError(f"{journal} was not written by a search. Move it, or choose another --out.")
        os.truncate(journal, written.rfind(b"\n") + 1)  # A full disk leaves half a line.
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    lock = JournalFileOpenLock(str(journal))
    kept = optuna.storages.JournalStorage(JournalFileBackend(str(journal), lock))
    study = optuna.create_study(storage=kept, study_name="deepcross", direction="minimize", load_if_exists=True)
    try:
        if study.user_attrs.get("identity", identity) != identity:
            raise InputError(f"{journal} is a search on other data or with other settings. Remove it to start anew.")
        study.set_user_attr("identity", identity)
        study.sampler = optuna.samplers.TPESampler(n_startup_trials=len(space.FIRST), seed=seed + len(study.trials))
        yield study
    finally:
        if not study.get_trials(False, [optuna.trial.TrialState.COMPLETE]):
            journal.unlink()  # There is nothing to go on with, and the corrected command should just run.
        optuna.logging.set_verbosity(verbosity)


@dataclass
class _Search:
    study: optuna.Study
    data: Data
    valid: Data | None
    given: Settings
    out: Path
    toml: Path
    cache: PathLike
    deadline: float
    progress: Progress

    @property
    def finished(self) -> list[optuna.trial.FrozenTrial]:
        return self.study.get_trials(False, [optuna.trial.TrialState.COMPLETE])

    @property
    def tried(self) -> int:
        return sum(trial.state.is_finished() for trial in self.study.get_trials(False))

    def try_next(self) -> None:
        study, first = self.study, not self.finished
        trial = study.ask()
        changes = {} if first else space.suggest(trial, self.given, study.user_attrs["batch_size"])
        settings, curve = resolve(self.given, changes), list[tuple[float, float]]()

        def watch(check: Check) -> None:
            if check.valid_loss is None:
                raise InputError("A search needs validation rows. Give more rows or --valid, and a holdout above 0.")
            curve.append((check.epoch, min([check.valid_loss, *(loss for _, loss in curve[-1:])])))
            if not first and (time.monotonic() > self.deadline or self._lags(*curve[-1])):
                raise optuna.TrialPruned

        try:
            model = train(
                self.data, valid=self.valid, config=settings, cache=self.cache, callback=watch, progress=False
            )
        except (optuna.TrialPruned, DivergedError):
            if first:
                raise
            if curve:
                trial.report(curve[-1][1], 0)
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            self.progress.note(f"trial {trial.number}: pruned")
            return
        loss = model.summary.metrics and model.summary.metrics.log_loss
        assert isinstance(loss, float)
        if first or loss < study.best_value:
            model.save(self.out)
            with replacing(self.toml) as path:
                path.write_text(_as_toml(settings), encoding="utf-8")
        if first:
            study.set_user_attr("batch_size", model.summary.batch_size)
            network = model.settings.network
            usual = space.USUAL | {"hidden": ",".join(map(str, network.hidden or (256, 128)))}
            for change in space.FIRST:
                study.enqueue_trial(usual | {"dropout": network.dropout or usual["dropout"]} | change)
        trial.set_user_attr("changes", changes)
        trial.set_user_attr("curve", curve)
        study.tell(trial, loss)
        self.progress.note(f"trial {trial.number}: log loss {loss:.5f}, best {study.best_value:.5f} {changes or ''}")

    def _lags(self, epoch: float, loss: float) -> bool:
        """Whether a trial is behind where most finished ones were. Slow starters get twice the epochs, and a margin."""
        reached = [np.interp(epoch / 2, *np.transpose(trial.user_attrs["curve"])) for trial in self.finished]
        best_curve = self.study.best_trial.user_attrs["curve"]
        too_long = epoch > 3 * best_curve[-1][0] and loss > best_curve[-1][1]
        return bool(too_long or (epoch >= 1 and loss > np.median(reached) * (1 + _PRUNE_MARGIN / epoch**2)))


def _as_toml(settings: Settings) -> str:
    """The keys that differ from their defaults. JSON spells these values as TOML does."""
    lines, usual = [_HEADING], msgspec.to_builtins(Settings())
    for section, values in msgspec.to_builtins(settings).items():
        if changed := {key: value for key, value in values.items() if value != usual[section][key]}:
            lines += ["", f"[{section}]", *(f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in changed.items())]
    return "\n".join(lines) + "\n"
