"""The routes of a real server on loopback, through real clients."""

import asyncio
import gzip
import json
import logging
import socket
from contextlib import contextmanager

import httpx
import jsonschema
import numpy as np
import pandas as pd
import pytest
import tritonclient.http as triton
from helpers import ads_log, quick_train, toy_log
from openapi_spec_validator import validate
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import deepcross
from deepcross.deploy.server import Options
from deepcross.deploy.server.metrics import Metrics
from deepcross.deploy.server.scoring import Scoring
from deepcross.deploy.server.served import Served
from deepcross.deploy.server.supervisor import Supervisor

ODD = 'size "cm"\\\n{é}'
LONG_ID = 98765432109876543210
MAX_BODY = 800_000


def wide_log(rows, seed):
    random, log = np.random.default_rng(seed), ads_log(rows, seed)
    log["taste"] = list(random.normal(size=(rows, 3)).round(3))
    log[ODD] = random.choice([0.1, 0.2, 0.7], rows)
    log["account"] = [str(LONG_ID + click) for click in log["click"] ^ (random.random(rows) < 0.2)]
    return log


@contextmanager
def serving(folder, load=None, **options):
    with (
        Supervisor(folder, Options(port=0, **options), load) as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served") / "ads"
    quick_train(wide_log(600, 0), epochs=1).save(folder)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return deepcross.load(folder)


@pytest.fixture(scope="module")
def client(folder):
    with serving(folder, max_rows=500, max_body_bytes=MAX_BODY) as client:
        yield client


@pytest.fixture
def inference(client):
    with triton.InferenceServerClient(client.base_url.netloc.decode()) as inference:
        yield inference


@pytest.fixture(scope="module")
def frame(model):
    """Rows with values that training never saw, and with blanks."""
    frame = wide_log(400, 1)[model.encoder.columns]
    return frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1)


@pytest.fixture
def rows(frame):
    return json.loads(frame.to_json(orient="records", date_format="iso"))


def scores(client, rows, **more):
    response = client.post("/predict", json={"rows": rows, **more})
    assert response.status_code == 200, response.text
    return np.array(response.json()["probabilities"])


def refusal(response, status=400):
    assert response.status_code == status, response.text
    return response.json()["error"]


def samples(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(s.name, *(s.labels[key] for key in sorted(s.labels))): s.value for f in families for s in f.samples}


def tensors(frame, binary=True, number=np.float64):
    inputs = []
    for name, cells in frame.items():
        if name == "taste":
            array = np.array([cell if isinstance(cell, np.ndarray) else [np.nan] * 3 for cell in cells], np.float32)
        elif pd.api.types.is_numeric_dtype(cells):
            array = cells.to_numpy(number)
        else:
            array = np.array(["" if pd.isna(cell) else str(cell) for cell in cells], object)
        tensor = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
        inputs.append(tensor.set_data_from_numpy(array, binary_data=binary))
    return inputs


@pytest.mark.parametrize("count", [0, 1, 7, 400])
def test_predict_gives_the_scores_of_the_model(client, model, frame, rows, count):
    np.testing.assert_allclose(scores(client, rows[:count]), model.predict(frame)[:count], atol=1e-5)


def test_a_context_is_the_same_as_repeating_it_and_rank_sorts(client, model, rows):
    context = {column: rows[0][column] for column in model.encoder.columns[:4]}
    candidates = [{column: cell for column, cell in row.items() if column not in context} for row in rows[:30]]
    expected = model.predict([context | row for row in candidates])
    np.testing.assert_allclose(scores(client, candidates, context=context), expected, atol=1e-5)
    ranked = client.post("/rank", json={"context": context, "candidates": candidates, "top": 5}).json()
    assert ranked["indices"] == np.argsort(-expected)[:5].tolist()
    np.testing.assert_allclose(ranked["probabilities"], np.sort(expected)[::-1][:5], atol=1e-5)
    assert "$.top" in refusal(client.post("/rank", json={"candidates": rows[:2], "top": 0}))


def test_a_long_id_sent_as_a_number_stays_exact(client, rows):
    ids = [LONG_ID, LONG_ID + 1, LONG_ID + 2]
    as_numbers = [scores(client, [rows[0] | {"account": id}])[0] for id in ids]
    assert len(set(as_numbers)) == 3
    np.testing.assert_allclose(as_numbers, scores(client, [rows[0] | {"account": str(id)} for id in ids]), atol=1e-6)


