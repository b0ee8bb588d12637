"""Counting features in training: what they hold, and that no row sees its own label."""

import numpy as np
import pandas as pd
import pytest
from helpers import batch_of, ids, quick_train, sigmoid, toy_log

from deepcross.features.vocabulary import RARE
from deepcross.training.cache import RowCache


@pytest.fixture
def network_rows(monkeypatch):
    """Trains, and gives the ids, floats and labels that the network learned from, the held-out rows last."""
    parts, write = [], RowCache.write

    def record(path, examples):
        parts.extend(examples := list(examples))
        return write(path, examples)

    def run(log, **settings):
        parts.clear()
        quick_train(log, epochs=1, **settings)
        return [
            np.concatenate(arrays)
            for arrays in zip(*((p.rows.ids, p.rows.floats, p.label) for p in parts), strict=True)
        ]

    monkeypatch.setattr(RowCache, "write", record)
    return run


@pytest.mark.parametrize("settings", [{}, {"count_memory_mb": 0.002}, {"weight": "w"}], ids=str)
def test_a_label_does_not_reach_the_features_of_its_own_row(network_rows, settings):
    log = toy_log(600).drop(columns="price").assign(w=1.5)
    # Two rows that share no value swap labels, so that the prior stays as it is.
    one = log[log.click == 1].index[0]
    two = log[(log.click == 0) & (log.user != log.user[one]) & (log.ad != log.ad[one])].index[0]
    swapped = log.assign(click=log.click.where(~log.index.isin([one, two]), 1 - log.click))
    settings = {"holdout": 0, "crosses": ["user*ad"], "ignore": [] if "weight" in settings else ["w"], **settings}
    (_, before, labels), (_, after, new_labels) = (network_rows(rows, **settings) for rows in (log, swapped))
    changed = labels != new_labels
    assert changed.sum() == 2
    np.testing.assert_allclose(after[changed], before[changed], atol=1e-6)
    assert np.abs(after - before).max() > 1e-3


def test_held_out_rows_are_not_counted_before_they_are_learned(network_rows):
    log = pd.DataFrame({"id": ids("r", range(500)), "click": np.arange(500) % 2})
    _, floats, labels = network_rows(log, category=["id"], holdout=0.2)
    assert len(labels) >= 500
    assert not np.ptp(floats, axis=0).any()


def test_ids_chosen_by_clicks_do_not_give_the_label_away(network_rows):
    random = np.random.default_rng(0)
    log = pd.DataFrame({"id": ids("c", random.integers(1000, size=6000)), "click": random.random(6000) < 0.25})
    rows, _, labels = network_rows(log, cap_by="clicks", max_values=100, min_count=2, holdout=0, counts=False)
    chosen = rows[:, 0] > RARE
    assert len(np.unique(rows[chosen, 0])) in range(95, 101)
    # Choosing on these same rows would give the chosen ids a rate near 0.5.
    assert labels[chosen].mean() == pytest.approx(0.25, abs=0.06)


@pytest.mark.parametrize(("cap_by", "kept"), [("frequency", "common"), ("clicks", "clicked")])
def test_the_cap_keeps_the_most_frequent_or_the_most_clicked(cap_by, kept):
    log = pd.DataFrame({"id": ["common"] * 300 + ["clicked"] * 200, "click": [0] * 300 + [1] * 200})
    [vocabulary] = quick_train(log, cap_by=cap_by, max_values=1, epochs=1).encoder.vocabularies()
    assert vocabulary.values().filter(vocabulary.rows[:-1] > RARE).to_pylist() == [kept]


@pytest.mark.parametrize("holdout", [0, 0.2])
def test_shuffled_labels_give_the_prior(holdout):
    random = np.random.default_rng(0)
    log = toy_log(8000).assign(request=ids("r", range(8000)), same="x", click=random.random(8000) < 0.3)
    log["visitor"] = ids("v", random.integers(1500, size=8000))
    settings = {"category": ["request"], "crosses": ["visitor*ad"], "max_crosses": 4, "learning_rate": 0.002}
    model = quick_train(log[:4000], holdout=holdout, epochs=1, **settings)
    metrics = model.evaluate(log[4000:])
    assert metrics.auc == pytest.approx(0.5, abs=0.035)  # Three standard errors.
    assert metrics.normalized_entropy == pytest.approx(1, abs=0.02)
    assert model.summary.history[-1].train_loss > 0.98 * metrics.log_loss / metrics.normalized_entropy - 0.01


@pytest.mark.parametrize("how", ["weight", "impressions", "negative_rate", "downsample", "classes"])
def test_the_models_counts_equal_a_group_by(how):
    random = np.random.default_rng(0)
    log, amount = toy_log(900).drop(columns="price"), random.integers(1, 6, 900)
    settings, mass = {how: 0.25}, np.eye(2)[log.click]
    if how == "weight":
        log, settings, mass = log.assign(n=amount), {how: "n"}, mass * amount[:, None]
    elif how == "impressions":
        log, settings = log.assign(n=amount, click=random.binomial(amount, 0.3)), {how: "n"}
        mass = np.column_stack([amount - log.click, log.click])
    elif how == "negative_rate":
        mass = mass * [4, 1]
    elif how == "classes":
        log, settings, mass = log.assign(click=amount), {}, np.eye(5)[amount - 1]
    encoder = quick_train(log, crosses=["user*ad"], holdout=0.2, epochs=1, **settings).encoder
    counts, parsed = encoder.counts, encoder.parse(batch_of(user=list(log.user), ad=list(log.ad)))
    assert {table.keys for table in counts.tables} == {("user",), ("ad",), ("user", "ad")}
    for table, entries in zip(counts.tables, counts.locate(encoder.codes(parsed, counts.keys)), strict=True):
        expected = pd.DataFrame(mass).groupby([log[key] for key in table.keys]).transform("sum").to_numpy()
        found = table.sums[entries, 1:]
        unit = expected.sum() / found.sum() if how == "weight" else 1  # The scale of weights has no meaning.
        np.testing.assert_allclose(found * unit, expected, rtol=1e-4)


def parity_log(rows, columns, seed):
    random = np.random.default_rng(seed)
    values = pd.DataFrame({name: random.integers(4, size=rows) for name in "abcd"})
    click = random.random(rows) < sigmoid(4 * (values[list(columns)].sum(axis=1) % 2) - 2)
    return pd.DataFrame({name: ids(name, values[name]) for name in values} | {"click": click})


@pytest.mark.parametrize(
    ("columns", "settings"), [("bd", {"max_crosses": 3}), ("acd", {"crosses": ["a * c*D"]})], ids=["found", "named"]
)
def test_a_counted_cross_lets_a_linear_model_learn_parity(columns, settings):
    log, test = parity_log(2500, columns, 0), parity_log(1000, columns, 1)
    model = quick_train(log, network="logistic", hidden=None, **settings)
    assert set(model.summary.crosses[0].split("*")) == set(columns)
    assert model.evaluate(test).auc > 0.83
    assert quick_train(log, network="logistic", hidden=None).evaluate(test).auc < 0.57
