import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import batch_of, encoded, ids, quick_train, toy_log

import deepcross
from deepcross import InputError
from deepcross.config import resolve
from deepcross.data.survey import survey
from deepcross.features.vocabulary import RARE
from deepcross.training import fate
from deepcross.training.holdout import event_time

ROWS = 1000
RANDOM = np.random.default_rng(0)
USER = RANDOM.integers(200, size=ROWS)


def after(start, amounts, unit):
    return pd.Timestamp(start) + pd.to_timedelta(amounts, unit=unit)


TIMES = {
    "shown": after("2024-05-01", np.sort(RANDOM.integers(10 * 86400, size=ROWS)), "s"),
    "day": after("2024-05-01", np.arange(ROWS) // 70, "D"),
    "signup": after("2024-01-01", RANDOM.integers(120 * 86400, size=200)[USER], "s"),
    "birthday": after("1950-01-01", RANDOM.integers(20_000, size=ROWS), "D"),
    "bought": after("2024-06-01", np.where(RANDOM.random(ROWS) < 0.2, np.arange(ROWS), np.nan), "s"),
    "exported": after("2024-07-01", np.zeros(ROWS), "s"),
}


def timed_log(*times):
    return toy_log(ROWS).assign(user=ids("u", USER), **{name: TIMES[name] for name in times})


@pytest.mark.parametrize("order", ["as logged", "reversed", "shuffled"])
@pytest.mark.parametrize(
    ("times", "event"),
    [
        (["shown"], "shown"),
        (["day"], "day"),
        (["signup"], None),
        (["birthday"], None),
        (["bought"], None),
        (["signup", "bought", "shown", "birthday"], "shown"),
    ],
    ids=str,
)
def test_only_the_events_own_time_splits_the_log(times, event, order):
    log = timed_log(*times)
    log = {"as logged": log, "reversed": log[::-1], "shuffled": log.sample(frac=1, random_state=0)}[order]
    found = survey(log, resolve(overrides={"label": "click"}))
    role = event_time(found.sample, found.roles, None)
    assert (role and role.column) == event


def test_the_date_of_the_export_does_not_outrank_the_events_time():
    assert quick_train(timed_log("exported", "shown"), epochs=1).summary.validation.endswith("by 'shown'")


def test_the_latest_rows_are_held_out_with_ties_together():
    log = timed_log("day").sample(frac=1, random_state=0)
    summary = quick_train(log, holdout=0.1, epochs=1).summary
    latest = log[log.day >= "2024-05-14"]
    assert summary.validation == f"the latest {len(latest)} rows by 'day'"
    assert summary.metrics.click_rate == pytest.approx(latest.click.mean())


@pytest.mark.parametrize(
    ("time", "settings", "expected"),
    [
        ("signup", {}, r"(1[6-9]|2[0-3])\d rows at random"),
        ("exported", {}, r"\d+ rows at random"),
        ("shown", {"split_by": "random"}, r"\d+ rows at random"),
        ("signup", {"split_by": "Signup"}, r"the latest \d+ rows by 'signup'"),
        ("shown", {"holdout": 0}, "none"),
    ],
)
def test_how_rows_are_held_out(time, settings, expected):
    summary = quick_train(timed_log(time), **{"epochs": 1, "holdout": 0.2} | settings).summary
    assert re.fullmatch(expected, summary.validation)
    assert summary.rows == ROWS


def test_a_chosen_time_must_be_able_to_split():
    with pytest.raises(InputError, match="Too many rows share a time"):
        quick_train(timed_log("exported"), split_by="exported")


def test_ids_first_seen_in_the_held_out_rows_are_known_afterwards(tmp_path):
    log = timed_log("shown")
    log.loc[ROWS - 60 :, ["ad", "click"]] = [["hit", 1], ["flop", 0]] * 30
    quick_train(log, holdout=0.1, min_count=2).save(tmp_path)
    model, ads = deepcross.load(tmp_path), ["hit", "flop", "unseen"]
    rows = log.loc[[ROWS - 1] * 3].assign(ad=ads)
    hit, flop, unseen = model.predict(rows)
    assert hit > unseen > flop
    assert model.evaluate(log).unknown_rate["ad"] == 0
    at = [block.name for block in model.encoder.inputs("id")].index("ad")
    own_row = encoded(model.encoder, **{name: list(rows[name]) for name in rows}).ids[:, at] > RARE
    assert own_row.tolist() == [True, True, False]


def test_a_rows_draws_are_uniform_independent_and_blind_to_batching():
    batch = batch_of(x=np.zeros(20_000))
    fates = fate.fates(batch, 0)
    np.testing.assert_array_equal(fate.fates(batch.slice(777, 50), 0), fates[777:827])
    assert not {*fate.fates(batch, 1), *fate.fates(replace(batch, file=1), 0)} & {*fates}
    draws = np.stack([(fate.fold(fates) + 0.5) / fate.FOLDS, fate.holdout_draw(fates), fate.sample_draw(fates)])
    for draw in draws:
        np.testing.assert_allclose(np.histogram(draw, fate.FOLDS, (0, 1))[0], len(batch) / fate.FOLDS, rtol=0.1)
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(3), atol=0.03)
