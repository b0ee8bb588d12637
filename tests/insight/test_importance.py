import json

import numpy as np
import pandas as pd
import pytest
from helpers import quick_train, sigmoid, toy_log
from sklearn.metrics import log_loss

import deepcross
from deepcross.cli import main
from deepcross.insight.reading import Ledger, scan
from deepcross.insight.swaps import Swaps
from deepcross.model.scorer import Scorer
from deepcross.nn import NETWORKS


def sample_of(model, data, size, seed=0):
    return scan(model, model.source(data, {}), Ledger(model, 1.0), size, seed, score=False)


def by_name(result):
    return {column.name: column for column in result.columns}


def test_an_exchange_scores_as_the_raw_rows_would(ads, ads_model):
    sample = sample_of(ads_model, ads, 40)
    raw, columns = ads.iloc[sample.positions].reset_index(drop=True), ads_model.encoder.columns
    chosen = [[name] for name in columns] + [["query", "title"], ["campaign", "position"], ["tags", "keyword"], []]
    keys = [tuple(map(columns.index, names)) for names in chosen]
    swaps = Swaps(ads_model, sample)
    swaps.score(dict.fromkeys(keys[::2], 10))
    swaps.score(dict.fromkeys(keys, 40))
    for names, key in zip(chosen, keys, strict=True):
        exchanged = raw.assign(**{name: raw[name].to_numpy()[np.arange(40) ^ 1] for name in names})
        found = ads_model.description.calibration.probabilities(swaps.logits[key])
        np.testing.assert_allclose(found, ads_model.predict(exchanged), atol=1e-5, err_msg=str(names))


@pytest.mark.parametrize("network", NETWORKS)
def test_planted_effects_come_first(network, planted, crossed_model):
    model = crossed_model
    if network != "logistic":  # The others have no counted cross, so the pair is the network's own.
        model = deepcross.train(planted(6000), label="click", network=network, max_crosses=0, progress=False)
    result = deepcross.explain(model, planted(2000, seed=1))
    assert result.columns[0].name == "signal"
    assert {column.name for column in result.columns[-2:]} == {"noise", "tag"}
    assert abs(by_name(result)["noise"].importance) < 0.02 * result.columns[0].importance
    assert result.pairs[0].names == ("left", "right")
    assert result.pairs[0].importance == pytest.approx(1.5, abs=0.5)  # The planted term is +1.5 or -1.5.
    assert result.pairs[1].importance < (1e-5 if network == "logistic" else 0.5 * result.pairs[0].importance)


def test_many_columns_cost_few_scorings_and_hide_no_pair(planted, monkeypatch):
    def wide(rows, seed):
        extra = np.random.default_rng(seed + 9).integers(2, size=(rows, 120))
        return pd.concat([pd.DataFrame(extra).add_prefix("x"), planted(rows, seed)], axis=1)

    model = quick_train(wide(3000, 0), network="logistic", hidden=None, crosses=["left*right"], learning_rate=0.05)
    scored, logits = [], Scorer.logits
    monkeypatch.setattr(Scorer, "logits", lambda self, rows: scored.append(rows.size) or logits(self, rows))
    result = deepcross.explain(model, wide(3000, 1))
    assert sum(scored) <= 12 * result.rows
    assert (result.columns[0].name, result.pairs[0].names) == ("signal", ("left", "right"))
    assert len(result.columns) == 127
    assert result.columns[0].rows > 5 * by_name(result)["x0"].rows


def test_importance_and_its_error_agree_with_plain_shuffling(toy_model):
    log, random = toy_log(30_000, seed=1), np.random.default_rng(0)
    base = log_loss(log["click"], toy_model.predict(log))
    runs = [by_name(deepcross.explain(toy_model, toy_log(400, seed=seed))) for seed in range(2, 102)]
    for name in ("user", "ad", "price"):
        shuffled = log.assign(**{name: random.permutation(log[name])})
        values, errors = np.array([(run[name].importance, run[name].standard_error) for run in runs]).T
        assert values.mean() == pytest.approx(log_loss(log["click"], toy_model.predict(shuffled)) - base, abs=0.012)
        assert errors.mean() == pytest.approx(values.std(ddof=1), rel=0.25)


def test_the_sample_is_uniform_and_follows_the_seed(toy_model):
    log = toy_log(70_000).sort_values("click")
    first, again, other = (sample_of(toy_model, log, 2000, seed).positions for seed in (0, 0, 1))
    assert len(set(first)) == 2000 and (first == again).all() and len(set(first) & set(other)) < 100
    for part in (first, first[:500]):
        assert np.histogram(part, 4, (0, len(log)))[0] / len(part) == pytest.approx([0.25] * 4, abs=0.06)
    result = deepcross.explain(toy_model, log, sample=2001)
    assert (result.rows, result.rows_read) == (2000, 70_000)


def test_sampled_negatives_and_impressions_give_the_whole_logs_answer():
    log = toy_log(20_000, seed=1, bias=-2).assign(shown=1)
    log["price"] = log["price"].round(2)
    model = quick_train(log[:2000], impressions="shown", epochs=2)
    kept = log[(log["click"] == 1) | (np.random.default_rng(0).random(len(log)) < 0.2)]
    summed = pd.concat([log, log.assign(shown=0, click=0, ad="a0")[:999]])
    summed = summed.groupby(["user", "ad", "price"], as_index=False).sum()
    whole = deepcross.explain(model, log)
    for result in (deepcross.explain(model, kept, negative_rate=0.2), deepcross.explain(model, summed)):
        assert result.log_loss == pytest.approx(whole.log_loss, abs=0.01)
        for name, column in by_name(result).items():
            error = np.hypot(column.standard_error, by_name(whole)[name].standard_error)
            assert abs(column.importance - by_name(whole)[name].importance) < 3 * error < 0.5 * column.importance


def test_several_classes(kinds, kinds_model):
    result = deepcross.explain(kinds_model, kinds)
    assert result.log_loss == pytest.approx(kinds_model.evaluate(kinds).log_loss, rel=1e-5)
    assert result.columns[0].name == "user" and result.columns[1].importance < 0.05 * result.columns[0].importance


def test_one_column_has_no_pairs():
    log = toy_log(400)[["price", "click"]]
    model = quick_train(log, epochs=1)
    assert deepcross.explain(model, log).pairs == []
    found = model.explain(log[:2])
    np.testing.assert_allclose(sigmoid(found.baseline + found.values[:, 0]), model.predict(log[:2]), atol=1e-6)


def test_the_command(toy_model, tmp_path, capsys):
    toy_model.save(tmp_path / "model")
    log = toy_log(300, seed=1)
    log.to_csv(tmp_path / "test.csv", index=False)
    command = ["explain", str(tmp_path / "model"), str(tmp_path / "test.csv")]
    assert main([*command, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert {column["name"] for column in result["columns"]} == {"user", "ad", "price"}
    assert [len(pair["names"]) for pair in result["pairs"]] == [2] * 3
    for found in (result["columns"], result["pairs"]):
        assert found == sorted(found, key=lambda each: -each["importance"])

    assert main([*command, "--row", "7", "--json"]) == 0
    row = json.loads(capsys.readouterr().out)
    total = row["baseline"] + sum(column["contribution"] for column in row["columns"])
    assert [sigmoid(total), row["probability"]] == pytest.approx([toy_model.predict(log)[7]] * 2, abs=1e-6)
    assert {"name": "user", "value": log["user"][7]}.items() <= next(
        c for c in row["columns"] if c["name"] == "user"
    ).items()
    for options, expected in ([], "rise in log loss"), (["--row", "0"], "(baseline)"):
        assert main([*command, *options]) == 0 and expected in capsys.readouterr().out
    for options in (
        ["--row", "300"],
        ["--row", "-1"],
        ["--row", "1", "--sample", "9"],
        ["--sample", "0"],
        ["--seed", "-1"],
    ):
        assert main([*command, *options]) == 2
