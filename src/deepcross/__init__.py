"""From a raw click log to a calibrated click-through-rate model, with Deep Crossing and DCN."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from deepcross.errors import InputError

if TYPE_CHECKING:
    from deepcross.data.simulator import simulate
    from deepcross.data.survey import inspect
    from deepcross.data.writer import write
    from deepcross.model.model import Model, load
    from deepcross.training.api import train
    from deepcross.training.demo import demo

__version__ = "0.1.0"
__all__ = ["InputError", "Model", "demo", "inspect", "load", "simulate", "train", "write"]

# Imported on first use, so that `deepcross --help` does not wait for torch.
_HOMES = {
    "Model": "model.model",
    "compare": "insight.comparison",
    "explain": "insight.importance",
    "embeddings": "training.pretrained",
    "export": "deploy.onnx",
    "report": "insight.report",
    "serve": "deploy.server",
    "tune": "training.tuning",
    "update": "training.update",
    "demo": "training.demo",
    "inspect": "data.survey",
    "load": "model.model",
    "simulate": "data.simulator",
    "train": "training.api",
    "write": "data.writer",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'deepcross' has no attribute {name!r}")
    return getattr(import_module(f"deepcross.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
