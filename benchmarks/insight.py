"""The cost of explain, report and compare, on simulated logs.

python benchmarks/insight.py
python benchmarks/insight.py --big 20000000     # the peak memory of each command on a log of that size
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
from process import DEEPCROSS, run, table

import deepcross


def wide(rows: int, seed: int) -> pa.Table:
    """250 numbers and 250 categories."""
    random = np.random.default_rng(seed)
    numbers, codes = random.normal(size=(250, rows)), random.integers(20, size=(250, rows))
    columns = {f"n{at}": values for at, values in enumerate(numbers)}
    columns |= {f"c{at}": pa.array(list("abcdefghijklmnopqrst")).take(values) for at, values in enumerate(codes)}
    return pa.table(columns | {"click": random.logistic(size=rows) < numbers[:5].sum(0)})


def seconds(work, *arguments) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - start)
    return median(times)


def explaining(rows: int, folder: Path) -> str:
    """Every row is sampled, and both sides get an Arrow table, so that reading does not dilute the ratio."""
    logs = {
        "ads": ("click", lambda size, seed: deepcross.simulate(size, seed=seed).read_all(), rows),
        "criteo": ("label", lambda size, seed: deepcross.simulate(size, shape="criteo", seed=seed).read_all(), rows),
        "wide": ("click", wide, rows // 10),
    }
    lines = []
    for name, (label, make, size) in logs.items():
        model = deepcross.train(make(size // 4, 0), label=label, epochs=2, progress=False)
        model.save(folder / name)
        test = make(size, 1)
        scoring, whole = (
            seconds(model.predict, test),
            seconds(lambda m, t: deepcross.explain(m, t, sample=len(t)), model, test),
        )
        cells = name, str(len(model.encoder.columns)), f"{size:,}", f"{scoring:.2f}", f"{whole:.2f}"
        lines.append([*cells, f"{whole / scoring:.1f}x"])
    return table(["Simulated log", "Columns", "Rows", "Scoring, s", "Explain, s", "Ratio"], lines)


def commands(shape: str, rows: int, folder: Path) -> list[list[str]]:
    saved, data, page = folder / shape, folder / "test.parquet", folder / "report.html"
    run(*DEEPCROSS, "simulate", "--rows", rows, "--shape", shape, "--seed", 1, "--out", data)
    lines = []
    for command in (["evaluate"], ["explain"], ["report", "--out", page], ["compare", saved]):
        done = run(*DEEPCROSS, *command, saved, data)
        size = f"{page.stat().st_size / 1e6:.2f}" if command[0] == "report" else ""
        lines.append([f"{shape}, {rows:,} rows", command[0], f"{done.seconds:.1f}", f"{done.peak_mb:.0f}", size])
    return lines


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--big", type=int, help="also run the commands on a Criteo-shaped log of this many rows")
    options = parser.parse_args()
    runs = [("ads", options.rows), ("criteo", options.rows), *([("criteo", options.big)] if options.big else [])]
    with tempfile.TemporaryDirectory() as folder:
        # A command inherits the peak memory of the process that starts it, so this one must stay small.
        with ProcessPoolExecutor(1) as pool:
            print(pool.submit(explaining, options.rows, Path(folder)).result(), end="\n\n", flush=True)
        lines = [line for shape, rows in runs for line in commands(shape, rows, Path(folder))]
    print(table(["Simulated log", "Command", "Seconds", "Peak MB", "File, MB"], lines))
