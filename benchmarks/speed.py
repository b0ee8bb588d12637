"""Training speed on simulated Criteo-shaped rows, as a share of this machine's matrix-product limit.

    python benchmarks/speed.py CONFIG.toml...

Each run is a whole `deepcross train` command. The limit is measured before and after each one, because a shared
machine's speed drifts.
"""

import argparse
import json
import tempfile
import time
import tomllib
from itertools import pairwise
from pathlib import Path
from statistics import median

from process import DEEPCROSS, run, table

NUMBERS, CATEGORIES = 13, 26


def matrix_rate(precision: str) -> float:
    """The best rate of a 4096 x 624 x 624 product, in operations a second."""
    import torch

    a, b, out = (torch.randn(shape).to(getattr(torch, precision)) for shape in ((4096, 624), (624, 624), (4096, 624)))
    seconds = []
    for _ in range(40):
        start = time.perf_counter()
        torch.mm(a, b, out=out)
        seconds.append(time.perf_counter() - start)
    return 2 * 4096 * 624 * 624 / min(seconds)


def dense_weights(config: Path) -> int:
    """The weights that the network needs by its formula. Padding and biases do not count."""
    network = tomllib.loads(config.read_text())["network"]
    width = CATEGORIES * network["embedding_dim"] + NUMBERS
    if network["name"] == "deep-crossing":
        return sum(2 * width * inner for inner in network["residual_units"]) + width
    deep = sum(a * b for a, b in pairwise([width, *network["hidden"], 1]))
    return deep + width + network["cross_layers"] * {"dcn": width, "dcn-v2": width * width}[network["name"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("configs", nargs="*", type=Path)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--limit", metavar="PRECISION", help="only print the matrix rate")
    args = parser.parse_args()
    if args.limit:
        print(matrix_rate(args.limit))
        return

    def limit(precision: str) -> float:
        # In its own process, so that this one stays small: a child's peak memory includes its parent's.
        return float(run(DEEPCROSS[0], __file__, "--limit", precision).output)

    results: dict[Path, list[tuple[float, ...]]] = {config: [] for config in args.configs}
    with tempfile.TemporaryDirectory() as folder:
        log, small, model = (Path(folder, name) for name in ("log.csv", "small.csv", "model"))
        run(*DEEPCROSS, "simulate", "--shape", "criteo", "--rows", args.rows, "--out", log)
        run(*DEEPCROSS, "simulate", "--shape", "criteo", "--rows", 5000, "--out", small)
        train = (*DEEPCROSS, "train", "--label", "label", "--out", model, "--json", "--config")
        precision = json.loads(run(*train, args.configs[0], small).output)["precision"]  # This compiles the kernels.
        after = limit(precision)
        for config in args.configs * args.repeats:
            before, done, after = after, run(*train, config, log), limit(precision)
            rate, operations = json.loads(done.output)["rows_per_second"], max(before, after)
            most = operations / (6 * dense_weights(config))
            results[config].append((rate, most, rate / most, done.seconds, done.peak_mb, operations / 1e9))
    formats = ("{:,.0f}", "{:,.0f}", "{:.0%}", "{:.1f} s", "{:,.0f} MB", "{:.0f}")
    header = ["Network", "Rows/s", "Limit", "Share", "Whole command", "Peak memory", f"GFLOP/s in {precision}"]
    rows = [
        [
            config.stem,
            *(form.format(median(values)) for form, values in zip(formats, zip(*runs, strict=True), strict=True)),
        ]
        for config, runs in results.items()
    ]
    print(table(header, rows))


if __name__ == "__main__":
    main()
