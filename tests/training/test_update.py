import numpy as np
import pandas as pd
import pytest
from helpers import ads_log, quick_train, toy_log

import deepcross
from deepcross import InputError
from deepcross.cli import main
from deepcross.nn import NETWORKS


def update(model, data, **options):
    return deepcross.update(model, data, progress=False, **options)


def with_new_ad(rows, seed):
    """A third of the rows show an ad that is new, and nearly always clicked."""
    log, random = toy_log(rows, seed), np.random.default_rng(seed + 100)
    new = random.random(rows) < 1 / 3
    return log.assign(ad=log.ad.where(~new, "new"), click=log.click.where(~new, random.random(rows) < 0.95).astype(int))


@pytest.fixture(scope="module")
def base():
    return quick_train(toy_log(2000), crosses=["user*ad"])


def vocabulary(model, name):
    return next(found for found in model.encoder.vocabularies() if found.name == name)


def test_an_update_learns_new_values_and_leaves_its_base_alone(base):
    test = with_new_ad(2000, 2)
    before = base.predict(test)
    updated = update(base, with_new_ad(2000, 1))
    assert updated.evaluate(test).log_loss < base.evaluate(test).log_loss - 0.1
    assert updated.evaluate(test).calibration == pytest.approx(1, abs=0.1)
    np.testing.assert_array_equal(base.predict(test), before)
    old, new = vocabulary(base, "ad"), vocabulary(updated, "ad")
    assert new.values().to_pylist() == [*old.values().to_pylist(), "new"]
    np.testing.assert_array_equal(new.rows[: len(old)], old.rows[:-1])
    assert updated.description.optimizer["steps"] > base.description.optimizer["steps"]


def test_rows_that_the_new_log_lacks_keep_their_embedding_and_state(base):
    log = toy_log(1000, 1)
    updated = update(base, log[log.user != "u3"], early_stopping=False)
    old, new = (deepcross.embeddings(m, "user").to_pandas().set_index("value").vector for m in (base, updated))
    np.testing.assert_array_equal(new["u3"], old["u3"])
    assert not np.array_equal(new["u4"], old["u4"])
    old, new = (model.description.optimizer["embedding_8.squares"] for model in (base, updated))
    assert (new >= old).all()


@pytest.mark.parametrize("decay", [1, 0.5])
def test_the_counts_equal_those_of_pandas(base, decay):
    first, second = toy_log(2000), with_new_ad(700, 1)
    updated = update(base, second, decay=decay)
    both = pd.concat([first.assign(w=decay), second.assign(w=1)])
    sums = {table.keys: table.sums for table in updated.encoder.counts.tables}
    clicks = (both.click * both.w).groupby(both.ad).sum()
    np.testing.assert_allclose(sums["ad",][1:, 2], clicks[vocabulary(updated, "ad").values().to_pylist()[1:]])
    np.testing.assert_allclose(np.sort(sums["user", "ad"][:, 1:].sum(1)), np.sort(both.groupby(["user", "ad"]).w.sum()))


def test_new_rows_do_not_see_their_own_labels():
    def noise(seed):
        random = np.random.default_rng(seed)
        return pd.DataFrame(
            {"id": [f"i{n}" for n in random.integers(1500, size=3000)], "click": random.integers(2, size=3000)}
        )

    updated = update(quick_train(noise(0), min_count=50), noise(1), early_stopping=False, calibrate=False)
    assert updated.summary.history[-1].train_loss > 0.68


def test_vocabularies_stay_within_their_caps():
    log = toy_log(1500, 1)
    base = quick_train(toy_log(600), max_values=22, max_tracked=30)
    updated = update(base, log.assign(user=log.user + (log.index % 9).astype(str)))
    old, new = vocabulary(base, "user"), vocabulary(updated, "user")
    assert (new.own_rows, len(new) <= 31) == (22, True)
    assert new.values().to_pylist()[: len(old)] == old.values().to_pylist()


