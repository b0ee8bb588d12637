"""Two workers with one thread each divide a batch as one process with two threads does."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ads_log, quick_train, torch_threads, toy_log

import deepcross

SAME = {"batch_size": 256, "epochs": 2, "dropout": 0.1, "batch_norm": "deep"}
RUNS = {
    "uneven parts": ("parts", SAME | {"max_crosses": 2, "crosses": ["user*campaign*position"]}),
    "one small file": ("parts/1.csv", SAME | {"downsample": 0.7, "cap_by": "clicks", "max_values": 20, "epochs": 1}),
    "sorted by label": ("sorted", SAME | {"valid": "valid.csv", "batch_size": 300}),
    "pruned": ("parts", SAME | {"max_values": 60, "max_tracked": 60, "count_memory_mb": 0.01, "crosses": ["user*ad"]}),
}
WORKER = """
import json, os, signal, sys
from helpers import quick_train
from deepcross.cli import main

runs, first = json.loads(sys.argv[1]), os.environ["RANK"] == "0"
for name, (data, settings) in runs.items():
    quick_train(data, out=name, **settings)
data, settings = runs["uneven parts"]
stop = [] if first else [lambda _: signal.raise_signal(signal.SIGTERM)]
try:
    quick_train(data, out="resumed", cache="cache", callback=stop, **settings)
except SystemExit:
    quick_train(data, out="resumed", cache="cache", resume=True, progress=True, **settings)
sys.exit(main(["train", "parts", "--label", "click", "--epochs", "1", "--out", "command", "--json"]))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    log, toy = ads_log(2600).assign(ad=lambda log: log["campaign"].str[-1]), toy_log(1001)
    for name in ("parts", "sorted"):
        (folder / name).mkdir()
    for at, (start, stop) in enumerate([(0, 300), (300, 2100), (2100, 2600)]):
        log[start:stop].to_csv(folder / "parts" / f"{at}.csv", index=False)
    for click, rows in toy.groupby("click"):
        rows.to_csv(folder / "sorted" / f"{click}.csv", index=False)
    toy_log(5000, seed=1).to_csv(folder / "valid.csv", index=False)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "worker.py").write_text(WORKER)
    path = os.pathsep.join([str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])])
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    done = subprocess.run(
        [*launch, f"--master-port={port}", "worker.py", json.dumps(RUNS)],
        cwd=folder,
        env=os.environ | loopback | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("resuming at epoch 1.00") == 1
    assert json.loads(done.stdout)["rows"] == 2600  # One worker prints.
    return folder


@pytest.mark.parametrize("name", RUNS)
def test_two_workers_match_one(name, folder, monkeypatch):
    monkeypatch.chdir(folder)
    data, settings = RUNS[name]
    with torch_threads(2):
        alone, together = quick_train(data, **settings), deepcross.load(name)
    assert (together.summary.rows, together.summary.validation) == (alone.summary.rows, alone.summary.validation)
    assert together.summary.metrics.rows == alone.summary.metrics.rows
    if name == "pruned":  # Which rare values are forgotten depends on who read them.
        assert max(map(len, together.encoder.vocabularies())) <= 61
        assert together.summary.metrics.log_loss == pytest.approx(alone.summary.metrics.log_loss, abs=0.02)
    else:
        assert together.summary.crosses == alone.summary.crosses
        np.testing.assert_allclose(together.predict(data), alone.predict(data), atol=1e-4)


def test_a_signal_to_one_worker_stops_all_and_they_resume(folder):
    whole, resumed = (deepcross.load(folder / name).predict(folder / "parts") for name in ("uneven parts", "resumed"))
    np.testing.assert_array_equal(resumed, whole)
