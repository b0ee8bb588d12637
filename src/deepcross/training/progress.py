"""Progress: a bar on a terminal, and plain lines in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

log = logging.getLogger(__name__)

_LINE_SECONDS = 15


class Progress:
    def __init__(self, shown: bool) -> None:
        self._shown = shown

    def note(self, message: str) -> None:
        if self._shown:
            print(message, file=sys.stderr, flush=True)

    @contextmanager
    def task(self, name: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """Gives a function to call with each number of rows done."""
        start = printed = time.monotonic()
        done = 0

        def status() -> str:
            rate = done / max(time.monotonic() - start, 1e-3)
            left = f", {timedelta(seconds=round((total - done) / rate))} left" if total and done else ""
            return f"{done:,} rows, {rate:,.0f} rows/s{left}"

        with self._bar(name, total) as draw:

            def advance(rows: int) -> None:
                nonlocal done, printed
                done += rows
                if time.monotonic() - printed > (0.1 if draw else _LINE_SECONDS):
                    printed = time.monotonic()
                    draw(done, status()) if draw else self.note(f"{name}: {status()}")

            yield advance

    @contextmanager
    def _bar(self, name: str, total: int | None) -> Iterator[Callable[[int, str], None] | None]:
        if not (self._shown and sys.stderr.isatty()):
            yield None
            return
        from rich import console, progress

        columns = progress.TextColumn(name), progress.BarColumn(), progress.TextColumn("{task.description}")
        terminal = console.Console(stderr=True)
        with progress.Progress(
            *columns, console=terminal, transient=True, auto_refresh=False, redirect_stdout=False
        ) as bar:
            task = bar.add_task("", total=total)
            yield lambda done, status: bar.update(task, completed=done, description=status, refresh=True)
