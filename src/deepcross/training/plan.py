"""The defaults that follow from the size of the data."""

import math
from dataclasses import dataclass

import msgspec
import torch

from deepcross.config import Network, Training
from deepcross.model.lanes import lane_count
from deepcross.team import ALONE, Team
from deepcross.training.hardware import has_bfloat16

_LEARNING_RATE = 3e-3
_ADAGRAD_RATE = 0.4
_LANE_ROWS = 128


@dataclass(frozen=True)
class Plan:
    batch_size: int
    lanes: int
    epochs: int
    stops_early: bool
    learning_rate: float
    row_learning_rate: float
    check_every: int
    """Steps between validations."""
    check_rows: int
    min_gain: float
    """The share of the validation loss that counts as progress. It is higher where an epoch takes long."""
    bfloat16: bool

    def has_stalled(self, losses: list[float]) -> bool:
        """Whether validation has stopped improving. The longer a run took to reach its best, the longer it may try."""
        best = next(at for at, loss in enumerate(losses) if loss <= min(losses) * (1 + self.min_gain))
        return len(losses) - 1 - best >= max(3, best // 4, min(100 // self.check_every, 10))


def make_plan(rows: int, settings: Training, device: torch.device, can_validate: bool, team: Team = ALONE) -> Plan:
    stops_early = settings.early_stopping and can_validate
    batch_size = settings.batch_size or min(max(1 << round(math.log2(3 * rows**0.5)), 32), 8192)
    batch_size = min(batch_size, rows)
    steps = math.ceil(rows / batch_size)
    # Ids overfit within a pass or two, so check several times in each, and more often in a long one.
    checks = min(max(steps // 40, 1), 3 + rows // 2_000_000, 20)
    rate = settings.learning_rate or _LEARNING_RATE
    cores, bfloat16 = map(min, zip(*team.gather((lane_count(), has_bfloat16(device))), strict=True))
    return Plan(
        batch_size=batch_size,
        lanes=max(min(cores, batch_size // _LANE_ROWS // team.size), 1) if device.type == "cpu" else 1,
        epochs=settings.epochs or (200 if stops_early else min(math.ceil(200 / steps), 8)),
        stops_early=stops_early,
        learning_rate=rate,
        row_learning_rate=settings.row_learning_rate or (rate if settings.row_optimizer == "adam" else _ADAGRAD_RATE),
        check_every=math.ceil(steps / checks) if stops_early else steps,
        check_rows=max(rows // 12, 15_000),
        min_gain=5e-4 if rows < 1_000_000 else 1e-3,
        bfloat16=bfloat16 if settings.precision == "auto" else settings.precision == "bfloat16",
    )


def choose_network(given: Network, rows: int) -> Network:
    """The default network, unless one is named. Keys that are given keep their values."""
    if given.name:
        return given
    # The wider tower pays where rows are plenty, and costs little where they are few.
    hidden = (128, 64) if 50_000 <= rows < 1_000_000 else (256, 128)
    dropout = 0.2 if rows < 50_000 and given.hidden is None else None
    default = Network(name="dcn-v2", rank=16, cross_layers=1, hidden=hidden, dropout=dropout, batch_norm="deep")
    return msgspec.structs.replace(
        default, embedding_dim=given.embedding_dim, embedding=given.embedding, **given.options()
    )


def min_count(rows: int) -> int:
    """The rows that a value needs for its own embedding."""
    return 2 if rows < 5_000_000 else 5


def share_without_counts(rows: int) -> float:
    """The training rows that are shown no counts.

    Counts are a short cut that slows the embeddings' learning, and with rows enough the embeddings would go further.
    """
    return 0.5 if rows >= 1_000_000 else 0.0
