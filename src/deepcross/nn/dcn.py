"""The Deep & Cross Network (Wang et al., 2017)."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ._checks import check_choice, check_counts
from .batch_norm import BatchNorm, check_affine
from .network import DROPOUT, HIDDEN, small_weight
from .towers import CrossAndDeep


class CrossNetwork(nn.Module):
    """Learns feature crosses up to degree `layers + 1`, with two vectors of parameters a layer.

        x_{l+1} = x0 (w_l . x_l) + b_l + x_l

    Every `x_l` is `a_l x0 + B_l`, with one scalar `a_l` per row and `B_l` the sum of the earlier biases.
    So the layers collapse to one matrix product and a recurrence over scalars:

        a_0 = 1,   a_{l+1} = a_l (1 + w_l . x0) + w_l . B_l

    Args:
        width: The width of the input and the output.
        layers: The number of cross layers. They cost almost nothing; 2 to 6 is usual.
        init: "small" starts close to the identity. "normal" draws `w` and `b` from N(0, 1), which gives
            huge outputs without batch norm.
        batch_norm: Normalise after every layer. The layers then cannot collapse, and run one by one.
        batch_norm_affine: Let the batch norm learn a scale and a shift.
    """

    def __init__(
        self,
        width: int,
        layers: int,
        *,
        init: Literal["small", "normal"] = "small",
        batch_norm: bool = False,
        batch_norm_affine: bool = True,
    ) -> None:
        super().__init__()
        check_counts(width=width, layers=layers)
        check_choice("init", init, "small", "normal")
        check_affine(batch_norm, batch_norm_affine)
        self.weight = small_weight(layers, width)
        self.bias = nn.Parameter(torch.zeros(layers, width))
        if init == "normal":
            nn.init.normal_(self.weight)
            nn.init.normal_(self.bias)
        self.norms = nn.ModuleList(BatchNorm(width, affine=batch_norm_affine) for _ in range(layers) if batch_norm)

    def forward(self, x0: Tensor) -> Tensor:
        if not self.norms:
            scale = self._collapse(x0, self.weight).to(x0.dtype)  # [n, 1]
            return torch.addcmul(self.bias.sum(0).to(x0.dtype), scale, x0)  # [n, width]
        x = x0
        for w, b, norm in zip(self.weight.split(1), self.bias.to(x0.dtype), self.norms, strict=True):
            x = norm(torch.addcmul(x + b, x0, F.linear(x, w)))  # [n, width]
        return x

    def project(self, x0: Tensor, matrix: Tensor) -> Tensor:
        """`x_L matrix'` for an `[outputs, width]` matrix. Without batch norm, `x_L` is never formed."""
        if self.norms:
            return F.linear(self(x0), matrix)
        return self._collapse(x0, torch.cat([self.weight, matrix]))  # [n, outputs]

    def _collapse(self, x0: Tensor, matrix: Tensor) -> Tensor:
        """`a_L` for `matrix = w`, and `x_L V'` for `matrix = [w; V]`, in the parameters' precision.

        `x_L V' = a_L (V x0) + V B_L` is one more step of the recurrence, without the `1 +`.
        """
        layers, rows = self.weight.shape[0], matrix.shape[0]
        steps = [1] * layers + ([rows - layers] if rows > layers else [])
        is_layer = torch.arange(rows, device=x0.device) < layers
        factors = F.linear(x0, matrix).to(matrix.dtype) + is_layer  # [n, rows]
        # Row l meets the biases before l. Autocast would round this if it were a matrix product.
        offsets = (matrix[:, None] * self.bias).sum(2).tril(-1).sum(1)  # [rows]
        result, *later = factors.split_with_sizes(steps, 1)
        for factor, offset in zip(later, offsets.split_with_sizes(steps)[1:], strict=True):
            result = torch.addcmul(offset, result, factor)
        return result


class DCN(CrossAndDeep):
    """A `CrossNetwork` beside an `MLP`. The cheapest of the networks with explicit crosses.

    `batch_norm` normalises the "deep" tower or "both"; "both" gives up the collapsed form and its speed.
    `cross_init` is the cross network's `init`.
    """

    def __init__(
        self,
        width: int,
        outputs: int = 1,
        *,
        cross_layers: int = 3,
        hidden: Sequence[int] = HIDDEN,
        dropout: float = DROPOUT,
        batch_norm: Literal["none", "deep", "both"] = "none",
        batch_norm_affine: bool = True,
        cross_init: Literal["small", "normal"] = "small",
    ) -> None:
        check_counts(cross_layers=cross_layers)
        check_choice("batch_norm", batch_norm, "none", "deep", "both")
        check_choice("cross_init", cross_init, "small", "normal")
        check_affine(batch_norm != "none", batch_norm_affine)
        both = batch_norm == "both"
        cross = CrossNetwork(
            width,
            cross_layers,
            init=cross_init,
            batch_norm=both,
            batch_norm_affine=batch_norm_affine or not both,
        )
        super().__init__(
            width,
            outputs,
            cross,
            hidden=hidden,
            dropout=dropout,
            batch_norm=batch_norm == "deep" or (both and bool(hidden)),
            batch_norm_affine=batch_norm_affine,
        )
