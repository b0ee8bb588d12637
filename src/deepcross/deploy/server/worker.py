"""A worker: uvicorn, and beside it a thread that prepares the models that the supervisor offers.

The two take turns on a pipe. The supervisor sends a folder. The worker loads and warms it, and replies with its
`Contract` or with why it cannot. The supervisor then sends the server's first contract to switch, or None to drop
it. A closed pipe means drain and stop, so a worker never outlives its supervisor.
"""

import gc
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

import uvicorn

from deepcross.deploy.server.access import Gate
from deepcross.deploy.server.app import App, Site
from deepcross.deploy.server.metrics import Metrics
from deepcross.deploy.server.options import DRAIN_SECONDS, Options
from deepcross.deploy.server.served import Contract, Served
from deepcross.errors import InputError

if TYPE_CHECKING:
    from deepcross.model.model import Model

Load = Callable[..., "Model"]
BACKLOG = 2048
_KEEP_ALIVE_SECONDS = 75  # Longer than load balancers keep an idle connection, so that they are the ones to close it.


@dataclass(frozen=True)
class Setup:
    options: Options
    name: str
    gate: Gate
    private: Path
    load: Load | None


def work(setup: Setup, number: int, listener: socket.socket, pipe: Connection) -> None:
    with listener, pipe, ExitStack() as stack:
        import torch  # Here, so that a supervisor of several workers does without it.

        from deepcross.model.model import load

        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # A request is too small to share out. More cores are for more workers.
        stack.callback(gc.unfreeze)
        gc.freeze()  # So that collecting an old model does not walk through all of torch.
        _serve(setup, number, listener, _accepted(pipe, setup.load or load, setup.options.precision))


def _serve(setup: Setup, number: int, listener: socket.socket, models: Iterator[tuple[Served, Contract]]) -> None:
    if not (offer := next(models, None)):
        return
    options, gate = setup.options, setup.gate
    metrics = Metrics(setup.private, offer[1], number, options.workers)

    def follow() -> None:
        try:
            for served, _ in models:
                app.site = Site(served, setup.name, options, gate, metrics, pool)
        finally:
            server.should_exit = True

    with ThreadPoolExecutor(1, "deepcross-score") as pool:
        app = App(Site(offer[0], setup.name, options, gate, metrics, pool), options, gate, metrics, pool)
        del offer
        config = uvicorn.Config(
            app,
            interface="asgi3",
            http="httptools",
            ws="none",
            lifespan="off",
            workers=options.workers,
            backlog=BACKLOG,
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        server = uvicorn.Server(config)
        threading.Thread(target=follow, name="deepcross-models", daemon=True).start()
        server.run([listener])


def _accepted(pipe: Connection, load: Load, precision: str) -> Iterator[tuple[Served, Contract]]:
    with suppress(EOFError, OSError):
        while True:
            folder, served = pipe.recv(), None
            reply: Contract | str
            try:
                served = Served(load(folder, precision=precision, mmap=True), folder)
                reply = served.contract
            except Exception as error:  # Whatever is wrong with a new model, the old one goes on.
                reply = str(error) if isinstance(error, InputError) else f"It cannot be loaded: {error!r}."
            pipe.send(reply)
            if (first := pipe.recv()) and served:
                yield served, first
            served = None
            pipe.poll(1)  # Time for the requests that still use the old model to end.
            gc.collect()
