"""Checkpoints: all that a run needs to go on as if it had never stopped."""

import shutil
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy

from deepcross.errors import InputError
from deepcross.model import storage
from deepcross.model.summary import Check
from deepcross.team import Team

_FORMAT = storage.Format("checkpoint", 1, "Leave out --resume to start anew.")
_LEAST_SECONDS = 30
_COST_RATIO = 50
_OTHER = {"data": "other data", "start": "another model or other vectors to start from"}


class Position(msgspec.Struct):
    """How far a run has come."""

    history: list[Check] = []
    best_epoch: float = 0.0
    rows: int = 0
    """Trained on, over all epochs. It gives the epoch and the place in that epoch's shuffle."""
    checked_at: int = 0
    to_beat: float | None = None
    """The validation loss of the starting weights, if those are worth keeping."""
    loss: float = 0.0
    """Summed over the rows since `checked_at`."""
    seconds: float = 0.0
    stopped: bool = False


class Checkpoint(msgspec.Struct):
    run: dict[str, Any]
    """The settings and the rows' checksum, which a run that resumes must share."""
    lanes: int
    position: Position
    tensors: dict[str, np.ndarray]


class Checkpoints:
    """Keeps the latest checkpoint in `folder`. The first worker writes it, and any worker may find it.

    Args:
        seconds: between checkpoints. By default they take at most a fiftieth of the time.
    """

    def __init__(self, folder: Path, resume: bool, seconds: float | None, team: Team) -> None:
        storage.check_destination(folder, _FORMAT)
        self.folder, self._resume, self._seconds, self._team = folder, resume, seconds, team
        self._due = 0.0
        self._signal: int | None = None

    def exists(self) -> bool:
        return (self.folder / storage.MANIFEST).exists()

    def latest(self, run: dict[str, Any]) -> Checkpoint | None:
        if not self._resume:
            return None
        found = storage.read(self.folder, Checkpoint, _FORMAT) if self.exists() else None
        if self._team.size > 1:
            found = self._shared(found)
        for name, value in found.run.items() if found else ():
            if run.get(name, value) != value:
                change = _OTHER.get(name, f"{name} = {value}, not {run[name]}")
                raise InputError(
                    f"The checkpoint {self.folder} is of a run with {change}. Leave out --resume to start anew."
                )
        return found

    def _shared(self, own: Checkpoint | None) -> Checkpoint | None:
        """The furthest that any worker has, since ranks can change between runs."""
        heads = self._team.gather(own and msgspec.structs.replace(own, tensors={}), Checkpoint | None)
        rank = max(range(len(heads)), key=lambda at: head.position.rows if (head := heads[at]) else -1)
        if (found := heads[rank]) is not None:
            sent = safetensors.numpy.save(own.tensors) if own and rank == self._team.rank else b""
            found.tensors = safetensors.numpy.load(bytes(self._team.gather_bytes(sent)[rank]))
        return found

    def wanted(self) -> tuple[bool, int]:
        """Whether one is due, and the signal that asks the run to stop, or 0."""
        return time.monotonic() >= self._due, self._signal or 0

    def save(self, checkpoint: Checkpoint) -> None:
        start = time.monotonic()
        if not self._team.rank:
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                self._remove(".*.tmp")
                storage.write(checkpoint, self.folder, _FORMAT)
            except (OSError, InputError) as error:
                raise OSError(f"Cannot write the checkpoint: {error}. Make room, and add --resume.") from error
        self._schedule(time.monotonic() - start)

    def clear(self) -> None:
        if not self._team.rank:
            for pattern in (".*.tmp", storage.MANIFEST, "tensors-*.safetensors"):
                self._remove(pattern)
            with suppress(OSError):
                self.folder.rmdir()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Only note Ctrl-C and SIGTERM, so that the run can finish its step. A second Ctrl-C stops it at once."""
        self._schedule(0)
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous = {n: handler for n in numbers if (handler := signal.getsignal(n)) not in (None, signal.SIG_IGN)}

        def hold(number: int, _: object) -> None:
            if self._signal == number == signal.SIGINT and self._team.size == 1:  # torchrun repeats signals.
                raise KeyboardInterrupt
            self._signal = number

        for number in previous:
            signal.signal(number, hold)
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _schedule(self, cost: float) -> None:
        wait = max(_LEAST_SECONDS, _COST_RATIO * cost) if self._seconds is None else self._seconds
        self._due = time.monotonic() + wait

    def _remove(self, pattern: str) -> None:
        for path in self.folder.glob(pattern):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
