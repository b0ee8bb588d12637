"""`train`: from a raw log to a calibrated model."""

import logging
from collections.abc import Iterable
from pathlib import Path

import msgspec
import torch

from deepcross.config import Config, Settings, resolve
from deepcross.data.source import Data
from deepcross.errors import InputError
from deepcross.files import PathLike
from deepcross.model.model import Model
from deepcross.model.scorer import build_network
from deepcross.nn import register
from deepcross.training import plan
from deepcross.training.checkpoint import Checkpoints
from deepcross.training.conduct import conduct
from deepcross.training.distributed import find_team
from deepcross.training.job import Job
from deepcross.training.learning import Learning
from deepcross.training.loop import Callback
from deepcross.training.prepared import Prepared
from deepcross.training.workspace import cache_key

log = logging.getLogger(__name__)


def train(
    data: Data,
    *,
    label: str | None = None,
    valid: Data | None = None,
    config: Config = None,
    progress: bool = True,
    out: PathLike | None = None,
    resume: bool = False,
    checkpoint: PathLike | None = None,
    checkpoint_seconds: float | None = None,
    cache: PathLike | None = None,
    scratch: PathLike | None = None,
    callback: Callback | Iterable[Callback] | None = None,
    tensorboard: PathLike | None = None,
    **settings: object,
) -> Model:
    """Train a model on a raw click log. Under `torchrun`, the workers share the work and each gets the model.

    Args:
        data: a path, glob or URI, a list of them, any Arrow-compatible frame, or a list of rows as dicts.
        label: the column to predict.
        valid: rows for early stopping and calibration. Without them some of `data` is held out, and learned
            from at the end.
        config: a TOML file, or the same sections as a mapping.
        progress: report progress on standard error.
        out: a folder to save the model in. Until then there is a checkpoint beside it.
        resume: go on from the checkpoint, if there is one.
        checkpoint: another folder for the checkpoint.
        checkpoint_seconds: the time between checkpoints.
        cache: a folder that keeps the encoded rows for later runs on the same data.
        scratch: where the encoded rows go without a cache. By default it is the system's temporary folder.
        callback: one or more functions to call with each `Check` of the losses. Returning True ends the training.
        tensorboard: a folder to log the losses in.
        settings: any key of the settings, such as `network="dcn-v2"` or `epochs=3`. They override `config`.
            `network` may also be a module class of your own: see `deepcross.nn.register`.

    Raises:
        InputError: the data or the settings cannot be used. The message says where, and what to do.
    """
    resolved, team = settings_of(config, label, settings), find_team()
    if cache is not None and scratch is not None:
        raise InputError("--cache and --scratch both say where the encoded rows go. Give one of them.")
    shared = msgspec.structs.replace(resolved, training=msgspec.structs.replace(resolved.training, device=""))
    if len(set(team.gather(msgspec.json.encode(shared)))) > 1:
        raise InputError("The workers train one model together, so they must all be given the same settings.")
    with torch.random.fork_rng(devices=[]):  # A mistake should not wait for a long read.
        build_network(plan.choose_network(resolved.network, 0), [16], 1)

    def work(job: Job, callbacks: list[Callback], checkpoints: Checkpoints | None) -> Model:
        learning = Learning(resolved, job.scratch, job.pool, job.progress, team, callbacks, checkpoints)
        if cache is None:
            return learning.run(job.run(data, valid), job.folder)
        home = Path(cache).expanduser() / cache_key(data, valid, resolved, team)
        prepared = Prepared.open(home)
        if all(team.gather(prepared is not None)) and prepared:
            job.progress.note(f"reusing the {prepared.rows:,} encoded rows in {home}")
            for warning in () if team.rank else prepared.warnings:
                log.warning(warning)
        else:
            prepared = job.run(data, valid)
            prepared.store(job.folder, home)
        return learning.run(prepared, job.folder if job.folder.exists() else home)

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
        scratch=cache or scratch,
        callback=callback,
        tensorboard=tensorboard,
    )


def settings_of(config: Config, label: str | None, keywords: dict[str, object]) -> Settings:
    if isinstance(network := keywords.get("network"), type):
        keywords = keywords | {"network": register(network).__name__}
    return resolve(config, {"label": label, **keywords})
