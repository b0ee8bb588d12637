"""The latency of scoring raw rows in Python, by the default model and by CatBoost, taking turns in one run.

python benchmarks/online.py DATA/criteo [--model DIR] [--catboost FILE.cbm]
"""

import argparse
import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, FeaturesData, Pool
from peers import fit_catboost, read
from process import table

import deepcross

CANDIDATES = 200


def calls(work: Callable, requests: list) -> Callable[[], object]:
    """Each call takes the next request, so that no one's rows stay in the cache."""
    waiting = cycle(requests)
    return lambda: work(next(waiting))


def medians(contenders: dict[str, Callable[[], object]], seconds: float, turns: int = 10) -> dict[str, float]:
    times = {name: [] for name in contenders}
    for call in contenders.values():
        call()
    for _ in range(turns):
        for name, call in contenders.items():
            now = time.perf_counter()
            end = now + seconds / turns
            while now < end:
                call()
                times[name].append(-now + (now := time.perf_counter()))
    return {name: median(taken) for name, taken in times.items()}


def catboost_forms(model: CatBoostClassifier, frames: list[pd.DataFrame]) -> dict[str, Callable[[], object]]:
    """Each form of input, made beforehand, with one thread and with all.

    deepcross gets dicts, so its time includes putting the cells into columns. Lists are CatBoost's nearest form.
    """
    is_category = np.isin(range(frames[0].shape[1]), model.get_cat_feature_indices())

    def split(frame: pd.DataFrame) -> FeaturesData:
        numbers, categories = frame.loc[:, ~is_category], frame.loc[:, is_category]
        return FeaturesData(numbers.to_numpy(np.float32), categories.to_numpy(object), list(numbers), list(categories))

    forms = {
        "lists": [frame.to_numpy(object).tolist() for frame in frames],
        "an object array": [frame.to_numpy(object) for frame in frames],
        "FeaturesData": list(map(split, frames)),
        "a frame": frames,
    }
    if len(frames[0]) == 1:
        forms["a flat list"] = [rows[0] for rows in forms["lists"]]

    def scorer(threads: int) -> Callable:
        return lambda x: model.predict_proba(Pool(x) if isinstance(x, FeaturesData) else x, thread_count=threads)

    return {
        f"{name}, {'one thread' if threads == 1 else 'all threads'}": calls(scorer(threads), requests)
        for name, requests in forms.items()
        for threads in (1, -1)
    }


def against_catboost(ours: deepcross.Model, theirs: CatBoostClassifier, folder: Path, seconds: float) -> str:
    # deepcross gets the rows as they are read, and CatBoost with its missing categories already filled in.
    raw, filled = pd.read_csv(folder / "test.csv.gz").drop(columns="label"), read(folder, "test")[0]
    shared = list(raw.columns[::2])

    def cut(frame: pd.DataFrame, size: int) -> list[pd.DataFrame]:
        return [frame[start : start + size] for start in range(0, len(frame) - size + 1, size)[:50]]

    def with_context(frame: pd.DataFrame) -> list[pd.DataFrame]:
        return [part.assign(**part[shared].iloc[0]) for part in cut(frame, CANDIDATES)]

    def records(frames: list[pd.DataFrame]) -> list[list[dict]]:
        return [frame.to_dict("records") for frame in frames]

    ranked = [
        (part[shared].iloc[0].to_dict(), part.drop(columns=shared).to_dict("records")) for part in cut(raw, CANDIDATES)
    ]
    cases = {
        "One row": (calls(ours.predict, records(cut(raw, 1))), cut(filled, 1)),
        f"{CANDIDATES} rows": (calls(ours.predict, records(cut(raw, CANDIDATES))), cut(filled, CANDIDATES)),
        f"`rank` of {CANDIDATES}, half the columns shared": (
            calls(lambda request: ours.rank(*request, top=10), ranked),
            with_context(filled),
        ),
        f"A pandas frame of {len(raw):,} rows": (calls(ours.predict, [raw]), [filled]),
    }
    rows = []
    for title, (call, frames) in cases.items():
        forms = catboost_forms(theirs, frames)
        if len(frames) == 1:
            forms = {name: form for name, form in forms.items() if name.startswith("a frame")}
        trial = medians(forms, seconds / 8, turns=3)
        best = min(trial, key=trial.get)
        from_rows = min((name for name in trial if name.startswith(("lists", "a flat list", "a frame"))), key=trial.get)
        first, *others = medians({"ours": call, "rows": forms[from_rows], "best": forms[best]}, seconds).values()
        figures = [
            f"{taken * 1e6:,.0f} ({name}): {taken / first:.1f}x"
            for name, taken in zip((from_rows, best), others, strict=True)
        ]
        rows.append([title, f"{first * 1e6:,.0f}", *figures])
    header = ["Request", "deepcross, us", "CatBoost from lists or a frame, us", "CatBoost at its fastest, us"]
    return table(header, rows)


def by_vocabulary(rows: int, seconds: float) -> str:
    """The same network on simulated ids, each seen twice. Requests draw from the whole vocabulary."""
    random, contenders = np.random.default_rng(0), {}
    for values in (500, rows // 2):
        log = pd.DataFrame({f"id{k}": random.permutation(rows) % values for k in range(4)})
        clicks = log.assign(click=(random.random(rows) < 0.1 + 0.2 * (log.id0 % 2)).astype(int))
        settings = {"network": "dcn", "epochs": 1, "min_count": 1, "max_crosses": 0, "progress": False}
        model = deepcross.train(clicks, label="click", category=list(log), **settings)
        sample = log.sample(min(rows, 100_000), random_state=0).to_dict("records")
        for size in (1, CANDIDATES):
            requests = [sample[start : start + size] for start in range(0, len(sample) - size + 1, size)]
            contenders[values, size] = calls(model.predict, requests)
    times = medians(contenders, seconds)
    return table(
        ["Values in each of 4 simulated columns", "One row, us", f"{CANDIDATES} rows, us"],
        [
            [f"{values:,}", *(f"{times[values, size] * 1e6:,.0f}" for size in (1, CANDIDATES))]
            for values in (500, rows // 2)
        ],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", type=Path, help="a default model of this data, to save training one")
    parser.add_argument("--catboost", type=Path, help="a CatBoost model of this data, to save fitting one")
    parser.add_argument("--seconds", type=float, default=3, help="for each figure")
    parser.add_argument("--rows", type=int, default=2_000_000, help="of the log with a large vocabulary")
    args = parser.parse_args()
    if args.model:
        ours = deepcross.load(args.model)
    else:
        train, valid = (args.folder / f"{split}.csv.gz" for split in ("train", "valid"))
        ours = deepcross.train(train, label="label", valid=valid, progress=False)
    if args.catboost:
        theirs = CatBoostClassifier().load_model(args.catboost)
    else:
        theirs = fit_catboost([], 0, read(args.folder, "train"), read(args.folder, "valid"))
    print(against_catboost(ours, theirs, args.folder, args.seconds), end="\n\n", flush=True)
    print(by_vocabulary(args.rows, args.seconds))
