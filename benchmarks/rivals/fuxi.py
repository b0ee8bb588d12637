"""FuxiCTR from a CSV file to a saved model, through its own preprocessing, loader and trainer."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import plain
import polars as pl
import torch
from fuxictr.features import FeatureMap
from fuxictr.preprocess import FeatureProcessor, build_dataset
from fuxictr.pytorch.dataloaders import RankDataLoader
from fuxictr.pytorch.layers import CrossNet, CrossNetV2, FeatureEmbedding, MLP_Block
from fuxictr.pytorch.models import BaseModel
from torch import Tensor, nn
from work import CATEGORIES, NUMBERS, Work, read

np.Inf = np.inf  # FuxiCTR's trainer uses the name that NumPy 2 dropped.
# FuxiCTR embeds numbers too. A width of 1 makes the input as wide as everyone else's.
NUMBER = {"type": "numeric", "embedding_dim": 1}


def log_scaled(name: str) -> pl.Expr:
    return pl.col(name).sign() * pl.col(name).abs().log1p()


class DeepAndCross(nn.Module):
    def __init__(self, work: Work) -> None:
        super().__init__()
        self.cross = (CrossNetV2 if work.name == "dcn-v2" else CrossNet)(work.width, work.cross_layers)
        self.deep = MLP_Block(work.width, list(work.hidden))
        self.score = nn.Linear(work.width + work.hidden[-1], 1)

    def forward(self, x0: Tensor) -> Tensor:
        return self.score(torch.cat([self.cross(x0), self.deep(x0)], 1))


class Model(BaseModel):
    """The package has layers and a trainer but no models. It has no residual unit, so that one is plain torch."""

    def __init__(self, features: FeatureMap, work: Work, device: str, folder: str = "") -> None:
        super().__init__(features, gpu=0 if device == "cuda" else -1, verbose=0, model_root=folder, metrics=[])
        self.embedding = FeatureEmbedding(features, work.embedding_dim)
        self.network = plain.DeepCrossing(work) if work.name == "deep-crossing" else DeepAndCross(work)
        self.reset_parameters()
        self.model_to_device()

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        return self.network(self.embedding(self.get_inputs(batch), flatten_emb=True)).sigmoid()


class Processor(FeatureProcessor):
    log_scaled = staticmethod(log_scaled)


def train(log: Path, work: Work, folder: Path, device: str) -> dict[str, float]:
    columns = [
        {"name": NUMBERS, "active": True, "dtype": "float", "preprocess": "log_scaled", **NUMBER},
        {"name": CATEGORIES, "active": True, "dtype": "str", "type": "categorical"},
    ]
    processor = Processor(columns, {"name": "label", "dtype": "float"}, dataset_id="log", data_root=str(folder))
    encoded, _, _ = build_dataset(processor, str(log), data_format="csv", min_categr_count=work.min_count)
    features = processor.feature_map
    loader = RankDataLoader(features, "train", encoded, batch_size=work.batch_size, data_format="parquet")
    model = Model(features, work, device, str(folder))
    step = plain.stepper(model)
    model.train_step = lambda batch: step(batch, model.get_labels(batch).view(-1))
    model.eval_step = lambda: model.save_weights(model.checkpoint)  # It is spared the validation that would end `fit`.
    start = time.perf_counter()
    model.fit(loader.train_gen, epochs=1)
    return {
        "rows_per_second": loader.train_gen.num_samples / (time.perf_counter() - start),
        "table_rows": features.total_features - len(NUMBERS),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    print(json.dumps(train(args.log, read(args.config), args.out, args.device)))
