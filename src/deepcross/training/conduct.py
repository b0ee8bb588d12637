"""What surrounds a training run or an update: its folders, threads, checkpoints and callbacks."""

import errno
import logging
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from deepcross.config import Settings
from deepcross.data.source import Data
from deepcross.errors import InputError, require_extra
from deepcross.files import PathLike, local_path, scratch_folder
from deepcross.model import storage
from deepcross.model.lanes import lane_count, lanes
from deepcross.model.model import Model
from deepcross.model.summary import Check
from deepcross.team import Team
from deepcross.training.checkpoint import Checkpoints
from deepcross.training.hardware import find_device
from deepcross.training.job import Job
from deepcross.training.loop import Callback
from deepcross.training.progress import Progress

log = logging.getLogger(__name__)


def conduct(
    work: Callable[[Job, list[Callback], Checkpoints | None], Model],
    settings: Settings,
    team: Team,
    valid: Data | None,
    *,
    progress: bool,
    out: PathLike | None,
    resume: bool,
    checkpoint: PathLike | None,
    checkpoint_seconds: float | None,
    scratch: PathLike | None,
    callback: Callback | Iterable[Callback] | None,
    tensorboard: PathLike | None,
) -> Model:
    """Do the `work`, save its model, and only then let go of the checkpoint. `train` describes the keywords."""
    if valid is not None and (settings.training.holdout is not None or settings.training.split_by):
        raise InputError("holdout and split_by choose validation rows, so leave them out when giving --valid.")
    find_device(settings.training.device)
    leads = not team.rank
    for name, place in {"checkpoint": checkpoint, "scratch or --cache": scratch, "tensorboard": tensorboard}.items():
        if place is not None and out is not None and local_path(place).resolve().is_relative_to(Path(out).resolve()):
            raise InputError(f"The model folder {out} holds only the model. Give --{name} a place outside it.")
    if out is not None and leads:
        storage.check_destination(out)
    checkpoints = _checkpoints(out, checkpoint, resume, checkpoint_seconds, team)
    callbacks = [callback] if callable(callback) else list(callback or ())
    with ExitStack() as stack:
        if tensorboard is not None and leads:
            callbacks.append(_tensorboard(tensorboard, stack))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(torch.inference_mode(False))
        # NumPy's products here are small, and after each one its threads would spin on the cores that the lanes need.
        stack.enter_context(threadpool_limits(1, "blas"))
        folder, pool = stack.enter_context(scratch_folder(scratch)), stack.enter_context(lanes(lane_count()))
        try:
            model = work(Job(settings, folder, pool, Progress(progress and leads), team), callbacks, checkpoints)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
                raise OSError(
                    f"No room for the encoded rows in {folder.parent}. Make some, or set --scratch."
                ) from error
            raise
    if out is not None and leads:
        model.save(out)
    if checkpoints:
        checkpoints.clear()
    return model


def _checkpoints(
    out: PathLike | None, folder: PathLike | None, resume: bool, seconds: float | None, team: Team
) -> Checkpoints | None:
    if seconds is not None and not seconds >= 0:
        raise InputError(f"--checkpoint-seconds must be 0 or more, not {seconds}.")
    if folder is None and out is not None:
        beside = Path(os.path.abspath(out) + ".checkpoint")  # noqa: PTH100  A link to the model is not followed.
        if team.gather(_is_writable(beside))[0]:
            folder = beside
        elif not resume:
            log.warning("%s cannot be written, so there are no checkpoints. Name a place with --checkpoint.", beside)
    if folder is None:
        if resume or seconds is not None:
            raise InputError("Checkpoints need a place. Give --out or --checkpoint.")
        return None
    if not team.gather(_is_writable(Path(folder)))[0]:
        raise InputError(f"Cannot write checkpoints in {folder}. Give --checkpoint another place.")
    checkpoints = Checkpoints(Path(folder), resume, seconds, team)
    if checkpoints.exists() != resume and not team.rank:
        absent, unused = "There is no checkpoint in %s yet.", "Starting anew, although --resume could go on from %s."
        log.warning(absent if resume else unused, folder)
    return checkpoints


def _is_writable(folder: Path) -> bool:
    nearest = next(filter(Path.exists, [folder, *folder.absolute().parents]))
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def _tensorboard(folder: PathLike, stack: ExitStack) -> Callback:
    require_extra("tensorboard", "tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    writer: Any = stack.enter_context(SummaryWriter(str(local_path(folder))))

    def record(check: Check) -> None:
        for name, loss in (("loss/training", check.train_loss), ("loss/validation", check.valid_loss)):
            if loss is not None:
                writer.add_scalar(name, loss, round(1000 * check.epoch))
        writer.flush()

    return record