def test_nan_is_missing_and_other_columns_may_hold_anything(client, model, rows):
    sent = [rows[0] | {"bid": float("nan"), "trace": {"a": [{}]}}, rows[1] | {"bid": float("inf")}]
    expected = model.predict([rows[0] | {"bid": None}, rows[1] | {"bid": float("inf")}])
    answer = client.post("/predict", content=json.dumps({"rows": sent})).json()
    np.testing.assert_allclose(answer["probabilities"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("column", "cell"),
    [("taste", [1, 2]), ("taste", [[1], [2], [3]]), ("account", {"id": 1}), ("account", "\ud800"), ("time", "soon")],
)
def test_a_bad_cell_is_named_by_row_and_column(client, rows, column, cell):
    body = json.dumps({"rows": [rows[0], rows[1], rows[2] | {column: cell}]})
    assert f"row 3, column {column!r}" in refusal(client.post("/predict", content=body))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "not valid JSON"),
        (b'{"rows": [{"a": "\xff"}]}', "not valid JSON"),
        (b"[]", "fields: rows, context"),
        (b'{"instances": []}', "instances"),
        (b'{"rows": [{}, 5]}', "rows[1]"),
        (b'{"rows": [{"nothing": 1}]}', "column"),
        (b'{"rows": [], "context": {"bid": {}}}', "The context, column 'bid'"),
        pytest.param(b'{"rows": [{"bid": ' + b"[" * 150_000, "nested too deeply", id="deep"),
        pytest.param(b'{"rows": [{"bid": ' + b"9" * 5000 + b"}]}", "not valid JSON", id="digits"),
    ],
)
def test_a_bad_body_is_explained(client, body, words):
    assert words in refusal(client.post("/predict", content=body))


def spoiled(rows, count):
    """Requests of one or two rows, each with an awkward cell."""
    cells = [
        None,
        "",
        " ",
        "x",
        "\0",
        "[",
        "1,234",
        "1,5",
        True,
        -1,
        2.0,
        10**30,
        10**400,
        1e308,
        float("-inf"),
        [],
        {},
    ]
    cells += [[None], ["a", 1, True], [10**30] * 3, [1e308] * 3, "0000-00-00", "01/02/2024", "9" * 400, "é" * 1000]
    random = np.random.default_rng(0)
    for _ in range(count):
        yield [
            row | {str(random.choice(list(row))): cells[random.integers(len(cells))]}
            for row in rows[: random.integers(1, 3)]
        ]


def test_any_cells_get_scores_or_a_400(client, rows):
    for sent in spoiled(rows, 120):
        response = client.post("/predict", content=json.dumps({"rows": sent}))
        if response.status_code == 200:
            assert all(0 <= score <= 1 for score in response.json()["probabilities"]), sent
        else:
            assert "column" in refusal(response), sent


def test_requests_that_share_a_call_get_what_they_would_alone(folder, model, rows, tmp_path):
    served, calls = Served(model, folder), []
    served.answer = lambda rows, context: calls.append(len(rows)) or model.answer(rows, context)
    alone, shared = (
        Scoring(served, Metrics(tmp_path, served.contract, worker, 2), None, bool(worker)) for worker in (0, 1)
    )

    def outcomes(scoring, requests):
        async def together():
            scored = (scoring.score(request, None, False) for request in requests)
            return await asyncio.gather(*scored, return_exceptions=True)

        return [str(result) if isinstance(result, Exception) else result.tolist() for result in asyncio.run(together())]

    rows = [{column: str(cell) if isinstance(cell, list) else cell for column, cell in row.items()} for row in rows]
    short = {column: cell for column, cell in rows[0].items() if column != "account"}
    assert "account" in outcomes(shared, [rows[:1], rows[1:4], [short], [], rows[4:6]])[2]
    assert calls == [1, 6]
    flat = [sent for sent in spoiled(rows, 150) if not any({} in row.values() for row in sent)]
    for start in range(0, len(flat), 3):
        requests = [rows[5:6], *flat[start : start + 3]]
        expected = [pytest.approx(outcome, abs=1e-5) for outcome in outcomes(alone, requests)]
        assert outcomes(shared, requests) == expected, requests


def test_limits(client, rows):
    assert "501 rows" in refusal(client.post("/predict", json={"rows": [{}] * 501}), 413)
    assert "context" in refusal(client.post("/predict", json={"rows": [{}] * 500, "context": {"a": "x" * 14_000}}), 413)
    assert "names" in refusal(client.post("/predict", json={"rows": [dict.fromkeys(range(50_001), 0)]}), 413)
    body = json.dumps({"rows": rows[:1]}).encode().ljust(MAX_BODY)
    zipped = {"content-encoding": "gzip"}
    for sent, status in (body, 200), (body + b" ", 413):
        assert client.post("/predict", content=sent).status_code == status
        assert client.post("/predict", content=iter([sent[:1000], sent[1000:]])).status_code == status
        assert client.post("/predict", content=gzip.compress(sent), headers=zipped).status_code == status
    assert "decompressed" in refusal(client.post("/predict", content=body, headers=zipped))


