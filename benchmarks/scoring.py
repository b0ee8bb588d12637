"""Bulk scoring of raw rows by the default model and by CatBoost, both trained on one evaluation set.

python benchmarks/scoring.py DATA/criteo
"""

import argparse
import time
from pathlib import Path
from statistics import median

import pandas as pd
from peers import fit_catboost, read
from process import table

import deepcross

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    train, valid, (test, _) = (read(folder, split) for split in ("train", "valid", "test"))
    ours = deepcross.train(folder / "train.csv.gz", label="label", valid=folder / "valid.csv.gz", progress=False)
    scorers = {"deepcross": ours.predict, "CatBoost": fit_catboost([], 0, train, valid).predict_proba}
    # Each gets a pandas frame: deepcross as it is read, and CatBoost with its missing categories already filled in.
    inputs = {"deepcross": pd.read_csv(folder / "test.csv.gz"), "CatBoost": test}
    rows = []
    for title, copies in {"the test set": 1, "the test set ten times": 10}.items():
        frames = {name: pd.concat([frame] * copies, ignore_index=True) for name, frame in inputs.items()}
        rates = {name: [] for name in scorers}
        for _ in range(7):
            for name, frame in frames.items():
                start = time.perf_counter()
                scorers[name](frame)
                rates[name].append(len(frame) / (time.perf_counter() - start))
        first, second = map(median, rates.values())
        rows.append([f"{title}, {len(frame):,} rows", f"{first:,.0f}", f"{second:,.0f}", f"{first / second:.1f}x"])
    print(table(["A pandas frame of", *(f"{name}, rows/s" for name in scorers), "Ratio"], rows))
