from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import ads_log, batch_of, ids, quick_train, toy_log
from sklearn import metrics

from deepcross import InputError
from deepcross.data.labels import Labels
from deepcross.model import model as module
from deepcross.model import results

ROUNDING = 1e-5
"""A matrix product sums in another order for another number of rows."""


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(module, "_PIECE_ROWS", 64)


def test_no_rows(model, three_classes, rows, tmp_path):
    rows[:0].to_csv(tmp_path / "empty.csv", index=False)
    for nothing in ([], rows[:0], tmp_path / "empty.csv"):
        assert model.predict(nothing).shape == (0,)
        assert model.write_predictions(nothing, tmp_path / "out.csv", keep=["user"], threshold=0.5) == 0
        assert (tmp_path / "out.csv").read_text() == "user,probability,prediction\n"
        with pytest.raises(InputError, match="no rows to evaluate"):
            model.evaluate(nothing)
    assert three_classes.predict([]).shape == (0, 3)


def test_a_score_does_not_depend_on_the_rows_around_it(model, rows):
    rows.loc[:3, "title"] = ["红色 Shoes", "", "x" * 3000, "É"]
    rows.loc[4, ["time", "user", "query", "tags", "bid"]] = None
    whole = model.predict(rows)
    assert np.ptp(whole) > 0.05
    np.testing.assert_allclose(model.predict(rows[::-1])[::-1], whole, atol=ROUNDING)
    alone = [model.predict([row]).item() for row in rows[:12].to_dict("records")]
    np.testing.assert_allclose(alone, whole[:12], atol=ROUNDING)


def test_a_row_of_blanks_scores(model, rows):
    none, empty = (model.predict([dict.fromkeys(rows, blank)]).item() for blank in (None, ""))
    assert 0 < none == empty < 1


def test_columns_are_matched_by_name(model, rows):
    other = rows[rows.columns[::-1]].drop(columns="click").assign(extra="x").rename(columns={"user": "User"})
    np.testing.assert_array_equal(model.predict(other), model.predict(rows))
    with pytest.raises(InputError, match="no column 'campaign'"):
        model.predict(rows.drop(columns="campaign"))
    with pytest.raises(InputError, match="no column 'click'"):
        model.evaluate(other)


@pytest.mark.usefixtures("small_pieces")
def test_several_files_are_scored_in_order(model, rows, tmp_path):
    files = [tmp_path / name for name in ("z.csv", "empty.csv", "m.parquet", "a.csv.gz")]
    rows[:150].to_csv(files[0], index=False)
    rows[:0].to_csv(files[1], index=False)
    rows[150:151].to_parquet(files[2])
    rows[151:][rows.columns[::-1]].to_csv(files[3], index=False)
    np.testing.assert_allclose(model.predict(files), model.predict(rows), atol=ROUNDING)


@pytest.mark.usefixtures("small_pieces")
def test_threads_may_share_a_model(model, rows):
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_allclose(list(pool.map(model.predict, [rows] * 3)), [model.predict(rows)] * 3, atol=ROUNDING)


def test_files_are_read_as_in_training_unless_told_otherwise(tmp_path):
    log = toy_log(300)
    log.to_csv(tmp_path / "bare.csv", index=False, header=False)
    log.iloc[:, ::-1].to_csv(tmp_path / "reversed.csv", index=False, header=False)
    model = quick_train(tmp_path / "bare.csv", columns=list(log), epochs=1)
    np.testing.assert_array_equal(model.predict(tmp_path / "bare.csv"), model.predict(log))
    np.testing.assert_array_equal(model.predict(tmp_path / "reversed.csv", columns=list(log)[::-1]), model.predict(log))
    with pytest.raises(InputError, match="'sep' is not a way of reading"):
        model.predict(log, sep=";")


def assert_like_scikit_learn(found, label, probability, weight=None):
    assert found.rows == len(label)
    for ours, theirs in (
        (found.auc, metrics.roc_auc_score),
        (found.log_loss, metrics.log_loss),
        (found.pr_auc, metrics.average_precision_score),
    ):
        assert ours == pytest.approx(theirs(label, probability, sample_weight=weight), rel=1e-4)
    assert found.calibration == pytest.approx(
        np.average(probability, weights=weight) / np.average(label, weights=weight)
    )


@pytest.mark.usefixtures("small_pieces")
def test_evaluate_equals_scikit_learn(model, rows):
    rows = rows.assign(page=ids("p", np.arange(len(rows)) % 70), side=["left", "right", "left", None] * 100)
    found, scored = model.evaluate(rows, group="page", by="side"), rows.assign(p=model.predict(rows))
    assert_like_scikit_learn(found, scored.click, scored.p)
    assert found.segments.keys() == {"left", "right", "(missing)"}
    for name, part in scored.groupby(scored.side.fillna("(missing)")):
        assert_like_scikit_learn(found.segments[name], part.click, part.p)
    pages = [page for _, page in scored.groupby("page") if page.click.nunique() == 2]
    assert (found.group.groups, found.group.skipped) == (len(pages), 70 - len(pages))
    aucs = [metrics.roc_auc_score(page.click, page.p) for page in pages]
    assert found.group.auc == pytest.approx(np.average(aucs, weights=list(map(len, pages))))
    assert found.group.ndcg == pytest.approx(np.mean([metrics.ndcg_score([page.click], [page.p]) for page in pages]))


