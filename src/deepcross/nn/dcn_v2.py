"""DCN-V2 (Wang et al., 2021)."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ._checks import check_choice, check_counts
from .network import DROPOUT, HIDDEN
from .towers import CrossAndDeep, CrossTower, Structure


class CrossNetworkV2(CrossTower):
    """Learns feature crosses up to degree `layers + 1`, with a weight for every pair of inputs.

        full       x_{l+1} = x0 * (W x_l + b) + x_l
        low rank   x_{l+1} = x0 * (U V' x_l + b) + x_l
        mixture    x_{l+1} = sum_k G_k(x_l) x0 * (U_k tanh(C_k tanh(V_k' x_l)) + b) + x_l

    The gate `G` is a softmax over a linear map of `x_l`.

    Args:
        width: The width of the input and the output.
        layers: The number of cross layers; 2 or 3 is usual.
        rank: The inner width of `U V'`, or None for a full matrix. It saves work only below `width / 2`.
        experts: More than 1 gives the mixture. Each expert has rank `rank`, or `width // 4` if that is None.
    """

    def __init__(self, width: int, layers: int, *, rank: int | None = None, experts: int = 1) -> None:
        check_counts(width=width, layers=layers, experts=experts)
        if rank is not None:
            check_counts(rank=rank)
        super().__init__(_layer(width, rank, experts) for _ in range(layers))

    def project(self, x0: Tensor, matrix: Tensor) -> Tensor:
        """For one output `s`, a last layer of low rank collapses into narrow products, with no pass over `x_L`:

        s . x_L = s . x + (s * b) . x0 + (V' x) . (U' (s * x0))
        """
        *earlier, last = self.layers
        if len(matrix) > 1 or not isinstance(last, nn.Sequential):
            return super().project(x0, matrix)
        v, u, b = (last.get_parameter(name) for name in ("0.weight", "1.weight", "1.bias"))
        of_x, of_x0 = [v, matrix], [u.T * matrix, b * matrix]  # each [rank + 1, width]
        if earlier:
            left, right = F.linear(self._through(earlier, x0), torch.cat(of_x)), F.linear(x0, torch.cat(of_x0))
        else:
            left, right = F.linear(x0, torch.cat(of_x + of_x0)).chunk(2, 1)
        (left, linear), (right, biased) = (side.to(matrix.dtype).split(len(v), 1) for side in (left, right))
        share: Tensor = (left * right).sum(1, keepdim=True) + linear + biased  # [n, 1]
        return share


def _layer(width: int, rank: int | None, experts: int) -> nn.Module:
    if experts > 1:
        return _Mixture(width, rank or max(1, width // 4), experts)
    if rank is None:
        return _to_width(width, width)
    return nn.Sequential(nn.Linear(width, rank, bias=False), _to_width(rank, width))


def _to_width(inner: int, width: int) -> nn.Linear:
    linear = nn.Linear(inner, width)
    nn.init.zeros_(linear.bias)
    return linear


class _Mixture(nn.Module):
    """All the experts at once. The gates sum to 1, so one product with `[U_1 ... U_K]` mixes and adds `b`."""

    def __init__(self, width: int, rank: int, experts: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, experts, bias=False)
        self.v = nn.Linear(width, experts * rank, bias=False)
        self.c = nn.Parameter(torch.randn(experts, rank, rank) / rank**0.5)
        self.u = _to_width(experts * rank, width)

    def forward(self, x: Tensor) -> Tensor:
        h = self.v(x).tanh_().unflatten(1, self.c.shape[:2])  # [n, experts, rank]
        h = torch.bmm(h.transpose(0, 1), self.c.mT).tanh_().transpose(0, 1)  # [n, experts, rank]
        gates = self.gate(x).softmax(1).to(h.dtype)  # [n, experts]
        mixed: Tensor = self.u((gates[:, :, None] * h).flatten(1))  # [n, width]
        return mixed


class DCNV2(CrossAndDeep):
    """A `CrossNetworkV2` beside an `MLP` ("parallel") or feeding it ("stacked")."""

    def __init__(
        self,
        width: int,
        outputs: int = 1,
        *,
        cross_layers: int = 2,
        hidden: Sequence[int] = HIDDEN,
        dropout: float = DROPOUT,
        structure: Structure = "parallel",
        rank: int | None = None,
        experts: int = 1,
        batch_norm: Literal["none", "deep"] = "none",
    ) -> None:
        check_counts(cross_layers=cross_layers)
        check_choice("batch_norm", batch_norm, "none", "deep")
        super().__init__(
            width,
            outputs,
            CrossNetworkV2(width, cross_layers, rank=rank, experts=experts),
            hidden=hidden,
            dropout=dropout,
            structure=structure,
            batch_norm=batch_norm == "deep",
        )
