"""Dropout with a cheap mask and a random stream per thread."""

from contextvars import ContextVar

import torch
from torch import Tensor, nn

generator: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)
"""Where this thread's masks come from: a generator on the input's device, or None for torch's global one."""

_LEVELS = 2**16


class Dropout(nn.Module):
    """Zeroes a share `p` of the values in training, and scales the rest to keep the mean.

    Threads that share a module get reproducible masks by each setting `generator`. One 64-bit draw
    decides four values, so `p` is rounded to a multiple of 1/65536; the scale uses the rounded rate.
    """

    def __init__(self, p: float) -> None:
        super().__init__()
        if not isinstance(p, int | float) or not 0 <= p < 1:
            raise ValueError(f"dropout must be a number of at least 0 and below 1; got {p!r}")
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        dropped = min(round(self.p * _LEVELS), _LEVELS - 1)
        size = x.numel()
        draws = torch.empty((size + 3) // 4, dtype=torch.int64, device=x.device)
        draws.random_(-(2**63), None, generator=generator.get())  # the default range has no sign bit
        keep = draws.view(torch.int16)[:size].ge_(dropped - _LEVELS // 2).view(x.shape).to(x.dtype)
        # A scale stored in the mask would be rounded to bfloat16, and bias every value the same way.
        return (x * keep).mul_(_LEVELS / (_LEVELS - dropped))

    def extra_repr(self) -> str:
        return f"p={self.p}"
