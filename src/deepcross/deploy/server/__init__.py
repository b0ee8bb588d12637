"""The HTTP server. A supervisor watches the model folder, and its workers each run the ASGI application."""

import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from deepcross.deploy.server.options import Options
from deepcross.errors import require_extra
from deepcross.files import PathLike

__all__ = ["Options", "serve"]

_POLL_SECONDS = 0.2


def serve(model: PathLike, *, load: Callable[..., Any] | None = None, **options: Any) -> None:
    """Serve a model folder, and each model that replaces it, until SIGTERM or Ctrl-C.

    Args:
        load: opens a folder in place of `deepcross.load`, to wrap the model or adjust its scores.
        options: the fields of `Options`.
    """
    require_extra("serve", "uvicorn", "httptools", "prometheus_client")
    from deepcross.deploy.server.supervisor import Supervisor

    with ExitStack() as stack, suppress(KeyboardInterrupt):
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, _interrupt_once))
        supervisor = stack.enter_context(Supervisor(model, Options(**options), load))
        while True:
            time.sleep(_POLL_SECONDS)
            supervisor.check()


def _interrupt_once(*_: object) -> None:
    """A wrapper that passes on a signal to its whole group delivers it twice, which must not cut the draining short."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt
