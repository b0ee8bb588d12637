import json

import numpy as np
import optuna
import pytest
from helpers import toy_log

import deepcross
from deepcross import InputError
from deepcross.cli import main
from deepcross.config import resolve
from deepcross.model.scorer import build_network
from deepcross.training import plan, space
from deepcross.training.job import Job

QUICK = {"label": "click", "epochs": 2, "max_crosses": 0, "progress": False}


def test_a_search_encodes_once_resumes_and_its_file_reproduces_the_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    toy_log(800).rename(columns={"click": 'cl"ické'}).to_csv("log.csv", index=False)
    reads, run = [], Job.run
    monkeypatch.setattr(Job, "run", lambda *arguments: reads.append(1) or run(*arguments))
    command = ["tune", "log.csv", "--label", 'cl"ické', "--out", "best", "--minutes", "9", "--epochs", "2", "--json"]
    assert main([*command, "--trials", "4"]) == 0
    first = json.loads(capsys.readouterr().out)
    assert len(reads) == 1
    assert main([*command, "--trials", "10"]) == 2
    assert main([*command, "--trials", "10", "--resume", "--seed", "1"]) == 2
    with (tmp_path / "best.study").open("a") as journal:
        journal.write('{"op_co')
    assert main([*command, "--trials", "10", "--resume"]) == 0
    second = json.loads(capsys.readouterr().out)
    assert (first["trials"], second["trials"]) == (4, 10)
    assert second["log_loss"] <= first["log_loss"] <= first["default_log_loss"] == second["default_log_loss"]
    assert second["changes"]
    best, again = deepcross.load("best"), deepcross.train("log.csv", config="best.toml", progress=False)
    assert best.summary.metrics.log_loss == second["log_loss"]
    np.testing.assert_array_equal(again.predict("log.csv"), best.predict("log.csv"))


def test_with_no_time_to_spare_the_result_is_the_default_model(tmp_path):
    log = toy_log(500)
    result = deepcross.tune(log, out=tmp_path / "best", minutes=1e-9, **QUICK)
    assert (result.trials, result.changes) == (1, {})
    np.testing.assert_array_equal(deepcross.load(result.model).predict(log), deepcross.train(log, **QUICK).predict(log))


def test_a_trial_that_does_not_learn_is_pruned(tmp_path, monkeypatch):
    monkeypatch.setattr(space, "suggest", lambda *_: {"learning_rate": 1e-9, "row_learning_rate": 1e-9})
    result = deepcross.tune(toy_log(2000), out=tmp_path / "best", minutes=9, trials=2, calibrate=False, **QUICK)
    assert (result.pruned, result.changes) == (1, {})


@pytest.mark.parametrize("given", [{}, {"hidden": [8]}, {"network": "fcn", "row_l2": 1}, {"embedding": "relu"}])
def test_every_suggestion_builds_and_keeps_what_was_given(given):
    study, settings = optuna.create_study(sampler=optuna.samplers.RandomSampler(0)), resolve(None, given)
    for _ in range(25):
        changes = space.suggest(study.ask(), settings, 64)
        assert all(changes.get(key, value) == value for key, value in given.items())
        build_network(plan.choose_network(resolve(settings, changes).network, 0), [16], 1)


def test_a_users_own_settings_file_is_not_overwritten(tmp_path):
    (tmp_path / "best.toml").write_text("[training]")
    with pytest.raises(InputError, match="would be overwritten"):
        deepcross.tune(toy_log(100), out=tmp_path / "best", minutes=1, **QUICK)


def test_a_search_without_validation_rows_is_refused_and_leaves_nothing(tmp_path):
    with pytest.raises(InputError, match="validation rows"):
        deepcross.tune(toy_log(100), out=tmp_path / "best", minutes=1, holdout=0, **QUICK)
    assert not list(tmp_path.iterdir())
