"""Run a command and measure it from outside."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

DEEPCROSS = (sys.executable, "-m", "deepcross")


@dataclass
class Run:
    output: str
    seconds: float
    peak_mb: float


def run(*command: object) -> Run:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        child = subprocess.Popen([str(word) for word in command], stdout=output, stderr=log)
        peak_mb = finish(child)
        seconds = time.perf_counter() - start
        output.seek(0)
        log.seek(0)
        if child.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read()}")
        return Run(output.read(), seconds, peak_mb)


def finish(child: subprocess.Popen) -> float:
    """Wait for a process, and return its peak memory in MB."""
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def simulate(path: Path, rows: int, shape: str) -> Path:
    """Write a log from another process, so that this one stays small: a child's peak memory includes its parent's."""
    run(*DEEPCROSS, "simulate", "--shape", shape, "--rows", rows, "--out", path)
    return path


def table(header: list[str], rows: list[list[str]]) -> str:
    """A Markdown table."""
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])
