import json

import numpy as np
import pytest
from helpers import quick_train, sigmoid, toy_log
from scipy import stats

import deepcross
from deepcross.cli import main
from deepcross.insight.comparison import compare_scores


@pytest.fixture(scope="module")
def weak_model():
    """It lacks the price, and so has other columns."""
    return quick_train(toy_log(1000).drop(columns="price"), epochs=1)


def simulated(groups, random):
    """Scores of two models, whose errors are shared within a group, and the labels."""

    def effect(spread):
        return random.normal(0, spread, groups.max() + 1)[groups]

    logit = effect(0.7) + random.normal(-1, 1, len(groups))
    scores = [sigmoid(logit + effect(spread) + random.normal(0, 0.3, len(groups))) for spread in (0.7, 0.5)]
    return scores.__getitem__, (random.random(len(groups)) < sigmoid(logit)) * 1.0, np.ones(len(groups))


@pytest.fixture(scope="module")
def truth():
    return compare_scores(*simulated(np.arange(600_000), np.random.default_rng(0)), None, 0.95)


@pytest.mark.parametrize(
    ("sizes", "clustered", "expected"),
    [
        ([1] * 1000, False, (0.915, 0.985)),
        ([20] * 80, True, (0.915, 0.985)),
        (400 // np.arange(3, 200), True, (0.915, 0.995)),
        ([100] * 20, False, (0, 0.85)),
    ],
    ids=["rows", "even groups", "a few heavy groups", "groups ignored"],
)
def test_intervals_cover_the_true_difference(sizes, clustered, expected, truth):
    random, groups = np.random.default_rng(1), np.repeat(np.arange(len(sizes)), sizes)
    runs = [compare_scores(*simulated(groups, random), groups if clustered else None, 0.95) for _ in range(350)]
    for name in ("auc", "log_loss"):
        found, true = [getattr(run, name) for run in runs], getattr(truth, name).difference
        assert expected[0] < np.mean([each.low <= true <= each.high for each in found]) < expected[1], name


def test_the_interval_of_log_loss_is_a_paired_t_tests(toy_model, weak_model):
    log = toy_log(500, seed=1)
    result = deepcross.compare(weak_model, toy_model, log, confidence=0.9)
    a, b = (-stats.bernoulli.logpmf(log["click"], model.predict(log)) for model in (weak_model, toy_model))
    assert (result.log_loss.low, result.log_loss.high) == pytest.approx(
        stats.ttest_rel(b, a).confidence_interval(0.9), rel=1e-4
    )
    assert (result.auc.a, result.auc.b) == (weak_model.evaluate(log).auc, toy_model.evaluate(log).auc)
    assert (result.verdict, result.conclusion) == ("better", "B is better than A in AUC and log loss.")


def test_a_better_ranking_with_worse_probabilities_is_mixed():
    probability, label, weight = simulated(np.arange(20_000), np.random.default_rng(0))
    result = compare_scores(lambda side: probability(side) / (1 + 9 * side), label, weight, None, 0.95)
    assert (result.auc.verdict, result.log_loss.verdict, result.verdict) == ("better", "worse", "mixed")
    assert not result.passes("better") and not result.passes("not-worse")


def test_classes_are_matched_by_name(toy_model, kinds, kinds_model):
    log = toy_log(500, seed=1)
    backwards = quick_train(toy_log(500), positive="0", epochs=1)
    assert deepcross.compare(toy_model, backwards, log).log_loss.b == pytest.approx(backwards.evaluate(log).log_loss)

    reordered = quick_train(kinds[:500], classes=["view", "buy", "skip"], epochs=1)
    result = deepcross.compare(kinds_model, reordered, kinds, group="ad")
    assert result.auc is None and result.groups == 6
    assert (result.accuracy.a, result.accuracy.b) == tuple(m.evaluate(kinds).accuracy for m in (kinds_model, reordered))
    with pytest.raises(deepcross.InputError, match="predict different things"):
        deepcross.compare(toy_model, kinds_model, log)


def test_rows_of_one_class_and_a_single_group(toy_model, weak_model):
    log = toy_log(300, seed=1)
    assert deepcross.compare(toy_model, weak_model, log[log["click"] == 0]).auc is None
    with pytest.raises(deepcross.InputError, match="two or more groups"):
        deepcross.compare(toy_model, weak_model, log.assign(day=1), group="day")


def test_the_gate_sets_the_exit_status(toy_model, weak_model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    toy_model.save("good")
    weak_model.save("weak")
    toy_log(1000, seed=1).to_csv("test.csv", index=False)
    gates = ([], ["--gate"], ["--gate", "not-worse"])
    statuses = {
        pair: [main(["compare", *pair.split(), "test.csv", *gate]) for gate in gates]
        for pair in ("weak good", "good weak", "good good")
    }
    assert statuses == {"weak good": [0, 0, 0], "good weak": [0, 1, 1], "good good": [0, 1, 0]}
    assert "B is worse than A in AUC and log loss." in capsys.readouterr().out
    assert main(["compare", "good", "good", "test.csv", "--group", "user", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["verdict"], result["groups"], result["auc"]["difference"]) == ("unclear", 20, 0)
    assert main(["compare", "good", "good", "test.csv", "--confidence", "95"]) == 2
