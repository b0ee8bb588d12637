"""The HTTP server. A supervisor watches the model folder, and its workers each run the ASGI application."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from deepcross.deploy.server.options import Options
from deepcross.deploy.server.signals import STOPS, handled, interrupt_once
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

    with (
        handled(interrupt_once, *STOPS),
        suppress(KeyboardInterrupt),
        Supervisor(model, Options(**options), load) as supervisor,
    ):
        while True:
            time.sleep(_POLL_SECONDS)
            supervisor.check()
