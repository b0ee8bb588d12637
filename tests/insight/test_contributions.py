import numpy as np
import pytest
from helpers import quick_train, sigmoid, toy_log

from deepcross import InputError
from deepcross.nn import NETWORKS


def test_contributions_add_up_to_the_calibrated_logit(ads, ads_model):
    rows = ads[:30].drop(columns="click")
    found = ads_model.explain(rows)
    assert found.columns == ads_model.encoder.columns and np.asarray(found).shape == (30, 11)
    np.testing.assert_allclose(found.baseline + found.values.sum(1), found.logit, atol=1e-12)
    np.testing.assert_allclose(sigmoid(found.logit), ads_model.predict(rows), atol=1e-6)

    alone = ads_model.explain(rows[17:18].to_dict("records"))
    assert alone.baseline == found.baseline
    np.testing.assert_allclose(alone.values[0], found.values[17], atol=1e-5)


@pytest.mark.parametrize("network", NETWORKS)
def test_every_network(network, ads):
    log = ads[:200].drop(columns=["query", "title"])
    shape = {"hidden": None} if network in ("deep-crossing", "fcn", "logistic") else {}
    model = quick_train(log, network=network, epochs=1, **shape)
    found = model.explain(log[:3])
    np.testing.assert_allclose(sigmoid(found.baseline + found.values.sum(1)), model.predict(log[:3]), atol=1e-6)


def test_an_additive_model_credits_each_column_with_its_own_term(ads):
    model = quick_train(ads[:400], network="logistic", hidden=None, epochs=1, match=False)
    columns, row = model.encoder.columns, ads.iloc[0].to_dict()
    found = model.explain([row] + [row | {name: ads.iloc[399][name]} for name in columns])
    np.testing.assert_allclose(found.values[1:] - found.values[0], np.diag(found.logit[1:] - found.logit[0]), atol=1e-5)


def test_a_pair_shares_its_effect_and_the_baseline_is_typical(planted, crossed_model):
    log = planted(2000, seed=1)
    found = crossed_model.explain(log)
    share = dict(zip(found.columns, found.values.T, strict=True))
    xor = np.where((log["left"].str[1].astype(int) + log["right"].str[1].astype(int)) % 2, 1, -1)
    assert [(share[name] * xor).mean() for name in ("left", "right")] == pytest.approx([0.75, 0.75], abs=0.25)
    assert np.corrcoef(share["signal"], log["signal"])[0, 1] > 0.95 and share["noise"].std() < 0.2
    assert np.abs(found.values.mean(0)).max() < 0.2 * found.logit.std()


def test_several_classes(kinds, kinds_model):
    found = kinds_model.explain(kinds[:5])
    odds = np.exp(found.baseline + found.values.sum(1))
    np.testing.assert_allclose(odds / odds.sum(1, keepdims=True), kinds_model.predict(kinds[:5]), atol=1e-6)
    row = found.row(0)
    assert (row["probability"], row["columns"][0]["name"]) == (found.probability[0].max(), "user")


def test_no_rows_and_bad_ones(toy_model):
    assert toy_model.explain(toy_log(5)[:0]).values.shape == (0, 3)
    with pytest.raises(InputError, match="no column 'price'"):
        toy_model.explain([{"user": "u1", "ad": "a1"}])
    with pytest.raises(InputError, match="orders"):
        toy_model.explain(toy_log(5), orders=0)
