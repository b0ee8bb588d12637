"""Train CatBoost or LightGBM on one evaluation set and print its test metrics as JSON.

The peers are told which columns are categories, as their users would tell them. deepcross is not.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

ALL_CATEGORIES = {"avazu", "frappe"}
INTEGER_IDS = {"movielens": ["user_id", "movie_id", "zip"], "homedepot": ["product_uid"]}
TIMES = {"movielens": ["time"]}


def read(folder: Path, split: str) -> tuple[pd.DataFrame, pd.Series]:
    ids = dict.fromkeys(INTEGER_IDS.get(folder.name, []), str)
    dtype = str if folder.name in ALL_CATEGORIES else ids
    frame = pd.read_csv(folder / f"{split}.csv.gz", dtype=dtype, low_memory=False)
    label = frame.pop("label").astype(int)
    for name in TIMES.get(folder.name, []):
        time = pd.to_datetime(frame[name])
        frame[name] = time.astype("int64")
        frame[f"{name}_hour"], frame[f"{name}_weekday"] = time.dt.hour, time.dt.weekday
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].fillna("").astype(object)
    return frame, label


def fit_catboost(texts: list[str], seed: int, train: tuple, valid: tuple) -> Any:
    """Default settings, which keep the iteration that is best on the validation rows."""
    from catboost import CatBoostClassifier

    categories = [column for column in train[0].select_dtypes(exclude="number") if column not in texts]
    model = CatBoostClassifier(random_seed=seed, verbose=False, allow_writing_files=False)
    return model.fit(*train, eval_set=valid, cat_features=categories, text_features=texts)


def catboost(texts: list[str], seed: int, train: tuple, valid: tuple, test: pd.DataFrame) -> np.ndarray:
    return fit_catboost(texts, seed, train, valid).predict_proba(test)


def lightgbm(texts: list[str], seed: int, train: tuple, valid: tuple, test: pd.DataFrame) -> np.ndarray:
    """Default settings, but for a learning rate of 0.05 with early stopping."""
    from lightgbm import LGBMClassifier, early_stopping

    for column in test.select_dtypes(exclude="number"):
        for frame in (train[0], valid[0], test):
            frame[column] = frame[column].astype("category")
    model = LGBMClassifier(n_estimators=5000, learning_rate=0.05, random_state=seed, verbose=-1)
    return model.fit(*train, eval_set=[valid], callbacks=[early_stopping(100, verbose=False)]).predict_proba(test)


PEERS = {"catboost": catboost, "lightgbm": lightgbm}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--text", nargs="*", default=[], help="CatBoost reads these as text, not as categories")
    args = parser.parse_args()
    train, valid, (test, label) = (read(args.folder, split) for split in ("train", "valid", "test"))
    scores = PEERS[args.peer](args.text, args.seed, train, valid, test)
    auc = roc_auc_score(label, scores[:, 1]) if scores.shape[1] == 2 else None
    print(json.dumps({"log_loss": log_loss(label, scores), "auc": auc}))
