"""A first run that needs no data."""

from typing import Any

import msgspec
import numpy as np

from deepcross.analysis.evaluation import evaluate_scores
from deepcross.data.simulator import simulate
from deepcross.training.api import train
from deepcross.training.progress import Progress

_CONTENDERS: dict[str, dict[str, Any]] = {
    "logistic baseline, no counts": {"network": "logistic", "counts": False, "match": False},
    "deep-crossing": {"network": "deep-crossing"},
    "dcn": {"network": "dcn"},
}


class Contender(msgspec.Struct):
    name: str
    auc: float | None
    log_loss: float | None
    seconds: float | None = None


def demo(rows: int = 60_000, seed: int = 0, progress: bool = True) -> list[Contender]:
    """Train on a simulated search-ads log, and test on another, whose true probabilities are known."""
    log = simulate(rows, seed=seed).read_all()
    test = simulate(30_000, seed=seed + 1, truth=True).read_all()
    results = []
    for name, settings in _CONTENDERS.items():
        Progress(progress).note(f"training {name} on {rows:,} simulated rows")
        model = train(log, label="click", seed=seed, progress=False, **settings)
        metrics = model.evaluate(test)
        results.append(Contender(name, metrics.auc, metrics.log_loss, model.summary.seconds))
    best = evaluate_scores(test["true_probability"].to_numpy(), test["click"].to_numpy(), np.ones(len(test)))
    return [*results, Contender("best possible", best.auc, best.log_loss)]
