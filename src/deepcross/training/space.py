"""What `tune` searches. Only settings that leave the encoded rows as they are, so that those are made once."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from deepcross.config import Settings
from deepcross.nn import NETWORKS

if TYPE_CHECKING:
    from optuna import Trial

_DEFAULT = "default"
_NAMES = [_DEFAULT, "dcn", "dcn-v2", "deep-crossing", "gdcn", "fcn", "mlp"]
_TOWERS = ["64,32", "128,64", "256,128", "256,128,64", "512,256"]

FIRST: list[dict[str, Any]] = [
    {"row_l2": 8.0},
    {"row_l2": 1.5},
    {"embedding_dim": 16},
    {"row_learning_rate": 0.15},
    {"learning_rate": 0.0012},
    {"dropout": 0.3},
]
"""A budget often allows only some tens of trials, so the first each move one setting away from the default."""
USUAL: dict[str, Any] = {
    "network": _DEFAULT,
    "embedding_dim": 8,
    "learning_rate": 3e-3,
    "row_learning_rate": 0.4,
    "row_l2": 3.0,
    "dropout": 0.1,
    "hidden": "128,64",
    "cross_layers": 1,
    "rank": 16,
    "batch_norm": "deep",
    "batch_factor": 1.0,
}


def suggest(trial: "Trial", given: Settings, usual_batch: int) -> dict[str, Any]:
    """A trial's settings. Those that the user has given stay as they are."""
    network, training, usual = given.network, given.training, Settings().training
    name = network.name or trial.suggest_categorical("network", _candidates(given))
    accepted = inspect.signature(NETWORKS["dcn-v2" if name == _DEFAULT else name]).parameters
    found: dict[str, Any] = {} if name == _DEFAULT else {"network": name}
    options: dict[str, Callable[[], Any]] = {
        "hidden": lambda: trial.suggest_categorical("hidden", _TOWERS),
        "residual_units": lambda: trial.suggest_categorical("residual_units", _TOWERS),
        "dropout": lambda: round(trial.suggest_float("dropout", 0, 0.5, step=0.05), 2),
        "cross_layers": lambda: trial.suggest_int("cross_layers", 1, 3),
        "rank": lambda: trial.suggest_categorical("rank", [8, 16, 32, 64]),
        "batch_norm": lambda: trial.suggest_categorical("batch_norm", ["none", "deep"]),
    }
    for option, draw in options.items():
        if option in accepted and getattr(network, option) is None:
            found[option] = draw()
    if network.embedding_dim is None and network.embedding == "lookup":
        found["embedding_dim"] = trial.suggest_categorical("embedding_dim", [4, 8, 16, 32])
    rates = {"learning_rate": (5e-4, 1e-2), "row_l2": (0.3, 30)}
    if training.row_optimizer == "adagrad":
        rates["row_learning_rate"] = (0.03, 1.0)
    for rate, (low, high) in rates.items():
        if getattr(training, rate) == getattr(usual, rate):
            found[rate] = float(f"{trial.suggest_float(rate, low, high, log=True):.3g}")
    if training.batch_size is None:
        found["batch_size"] = max(int(usual_batch * trial.suggest_categorical("batch_factor", [0.5, 1.0, 2.0])), 1)
    return found


def _candidates(given: Settings) -> list[str]:
    """The networks that have all the options that were given."""
    options = given.network.options().keys()
    return [n for n in _NAMES if n == _DEFAULT or options <= inspect.signature(NETWORKS[n]).parameters.keys()]
