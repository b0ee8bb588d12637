"""Steady training speed beside the peers, and as a share of this machine's matrix-product limit.

    python benchmarks/speed.py CONFIG.toml...

The first run installs the peers in an environment of their own. Everyone trains the same network on the same simulated
Criteo-shaped rows, with a table of the same size. They take turns, the limit is measured between the turns, and each
figure is a median over the rounds.

deepcross's rate is the one that `deepcross train` reports, which includes reading its cache, shuffling and warming up.
The peers' rates include none of that. They get fused Adam, no clipping or penalties, and an allocator that keeps freed
memory. No peer is run under torch.compile.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import torch
from process import DEEPCROSS, run, simulate, table
from rivals import environment, work

PEERS = {
    "deepctr": "DeepCTR-Torch",
    "fuxictr": "FuxiCTR",
    "rechub": "torch-rechub",
    "torchrec": "TorchRec tables, float32",
    "torchrec-bf16": "TorchRec tables, bfloat16 autocast",
}
Results = dict[tuple[str, Path], list[dict]]


def matrix_rate(precision: str, device: str) -> float:
    """The best rate of a 4096 x 624 x 624 product, in operations a second."""
    shapes = (4096, 624), (624, 624), (4096, 624)
    a, b, out = (torch.randn(shape, device=device).to(getattr(torch, precision)) for shape in shapes)
    products = 1 if device == "cpu" else 100  # On a GPU, one product is over sooner than the wait for it.
    seconds: list[float] = []
    while len(seconds) < 40 and sum(seconds) < 2:
        start = time.perf_counter()
        for _ in range(products):
            torch.mm(a, b, out=out)
        torch.get_device_module(device).synchronize()
        seconds.append(time.perf_counter() - start)
    return products * 2 * 4096 * 624 * 624 / min(seconds)


@contextmanager
def peers(log: Path, args: argparse.Namespace) -> Iterator[Callable[[str, Path], dict | None]]:
    """A function that times one peer on one network."""
    command = [*environment.command("steps.py", args.env, args.device), log]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:

        def measure(peer: str, config: Path) -> dict | None:
            print(json.dumps([peer, str(config), args.seconds]), file=worker.stdin, flush=True)
            return json.loads(worker.stdout.readline() or sys.exit(f"{PEERS[peer]} failed on {config}."))

        yield measure


def race(args: argparse.Namespace, folder: Path) -> Results:
    log = args.log or simulate(folder / "log.csv", args.rows, "criteo")
    with log.open("rb") as lines:
        rows = sum(1 for _ in lines) - 1
    results: Results = defaultdict(list)

    def train(data: Path, config: Path, precision: str, epochs: int) -> dict:
        flags = "--config", config, "--precision", precision, "--epochs", epochs, "--device", args.device
        fixed = "--label", "label", "--holdout", 0, "--input-dropout", 0, "--out", folder / "model", "--json"
        summary = json.loads(run(*DEEPCROSS, "train", data, *flags, *fixed).output)
        first_epoch = max((check for check in summary["history"] if check["epoch"] <= 1), key=lambda c: c["epoch"])
        return summary | {"loss": first_epoch["train_loss"]}

    def record(name: str, config: Path, result: dict) -> None:
        results[name, config].append(result)
        rate, loss = result["rows_per_second"], result["loss"]
        print(f"{config.stem}, {name}: {rate:,.0f} rows/s, loss {loss:.4f}", file=sys.stderr)

    def ours(config: Path, precision: str) -> None:
        operations, before = work.read(config).operations, matrix_rate(precision, args.device)
        # A small network goes over the rows again, so that its first steps weigh little.
        epochs = math.ceil(args.seconds * before / operations / rows)
        summary = train(log, config, precision, epochs)
        products = max(before, matrix_rate(precision, args.device))
        limit = products / operations
        shares = {"limit": limit, "share": summary["rows_per_second"] / limit, "gflops": products / 1e9}
        record(f"deepcross, {precision}", config, summary | shares)

    small = simulate(folder / "small.csv", min(rows, 5000), "criteo")
    fastest = train(small, args.configs[0], args.precision, 1)["precision"]  # This compiles the kernels.
    with peers(log, args) as measure:
        for config in args.configs * args.repeats:
            for precision in dict.fromkeys([fastest, "float32"]):
                ours(config, precision)
            for peer in args.peers:
                if result := measure(peer, config):
                    record(PEERS[peer], config, result)
    return results


def report(results: Results, configs: list[Path]) -> None:
    names = list(dict.fromkeys(name for name, _ in results))
    ours = [name for name in names if name.startswith("deepcross")]
    rivals = [name for name in PEERS.values() if name in names]
    notes = []

    def middle(name: str, config: Path, key: str = "rows_per_second") -> float:
        return median(result[key] for result in results[name, config])

    def rate(name: str, config: Path) -> str:
        if (name, config) not in results:
            return ""
        if name in ours:
            return f"{middle(name, config):,.0f}"
        size, wanted = (middle(one, config, "batch_size") for one in (name, ours[0]))
        if size < wanted:
            notes.append(f"* {name}, {config.stem}: batches of {size:.0f}, because a full step would take too long.")
        ratio = middle(ours[0], config) / middle(name, config)
        return f"{middle(name, config):,.0f} ({ratio:.1f}x){'*' if size < wanted else ''}"

    def row(title: str, name: str, key: str, form: str) -> list[str]:
        return [title, *(form.format(middle(name, c, key)) if (name, c) in results else "" for c in configs)]

    lines = [[name, *(rate(name, config) for config in configs)] for name in ours + rivals]
    for name in ours:
        precision = name.split()[-1]
        lines += [
            row(f"Limit in {precision}", name, "limit", "{:,.0f}"),
            row(f"deepcross's share of the limit in {precision}", name, "share", "{:.0%}"),
            row(f"GFLOP/s in {precision}", name, "gflops", "{:,.0f}"),
            row(f"deepcross's log loss over the first epoch in {precision}", name, "loss", "{:.4f}"),
        ]
    lines.append(row("Table rows, deepcross", ours[0], "table_rows", "{:,.0f}"))
    lines += [row("Table rows, the peers", name, "table_rows", "{:,.0f}") for name in rivals[-1:]]
    print(table(["Rows/s (deepcross's lead)", *(config.stem for config in configs)], lines), "", *notes, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("configs", nargs="+", type=Path)
    parser.add_argument("--rows", type=int, default=500_000, help="the rows to simulate, which set the table's size")
    parser.add_argument("--log", type=Path, help="a Criteo-shaped CSV file to use instead")
    parser.add_argument("--repeats", type=int, default=3, help="the rounds")
    parser.add_argument("--seconds", type=float, default=3.0, help="the least time of one measurement")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="only these")
    parser.add_argument("--precision", default="auto", help="deepcross's; beside bfloat16, float32 runs too")
    environment.add_options(parser)
    args = parser.parse_args()
    for config in args.configs:
        work.read(config)
    with tempfile.TemporaryDirectory() as scratch:
        report(race(args, Path(scratch)), args.configs)
