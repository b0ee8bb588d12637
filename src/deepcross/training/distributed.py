"""The team of the workers that `torchrun` starts: gloo between CPUs, and NCCL for tensors on GPUs."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import distributed

from deepcross.team import ALONE, Team


class Workers(Team):
    def __init__(self, host: Any, background: "Workers | None" = None) -> None:
        self._host, self._background = host, background
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self._devices: Any = None

    def aside(self) -> Team:
        return self._background or self

    def gather_bytes(self, own: Any) -> list[Any]:
        sizes = np.zeros(self.size, np.int64)
        sizes[self.rank] = len(own)
        self.add_up(sizes)
        parts = [np.empty(size, np.uint8) for size in sizes]
        parts[self.rank][:] = np.frombuffer(own, np.uint8)
        with _in_touch():
            sends = [
                distributed.broadcast(torch.from_numpy(part), rank, self._host, async_op=True)
                for rank, part in enumerate(parts)
                if len(part)
            ]
            for send in sends:
                send.wait()
        return [part.data for part in parts]

    def add_up(self, array: Any) -> None:
        tensor = torch.from_numpy(array) if isinstance(array, np.ndarray) else array
        if not tensor.is_cpu and self._devices is None:
            torch.cuda.set_device(tensor.device)
            self._devices = distributed.new_group(backend="nccl")
        if tensor.numel():
            with _in_touch():
                distributed.all_reduce(tensor, group=self._host if tensor.is_cpu else self._devices)


@contextmanager
def _in_touch() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ConnectionError(
            "Another worker has stopped, and its own output says why. Start them all again, with --resume."
        ) from error


def find_team() -> Team:
    launched = int(os.environ.get("WORLD_SIZE", 1)) > 1 and {"RANK", "MASTER_ADDR"} <= os.environ.keys()
    return _join() if launched else ALONE


@cache
def _join() -> Team:
    if not distributed.is_initialized():
        distributed.init_process_group("gloo")
        atexit.register(distributed.destroy_process_group)
    return Workers(distributed.new_group(backend="gloo"), Workers(distributed.new_group(backend="gloo")))
