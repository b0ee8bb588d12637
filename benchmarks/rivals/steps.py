"""Time the peers' training steps on a log, whose rows are encoded and batched beforehand.

Each line of input is `[peer, config, seconds]` in JSON, and gets one line in answer. The process waits in between, so
that the peers take turns with deepcross without being built and warmed up again.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from functools import cache
from itertools import cycle
from pathlib import Path

import plain
import polars as pl
import torch
from fuxi import log_scaled
from libraries import PEERS
from torch import Tensor
from work import CATEGORIES, NUMBERS, Work, read

KEPT_ROWS = 1 << 18
LONGEST_STEP = 3.0


@cache
def encode(log: Path, min_count: int, device: str) -> tuple[list[int], Tensor, Tensor, Tensor]:
    """Each table's size over the whole log, and the ids, numbers and labels of a sample. Rare ids share row 0."""
    types = dict.fromkeys(CATEGORIES, pl.String) | dict.fromkeys(["label", *NUMBERS], pl.Float32)
    frame = pl.read_csv(log, schema_overrides=types).with_columns(pl.col(CATEGORIES).fill_null("")).fill_null(0)
    ids = frame.select(
        pl.when(pl.len().over(name) >= min_count).then(name).rank("dense").fill_null(0).cast(pl.Int64)
        for name in CATEGORIES
    )
    kept = torch.randperm(len(frame))[:KEPT_ROWS].numpy()
    parts = ids, frame.select(map(log_scaled, NUMBERS)).cast(pl.Float32), frame["label"]
    return [most + 1 for most in ids.max().row(0)], *(torch.tensor(p[kept].to_numpy(), device=device) for p in parts)


@cache
def prepare(peer: str, work: Work, log: Path, device: str) -> Callable[[float], dict[str, float]] | None:
    """A function that trains for some seconds and reports its rate, or None if the peer lacks the network."""
    sizes, *rows = encode(log, work.min_count, device)
    if (built := PEERS[peer](work, sizes, device)) is None:
        return None
    model, arrange = built
    step = plain.stepper(model)

    def batch(start: int, size: int) -> tuple[object, Tensor]:
        ids, numbers, label = (part[start : start + size].contiguous() for part in rows)
        return arrange(ids, numbers), label

    def seconds_of_step(size: int) -> float:
        start = time.perf_counter()
        step(*batch(0, size)).item()
        return time.perf_counter() - start

    size = full = min(work.batch_size, len(rows[0]))
    if peer.endswith("bf16") and device == "cpu":
        # Where bfloat16 is emulated, one full step can take minutes. Its cost is then all in the products.
        seconds_of_step(size := min(32, full))
        while size < full and 2 * seconds_of_step(size) < LONGEST_STEP:
            size = min(2 * size, full)
    batches = cycle([batch(start, size) for start in range(0, len(rows[0]) - size + 1, size)])
    for _ in range(2 if size == full else 0):
        step(*next(batches))

    def measure(seconds: float) -> dict[str, float]:
        torch.get_device_module(device).synchronize()
        steps, start = 0, time.perf_counter()
        while not steps or time.perf_counter() - start < seconds:
            loss = step(*next(batches))
            steps += 1
        loss = loss.item()  # This waits for a GPU to finish.
        rate = steps * size / (time.perf_counter() - start)
        return {"rows_per_second": rate, "loss": loss, "batch_size": size, "table_rows": sum(sizes)}

    return measure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    answers, sys.stdout = sys.stdout, sys.stderr  # The peers print.
    for peer, config, seconds in map(json.loads, sys.stdin):
        measure = prepare(peer, read(Path(config)), args.log, args.device)
        print(json.dumps(measure and measure(seconds)), file=answers, flush=True)
