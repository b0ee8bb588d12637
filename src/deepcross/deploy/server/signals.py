"""SIGTERM and Ctrl-C."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

STOPS = signal.SIGINT, signal.SIGTERM


@contextmanager
def handled(handler: Any, *numbers: int) -> Iterator[None]:
    """Only the main thread can set a handler. In another, the signals stay the caller's business."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def interrupt_once(*_: object) -> None:
    """A wrapper that passes a signal on to its whole group delivers it twice, which must not cut the draining short."""
    for number in STOPS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt
