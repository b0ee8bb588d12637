"""Threads that each run torch on their own share of the cores.

A slice of a batch to each core beats all cores on each operation: slices stay in the cache, the kernels and the
elementwise work run in parallel too, and no thread spins while it waits, so two runs can share a machine.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Barrier, Lock

import torch

# More lanes than this would queue for the GIL. Further cores work inside each lane's operations.
MAX_LANES = 8
# While lanes start, the process's setting is a lane's share. A caller that first read it then would keep it.
_STARTING = Lock()


def lane_count() -> int:
    with _STARTING:
        return min(torch.get_num_threads(), MAX_LANES)


@contextmanager
def lanes(count: int) -> Iterator[ThreadPoolExecutor]:
    started = Barrier(count)

    def start(_: int) -> None:
        torch.get_num_threads()  # A thread adopts the process's setting at first use, so let that happen now.
        torch.set_num_threads(max(cores // count, 1))
        torch.set_flush_denormal(True)
        started.wait()

    with ThreadPoolExecutor(count, "deepcross") as pool:
        with _STARTING:
            cores = torch.get_num_threads()
            try:
                list(pool.map(start, range(count)))
            finally:
                started.abort()
                torch.set_num_threads(cores)  # The lanes keep theirs, and threads started later get the old one.
        yield pool
