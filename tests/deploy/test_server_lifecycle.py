"""Starting, switching models and stopping."""

import gc
import json
import logging
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from helpers import quick_train, toy_log

import deepcross
from deepcross.cli import main
from deepcross.deploy.server import Options
from deepcross.deploy.server.access import Gate
from deepcross.deploy.server.supervisor import Supervisor
from deepcross.files import scratch_folder

ROW = {"user": "u3", "ad": "a1", "price": 0.25, "size": 1}


@pytest.fixture(scope="module")
def models():
    log = toy_log(300)
    return {
        "old": quick_train(log, seed=1),
        "new": quick_train(log, seed=2),
        "narrower": quick_train(log.drop(columns="user")),
        "wider": quick_train(log.assign(size=log["price"] * 2)),
        "relabelled": quick_train(log.assign(click=log["click"].map({0: "no", 1: "yes"}))),
        "retyped": quick_train(log.assign(ad=log["price"] * 3)),
    }


@pytest.fixture
def folder(models, tmp_path):
    models["old"].save(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.delenv("DEEPCROSS_TOKEN", raising=False)
    return tmp_path / "tmp"


@contextmanager
def serving(folder, load=None):
    with Supervisor(folder, Options(port=0), load) as server, connect(server.url) as client:
        yield server, client


def connect(url):
    return httpx.Client(base_url=url, trust_env=False, timeout=60)


def score(client):
    return client.post("/predict", json={"rows": [ROW]}).raise_for_status().json()["probabilities"][0]


def of(model):
    return pytest.approx(model.predict([ROW])[0], abs=1e-5)


def metric(client, name):
    return float(re.search(rf"^deepcross_{re.escape(name)} (.*)", client.get("/metrics").text, re.M)[1])


def eventually(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")


def settle(server):
    for _ in range(4):
        server.check()


@contextmanager
def traffic(url):
    """Requests without a pause, any of which fails the test. Gives their scores."""
    seen, stop = [], threading.Event()

    def send():
        with connect(url) as client:
            while not stop.wait(0.002):
                seen.append(score(client))

    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send)
        try:
            eventually(lambda: seen or sending.done())
            yield seen
        finally:
            stop.set()
        sending.result()


def by_saving(link, other, server):
    deepcross.load(other).save(link)


def by_renaming(link, other, server):
    target = link.resolve()
    target.rename(target.with_name("before"))
    other.rename(target)


def by_moving_a_link(link, other, server):
    link.with_name("next").symlink_to(other)
    link.with_name("next").replace(link)


def by_removing_and_copying(link, other, server):
    target = link.resolve()
    shutil.rmtree(target)
    settle(server)
    target.mkdir()
    for file in sorted(other.iterdir()):
        for content in file.read_bytes()[:100], file.read_bytes():
            (target / file.name).write_bytes(content)
            settle(server)


@pytest.mark.parametrize("replace", [by_saving, by_renaming, by_moving_a_link, by_removing_and_copying])
def test_a_replaced_folder_is_switched_to_with_no_failed_request(models, folder, tmp_path, temporary, replace):
    (link := tmp_path / "current").symlink_to(folder)
    models["new"].save(tmp_path / "other")
    old, new = of(models["old"]), of(models["new"])
    with serving(link) as (server, client), traffic(server.url) as seen:
        version = client.get("/v2").headers["x-model-version"]
        replace(link, tmp_path / "other", server)
        settle(server)
        eventually(lambda: seen[-1] == new)
        assert client.get("/v2").headers["x-model-version"] != version
        assert metric(client, "model_swaps_total") == 1
        assert len(list(temporary.glob("*/model-*"))) == 1
    assert seen[0] == old and seen[0] != new and all(value in (old, new) for value in seen)
    assert not list(temporary.iterdir())


def tensor_file(folder):
    return next(folder.glob("*.safetensors"))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda folder, _: os.truncate(tensor_file(folder), 0), "checksum"),
        (lambda folder, _: tensor_file(folder).write_bytes(tensor_file(folder).read_bytes()[::-1]), "checksum"),
        (lambda folder, _: tensor_file(folder).unlink(), "damaged"),
        (lambda folder, _: (folder / "model.json").write_text("{"), "damaged"),
        (lambda folder, _: shutil.rmtree(folder), "not a model"),
        (lambda folder, models: models["wider"].save(folder), "needs the column 'size'"),
        (lambda folder, models: models["relabelled"].save(folder), "classes"),
        (lambda folder, models: models["retyped"].save(folder), "'ad' as number"),
    ],
)
def test_a_bad_model_is_refused_once_and_the_old_one_goes_on(models, folder, temporary, caplog, spoil, words):
    with serving(folder) as (server, client):
        spoil(folder, models)
        settle(server)
        assert score(client) == of(models["old"])
        assert (metric(client, "model_refusals_total"), metric(client, "model_swaps_total")) == (1, 0)
        (warning,) = [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
        assert words in warning and str(temporary) not in warning
        shutil.rmtree(folder, ignore_errors=True)
        models["new"].save(folder)
        settle(server)
        eventually(lambda: score(client) == of(models["new"]))


def test_old_models_are_freed_and_a_dropped_column_may_return(models, folder):
    loaded = []

    def load(path, **options):
        loaded.append(weakref.ref(model := deepcross.load(path, **options)))
        return model

    with serving(folder, load) as (server, client):
        for name in ("narrower", "wider", "new", "narrower"):
            models[name].save(folder)
            settle(server)
            eventually(lambda name=name: name == "wider" or score(client) == of(models[name]))
        eventually(lambda: [model() is not None for model in loaded] == [False] * 4 + [True])
        before = [metric(client, f'column_values_total{{column="{name}"}}') for name in ("user", "ad")]
        score(client)
        after = [metric(client, f'column_values_total{{column="{name}"}}') for name in ("user", "ad")]
        assert after == [before[0], before[1] + 1]
    assert gc.get_freeze_count() == 0


def test_only_what_a_killed_server_left_is_cleaned_up(temporary):
    (temporary / "deepcross-scratch-mine" / "model-1").mkdir(parents=True)
    with scratch_folder() as running:
        (running / "model-1").mkdir()
        killed = Path(shutil.copytree(running, temporary / "deepcross-scratch-killed"))
        with scratch_folder():
            assert running.exists() and not killed.exists()
    assert [path.name for path in temporary.iterdir()] == ["deepcross-scratch-mine"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--host", "0.0.0.0"], "--no-auth"),
        (["--host", ""], "--no-auth"),
        (["--host", "0.0.0.0", "--token", " "], "not empty"),
        (["--token", "a", "--no-auth"], "not both"),
        (["--token-file", "absent"], "Cannot read the token"),
        (["--workers", "0"], "at least 1"),
        (["--port", "70000"], "65535"),
    ],
)
def test_bad_options_are_refused_before_anything_binds(folder, monkeypatch, capsys, flags, words):
    monkeypatch.setattr(socket.socket, "bind", lambda *_: pytest.fail("it was about to bind"))
    assert main(["serve", str(folder), *flags]) == 2
    assert words in capsys.readouterr().err


