"""The whole process from a Criteo-shaped CSV file to a saved model after one epoch: deepcross against FuxiCTR.

    python benchmarks/whole.py CONFIG.toml

The first run installs the peers in an environment of their own. deepcross also works out the columns' roles, validates
and calibrates; FuxiCTR is told the columns and does not validate. Peak memory is that of the largest process, which
leaves out FuxiCTR's workers.
"""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from process import DEEPCROSS, run, simulate, table
from rivals import environment, work


def main(args: argparse.Namespace, folder: Path) -> None:
    work.read(args.config)
    ours = (*DEEPCROSS, "train", "--label", "label", "--device", args.device, "--json")
    contenders = {
        "deepcross": ours,
        "FuxiCTR": environment.command("fuxi.py", args.env, args.device),
        "deepcross, with its default features": (*ours, "--counts", "--numbers", "auto"),
    }
    log = args.log or simulate(folder / "log.csv", args.rows, "criteo")
    small = simulate(folder / "small.csv", 5000, "criteo")
    results = defaultdict(list)
    # A small run first compiles deepcross's kernels, and brings each contender's code into the page cache.
    for data in [small, *[log] * args.repeats]:
        for name, command in contenders.items():
            with tempfile.TemporaryDirectory(dir=folder) as out:
                done = run(*command, data, "--config", args.config, "--out", Path(out, "model"))
            if data is log:
                summary = json.loads(done.output)
                results[name].append((done.seconds, done.peak_mb, summary["rows_per_second"], summary["table_rows"]))
                print(f"{name}: {done.seconds:.1f} s", file=sys.stderr)
    medians = {name: [median(values) for values in zip(*runs, strict=True)] for name, runs in results.items()}
    lines = [
        [name, f"{seconds:.1f}", f"{seconds / medians['deepcross'][0]:.1f}x", *(f"{value:,.0f}" for value in rest)]
        for name, (seconds, *rest) in medians.items()
    ]
    print(table([args.config.stem, "Seconds", "Ratio", "Peak MB", "Rows/s in training", "Table rows"], lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", type=Path)
    parser.add_argument("--rows", type=int, default=2_000_000, help="the rows to simulate")
    parser.add_argument("--log", type=Path, help="a Criteo-shaped CSV file to use instead")
    parser.add_argument("--repeats", type=int, default=1, help="the rounds, of which the medians are shown")
    environment.add_options(parser)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
