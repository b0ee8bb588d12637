"""Each peer's model for a piece of work, and a function that puts encoded rows in the layout that it takes.

`ids` is `[rows, categories]`, `numbers` is `[rows, numbers]`, and `sizes` holds the rows of each category's table.
"""

import sys
from collections.abc import Callable
from functools import partial
from unittest.mock import Mock

import plain
import torch
from torch import Tensor, nn
from work import CATEGORIES, NUMBERS, Work

Peer = tuple[nn.Module, Callable[[Tensor, Tensor], object]]


def by_name(ids: Tensor, numbers: Tensor) -> dict[str, Tensor]:
    return dict(zip(CATEGORIES + NUMBERS, [*ids.T.contiguous(), *numbers.T.contiguous()], strict=True))


def deepctr(work: Work, sizes: list[int], device: str) -> Peer | None:
    if work.name == "deep-crossing":
        return None
    sys.modules["requests"] = Mock()  # On import it would ask PyPI for its latest version.
    from deepctr_torch.inputs import DenseFeat, SparseFeat
    from deepctr_torch.models import DCN

    columns = [SparseFeat(name, size, work.embedding_dim) for name, size in zip(CATEGORIES, sizes, strict=True)]
    model = DCN(
        linear_feature_columns=[],
        dnn_feature_columns=[*columns, DenseFeat("numbers", len(NUMBERS))],
        cross_num=work.cross_layers,
        cross_parameterization="matrix" if work.name == "dcn-v2" else "vector",
        dnn_hidden_units=work.hidden,
        device=device,
    )
    return model, lambda ids, numbers: torch.cat([ids.float(), numbers], 1)


def fuxictr(work: Work, sizes: list[int], device: str) -> Peer:
    import fuxi

    features = fuxi.FeatureMap("log", "")
    for name, size in zip(CATEGORIES, sizes, strict=True):
        features.features[name] = {"type": "categorical", "vocab_size": size}
    features.features |= dict.fromkeys(NUMBERS, fuxi.NUMBER)
    return fuxi.Model(features, work, device), by_name


def rechub(work: Work, sizes: list[int], device: str) -> Peer | None:
    if work.name == "deep-crossing":
        return None
    from torch_rechub.basic.features import DenseFeature, SparseFeature
    from torch_rechub.models.ranking import DCN, DCNv2

    columns = [SparseFeature(name, size, work.embedding_dim) for name, size in zip(CATEGORIES, sizes, strict=True)]
    build = partial(DCNv2, use_low_rank_mixture=False) if work.name == "dcn-v2" else DCN
    model = build([*columns, *map(DenseFeature, NUMBERS)], work.cross_layers, {"dims": work.hidden})
    # Its deep tower always has batch norm. These networks have none, so it is not made to pay for that.
    tower = model.parallel_dnn if work.name == "dcn-v2" else model.mlp
    tower.mlp = nn.Sequential(*(layer for layer in tower.mlp if not isinstance(layer, nn.BatchNorm1d)))
    return model.to(device), by_name


class FusedTables(nn.Module):
    """The FBGEMM table that TorchRec trains with, whose backward pass applies row-wise Adagrad, under plain layers."""

    def __init__(self, work: Work, sizes: list[int], device: str, precision: torch.dtype) -> None:
        from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm

        super().__init__()
        place = fbgemm.EmbeddingLocation["HOST" if device == "cpu" else "DEVICE"], fbgemm.ComputeDevice[device.upper()]
        self.tables = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
            [(size, work.embedding_dim, *place) for size in sizes],
            optimizer=fbgemm.OptimType.EXACT_ROWWISE_ADAGRAD,
            bounds_check_mode=fbgemm.BoundsCheckMode.NONE,
            device=device,
        )
        self.network = (plain.DeepCrossing if work.name == "deep-crossing" else plain.DeepAndCross)(work).to(device)
        self.precision = precision

    def forward(self, inputs: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        ids, offsets, numbers = inputs
        x0 = torch.cat([self.tables(ids, offsets).to(self.precision), numbers.to(self.precision)], 1)
        with torch.autocast(x0.device.type, torch.bfloat16, enabled=self.precision == torch.bfloat16):
            return self.network(x0).float().sigmoid()


def torchrec(work: Work, sizes: list[int], device: str, precision: torch.dtype) -> Peer:
    def arrange(ids: Tensor, numbers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return ids.T.flatten(), torch.arange(ids.numel() + 1, device=device), numbers

    return FusedTables(work, sizes, device, precision), arrange


PEERS = {
    "deepctr": deepctr,
    "fuxictr": fuxictr,
    "rechub": rechub,
    "torchrec": partial(torchrec, precision=torch.float32),
    "torchrec-bf16": partial(torchrec, precision=torch.bfloat16),
}