def test_the_token_may_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("DEEPCROSS_TOKEN", "sesame")
    assert Gate.of(Options()).token == b"sesame"
    assert Gate.of(Options(token="given")).token == b"given"


def test_a_port_in_use_or_a_bad_model_ends_with_one_line(folder, temporary, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", str(folder), "--port", str(taken.getsockname()[1])]) == 2
    assert main(["serve", str(folder / "absent"), "--port", "0"]) == 2
    os.truncate(tensor_file(folder), 10)
    assert main(["serve", str(folder), "--port", "0"]) == 2
    in_use, absent, damaged = capsys.readouterr().err.splitlines()
    assert "Cannot listen" in in_use and "is not a model" in absent and f"{folder} is damaged" in damaged
    assert not list(temporary.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="it finds the workers in /proc")
def test_the_command_with_two_workers(models, folder, temporary):
    command = [sys.executable, "-m", "deepcross", "serve", folder, "--port", "0", "--workers", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stderr.readline().split()[-1]

            def mapped():
                """The workers, and the tensor files that each has mapped."""
                children = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()
                maps = {int(child): Path(f"/proc/{child}/maps").read_text() for child in children}
                found = {child: set(re.findall(r"/\S+\.safetensors.*", text)) for child, text in maps.items()}
                return {child: files for child, files in found.items() if files}

            def ask_each():
                """A stopped worker accepts nothing, so the other one answers."""
                for other in mapped():
                    os.kill(other, signal.SIGSTOP)
                    try:
                        eventually(lambda other=other: ") T " in Path(f"/proc/{other}/stat").read_text())
                        with connect(url) as client:
                            yield score(client), metric(client, 'requests_total{route="predict",status="200"}')
                    finally:
                        os.kill(other, signal.SIGCONT)

            first, second = mapped().values()
            assert first == second and all(file.startswith(str(temporary)) for file in first)
            assert list(ask_each()) == [(of(models["old"]), 1), (of(models["old"]), 2)]

            os.kill(next(iter(mapped())), signal.SIGKILL)
            assert "Starting another" in server.stderr.readline()
            models["new"].save(folder)
            assert "Switched" in server.stderr.readline()
            eventually(lambda: not any("deleted" in file for files in mapped().values() for file in files))
            assert list(ask_each()) == [(of(models["new"]), 3), (of(models["new"]), 4)]

            body, address = json.dumps({"rows": [ROW]}).encode(), ("127.0.0.1", httpx.URL(url).port)
            with socket.create_connection(address, 60) as slow, slow.makefile("rb") as reply:
                head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
                slow.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
                assert b"100 Continue" in reply.readline()
                server.terminate()

                def refuses():
                    with socket.socket() as late:
                        return late.connect_ex(address)

                eventually(refuses)
                server.terminate()
                slow.sendall(body)
                assert json.loads(reply.read().split(b"\r\n")[-1])["probabilities"] == [of(models["new"])]
            assert (server.wait(60), server.stderr.read()) == (0, "")
        finally:
            server.kill()
    assert not list(temporary.iterdir())