@pytest.mark.usefixtures("small_pieces")
def test_the_unknown_rate_is_the_share_of_new_values(model, rows):
    rows.loc[:99, "match_type"], rows.loc[100:120, "match_type"] = "never seen", None
    rates = model.evaluate(rows).unknown_rate
    assert rates["match_type"] == 0.25
    assert rates["user"] == pytest.approx(1 - rows.user.isin(ads_log(1500).user).mean())


def test_evaluate_uses_weights_and_the_negative_rate(caplog):
    log = toy_log(400).assign(w=np.arange(400) % 4)
    model = quick_train(log, weight="w", epochs=1)
    scores = model.predict(log.drop(columns="w"))
    assert_like_scikit_learn(model.evaluate(log), log.click, scores, log.w)
    assert_like_scikit_learn(model.evaluate(log, negative_rate=0.2), log.click, scores, log.w * (5 - 4 * log.click))
    assert_like_scikit_learn(model.evaluate(log.drop(columns="w")), log.click, scores)
    assert "no weight column 'w'" in caplog.text


def test_a_confident_mistake_costs_what_its_probability_says():
    tally, probability = results.Tally(Labels("click", ["0", "1"]), 1.0, None, None), np.array([1 - 1e-9, 1e-9])
    tally.add(batch_of(click=[0, 1]), probability, {})
    assert tally.finish("the rows").log_loss == pytest.approx(metrics.log_loss([0, 1], probability))


def test_rows_of_one_class_have_a_loss_and_a_reason_for_no_auc(model, rows):
    found = model.evaluate(rows.assign(click=0))
    assert (found.auc, "auc" in found.undefined) == (None, True)
    assert found.log_loss == pytest.approx(-np.log1p(-model.predict(rows)).mean(), rel=1e-5)


def test_too_many_segments_are_refused(model, rows, monkeypatch):
    monkeypatch.setattr(results, "MAX_SEGMENTS", 3)
    assert len(model.evaluate(rows, by="match_type").segments) == 3
    with pytest.raises(InputError, match="--by user has over 3 values"):
        model.evaluate(rows, by="user")


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("name", ["scores.csv", "scores.parquet"])
def test_write_predictions(model, rows, name, tmp_path):
    scores = model.predict(rows)
    threshold = float(np.sort(scores)[200])
    assert model.write_predictions(rows, tmp_path / name, keep=["click", "user"], threshold=threshold) == len(rows)
    written = pd.read_csv(tmp_path / name) if name.endswith("csv") else pd.read_parquet(tmp_path / name)
    expected = rows[["click", "user"]].assign(probability=scores, prediction=(scores >= threshold).astype(int))
    pd.testing.assert_frame_equal(written, expected, check_dtype=False)


def test_predictions_go_to_standard_output_by_default(model, rows, capsys):
    model.write_predictions(rows[:2], keep="user")
    header, *lines = capsys.readouterr().out.splitlines()
    assert (header, [line.split(",")[0] for line in lines]) == ("user,probability", list(rows.user[:2]))


def test_several_classes(three_classes, tmp_path):
    log = toy_log(200, 1).assign(click=["buy", "skip", "view", "skip"] * 50)
    probabilities, found = three_classes.predict(log), three_classes.evaluate(log)
    three_classes.write_predictions(log, tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written) == ["probability_buy", "probability_skip", "probability_view", "prediction"]
    np.testing.assert_allclose(written.iloc[:, :3], probabilities)
    assert list(written.prediction) == [three_classes.classes[at] for at in probabilities.argmax(1)]
    assert found.accuracy == pytest.approx(metrics.accuracy_score(log.click, written.prediction))
    assert found.log_loss == pytest.approx(metrics.log_loss(log.click, probabilities), rel=1e-5)
    with pytest.raises(InputError, match="--threshold needs two classes"):
        three_classes.write_predictions(log, threshold=0.5)
    with pytest.raises(InputError, match="two classes"):
        three_classes.evaluate(log, group="user")


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("out.csv", {"threshold": 1.5}, "between 0 and 1"),
        ("out.csv", {"keep": ["probability"]}, "two columns named 'probability'"),
        ("out.csv", {"keep": ["usr"]}, "Did you mean 'user'"),
        ("out.csv", {}, "row 401, column 'time'"),
        ("in.csv", {}, "also the input"),
    ],
)
def test_a_failure_leaves_the_output_as_it_was(model, rows, out, options, message, tmp_path):
    rows.assign(time=[*rows.time[:-1], "soon"]).to_csv(tmp_path / "in.csv", index=False)
    (tmp_path / "out.csv").write_text("earlier scores")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(InputError, match=message):
        model.write_predictions(tmp_path / "in.csv", tmp_path / out, **options)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
