"""Starts the workers, keeps them alive, and moves them all to a new model or none of them."""

import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from deepcross.deploy.server import copies
from deepcross.deploy.server.access import Gate, bind, listening_errors
from deepcross.deploy.server.metrics import Events
from deepcross.deploy.server.options import DRAIN_SECONDS, Options
from deepcross.deploy.server.served import Contract
from deepcross.deploy.server.signals import handled
from deepcross.deploy.server.worker import BACKLOG, Load, Setup, work
from deepcross.errors import InputError
from deepcross.files import PathLike, scratch_folder
from deepcross.model.storage import MANIFEST

log = logging.getLogger(__name__)


class _Worker:
    """The supervisor's end of a worker, which is a thread if it is the only one and otherwise a process."""

    def __init__(self, setup: Setup, number: int, listener: socket.socket) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        alone, own = setup.options.workers == 1, listener.dup()
        runner = threading.Thread if alone else context.Process
        self.runner = runner(target=work, args=(setup, number, own, far_end), daemon=True)
        # Ctrl-C reaches the whole group. A process inherits this deafness, and waits to be dismissed.
        with handled(signal.SIG_IGN, signal.SIGINT):
            self.runner.start()
        if not alone:
            far_end.close()
            own.close()

    def tell(self, message: object) -> None:
        with suppress(OSError):  # It has ended, which `listen` or the next check finds.
            self._pipe.send(message)

    def listen(self) -> Contract | str:
        try:
            reply: Contract | str = self._pipe.recv()
        except (EOFError, OSError):
            return "A worker ended while it loaded the model. Check the memory."
        return reply

    def dismiss(self) -> None:
        self._pipe.close()

    def wait(self, deadline: float) -> None:
        self.runner.join(max(deadline - time.monotonic(), 0))
        if not isinstance(self.runner, threading.Thread):
            self.runner.kill()
            self.runner.join()


class Supervisor:
    """Serves from entering its block until leaving it. Call `check` a few times a second."""

    def __init__(self, model: PathLike, options: Options, load: Load | None = None) -> None:
        self._given, self._options, self._load = model, options, load
        self._folder = Path(os.path.abspath(model))  # noqa: PTH100 (a link must stay a link, since it may be moved)
        self._workers: list[_Worker] = []
        self._first: Contract | None = None

    def __enter__(self) -> Self:
        options, gate = self._options, Gate.of(self._options)
        with ExitStack() as stack:
            self._listener = stack.enter_context(bind(options, gate))
            private = stack.enter_context(scratch_folder())
            self._setup = Setup(options, options.name or self._folder.name, gate, private, self._load)
            self._events = Events(private)
            self._seen = self._tried = copies.state_of(self._folder)
            folder = self._copy(self._seen)
            stack.callback(self._stop)
            for number in range(options.workers):
                self._workers.append(_Worker(self._setup, number, self._listener))
            self._first = self._prepare(self._workers, folder)
            with listening_errors(options):
                self._listener.listen(BACKLOG)
            self._switch(folder, self._first)
            self._stack = stack.pop_all()
        host, port = self._listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        log.info("Serving %s (version %s) at %s", self._setup.name, self._version, self.url)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def check(self) -> None:
        """Replace workers that have ended, and try a folder that changed and has been still since the last call."""
        for number, worker in enumerate(self._workers):
            if not worker.runner.is_alive():
                self._restart(number)
        before, self._seen = self._seen, copies.state_of(self._folder)
        if self._seen == before != self._tried:
            self._tried = self._seen
            self._try_new_model()

    def _try_new_model(self) -> None:
        try:
            folder = self._copy(self._tried)
            contract = self._prepare(self._workers, folder)
        except InputError as error:
            copies.remove_others(self._setup.private, self._current)
            if copies.state_of(self._folder) == self._tried:  # Otherwise it was still being written.
                self._events.add("model_refusals")
                log.warning("Refused the new model, and version %s keeps serving. %s", self._version, error)
            return
        self._switch(folder, contract)
        self._events.add("model_swaps")
        log.info("Switched to version %s", self._version)

    def _copy(self, state: copies.State) -> Path:
        if not state:
            raise InputError(
                f"{self._given} is not a model: there is no {Path(self._given, MANIFEST)}. "
                "Give the folder that `deepcross train --out` wrote."
            )
        try:
            return copies.copy(self._folder, state, self._setup.private)
        except OSError as error:
            raise InputError(f"Cannot copy {self._given} to {self._setup.private.parent}: {error}.") from error

    def _prepare(self, workers: Sequence[_Worker], folder: Path) -> Contract:
        """Have the workers load a copy. Unless this raises, they then wait to be told to switch."""
        for worker in workers:
            worker.tell(folder)
        replies = [worker.listen() for worker in workers]
        reply = next((reply for reply in replies if isinstance(reply, str)), replies[0])
        if isinstance(reply, Contract):
            if not (breach := self._first and self._first.breach(reply)):
                return reply
            reply = f"{breach} Restart the server to serve it."
        for worker in workers:
            worker.tell(None)
        raise InputError(reply.replace(str(folder), str(self._given)))

    def _switch(self, folder: Path, contract: Contract) -> None:
        for worker in self._workers:
            worker.tell(self._first)
        self._current, self._version = folder, contract.version
        copies.remove_others(self._setup.private, folder)

    def _restart(self, number: int) -> None:
        log.warning("Worker %d ended. Starting another.", number + 1)
        self._events.add("worker_restarts")
        self._workers[number].dismiss()
        worker = self._workers[number] = _Worker(self._setup, number, self._listener)
        try:
            self._prepare([worker], self._current)
        except InputError as error:
            raise ChildProcessError(f"Worker {number + 1} cannot be replaced. {error}") from error
        worker.tell(self._first)

    def _stop(self) -> None:
        self._listener.close()
        for worker in self._workers:
            worker.dismiss()
        deadline = time.monotonic() + DRAIN_SECONDS + 2
        for worker in self._workers:
            worker.wait(deadline)
