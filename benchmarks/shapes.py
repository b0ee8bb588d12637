"""Time and peak memory of whole processes on simulated logs of many shapes.

    python benchmarks/shapes.py [--only CASE...]

csv, parquet, gzip, frame and batch-256 train for one epoch on Criteo-shaped rows with the default features, and then
predict the same rows. text (44 words a row), tags (129 a row) and wide (500 columns) do that on logs of their own.
table sets 10M table rows against 100,000, sharing sets two runs at once against one alone, and start sets training on
2,000 rows against importing torch.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

from process import DEEPCROSS, Run, run, simulate, table
from rivals.work import CATEGORIES


class Shape(NamedTuple):
    file: str
    share: float = 1.0
    """Of `--rows`, for a log whose rows are long."""
    flags: tuple[str, ...] = ()


SHAPES = {
    "csv": Shape("criteo.csv"),
    "parquet": Shape("criteo.parquet"),
    "gzip": Shape("criteo.csv.gz"),
    "frame": Shape("criteo.parquet"),
    "batch-256": Shape("criteo.csv", flags=("--batch-size", "256")),
    "text": Shape("text.csv", 0.5),
    "tags": Shape("tags.csv", 0.5),
    "wide": Shape("wide.csv", 0.1),
}
FRAME = "import sys, deepcross, pandas; _, log, model = sys.argv; frame = pandas.read_parquet(log); "
TRAIN_FRAME = f"""{FRAME}trained = deepcross.train(frame, label="label", epochs=1); trained.save(model)
print('{{"rows_per_second": %f}}' % trained.summary.rows_per_second)"""
PREDICT_FRAME = f"{FRAME}deepcross.load(model).predict(frame)"
# The cheapest of the usual networks, so that the table's part of a step shows most.
SMALL_DCN = "--network dcn --hidden 256,128,64,32 --embedding-dim 16 --batch-size 4096 --no-counts --numbers log"


class Bench:
    def __init__(self, folder: Path, rows: int, table_rows: int) -> None:
        self.folder, self.rows, self.table_rows = folder, rows, table_rows

    def log(self, file: str, rows: int) -> Path:
        if not (path := self.folder / file).exists():
            run(sys.executable, Path(__file__).with_name("logs.py"), path, rows)
        return path

    def train(self, log: Path, *flags: object, out: str = "model") -> Run:
        return run(*DEEPCROSS, "train", log, "--label", "label", "--out", self.folder / out, "--json", *flags)

    def shape(self, name: str) -> list[str]:
        file, share, flags = SHAPES[name]
        rows = int(self.rows * share)
        log, model = self.log(file, rows), self.folder / "model"
        if name == "frame":
            trained, scored = (run(sys.executable, "-c", code, log, model) for code in (TRAIN_FRAME, PREDICT_FRAME))
        else:
            trained = self.train(log, "--epochs", 1, *flags)
            scored = run(*DEEPCROSS, "predict", model, log, "--out", self.folder / "scores.csv")
        size, rate = f"{log.stat().st_size / 1e6:,.0f}", json.loads(trained.output)["rows_per_second"]
        costs = [cell for done in (trained, scored) for cell in (f"{done.seconds:.1f}", f"{done.peak_mb:,.0f}")]
        return [name, f"{rows:,}", size, f"{rate:,.0f}", *costs]

    def table(self) -> list[str]:
        flags = [
            *SMALL_DCN.split(),
            "--epochs",
            2,
            "--holdout",
            0,
            "--min-count",
            1,
            "--category",
            ",".join(CATEGORIES),
        ]
        self.train(simulate(self.folder / "start.csv", 2000, "criteo"), *flags)  # This compiles the kernels.
        logs = [self.log(f"{ids}.parquet", self.table_rows // len(CATEGORIES)) for ids in ("distinct", "repeated")]
        large, small = runs = [json.loads(self.train(log, *flags).output) for log in logs]
        title = f"A step with {large['table_rows']:,} table rows against {small['table_rows']:,}, used evenly"
        return ratio(title, *(1000 * done["batch_size"] / done["rows_per_second"] for done in runs), "ms")

    def sharing(self) -> list[str]:
        log = self.log("criteo.csv", self.rows)
        alone = self.train(log, "--epochs", 1).seconds
        with ThreadPoolExecutor(2) as pool:
            together = max(pool.map(lambda out: self.train(log, "--epochs", 1, out=out).seconds, ["one", "two"]))
        return ratio("The slower of two runs at once against one alone", together, alone, "s")

    def start(self) -> list[str]:
        log = simulate(self.folder / "start.csv", 2000, "criteo")
        _, *pairs = [(self.train(log).seconds, run(sys.executable, "-c", "import torch").seconds) for _ in range(4)]
        return ratio("`train` on 2,000 rows against `import torch`", *map(median, zip(*pairs, strict=True)), "s")


COMPARISONS = {"table": Bench.table, "sharing": Bench.sharing, "start": Bench.start}


def ratio(title: str, first: float, second: float, unit: str) -> list[str]:
    return [title, f"{first:.1f} {unit}", f"{second:.1f} {unit}", f"{first / second:.2f}x"]


def main(bench: Bench, cases: list[str]) -> None:
    shapes, comparisons = [], []
    for name in cases:
        line = bench.shape(name) if name in SHAPES else COMPARISONS[name](bench)
        (shapes if name in SHAPES else comparisons).append(line)
        print(*line, sep="; ", file=sys.stderr)
    if shapes:
        header = ["Log", "Rows", "File MB", "Rows/s in steps", "`train` s", "Peak MB", "`predict` s", "Peak MB"]
        print(table(header, shapes), end="\n\n")
    if comparisons:
        print(table(["Comparison", "First", "Second", "Ratio"], comparisons))


if __name__ == "__main__":
    cases = [*SHAPES, *COMPARISONS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=cases, default=cases, metavar="CASE", help=", ".join(cases))
    parser.add_argument("--rows", type=int, default=200_000, help="text and tags get half, and wide a tenth")
    parser.add_argument("--table-rows", type=int, default=10_000_000, help="the small table has a hundredth")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Bench(Path(scratch), args.rows, args.table_rows), args.only)
