"""The defaults that follow from the size of the data."""

import math
from dataclasses import dataclass

import torch

from deepcross.config import Training
from deepcross.training.hardware import has_bfloat16

LEARNING_RATE = 1e-3
ROW_RATE = 0.05
BATCH_FACTOR = 1.5
SPREAD = 0.01
PATIENCE = 3
LANE_ROWS = 64


@dataclass(frozen=True)
class Plan:
    batch_size: int
    epochs: int
    learning_rate: float
    row_learning_rate: float
    check_every: int
    """Steps between validations."""
    bfloat16: bool


def make_plan(rows: int, settings: Training, device: torch.device, stops_early: bool) -> Plan:
    batch_size = settings.batch_size or min(max(1 << round(math.log2(BATCH_FACTOR * rows**0.5)), 32), 8192)
    batch_size = min(batch_size, rows)
    steps = math.ceil(rows / batch_size)
    # Ids overfit within a pass or two, so check several times in each, and more often in a long one.
    checks = min(max(steps // 40, 1), 3 + rows // 2_000_000, 20)
    learning_rate = settings.learning_rate or LEARNING_RATE
    return Plan(
        batch_size=batch_size,
        epochs=settings.epochs or (200 if stops_early else min(math.ceil(400 / steps), 20)),
        learning_rate=learning_rate,
        row_learning_rate=settings.row_learning_rate
        or (learning_rate if settings.row_optimizer == "adam" else ROW_RATE),
        check_every=math.ceil(steps / checks) if stops_early else steps,
        bfloat16=has_bfloat16(device) if settings.precision == "auto" else settings.precision == "bfloat16",
    )


def min_count(rows: int) -> int:
    """The rows that a value needs for its own embedding."""
    return 2 if rows < 5_000_000 else 5


def has_stalled(losses: list[float]) -> bool:
    """Whether validation has stopped improving. A run that took long to reach its best gets longer to beat it."""
    best = losses.index(min(losses))
    return len(losses) - 1 - best >= max(PATIENCE, best // 4)
