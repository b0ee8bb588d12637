"""Every way of scoring gives the probabilities of `deepcross predict`, for every network and kind of column."""

import httpx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
import tritonclient.http as triton
from helpers import quick_train

import deepcross
from deepcross.cli import main
from deepcross.deploy.onnx import feed
from deepcross.deploy.server import Options
from deepcross.deploy.server.supervisor import Supervisor
from deepcross.nn import NETWORKS

ROLES = {
    "category": ["user", "device"],
    "number": ["price"],
    "tags": ["genres"],
    "text": ["query", "title"],
    "time": ["shown"],
    "vector": ["taste"],
    "hash": ["device"],
    "crosses": ["user*genres", "depth*shown:day"],
}
SHARED = ["user", "query", "shown"]
SMALL = {"deep-crossing": {"residual_units": [8]}, "fcn": {}, "logistic": {}}


def log(size, seed):
    """Simulated rows of Python values. A tenth of the cells are missing, and each seed has values of its own."""
    random = np.random.default_rng(seed)

    def pick(*values):
        return values[random.integers(len(values))]

    def words():
        return " ".join(pick("red", "Shoes", "café", "红鞋", f"new{seed}") for _ in range(3))

    def row():
        moment = pd.Timestamp("2024-02-27") + pd.Timedelta(seconds=int(random.integers(86_400 * (5 + seed))))
        return {
            "user": pick("7", "007", "NA", "12345e67", "9" * 20, "é", f"u{seed}"),
            "device": f"d{random.integers(20 + 20 * seed)}",
            "price": round(random.lognormal(0, 1 + seed), 3),
            "depth": pick(0, 1, 2, 1000, 5 + seed),
            "genres": [pick("a", "b", "7", f"t{seed}") for _ in range(random.integers(4))],
            "query": words(),
            "title": words(),
            "shown": moment.strftime(pick("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M+05:30", *["%Y%m%d%H%M%S"] * seed)),
            "taste": random.normal(size=3).round(3).tolist(),
        }

    return [{name: None if random.random() < 0.1 else cell for name, cell in row().items()} for _ in range(size)]


def as_text(rows):
    def spelled(cell):
        return "|".join(map(str, cell)) if isinstance(cell, list) else "" if cell is None else str(cell)

    return pd.DataFrame([{name: spelled(cell) for name, cell in row.items()} for row in rows])


def train(network, folder):
    rows = [row | {"click": int((row["user"] == "7") ^ (at % 4 == 0))} for at, row in enumerate(log(500, 0))]
    size = {"hidden": None} | SMALL.get(network, {"hidden": [16]})
    model = quick_train(rows, network=network, epochs=1, min_count=1, negative_rate=0.5, **size, **ROLES)
    assert model.encoder.counts.tables and model.description.calibration.intercepts
    for shelf in model.scorer.table.shelves:
        if shelf.trainable:  # Large embeddings, so that reading any cell wrongly moves the score.
            shelf.weight.normal_(0, 0.5, generator=torch.Generator().manual_seed(0))
    model.save(folder)
    return deepcross.load(folder)


def in_python(model, rows):
    table = pa.Table.from_pylist(rows)
    yield "dicts", model.predict(rows)
    yield "one at a time", [model.predict([row])[0] for row in rows]
    yield "a small frame", model.predict(as_text(rows))
    yield "batches", pa.Table.from_batches(model.predict_batches(table.to_batches(7)))["probability"]
    ranks = (model.rank({n: row[n] for n in SHARED}, [{n: row[n] for n in row.keys() - SHARED}] * 2) for row in rows)
    yield "rank", [ranking.probabilities[1] for ranking in ranks]


def in_onnx(model, rows, folder):
    import onnxruntime

    exported = deepcross.export(model, folder / "model.onnx")
    session, fed, text = onnxruntime.InferenceSession(exported.path), feed(model, rows), as_text(rows)
    raw = {port.name: text[port.name].to_numpy(object) for port in exported.inputs if port.type == "string"}
    yield "ONNX through feed", session.run(["probability"], fed)[0]
    yield "ONNX on raw cells", session.run(["probability"], fed | raw)[0]


def over_http(folder, rows):
    with (
        Supervisor(folder, Options(port=0), None) as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client,
        triton.InferenceServerClient(client.base_url.netloc.decode()) as inference,
    ):
        yield "/predict", client.post("/predict", json={"rows": rows}).json()["probabilities"]
        inputs = [
            triton.InferInput(name, [len(rows)], "BYTES").set_data_from_numpy(cells.to_numpy(object))
            for name, cells in as_text(rows).items()
        ]
        yield "Open Inference Protocol", inference.infer(folder.name, inputs).as_numpy("probability")


@pytest.mark.parametrize("network", list(NETWORKS))
def test_every_way_of_scoring_agrees(network, tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.chdir(tmp_path)
    model, rows = train(network, folder := tmp_path / "model"), log(60, 1)
    as_text(rows).to_csv("rows.csv", index=False)
    assert main(["predict", "model", "rows.csv", "--out", "scores.csv"]) == 0
    expected = pd.read_csv("scores.csv")["probability"]
    assert np.ptp(expected) > 0.01
    for way, found in [*in_python(model, rows), *in_onnx(model, rows, tmp_path), *over_http(folder, rows)]:
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5, err_msg=way)
