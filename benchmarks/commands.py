"""Time every command as a whole process, and its Python call in a warm one, on a simulated log of shop visits.

    python benchmarks/commands.py [--rows 1000 2000000] [--only COMMAND...]

Each runs once, with its defaults, except that train and update take one epoch. They read a day's CSV file each, and
the other commands read the second day. simulate writes its own shape. serve is timed until it is ready, and its memory
is that of its largest process. A call's time includes opening the model and writing the output.
"""

import argparse
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import chdir
from pathlib import Path

from process import DEEPCROSS, Run, finish, run, table

import deepcross

# A command's arguments and the same work in Python, both run in the folder of one size.
CASES = {
    "simulate": (
        "--rows {rows} --out simulated.csv",
        lambda rows: deepcross.write(deepcross.simulate(rows), "simulated.csv"),
    ),
    "inspect": ("day1.csv --label bought", lambda _: deepcross.inspect("day1.csv", label="bought")),
    "train": (
        "day1.csv --label bought --epochs 1 --out model",
        lambda _: deepcross.train("day1.csv", label="bought", epochs=1, out="model"),
    ),
    "update": (
        "model day2.csv --epochs 1 --out updated",
        lambda _: deepcross.update("model", "day2.csv", epochs=1, out="updated"),
    ),
    "evaluate": ("model day2.csv", lambda _: deepcross.load("model").evaluate("day2.csv")),
    "predict": (
        "model day2.csv --out scores.csv",
        lambda _: deepcross.load("model").write_predictions("day2.csv", "scores.csv"),
    ),
    "explain": ("model day2.csv", lambda _: deepcross.explain("model", "day2.csv")),
    "report": ("model day2.csv --out report.html", lambda _: deepcross.report("model", "day2.csv", out="report.html")),
    "compare": ("model updated day2.csv", lambda _: deepcross.compare("model", "updated", "day2.csv")),
    "export": ("model --out model.onnx", lambda _: deepcross.export("model", "model.onnx")),
    "shrink": ("model --out small", lambda _: deepcross.load("model", mmap=True).shrink().save("small")),
    "embeddings": (
        "model --column visitor --out vectors.parquet",
        lambda _: deepcross.write(
            deepcross.embeddings(deepcross.load("model"), "visitor").to_batches(), "vectors.parquet"
        ),
    ),
    "serve": ("model --port 0", lambda _: deepcross.serve("model", port=0)),
}
WARM_UP_ROWS = 3000


def write_days(rows: int) -> None:
    """Twelve columns, with ids whose frequency falls as 1 / rank."""
    import uuid

    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv
    from logs import bags, names, random, skewed

    counts = {"visitor": rows // 4 + 1, "product": rows // 20 + 1, "page": rows // 50 + 1, "shop": 800, "country": 40}
    effects = {name: random.normal(0, 0.4, count) for name, count in counts.items()}
    values = {
        "visitor": pa.array([str(uuid.UUID(bytes=random.bytes(16))) for _ in range(counts["visitor"])]),
        "product": pa.array(random.integers(10**9, 10**10, counts["product"])),
        "page": pa.array([f"https://shop.example/c/{at % 97}/list?page={at}" for at in range(counts["page"])]),
        "shop": pa.array(random.permutation(counts["shop"]) + 10_000),
        "country": names("c", counts["country"]),
    }
    for day in (1, 2):
        ids = {name: skewed(count + 1, rows) for name, count in counts.items()}
        price, member = random.lognormal(3, 1, rows), random.random(rows) < 0.3
        logit = sum(effects[name][ids[name]] for name in ids) - 0.4 * np.log(price) + 0.5 * member - 1
        seconds = np.datetime64(f"2025-03-0{day}", "s") + np.sort(random.integers(86_400, size=rows))
        columns = {name: values[name].take(ids[name]) for name in ids} | {
            "time": pc.strftime(pa.array(seconds), "%Y-%m-%dT%H:%M:%SZ"),
            "price": pa.array(price.round(2), mask=random.random(rows) < 0.05),
            "rating": pa.array(random.uniform(1, 5, rows).round(1), mask=random.random(rows) < 0.4),
            "position": skewed(50, rows),
            "member": member,
            "badges": bags(names("b", 200), rows, 3, "|"),
            "bought": (random.random(rows) < 1 / (1 + np.exp(-logit))).astype(np.int8),
        }
        pyarrow.csv.write_csv(pa.table(columns), f"day{day}.csv", pyarrow.csv.WriteOptions(quoting_style="none"))


def time_call(name: str, rows: int) -> float:
    ready = []

    def stop_when_serving(record: logging.LogRecord) -> None:
        if record.getMessage().startswith("Serving"):
            ready.append(time.perf_counter())
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGTERM)).start()

    watcher = logging.Handler()
    watcher.emit = stop_when_serving
    logging.basicConfig(handlers=[watcher], level=logging.INFO, force=True)
    start = time.perf_counter()
    CASES[name][1](rows)
    return (ready[0] if ready else time.perf_counter()) - start


def time_calls(work: Path, sizes: list[int], names: list[str]) -> list[dict[str, float]]:
    """The first round loads the libraries and compiles the kernels. Logs and models stay for the commands."""
    needed = {*names, "train", *(["update"] if "compare" in names else [])}
    rounds = []
    for folder, rows in [("warm-up", WARM_UP_ROWS), *((str(rows), rows) for rows in sizes)]:
        (work / folder).mkdir()
        with chdir(work / folder):
            write_days(rows)
            rounds.append({name: time_call(name, rows) for name in CASES if name in needed})
    return rounds[1:]


def time_command(name: str, rows: int) -> Run:
    command = [*DEEPCROSS, name, *CASES[name][0].format(rows=rows).split()]
    if name != "serve":
        return run(*command)
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        line, seconds = server.stderr.readline(), time.perf_counter() - start
        server.terminate()
        if not line.startswith("Serving"):
            sys.exit(f"serve failed:\n{line}{server.stderr.read()}")
        return Run("", seconds, finish(server))


def main(work: Path, sizes: list[int], names: list[str]) -> None:
    calls = run(sys.executable, __file__, "--calls-in", work, "--rows", *sizes, "--only", *names).output
    header, lines = ["Command"], {name: [f"`{name}`"] for name in CASES if name in names}
    for rows, seconds in zip(sizes, json.loads(calls), strict=True):
        header += [f"{rows:,} rows: process s", "Peak MB", "Call s"]
        for name, line in lines.items():
            with chdir(work / str(rows)):
                done = time_command(name, rows)
            line.extend([f"{done.seconds:.1f}", f"{done.peak_mb:,.0f}", f"{seconds[name]:.2f}"])
            print(rows, name, *line[-3:], sep="; ", file=sys.stderr)
    print(table(header, list(lines.values())))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 2_000_000], help="in each day's log")
    parser.add_argument("--only", nargs="+", choices=CASES, default=[*CASES], metavar="COMMAND", help=", ".join(CASES))
    parser.add_argument("--calls-in", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.calls_in:
        print(json.dumps(time_calls(args.calls_in, args.rows, args.only)))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch), args.rows, args.only)
