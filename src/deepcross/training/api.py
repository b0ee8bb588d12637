"""`train`: from a raw log to a calibrated model."""

import tempfile
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from deepcross.config import Config, resolve
from deepcross.data.source import Data
from deepcross.errors import InputError
from deepcross.model.lanes import lane_count, lanes
from deepcross.model.model import Model
from deepcross.model.scorer import build_network
from deepcross.training import plan
from deepcross.training.job import Job
from deepcross.training.progress import Progress


def train(
    data: Data,
    *,
    label: str | None = None,
    valid: Data | None = None,
    config: Config = None,
    progress: bool = True,
    **settings: object,
) -> Model:
    """Train a model on a raw click log.

    Args:
        data: a path or glob, a list of them, any Arrow-compatible frame, or a list of rows as dicts.
        label: the column to predict.
        valid: rows for early stopping and calibration. Without them some of `data` is held out, and learned
            from at the end.
        config: a TOML file, or the same sections as a mapping.
        progress: report progress on standard error.
        settings: any key of the settings, such as `network="dcn-v2"` or `epochs=3`. They override `config`.

    Raises:
        InputError: the data or the settings cannot be used. The message says where, and what to do.
    """
    resolved = resolve(config, {"label": label, **settings})
    if valid is not None and (resolved.training.holdout is not None or resolved.training.split_by):
        raise InputError("holdout and split_by choose validation rows, so leave them out when giving --valid.")
    # NumPy's products here are small, and after each one its threads would spin on the cores that the lanes need.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), threadpool_limits(1, "blas"):
        build_network(plan.choose_network(resolved.network, 0), [16], 1)  # A mistake should not wait for a long read.
        with tempfile.TemporaryDirectory(prefix="deepcross-") as folder, lanes(lane_count()) as pool:
            job = Job(resolved, Path(folder), pool, Progress(progress))
            job.read(data, valid)
            job.prepare()
            return job.learn(fold_in_valid=valid is None)
