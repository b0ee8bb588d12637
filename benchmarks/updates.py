"""Daily updates against a stale model and against training anew, on a simulated week with drift.

Each day a tenth of the campaigns give way to new ones, every campaign's appeal takes a random step, and so does the
click rate. The models are tested on an eighth day.
"""

import argparse
import time

import numpy as np
import pandas as pd
from process import table

import deepcross


def week(rows: int, seed: int, days: int = 8) -> list[pd.DataFrame]:
    random = np.random.default_rng(seed)
    log = deepcross.simulate(rows * days, seed=seed, truth=True).read_all().to_pandas()
    campaign, truth = log["campaign"].str[1:].astype(int).to_numpy(), log.pop("true_probability").to_numpy()
    born, appeal, mood, found = np.zeros(campaign.max() + 1, int), np.zeros(campaign.max() + 1), 0.0, []
    for day, at in enumerate(np.split(np.arange(len(log)), days)):
        new = (random.random(len(born)) < 0.1) & (day > 0)
        born[new], appeal[new] = day, random.normal(0, 0.4, new.sum())
        appeal, mood = appeal + random.normal(0, 0.1, len(born)), mood + random.normal(0, 0.05)
        logit = np.log(truth[at] / (1 - truth[at])) + appeal[campaign[at]] + mood
        names = [f"c{number}-{born[number]}" for number in campaign[at]]
        clicks = (random.random(len(at)) < 1 / (1 + np.exp(-logit))).astype(int)
        found.append(log.iloc[at].assign(campaign=names, click=clicks))
    return found


def timed(work, *arguments, **options):
    start = time.perf_counter()
    return work(*arguments, progress=False, **options), time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000, help="a day")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    *days, test = week(args.rows, args.seed)
    stale = updated = deepcross.train(days[0], label="click", progress=False)
    seconds = []
    for day in days[1:]:
        updated, taken = timed(deepcross.update, updated, day)
        seconds.append(taken)
    anew, taken = timed(deepcross.train, pd.concat(days), label="click")
    models = {
        "Day 1 only": (stale, ""),
        "Updated daily": (updated, f"{np.median(seconds):.1f} s an update"),
        "Trained anew on all 7 days": (anew, f"{taken:.1f} s"),
    }
    rows = [[name, f"{model.evaluate(test).log_loss:.4f}", cost] for name, (model, cost) in models.items()]
    print(table(["Model", "Log loss on day 8", "Time"], rows))
