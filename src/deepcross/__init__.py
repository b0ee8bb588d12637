"""From a raw click log to a calibrated click-through-rate model, with Deep Crossing and DCN."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from deepcross.errors import InputError as InputError

if TYPE_CHECKING:
    from deepcross.data.simulator import simulate as simulate
    from deepcross.data.survey import inspect as inspect
    from deepcross.data.writer import write as write
    from deepcross.deploy.onnx import export as export
    from deepcross.deploy.server import serve as serve
    from deepcross.insight.comparison import compare as compare
    from deepcross.insight.importance import explain as explain
    from deepcross.insight.report import report as report
    from deepcross.model.model import Model as Model
    from deepcross.model.model import load as load
    from deepcross.training.api import train as train
    from deepcross.training.demo import demo as demo
    from deepcross.training.pretrained import embeddings as embeddings
    from deepcross.training.tuning import tune as tune
    from deepcross.training.update import update as update

__version__ = "0.1.0"

# Imported on first use, so that `deepcross --help` does not wait for torch.
_HOMES = {
    "Model": "model.model",
    "compare": "insight.comparison",
    "demo": "training.demo",
    "embeddings": "training.pretrained",
    "explain": "insight.importance",
    "export": "deploy.onnx",
    "inspect": "data.survey",
    "load": "model.model",
    "report": "insight.report",
    "serve": "deploy.server",
    "simulate": "data.simulator",
    "train": "training.api",
    "tune": "training.tuning",
    "update": "training.update",
    "write": "data.writer",
}
# `tune` is left out, since importing it needs its extra.
__all__ = ["InputError", *(name for name in _HOMES if name != "tune")]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'deepcross' has no attribute {name!r}")
    return getattr(import_module(f"deepcross.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
