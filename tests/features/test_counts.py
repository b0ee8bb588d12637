import numpy as np
import pandas as pd
import pytest
from helpers import sigmoid

from deepcross.config import Features
from deepcross.data.roles import Role
from deepcross.features.counts import _RATE_SCALE, Counts, Observed, class_mass, pair_keys
from deepcross.features.encoder import Encoder
from deepcross.features.search import search_crosses

FLOORS = dict.fromkeys("abc", 1)


def observed(frame, classes=2):
    label, weight = (frame[name].to_numpy(np.float32) for name in ("label", "weight"))
    codes = {name: frame[name].to_numpy(np.int32) for name in frame if name not in ("label", "weight")}
    return Observed(codes, class_mass(label, weight, classes))


def counted(frame, crosses, classes=2, memory_mb=100.0):
    counts = Counts.empty(crosses, FLOORS, [1 / classes] * classes)
    blocks = [observed(frame[start : start + 300], classes) for start in range(0, len(frame), 300)]
    counts.build(lambda: blocks, len(frame), memory_mb, map)
    return counts


def features(counts, frame):
    out = np.empty((len(counts.tables) * counts.width, len(frame)), np.float32)
    counts.encode({key: frame[key].to_numpy(np.int32) for key in counts.keys}, out)
    return out.T


def over_unseen(counts, frame):
    """The features less those of a value that was never seen."""
    return features(counts, frame) - features(counts, pd.DataFrame(-1, [0], counts.keys))


def random_rows(rows, classes=2, seed=0):
    random = np.random.default_rng(seed)
    codes = {name: random.integers(size, size=rows) for name, size in zip("abc", (40, 7, 3), strict=True)}
    return pd.DataFrame(codes | {"label": random.integers(classes, size=rows), "weight": random.random(rows) * 3})


@pytest.mark.parametrize(("classes", "shares"), [(2, False), (2, True), (4, False)])
def test_sums_equal_a_group_by(classes, shares):
    frame = random_rows(1000, classes)
    if shares:  # Rows of impressions and clicks.
        frame["label"] = np.random.default_rng(1).integers(6, size=len(frame)) / 5
    in_class = np.stack([1 - frame.label, frame.label], 1) if classes == 2 else np.eye(classes)[frame.label]
    mass = pd.DataFrame(np.column_stack([np.ones(len(frame)), in_class * frame.weight.to_numpy()[:, None]]))
    counts = counted(frame, [("a",), ("b", "a", "c"), ("a", "c")], classes)
    assert {table.keys for table in counts.tables} == {("a",), ("b", "a"), ("b", "a", "c"), ("a", "c")}
    for table, entries in zip(counts.tables, counts.locate(observed(frame, classes).codes), strict=True):
        expected = mass.groupby([frame[key] for key in table.keys]).transform("sum")
        np.testing.assert_allclose(table.sums[entries], expected, rtol=1e-5)


def test_pair_keys_are_exact_and_keep_absence():
    values = np.array([-1, 0, 1, 2**16, 2**31 - 1], np.int32)
    left, right = np.repeat(values, 5), np.tile(values, 5)
    keys = pair_keys(left, right)
    assert ((keys < 0) == ((left < 0) | (right < 0))).all()
    assert len(set(keys[keys >= 0])) == 16


def test_rates_move_from_the_prior_to_the_observed_odds():
    sizes = [4, 40, 40_000, 40]
    labels = np.concatenate([np.tile([1, 1, 1, 0], sum(sizes[:3]) // 4), np.tile([0, 1], 20)])
    counts = counted(pd.DataFrame({"a": np.repeat(range(4), sizes), "label": labels, "weight": 1}), [("a",)])
    shown, rate = features(counts, pd.DataFrame({"a": [0, 1, 2, 3, 99, -1]})).T
    assert shown[4] < shown[0] < shown[1] == shown[3] < shown[2]
    assert 0 < rate[0] < rate[1] < rate[2] == pytest.approx(_RATE_SCALE * np.log(3), abs=0.008)
    assert rate[3] == pytest.approx(0, abs=1e-6)
    assert (shown[4], rate[4]) == (shown[5], rate[5])


@pytest.mark.parametrize("classes", [2, 3])
def test_taking_rows_out_equals_never_counting_them(classes):
    frame, crosses = random_rows(900, classes), [("a",), ("a", "b", "c")]
    whole, rest = counted(frame, crosses, classes), counted(frame[200:], crosses, classes)
    before, rest.reference_rows = features(whole, frame), whole.reference_rows
    with whole.without([observed(frame[:200], classes)], map):
        np.testing.assert_allclose(over_unseen(whole, frame), over_unseen(rest, frame), atol=1e-5)
    np.testing.assert_array_equal(features(whole, frame), before)


def test_the_memory_cap_treats_training_and_scoring_rows_alike():
    random = np.random.default_rng(0)
    codes = {name: random.zipf(1.5, 24_000) % 1000 for name in "abc"}
    frame = pd.DataFrame(codes | {"label": random.integers(2, size=24_000), "weight": 1})
    train, test, memory_mb = frame[:20_000], frame[20_000:], 0.03
    counts = counted(train, [("a", "b", "c")], memory_mb=memory_mb)
    assert sum(table.sums.nbytes + table.index.keys.nbytes for table in counts.tables) <= memory_mb * 1e6
    for table, entries in zip(counts.tables, counts.locate(observed(train).codes), strict=True):
        true = train.groupby(list(table.keys)).label.transform("size").to_numpy()
        assert table.floor > 1
        assert (true[entries < 0] < table.floor).all()
        np.testing.assert_array_equal(table.sums[entries[entries >= 0], 0], true[entries >= 0])

    # What a row sees with its fold taken out must not depend on whether that fold helped to choose the entries.
    for rows in (train[:2000], test):
        with counts.without([observed(train[:2000])], map):
            seen = over_unseen(counts, rows)[:, :: counts.width] != 0
        for at, table in enumerate(counts.tables):
            sizes = train[2000:].groupby(list(table.keys)).size().rename("size")
            np.testing.assert_array_equal(seen[:, at], rows.join(sizes, on=list(table.keys))["size"] >= table.floor)


def search(strength, seed, classes=2, limit=5):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({name: random.integers(8, size=5000) for name in "abcde"})
    xor = (frame.b + frame.d) % 2
    hit = random.random(len(frame)) < sigmoid(strength * (2 * xor - 1))
    frame = frame.assign(label=hit * random.integers(1, classes, size=len(frame)), weight=1)
    prior = (np.bincount(frame.label) / len(frame)).tolist()
    rows = observed(frame[:4000], classes), observed(frame[4000:], classes)
    keys = Encoder.for_roles([Role(name, "category", "") for name in "abcde"], Features()).countable()
    return search_crosses(*rows, keys, [(name,) for name in "abcde"], prior, limit, map)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_search_finds_a_pair_with_no_effect_apart(classes):
    assert set(search(1.5, 0, classes)[0]) == {"b", "d"}
    assert search(1.5, 0, classes, limit=0) == []


def test_the_search_finds_next_to_nothing_in_noise():
    assert sum(bool(search(0, seed)) for seed in range(8)) <= 1  # Its test has a small chance of a false alarm.
