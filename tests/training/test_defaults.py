"""The default recipe, and the guards around validation."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ids, quick_train, sigmoid, toy_log

import deepcross
from deepcross.config import Network, Training
from deepcross.training import fate, plan

TEST = toy_log(3000, seed=9)


def default_train(log, **settings):
    return deepcross.train(log, label="click", progress=False, **{"precision": "float32"} | settings)


@pytest.mark.parametrize(("rows", "auc"), [(200, 0.7), (3000, 0.8)])
def test_the_default_learns_from_few_rows(rows, auc):
    result = default_train(toy_log(rows)).evaluate(TEST)
    assert result.auc > auc
    assert result.normalized_entropy < 1


def test_the_default_network_learns_as_well_in_bfloat16():
    log, settings = toy_log(2000), {"hidden": [16], "epochs": 4}
    full, half = (default_train(log, precision=p, **settings).evaluate(TEST) for p in ("float32", "bfloat16"))
    assert half.log_loss == pytest.approx(full.log_loss, abs=0.005)


def test_defaults_grow_with_the_data():
    sizes = [200, 10_000, 1_000_000, 50_000_000]
    plans = [plan.make_plan(rows, Training(), torch.device("cpu"), can_validate=True) for rows in sizes]
    batches = [made.batch_size for made in plans]
    checks = [rows / made.batch_size / made.check_every for rows, made in zip(sizes, plans, strict=True)]
    assert batches == sorted(set(batches))
    assert checks[0] <= 1 < checks[2] < checks[3]
    assert plan.min_count(sizes[0]) < plan.min_count(sizes[-1])


def test_given_keys_override_the_default_network_and_a_name_replaces_it():
    assert plan.choose_network(Network(rank=4), 1000).rank == 4
    assert plan.choose_network(Network(rank=4), 1000).batch_norm == "deep"
    assert plan.choose_network(Network(name="dcn-v2"), 1000).options() == {}


def test_a_rows_draws_are_independent():
    fates = np.random.default_rng(0).integers(-(2**63), 2**63, 200_000)
    draws = [draw(fates) for draw in (fate.fold, fate.holdout_draw, fate.sample_draw, fate.hiding_draw)]
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(4), atol=0.01)


def test_a_network_trained_with_hidden_counts_stays_accurate(monkeypatch):
    log = toy_log(3000)
    shown = quick_train(log).evaluate(TEST).log_loss
    monkeypatch.setattr(plan, "share_without_counts", lambda rows: 0.5)
    hidden = quick_train(log).evaluate(TEST).log_loss
    assert hidden != shown
    assert hidden == pytest.approx(shown, abs=0.01)


def test_latest_rows_without_clicks_are_not_the_holdout():
    log = toy_log(4000, bias=-4).assign(time=pd.date_range("2024-01-01", periods=4000, freq="min"))
    log.loc[3000:, "click"] = 0  # Conversions that have not arrived yet.
    model = quick_train(log)
    assert "at random" in model.summary.validation
    assert 0.6 < model.evaluate(log).calibration < 1.6


def test_validation_rows_of_one_class_are_not_used():
    model = quick_train(toy_log(2000), valid=TEST[TEST.click == 0])
    assert model.summary.metrics is None
    assert "Too few rows" in model.summary.warnings[0]
    assert model.evaluate(TEST).calibration == pytest.approx(1, abs=0.1)


def test_the_order_of_validation_rows_does_not_skew_the_checks():
    log, valid = toy_log(1000), toy_log(30_000, seed=1)
    losses = [
        quick_train(log, valid=v, epochs=1).summary.history[-1].valid_loss for v in (valid, valid.sort_values("click"))
    ]
    assert losses[0] == pytest.approx(losses[1], abs=0.02)


def ages(effect):
    random = np.random.default_rng(0)
    age, site = random.integers(18, 80, 6000), random.integers(4, size=6000)
    click = random.random(6000) < sigmoid(effect(age) + site - 1.5)
    return pd.DataFrame({"age": age, "site": ids("s", site), "click": click})


def embedded(model):
    return [block.name for block in model.encoder.inputs("id")]


def test_a_number_is_a_category_too_unless_it_is_smooth():
    assert embedded(quick_train(ages(lambda age: (age - 50) / 15))) == ["site"]
    assert embedded(quick_train(ages(lambda age: (age - 50) / 15 + 2 * (age % 2) - 1))) == ["age", "site"]


def test_text_in_a_smooth_number_is_missing_and_counted_as_unknown():
    model = quick_train(ages(lambda age: (age - 50) / 15))
    rows = [{"age": age, "site": "s1", "click": click} for age, click in [("old", 1), ("", 0), ("200", 0), ("30", 1)]]
    assert model.predict(rows)[0] == pytest.approx(model.predict(rows)[1])
    assert model.evaluate(rows).unknown_rate["age"] == 0.25


@pytest.mark.parametrize("named", ["age*site", "age:range*site", "age*site,site*age"])
def test_a_named_cross_takes_a_smooth_number_by_its_range(named):
    model = quick_train(ages(lambda age: (age - 50) / 15), crosses=named)
    assert model.summary.crosses == ["age:range*site"]


def test_a_number_that_is_zero_unless_clicked_is_a_leak():
    log = toy_log(3000)
    log["dwell"] = log.click * np.random.default_rng(0).exponential(30, len(log))
    assert "'dwell'" in quick_train(log, epochs=1).summary.warnings[0]


def test_unseen_values_score_like_the_average_when_all_values_were_frequent():
    log = toy_log(8000)[["user", "ad", "click"]]
    [score] = default_train(log, epochs=3).predict([{"user": "new", "ad": "new"}])
    assert score == pytest.approx(log.click.mean(), abs=0.1)
