"""Batch norm for batches of any size."""

from torch import Tensor, nn
from torch.nn import functional as F


class BatchNorm(nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d` that also trains on a single row, such as the last batch of an epoch.

    One row has no variance, so it is normalised by the running statistics and leaves them unchanged.
    """

    def forward(self, x: Tensor) -> Tensor:
        if self.training and x.shape[0] < 2:
            return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        return super().forward(x)


def check_affine(batch_norm: bool, batch_norm_affine: bool) -> None:
    if not batch_norm and not batch_norm_affine:
        raise ValueError(f"batch_norm_affine can be set only with batch_norm; got {batch_norm_affine!r}")