def test_a_file_that_was_learned_from_is_noticed_under_any_name(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy_log(1200).to_csv("day1.csv", index=False)
    toy_log(1200, 1).to_csv("day2.csv", index=False)
    toy_log(1200, 1).to_parquet("copy.parquet")
    quick_train("day1.csv", out="model")
    assert main(["update", "model", "day2.csv", "--out", "model"]) == 0
    for name in ("day1.csv", "day2.csv", "copy.parquet"):
        assert main(["update", "model", name, "--out", "other"]) == 2
        assert f"already learned from {name}" in capsys.readouterr().err
    assert main(["update", "model", "day2.csv", "--out", "other", "--allow-repeat"]) == 0


@pytest.mark.parametrize("holdout", [None, 0])
def test_sampled_negatives_are_corrected_once(holdout):
    def sampled(seed):
        log = toy_log(12_000, seed, bias=-3.5)
        return log[(log.click == 1) | (np.random.default_rng(9).random(len(log)) < 0.1)]

    base, test = quick_train(sampled(0), negative_rate=0.1), toy_log(8000, 3, bias=-3.5)
    with pytest.raises(InputError, match="--negative-rate"):
        update(base, sampled(1))
    for log, rate in ((sampled(1), 0.1), (toy_log(4000, 1, bias=-3.5), None)):
        updated = update(base, log, holdout=holdout, **{"negative_rate": rate} if rate else {})
        assert updated.evaluate(test).calibration == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("network", NETWORKS)
def test_every_network_and_kind_of_column_updates_and_saves(network, tmp_path):
    embedding = "relu" if network == "deep-crossing" else "lookup"
    base = deepcross.train(ads_log(300), label="click", network=network, embedding=embedding, epochs=1, progress=False)
    test = ads_log(50, 2)
    scores = update(base, ads_log(300, 1), out=tmp_path / "model").predict(test)
    np.testing.assert_allclose(deepcross.load(tmp_path / "model").predict(test), scores, atol=1e-6)
    assert np.abs(scores - base.predict(test)).max() > 1e-4


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (toy_log(100, 1), {"hidden": [8]}, "Train a new model"),
        (toy_log(100, 1), {"decay": 0}, "above 0"),
        (toy_log(100, 1).assign(click=0), {}, "one class"),
        (toy_log(100, 1).drop(columns="ad"), {}, "no column 'ad'"),
        (toy_log(100, 1)[:0], {}, "no rows"),
    ],
)
def test_bad_updates_are_refused(base, log, options, message):
    with pytest.raises(InputError, match=message):
        update(base, log, **options)


def test_a_few_rows_of_one_segment_do_not_move_batch_norm():
    base, test = quick_train(toy_log(2000), batch_norm="deep"), toy_log(2000, 2)
    log = toy_log(1500, 1)
    updated = update(base, log[log.ad == "a5"], holdout=0, learning_rate=1e-12, row_learning_rate=1e-12)
    assert updated.evaluate(test).log_loss == pytest.approx(base.evaluate(test).log_loss, abs=0.005)
    assert updated.settings.training == base.settings.training


def test_weights_that_only_get_worse_are_not_kept(base):
    log = toy_log(1000, 1)
    updated = update(base, log.assign(click=1 - log.click), valid=toy_log(1000, 2))
    assert updated.summary.best_epoch == 0
    for old, new in zip(base.scorer.parameters(), updated.scorer.parameters(), strict=True):
        assert old.equal(new)


def test_validating_on_rows_that_were_learned_is_warned_of(base):
    assert "also training data" in update(base, toy_log(500, 1), valid=toy_log(2000)).summary.warnings[0]


def test_the_checkpoint_of_another_base_is_refused(base, tmp_path):
    def stop(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        update(base, toy_log(500, 1), checkpoint=tmp_path, checkpoint_seconds=0, callback=stop)
    other = quick_train(toy_log(2000), crosses=["user*ad"], callback=lambda _: True)
    with pytest.raises(InputError, match="another model"):
        update(other, toy_log(500, 1), checkpoint=tmp_path, resume=True)
