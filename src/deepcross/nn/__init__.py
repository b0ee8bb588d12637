"""Layers and networks, as plain torch modules.

A network is built as `Net(width, outputs=1, *, options)` and maps the stacked input `[n, width]` to logits
`[n, outputs]`. To add one, write its file and give it a line in `NETWORKS`.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from torch import nn

from .baselines import Logistic, MLPNetwork
from .dcn import DCN, CrossNetwork
from .dcn_v2 import DCNV2, CrossNetworkV2
from .deep_crossing import DeepCrossing, ResidualUnit
from .dropout import Dropout
from .fcn import FCN
from .gdcn import GDCN, GatedCrossNetwork
from .mlp import MLP
from .own import OwnNetwork

NETWORKS: dict[str, Callable[..., nn.Module]] = {
    "deep-crossing": DeepCrossing,
    "dcn": DCN,
    "dcn-v2": DCNV2,
    "gdcn": GDCN,
    "fcn": FCN,
    "mlp": MLPNetwork,
    "logistic": Logistic,
}

Module = TypeVar("Module", bound=type[nn.Module])


def register(kind: Module) -> Module:
    """Make a module class of your own a network, under the class's name. It also works as a decorator.

    It is built as `kind(width, outputs)`, with those of the network settings that it names. `train(network=kind)`
    registers it. A model holds no code, so a program that loads such a model registers the class first.
    """
    if not issubclass(kind, nn.Module) or isinstance(NETWORKS.get(kind.__name__), type):
        raise ValueError(f"a network must be a torch.nn.Module class with a name of its own; got {kind!r}")
    build = partial(OwnNetwork, kind)
    build.__signature__ = inspect.signature(kind)  # type: ignore[attr-defined]
    NETWORKS[kind.__name__] = build
    return kind


__all__ = [
    "DCN",
    "DCNV2",
    "FCN",
    "GDCN",
    "MLP",
    "NETWORKS",
    "CrossNetwork",
    "CrossNetworkV2",
    "DeepCrossing",
    "Dropout",
    "GatedCrossNetwork",
    "Logistic",
    "MLPNetwork",
    "ResidualUnit",
    "register",
]
