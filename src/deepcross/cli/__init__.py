"""The command line: a thin shell over the Python API."""

import ctypes
import gc
import io
import logging
import os
import platform
import re
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from deepcross.cli.parser import build_parser
from deepcross.errors import InputError, redacted
from deepcross.files import local_path


def run() -> NoReturn:
    """The program. Collecting torch's million objects again and again would add a second to each command."""
    gc.set_threshold(200_000)
    # Arrow's allocator would reserve a gigabyte at once, which `ulimit` and some schedulers count as used.
    os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "128MiB")
    if sys.argv[1:2] in (["train"], ["update"], ["tune"]) and platform.libc_ver()[0] == "glibc":
        _keep_freed_memory()
    status = main()
    gc.freeze()
    sys.exit(status)


def _keep_freed_memory() -> None:
    """Else glibc hands a step's buffers back to the system, and the next step pays to fault them in again."""
    for option, megabytes in {-1: 256, -2: 64, -3: 32}.items():  # The trim threshold, top pad and mmap threshold.
        ctypes.CDLL(None).mallopt(option, megabytes << 20)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 when done, 2 for the user's input or options, and 1 for anything else."""
    arguments = vars(build_parser().parse_args(argv))
    command = arguments.pop("command")
    logger, handler = logging.getLogger("deepcross"), logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    # Unwind as for Ctrl-C, so that temporary files are removed.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = 0
    try:
        local_path(arguments.get("out") or "")  # A mistake should not wait for the work.
        status = command(**arguments) or 0
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has what it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError, MemoryError) as error:
        print(f"error: {redacted(str(error)) or 'out of memory'}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except RuntimeError as error:
        if not re.search("can't allocate memory|not enough memory|out of memory", str(error)):  # How torch says it.
            raise
        print("error: out of memory. Lower --batch-size, --embedding-dim, --hidden or --max-values.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
        logger.removeHandler(handler)
    return status


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("WARNING: " if record.levelno >= logging.WARNING else "") + record.getMessage()
