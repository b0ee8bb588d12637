"""Each command's output, and that it agrees with the Python API."""

import csv
import io
import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import deepcross
from deepcross.cli import main

QUICK = ["--label", "click", "--epochs", "1", "--max-crosses", "0", "--hidden", "8"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    assert main(["simulate", "--rows", "400", "--out", str(folder / "log.csv.gz")]) == 0
    assert main(["train", str(folder / "log.csv.gz"), "--out", str(folder / "model"), *QUICK]) == 0
    return folder


@pytest.fixture
def run(folder, capsys, monkeypatch):
    monkeypatch.chdir(folder)

    def run(*words):
        assert main(words) == 0
        return capsys.readouterr()

    return run


def test_help_needs_neither_torch_nor_arrow():
    command = [sys.executable, "-X", "importtime", "-m", "deepcross", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "predict" in done.stdout
    assert not {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()} & {"torch", "pyarrow", "numba"}


@pytest.mark.parametrize("command", ["demo", "simulate", "inspect", "train", "evaluate", "predict"])
def test_each_command_has_help(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: deepcross {command} ")


def test_simulate(run):
    assert run("simulate", "--rows", "30", "--shape", "criteo", "--seed", "3", "--out", "new/a.parquet").out == ""
    assert pq.read_table("new/a.parquet").equals(deepcross.simulate(30, shape="criteo", seed=3).read_all())


def test_inspect(run):
    words = ["inspect", "log.csv.gz", "--label", "click", "--positive", "1", "--ignore", "bid"]
    columns = json.loads(run(*words, "--json").out)["columns"]
    kinds = {column["column"]: column["kind"] for column in columns}
    assert [kinds[name] for name in ("click", "bid", "query", "time")] == ["label", "ignore", "text", "time"]
    for line, column in zip(run(*words).out.splitlines()[1:], columns, strict=True):
        assert line.split()[:2] == [column["column"], column["kind"]]
        assert column["reason"] in line


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_names_print_whatever_the_encoding_of_the_output(tmp_path, monkeypatch, flags):
    (tmp_path / "a.csv").write_text("click,城市\n1,a\n", encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["inspect", str(tmp_path / "a.csv"), "--label", "click", *flags]) == 0
    assert rb"\u57ce\u5e02" in sys.stdout.buffer.getvalue()


def test_train_prints_its_result_apart_from_its_progress(run, folder):
    (folder / "a.toml").write_text('[network]\nname = "mlp"\n[training]\nbatch_size = 50\n')
    words = ["train", "log.csv.gz", "--out", "second", "--config", "a.toml", "--batch-size", "100", *QUICK]
    out, err = run(*words, "--json")
    assert [json.loads(out)[key] for key in ("network", "rows", "batch_size")] == ["mlp", 400, 100]
    assert "read 400 rows" in err
    out, err = run(*words, "--valid", "log.csv.gz")
    assert "400 rows given" in out
    assert "WARNING: The validation data is also training data" in err


def test_evaluate(run):
    expected = deepcross.load("model").evaluate("log.csv.gz")
    result = json.loads(run("evaluate", "model", "log.csv.gz", "--json").out)
    for key in ("rows", "auc", "log_loss", "normalized_entropy", "calibration"):
        assert result[key] == pytest.approx(getattr(expected, key))
    text = run("evaluate", "model", "log.csv.gz", "--by", "position", "--group", "query").out
    assert all(part in text for part in (f"{expected.auc:.4f}", "group AUC", "segment"))


def test_predict(run, folder):
    expected = deepcross.load("model").predict("log.csv.gz")
    words = ["predict", "model", "log.csv.gz", "--keep", "query,click", "--threshold", "0.2"]
    printed = run(*words).out
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert list(rows[0]) == ["query", "click", "probability", "prediction"]
    assert [row["query"] for row in rows] == deepcross.simulate(400).read_all()["query"].to_pylist()
    assert_allclose([float(row["probability"]) for row in rows], expected, rtol=1e-6)
    assert [int(row["prediction"]) for row in rows] == (expected >= 0.2).tolist()
    assert run(*words, "--out", "scores.csv").out == run(*words, "--out", "scores.parquet").out == ""
    assert (folder / "scores.csv").read_text(encoding="utf-8") == printed
    assert_allclose(pq.read_table("scores.parquet")["probability"], expected, rtol=1e-6)


def test_several_classes_from_a_file_whose_reading_is_remembered(run, folder):
    rows = [("abc"[at % 3], f"é{at % 3};{at},5") for at in range(60)]
    (folder / "a.txt").write_text("".join(f"{label};{rest}\n" for label, rest in rows), encoding="latin-1")
    (folder / "b.txt").write_text("é1;1,250\n", encoding="latin-1")
    run("train", "a.txt", "--columns", "click,user,bid", "--encoding", "latin-1", "--out", "three", *QUICK)
    header, row = run("predict", "three", "b.txt").out.splitlines()
    assert header == "probability_a,probability_b,probability_c,prediction"
    expected = deepcross.load("three").predict([{"user": "é1", "bid": 1.25}])[0]
    assert_allclose([float(cell) for cell in row.split(",")[:3]], expected, rtol=1e-6)
    assert "accuracy" in run("evaluate", "three", "a.txt").out


def test_demo(run, monkeypatch):
    from deepcross.training.demo import Contender

    monkeypatch.setattr(deepcross, "demo", lambda rows: [Contender(f"dcn on {rows}", 0.75, 0.4)], raising=False)
    assert run("demo", "--rows", "9").out.splitlines()[1].split() == ["dcn", "on", "9", "0.7500", "0.4000"]
    assert json.loads(run("demo", "--rows", "9", "--json").out)[0]["auc"] == 0.75


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (OSError("disk full"), 1, "error: disk full\n"),
        (MemoryError(), 1, "error: out of memory\n"),
        (KeyboardInterrupt(), 130, "interrupted\n"),
    ],
)
def test_other_failures_leave_nothing_behind(tmp_path, monkeypatch, capsys, error, status, message):
    batch = deepcross.simulate(5).read_next_batch()

    def failing(rows):
        yield batch
        raise error

    monkeypatch.setattr(deepcross, "simulate", failing, raising=False)
    assert main(["simulate", "--rows", "9", "--out", str(tmp_path / "a.csv")]) == status
    assert capsys.readouterr().err == message
    assert not list(tmp_path.iterdir())


def test_a_network_that_is_too_large_gets_no_traceback(monkeypatch, capsys):
    import torch

    command = ["train", "log.csv", "--label", "click", "--out", "too-large", "--hidden"]
    assert main([*command, "1000000"]) == 2
    assert "65536" in capsys.readouterr().err
    monkeypatch.setattr("deepcross.train", lambda *_, **__: torch.empty(2**58))
    assert main([*command, "8"]) == 1
    assert "out of memory" in capsys.readouterr().err
