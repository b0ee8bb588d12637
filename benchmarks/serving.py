"""Single-row requests on loopback: deepcross against CatBoost behind the same server, then a soak with model swaps.

python benchmarks/serving.py DATA/criteo [--model MODEL] [--catboost FILE.cbm]

Needs Linux and wrk. A model that is not given is trained on the set first.
"""

import argparse
import json
import logging
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from process import DEEPCROSS, table

import deepcross

WRK_SCRIPT = """
local requests, at = {}, 0
function init(args)
  for body in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", "/predict", {["Content-Type"] = "application/json"}, body)
  end
end
function request()
  at = at % #requests + 1
  return requests[at]
end
function done(summary, latency)
  local e = summary.errors
  print(summary.requests, e.connect + e.read + e.write + e.status + e.timeout, summary.duration,
        latency:percentile(50), latency:percentile(99))
end
"""


def load_catboost(file: Path, folder: Path, **options: Any) -> "deepcross.Model":
    """The deepcross model only describes the columns. CatBoost scores on one thread, and tallies nothing."""
    from catboost import CatBoostClassifier, Pool

    from deepcross.model.model import Answer

    model, peer = deepcross.load(folder, **options), CatBoostClassifier().load_model(str(file))
    categories = peer.get_cat_feature_indices()
    blanks = [(name, "" if at in categories else np.nan) for at, name in enumerate(peer.feature_names_)]
    tally = np.zeros((3, len(model.encoder.columns)), np.int64)

    def answer(rows: list[dict], context: dict | None = None) -> Answer:
        rows = [context | row for row in rows] if context else rows
        cells = [[blank if (cell := row.get(name)) is None else cell for name, blank in blanks] for row in rows]
        pool = Pool(cells, cat_features=categories, thread_count=1)  # Faster than passing the lists or an array.
        return Answer(peer.predict_proba(pool, thread_count=1)[:, 1], tally)

    model.answer = answer
    return model


def serve_catboost(args: argparse.Namespace) -> None:
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    load = partial(load_catboost, args.catboost)
    deepcross.serve(args.folder, load=load, port=0, workers=args.workers, batching=not args.no_batching)


@contextmanager
def started(*command: object) -> Iterator[tuple[int, int]]:
    """A server's process id and port."""
    words = [str(word) for word in command]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            if not (line := server.stderr.readline()).startswith("Serving"):
                server.kill()
                sys.exit(line + server.stderr.read())
            yield server.pid, int(line.rpartition(":")[2])
        finally:
            server.terminate()


def load_test(work: Path, port: int, connections: int, seconds: int) -> dict[str, float]:
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", work / "wrk.lua", f"http://127.0.0.1:{port}"]
    output = subprocess.run([*command, "--", work / "bodies"], capture_output=True, text=True, check=True).stdout
    requests, errors, micros, p50, p99 = map(float, output.splitlines()[-1].split())
    return {"requests": requests, "errors": errors, "rate": requests / micros * 1e6, "p50": p50 / 1e3, "p99": p99 / 1e3}


def compare(work: Path, ports: dict[str, int], seconds: int, rounds: int) -> list[list[str]]:
    rows = []
    for connections in (1, 16):
        runs = {name: [] for name in ports}
        for _ in range(rounds):  # In turns, since a machine's speed drifts.
            for name, port in ports.items():
                runs[name].append(load_test(work, port, connections, seconds))
        rates = {name: median(run["rate"] for run in runs[name]) for name in ports}
        for name in ports:
            latency = [f"{median(run[key] for run in runs[name]):.2f}" for key in ("p50", "p99")]
            ratio, errors = rates[name] / rates["CatBoost"], sum(run["errors"] for run in runs[name])
            rows.append([str(connections), name, f"{rates[name]:,.0f}", f"{ratio:.2f}x", *latency, f"{errors:.0f}"])
    return rows


def memory_mb(pid: int) -> float:
    """Of a process and its children, with shared pages counted once."""
    own = int(re.search(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)[1]) * 1024 / 1e6
    return own + sum(memory_mb(int(child)) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split())


def swaps(port: int) -> int:
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/metrics")
    return int(float(re.search(rb"^deepcross_model_swaps_total (.*)", connection.getresponse().read(), re.M)[1]))


def soak(work: Path, model: "deepcross.Model", pid: int, port: int, requests: int) -> str:
    """A new version is saved over the served folder as each burst begins, and is switched to during it."""
    rows, done, errors = [], 0, 0
    while done < requests:
        model.summary.seconds += 1
        model.save(work / "model")
        run = load_test(work, port, 16, 2)
        done, errors = done + int(run["requests"]), errors + int(run["errors"])
        rows.append([f"{done:,}", str(swaps(port)), str(errors), f"{run['p99']:.1f}", f"{memory_mb(pid):.1f}"])
    return table(["Requests", "Swaps", "Errors", "p99, ms", "Memory, MB"], rows)


def main(args: argparse.Namespace, work: Path) -> None:
    from peers import fit_catboost, read

    if args.model:
        model = deepcross.load(args.model)
    else:
        valid = args.folder / "valid.csv.gz"
        model = deepcross.train(args.folder / "train.csv.gz", label="label", valid=valid, progress=False)
    model.save(work / "model")
    if not (catboost := args.catboost):
        peer = fit_catboost([], 0, read(args.folder, "train"), read(args.folder, "valid"))
        peer.save_model(str(catboost := work / "model.cbm"))
    rows = json.loads(read(args.folder, "test")[0][:10_000].to_json(orient="records"))
    (work / "bodies").write_text("".join(json.dumps({"rows": [row]}) + "\n" for row in rows))
    (work / "wrk.lua").write_text(WRK_SCRIPT)
    ours = *DEEPCROSS, "serve", work / "model", "--port", 0, "--workers", args.workers
    theirs = (
        sys.executable,
        __file__,
        work / "model",
        "--catboost",
        catboost,
        "--be-catboost",
        "--workers",
        args.workers,
    )
    results = []
    for batching, flags in {"off": ["--no-batching"], "on": []}.items():
        with started(*ours, *flags) as (_, port), started(*theirs, *flags) as (_, peer_port):
            ports = {"deepcross": port, "CatBoost": peer_port}
            results += [[batching, *row] for row in compare(work, ports, args.seconds, args.rounds)]
    print(table(["Batching", "Connections", "Model", "Requests/s", "Ratio", "p50, ms", "p99, ms", "Errors"], results))
    with started(*ours) as (pid, port):
        print(f"\n{soak(work, model, pid, port, args.requests)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--catboost", type=Path)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seconds", type=int, default=3, help="of each load test")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--requests", type=int, default=200_000, help="of the soak")
    parser.add_argument("--be-catboost", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--no-batching", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.be_catboost:
        serve_catboost(arguments)
    else:
        with tempfile.TemporaryDirectory() as folder:
            main(arguments, Path(folder))
