"""Training from end to end."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from helpers import ads_log, ids, quick_train, sigmoid, torch_threads, toy_log

import deepcross
from deepcross import InputError
from deepcross.nn import NETWORKS

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.toml"))
LOG, VALID, TEST = toy_log(1500), toy_log(500, 1), toy_log(2000, 2)
LEARNED = 0.8
"""An AUC on `TEST` that needs all three columns."""


def sized(network):
    if network in ("logistic", "fcn"):
        return {"network": network, "hidden": None}
    return {"network": network} | ({"hidden": None, "residual_units": [16]} if network == "deep-crossing" else {})


def assert_reloads(model, data, folder):
    model.save(folder / "model")
    np.testing.assert_array_equal(deepcross.load(folder / "model").predict(data), model.predict(data))


@pytest.mark.parametrize(
    "settings",
    [
        *map(sized, NETWORKS),
        {"network": "dcn-v2", "rank": 4, "experts": 2, "structure": "stacked"},
        {"counts": False, "numbers": "log", "row_optimizer": "adam", "weight_averaging": False},
        {"hash": ["user"], "hash_buckets": 500, "embedding_dim": "fourth-root"},
        {"share": ["user+ad"], "embedding": "relu"},
        {"max_tracked": 15, "max_values": 10},
    ],
    ids=lambda settings: "-".join(map(str, settings.get("network", "").split() or settings)),
)
def test_every_network_and_option_learns_and_reloads(settings, tmp_path):
    model = quick_train(LOG, **settings)
    assert model.evaluate(TEST).auc > (0.75 if "max_tracked" in settings else LEARNED)
    assert model.predict(TEST[:1]) == pytest.approx(model.predict(TEST)[:1], abs=1e-5)
    assert_reloads(model, TEST, tmp_path)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_the_examples_train(example, tmp_path):
    crossing = "deep-crossing" in example.stem
    log = ads_log(300) if crossing else deepcross.simulate(300, shape="criteo").read_all()
    small = {"label": "click", "residual_units": [8]} if crossing else {"label": "label", "hidden": [16, 8]}
    model = deepcross.train(log, config=example, epochs=6, batch_size=32, precision="float32", progress=False, **small)
    first, *later = (check.train_loss for check in model.summary.history)
    assert min(later) < first
    assert_reloads(model, log, tmp_path)


@pytest.mark.parametrize("network", ["dcn", "fcn"])
def test_softmax(network):
    def three(log):
        return log.assign(click=np.where(log.ad < "a2", "skip", np.where(log.price < 0.5, "buy", "view")))

    model, test = quick_train(three(LOG), **sized(network)), three(TEST)
    probabilities = model.predict(test)
    assert model.classes == ["buy", "skip", "view"]
    np.testing.assert_allclose(probabilities.sum(1), 1)
    assert (np.array(model.classes)[probabilities.argmax(1)] == test.click).mean() > 0.9


def test_bfloat16_learns_like_float32():
    full, half = (quick_train(LOG[:600], holdout=0, precision=precision) for precision in ("float32", "bfloat16"))
    assert half.summary.precision == "bfloat16"
    assert 0 < abs(half.evaluate(TEST).log_loss - full.evaluate(TEST).log_loss) < 0.02


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_a_gpu_trains_a_repeatable_model_that_scores_on_the_cpu(precision, tmp_path):
    log = LOG.assign(tags=LOG.user + "|" + LOG.ad)
    model, again = (quick_train(log, device="cuda", precision=precision) for _ in range(2))
    assert model.evaluate(log).auc > LEARNED
    np.testing.assert_array_equal(model.predict(log), again.predict(log))
    assert_reloads(model, log, tmp_path)


@pytest.mark.parametrize("columns", [["price"], ["user", "ad"], ["ad"]], ids="+".join)
@pytest.mark.parametrize("counts", [False, True])
def test_any_mix_of_columns_trains(columns, counts, tmp_path):
    model = quick_train(LOG[[*columns, "click"]], counts=counts, max_crosses=2 * counts)
    assert model.evaluate(TEST).auc > 0.62
    assert_reloads(model, TEST, tmp_path)


def test_a_vector_alone_trains(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(2000, 128))
    log = pd.DataFrame({"v": list(vectors), "click": vectors[:, :4].sum(1) > 0})
    model = quick_train(log[:1500])
    assert model.evaluate(log[1500:]).auc > 0.9
    assert_reloads(model, log, tmp_path)


def test_columns_may_have_the_names_that_the_caches_use():
    names = {"user": "label", "ad": "fate", "price": "weight"}
    np.testing.assert_array_equal(
        quick_train(LOG.rename(columns=names), epochs=1).predict(TEST.rename(columns=names)),
        quick_train(LOG, epochs=1).predict(TEST),
    )


@pytest.mark.parametrize("numbers", ["auto", "log"])
def test_awkward_numbers_do_no_harm(numbers):
    def awkward(log):
        return log.assign(huge=1e9 * (1 + log.price), endless=log.price.where(log.price < 0.99, np.inf), same=7.5)

    model = quick_train(awkward(LOG).assign(empty=np.nan), numbers=numbers, number=["empty"])
    assert model.evaluate(awkward(TEST).assign(empty=-3)).auc > LEARNED
    assert model.evaluate(awkward(TEST).assign(empty=None, price=None, huge=None, endless=None)).auc > 0.7


@pytest.mark.parametrize("settings", [{"batch_norm": "both"}, {"network": "mlp", "batch_norm": "deep"}, sized("fcn")])
def test_a_last_batch_of_one_row(settings):
    model = quick_train(LOG[:65], batch_size=64, holdout=0, **settings)
    assert np.isfinite(model.predict(TEST[:1])).all()


@pytest.mark.parametrize("rows", [2, 5, 19, 20, 40, 200])
def test_tiny_logs_train_with_the_defaults(rows, tmp_path):
    log = ads_log(rows).assign(click=np.arange(rows) % 2)
    model = deepcross.train(log, label="click", precision="float32", epochs=2, progress=False)
    assert model.summary.rows == rows
    assert np.abs(model.predict(ads_log(50, 1)) - 0.5).max() < 0.5
    assert_reloads(model, log, tmp_path)


def test_the_seed_alone_decides_the_model(tmp_path):
    log = ads_log(600)
    log.to_csv(tmp_path / "log.csv", index=False)
    log.to_parquet(tmp_path / "log.parquet", row_group_size=70)
    sources = [log, tmp_path / "log.csv", tmp_path / "log.parquet", frame_in_blocks(log, 101)]
    settings = {"epochs": 1, "batch_size": 128, "dropout": 0.2, "max_crosses": 2, "crosses": ["user*campaign"]}
    first, *others = (quick_train(data, seed=3, **settings).predict(log) for data in sources)
    for other in others:
        np.testing.assert_array_equal(other, first)
    assert not np.allclose(quick_train(log, seed=4, **settings).predict(log), first)


def frame_in_blocks(frame, rows):
    return pa.Table.from_batches(pa.table(frame).to_batches(rows))


def test_two_lanes_learn_what_one_does():
    scores = []
    for threads in (1, 2):
        with torch_threads(threads):
            model = quick_train(LOG, valid=VALID, batch_size=512, dropout=0, input_dropout=0, calibrate=False)
            scores.append(model.predict(TEST))
    np.testing.assert_allclose(*scores, atol=1e-3)  # Only the order of the sums differs.


def test_a_log_sorted_by_label_trains_like_a_shuffled_one():
    shuffled, ordered = (quick_train(log, valid=VALID, epochs=2) for log in (LOG, LOG.sort_values("click")))
    assert ordered.evaluate(TEST).log_loss == pytest.approx(shuffled.evaluate(TEST).log_loss, abs=0.02)


@pytest.mark.parametrize("averaging", [False, True])
def test_early_stopping_keeps_the_best_weights(averaging):
    def with_noise(log, seed):
        return log.assign(noise=ids("n", np.random.default_rng(seed).integers(200, size=len(log))))

    valid = with_noise(VALID, 1)
    settings = {"epochs": 100, "row_l2": 0, "dropout": 0, "calibrate": False, "weight_averaging": averaging}
    model = quick_train(with_noise(LOG[:500], 0), valid=valid, counts=False, min_count=1, **settings)
    history = model.summary.history
    best = min(history, key=lambda check: check.valid_loss)
    assert model.summary.best_epoch == best.epoch < history[-1].epoch < 100
    assert model.evaluate(valid).log_loss == pytest.approx(model.summary.metrics.log_loss, abs=1e-5)
    assert model.summary.metrics.log_loss == pytest.approx(best.valid_loss, abs=0.01)


def test_without_early_stopping_every_epoch_runs():
    assert quick_train(LOG, early_stopping=False, epochs=4).summary.best_epoch == 4


@pytest.mark.parametrize("scale", [1, 1000])
def test_weights_decide_between_rows_that_disagree(scale):
    log = pd.DataFrame({"ad": list("aabb") * 300, "click": [1, 0] * 600, "w": np.tile([4, 1, 1, 9], 300) * scale})
    model = quick_train(log, weight="w", holdout=0, epochs=6, dropout=0)
    assert model.predict({"ad": ["a", "b"]}) == pytest.approx([0.8, 0.1], abs=0.04)


def test_impressions_count_as_their_expanded_rows():
    rows = toy_log(8000).assign(price=lambda log: log.price.round(1))
    totals = rows.groupby(["user", "ad", "price"], as_index=False).agg(click=("click", "sum"), shown=("click", "size"))
    model = quick_train(totals, impressions="shown", holdout=0, epochs=5)
    summed, expanded = model.evaluate(totals), model.evaluate(rows.assign(shown=1))
    for metric in ("auc", "log_loss", "pr_auc", "calibration", "normalized_entropy", "click_rate"):
        assert getattr(summed, metric) == pytest.approx(getattr(expanded, metric), rel=1e-5)
    assert expanded.auc > LEARNED
    assert expanded.calibration == pytest.approx(1, abs=0.1)


@pytest.fixture(scope="module")
def rare_clicks():
    random = np.random.default_rng(0)
    ad = random.integers(10, size=100_000)
    log = pd.DataFrame({"ad": ids("a", ad), "click": random.random(len(ad)) < sigmoid(-4.85 + (ad - 4.5) / 4)})
    assert log.click.mean() == pytest.approx(0.01, abs=0.001)
    return log, log[log.click | (random.random(len(log)) < 0.1)]


@pytest.mark.parametrize("calibrate", [False, True])
@pytest.mark.parametrize("how", ["negative_rate", "downsample"])
def test_a_tenth_of_the_negatives_gives_the_rates_of_the_whole_log(rare_clicks, how, calibrate):
    whole, sampled = rare_clicks
    data = sampled if how == "negative_rate" else whole
    # Validating on the training rows keeps the sampling noise of a small holdout out of the calibrator.
    model = quick_train(data, valid=data, batch_size=512, early_stopping=False, calibrate=calibrate, **{how: 0.1})
    assert model.evaluate(whole).calibration == pytest.approx(1, abs=0.05)
    assert model.evaluate(sampled, negative_rate=0.1).calibration == pytest.approx(1, abs=0.05)
    assert model.summary.metrics.click_rate == pytest.approx(whole.click.mean(), rel=0.05)


def test_warnings(tmp_path, caplog):
    assert quick_train(LOG, valid=VALID, epochs=1).summary.warnings == []
    for leak in (ids("v", LOG.click), LOG.click * (1 + LOG.price)):
        [warning] = quick_train(LOG.assign(paid=leak), epochs=1).summary.warnings
        assert "--ignore paid" in warning
        assert warning in caplog.text
    LOG.to_csv(tmp_path / "log.csv", index=False)
    [warning] = quick_train(tmp_path / "log.csv", valid=tmp_path / "*.csv", epochs=1).summary.warnings
    assert "also training data" in warning


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (LOG.assign(price=LOG.price * 1e29), {"numbers": "raw"}, "loss is not finite.*--learning-rate"),
        (LOG.assign(price=[*LOG.price[:-1], "free"]), {}, "row 1500, column 'price'"),
        (LOG.assign(click=0), {}, "at least two classes"),
        (LOG.assign(w=LOG.click), {"weight": "w"}, "at least two classes"),
        (LOG[["click"]], {}, "no column to learn from"),
        (LOG, {"valid": VALID[:0]}, "no rows to validate on"),
        (LOG, {"valid": VALID.drop(columns="ad")}, "no column 'ad'"),
        (LOG, {"valid": VALID, "holdout": 0.1}, "leave them out"),
        (LOG, {"network": "dcnv2"}, "Did you mean 'dcn-v2'"),
        (LOG, {"network": "logistic"}, "no setting 'hidden'"),
        (LOG, {"crosses": ["user*user"]}, "different columns"),
        (LOG, {"crosses": ["user*add"]}, "Did you mean 'ad'"),
        (LOG, {"split_by": "price"}, "needs a time column"),
        (LOG, {"device": "gpu"}, "cpu, cuda or cuda:N"),
        (LOG, {"device": "cuda:99"}, "no device cuda:99"),
        (LOG, {"device": "cuda:200"}, "no device cuda:200"),
        (LOG, {"device": "cuda:01"}, "cuda:01"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_gives_its_reason_and_leaves_no_files(data, settings, message, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(InputError, match=message):
        quick_train(data, **settings)
    assert not list(tmp_path.iterdir())


def test_the_process_is_left_as_it_was(tmp_path):
    with torch_threads(2):
        torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1:3]
        quick_train(LOG, epochs=1, batch_size=256, dropout=0.2).save(tmp_path)
        deepcross.load(tmp_path).predict(toy_log(20_000))
        with ThreadPoolExecutor(1) as later:
            assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2
    assert torch.equal(torch.get_rng_state(), torch_state)
    np.testing.assert_equal(np.random.get_state()[1:3], numpy_state)
    assert (torch.tensor(1e-40) * 1).item() > 0  # The lanes flush denormal numbers, and the caller must not.


def test_training_ignores_the_callers_gradient_mode():
    with torch.no_grad():
        model = quick_train(LOG, epochs=1)
    np.testing.assert_array_equal(model.predict(TEST), quick_train(LOG, epochs=1).predict(TEST))


def test_the_columns_order_and_names_do_not_change_the_model():
    log = ads_log(700)
    other = log[log.columns[::-1]].rename(columns={"user": "用户", "query": "Zoekterm", "bid": "A"})
    one, two = (deepcross.train(frame, label="click", epochs=2, progress=False) for frame in (log, other))
    np.testing.assert_array_equal(one.predict(log), two.predict(other))
    assert two.encoder.columns == [name for name in other.columns if name != "click"]
