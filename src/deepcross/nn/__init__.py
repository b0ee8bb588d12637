"""Layers and networks, as plain torch modules.

A network is built as `Net(width, outputs=1, *, options)` and maps the stacked input `[n, width]` to logits
`[n, outputs]`. To add one, write its file and give it a line in `NETWORKS`.
"""

from torch import nn

from .baselines import Logistic, MLPNetwork
from .dcn import DCN, CrossNetwork
from .dcn_v2 import DCNV2, CrossNetworkV2
from .deep_crossing import DeepCrossing, ResidualUnit
from .dropout import Dropout
from .fcn import FCN
from .gdcn import GDCN, GatedCrossNetwork
from .mlp import MLP

NETWORKS: dict[str, type[nn.Module]] = {
    "deep-crossing": DeepCrossing,
    "dcn": DCN,
    "dcn-v2": DCNV2,
    "gdcn": GDCN,
    "fcn": FCN,
    "mlp": MLPNetwork,
    "logistic": Logistic,
}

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
]