def test_a_declared_length_over_the_limit_is_refused_before_the_body(client):
    with socket.create_connection((client.base_url.host, client.base_url.port), 30) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999999\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_wrong_routes_methods_and_hosts(client):
    assert "/v2/models/ads/infer" in refusal(client.post("/v2/models/other/infer"), 404)
    assert client.get("/predict").headers["allow"] == "POST"
    assert "localhost" in refusal(client.get("/metrics", headers={"host": "localhost.example:80"}), 403)
    for host in ("localhost:1", "[::1]:8000", "127.0.0.1"):
        assert client.get("/metrics", headers={"host": host}).status_code == 200


def test_a_token_guards_all_but_health(folder, rows, tmp_path):
    (tmp_path / "token").write_text("sesame\n")
    with serving(folder, token_file=tmp_path / "token") as client:
        for wrong in ({}, {"authorization": "Bearer sesam"}, {"authorization": "Basic sesame"}):
            for path in ("/predict", "/rank", "/v2/models/ads/infer", "/metrics", "/openapi.json", "/v2/models/ads"):
                assert client.post(path, headers=wrong).status_code == 401
        assert client.get("/v2/health/ready").status_code == client.get("/v2/health/live").status_code == 200
        client.headers.update({"authorization": "bearer sesame", "host": "ranker.example"})
        assert len(scores(client, rows[:2])) == 2
        assert client.get("/openapi.json").json()["security"] == [{"token": []}]


def test_a_fault_is_logged_without_the_row_and_nan_is_never_sent(folder, rows, caplog):
    def load(path, **options):
        model = deepcross.load(path, **options)
        answer = model.answer

        def faulty(rows, context):
            if rows[0].get("account") == "private":
                raise KeyError(rows[0])
            result = answer(rows, context)
            result.probability[[row.get("account") == "nan" for row in rows]] = np.nan
            return result

        model.answer = faulty
        return model

    with caplog.at_level(logging.DEBUG, "deepcross"), serving(folder, load) as client:
        assert "private" not in refusal(client.post("/predict", json={"rows": [{"account": "private"}]}), 500)
        assert "row 2" in refusal(client.post("/predict", json={"rows": [rows[0], {"account": "nan"}]}), 422)
    assert "KeyError" in caplog.text and "in faulty" in caplog.text and "private" not in caplog.text


def test_the_openapi_description_is_valid_and_true(client, model, rows):
    description = client.get("/openapi.json").json()
    validate(description)
    assert list(description["components"]["schemas"]["Row"]["properties"]) == model.encoder.columns
    for path, body in ("/predict", {"rows": rows[:20]}), ("/rank", {"candidates": rows[:20], "top": 3}):
        post = description["paths"][path]["post"]
        for part, value in (post["requestBody"], body), (post["responses"]["200"], client.post(path, json=body).json()):
            schema = part["content"]["application/json"]["schema"]
            jsonschema.validate(value, schema | {"components": description["components"]})
            for example in schema.get("examples", []):
                assert client.post(path, json=example).status_code == 200


def test_metrics_count_what_was_sent(client, rows):
    sent = [rows[0] | {ODD: 0.1, "account": account} for account in (LONG_ID, "new", "newer", None)]
    before = samples(client)
    given = np.concatenate([scores(client, sent[:1]), scores(client, sent[1:])])
    client.post("/rank", content=b"?")
    change = {key: value - before.get(key, 0) for key, value in samples(client).items()}
    assert change["deepcross_requests_total", "predict", "200"] == 2
    assert change["deepcross_requests_total", "rank", "400"] == 1
    assert change["deepcross_request_duration_seconds_count", "predict"] == 2
    assert change["deepcross_request_duration_seconds_sum", "predict"] > 0
    assert change["deepcross_score_sum", "1"] == pytest.approx(given.sum())
    buckets = {float(key[2]): count for key, count in change.items() if key[0] == "deepcross_score_bucket"}
    assert len(buckets) > 10 and buckets == {edge: (given <= edge).sum() for edge in buckets}
    for column, counts in ("account", [4, 2, 1]), (ODD, [4, 0, 0]):
        assert [change[f"deepcross_column_{kind}_total", column] for kind in ("values", "unknown", "missing")] == counts


def test_tritonclient_finds_the_model(inference, client, model):
    assert inference.is_server_live() and inference.is_server_ready()
    assert inference.is_model_ready("ads") and not inference.is_model_ready("other")
    assert inference.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    (listed,) = inference.get_model_repository_index()
    assert listed["version"] == client.get("/v2").headers["x-model-version"]
    metadata = inference.get_model_metadata(listed["name"], listed["version"])
    assert [tensor["name"] for tensor in metadata["inputs"]] == model.encoder.columns
    assert {"name": "taste", "datatype": "FP32", "shape": [-1, 3]} in metadata["inputs"]


@pytest.mark.parametrize(
    ("sending", "asking"),
    [
        ({}, {}),
        ({"number": np.float32}, {"request_compression_algorithm": "gzip"}),
        ({"binary": False}, {"outputs": [triton.InferRequestedOutput("probability", binary_data=False)]}),
        ({}, {"outputs": [triton.InferRequestedOutput("probability")], "request_compression_algorithm": "deflate"}),
    ],
)
def test_tritonclient_gets_the_scores_of_the_model(inference, model, frame, sending, asking):
    result = inference.infer("ads", tensors(frame[:50], **sending), request_id="r1", **asking)
    np.testing.assert_allclose(result.as_numpy("probability"), model.predict(frame[:50]), atol=1e-5)
    assert result.get_response()["id"] == "r1"


def test_tritonclient_gets_the_reason_for_a_refusal(inference, frame):
    with pytest.raises(InferenceServerException, match="row 2, column 'time'"):
        inference.infer("ads", tensors(frame[:2].assign(time=["", "soon"])))
    with pytest.raises(InferenceServerException, match="account"):
        inference.infer("ads", tensors(frame[:2].drop(columns="account")))
    with pytest.raises(InferenceServerException, match="it has 3 rows"):
        inference.infer("ads", tensors(frame[:2])[:1] + tensors(frame[:3])[1:])
    with pytest.raises(InferenceServerException, match="only output"):
        inference.infer("ads", tensors(frame[:2]), outputs=[triton.InferRequestedOutput("logit")])


@pytest.mark.parametrize(
    ("tensor", "tail", "words"),
    [
        ({"data": ["a"]}, b"", "do not make rows"),
        ({"data": ["a", {}]}, b"", "row 2"),
        ({"data": [], "shape": [2, 0]}, b"", "do not make rows"),
        ({"data": [], "shape": [-1]}, b"", "shape"),
        ({"data": [1, 2], "datatype": "FP8"}, b"", "datatype"),
        ({"data": [1, 2]}, b"..", "belong to no input"),
        ({}, b"", "neither"),
        ({"parameters": {"binary_data_size": 9}}, b"\0" * 8, "past the end"),
        ({"parameters": {"binary_data_size": 8}}, b"\0\0\0\0\xff\xff\xff\xff", "string 2"),
        ({"parameters": {"binary_data_size": 9}}, b"\0\0\0\0\1\0\0\0\xff", "row 2: the text is not valid UTF-8"),
        ({"parameters": {"binary_data_size": 3}, "datatype": "INT16"}, b"abc", "Input 'account'"),
    ],
)
def test_a_bad_tensor_is_explained(client, tensor, tail, words):
    head = json.dumps({"inputs": [{"name": "account", "shape": [2], "datatype": "BYTES"} | tensor]}).encode()
    headers = {"inference-header-content-length": str(len(head))}
    assert words in refusal(client.post("/v2/models/ads/infer", content=head + tail, headers=headers))


def test_several_classes(tmp_path):
    log = toy_log(300)
    model = quick_train(log.assign(click=np.array(["skip", "view", "buy"])[log["click"] + (log["price"] > 0.5)]))
    model.save(tmp_path / "model")
    frame = log.drop(columns="click")[:5]
    rows, expected = frame.to_dict("records"), model.predict(frame)
    with serving(tmp_path / "model", name="three") as client:
        answer = client.post("/predict", json={"rows": rows}).json()
        assert answer["classes"] == list(model.classes)
        np.testing.assert_allclose(answer["probabilities"], expected, atol=1e-5)
        for at, name in enumerate(model.classes):
            assert samples(client)["deepcross_score_sum", name] == pytest.approx(expected[:, at].sum(), abs=1e-4)
        assert "two classes" in refusal(client.post("/rank", json={"candidates": rows}))
        validate(client.get("/openapi.json").json())
        with triton.InferenceServerClient(client.base_url.netloc.decode()) as inference:
            result = inference.infer("three", tensors(frame))
        np.testing.assert_allclose(result.as_numpy("probability"), expected, atol=1e-5)
