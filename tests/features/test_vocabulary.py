from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from helpers import batch_of, encoded, fitted, ids

from deepcross import InputError
from deepcross.data.cells import id_spans
from deepcross.data.roles import Role
from deepcross.features import vocabulary as module
from deepcross.features.index import ABSENT, KeyIndex, pruning_threshold
from deepcross.features.vocabulary import MISSING, RARE, UNKNOWN, Vocabulary


def spans(values):
    return id_spans(pa.array(values, pa.string()))


def learned(values, vocabulary=None):
    vocabulary = vocabulary or Vocabulary("id", 10_000)
    vocabulary.tally(vocabulary.add(spans(values)))
    return vocabulary


def rows_of(vocabulary, values):
    return vocabulary.rows[vocabulary.find(spans(values))].tolist()


def test_the_kernels_run_with_bounds_checks():
    with pytest.raises(IndexError):
        module.fingerprints(spans(["a"]).data[:1], np.array([0]), np.array([5]))


@pytest.mark.parametrize("seed", range(3))
def test_key_index_numbers_keys_like_a_dict(seed):
    random, index, known = np.random.default_rng(seed), KeyIndex(), {}
    pool = np.concatenate([random.integers(2**63, size=900), np.arange(300) << 32, [-1, -(2**40)]])
    for size in (0, 1, 5, 700, 30, 2000):
        keys = random.choice(pool, size)
        assert index.find(keys).tolist() == [known.get(key, ABSENT) for key in keys]
        assert index.add(keys).tolist() == [known.setdefault(key, len(known)) if key >= 0 else ABSENT for key in keys]
    assert index.keys.tolist() == list(known)
    assert KeyIndex(index.keys).find(pool).tolist() == [known.get(key, ABSENT) for key in pool]


@pytest.mark.parametrize(("keep", "threshold"), [(0, 5), (1, 3), (2, 3), (3, 1), (4, 0), (9, 0)])
def test_pruning_threshold(keep, threshold):
    assert pruning_threshold(np.array([3, 1, 5, 3]), keep) == threshold


@pytest.mark.parametrize("colliding", [False, True])
def test_vocabulary_numbers_texts_like_a_dict(colliding, monkeypatch):
    if colliding:
        real = module.fingerprints

        def one_hash_for_long_texts(data, starts, ends):
            return np.where(ends - starts > 8, -1, real(data, starts, ends))

        monkeypatch.setattr(module, "fingerprints", one_hash_for_long_texts)
    random = np.random.default_rng(0)
    pool = ["".join(random.choice(list("abé鞋"), size)) for size in random.integers(0, 12, 400)]
    pool += ["x" * size for size in (7, 8, 9, 16, 17, 5000)] + ["x" * 4999 + "y"]
    vocabulary, known = Vocabulary("id", 10_000), {"": 0}
    for size in (0, 3, 200, 3000):
        values = [pool[at] for at in random.integers(len(pool), size=size)]
        assert vocabulary.find(spans(values)).tolist() == [known.get(value, ABSENT) for value in values]
        assert vocabulary.add(spans(values)).tolist() == [known.setdefault(value, len(known)) for value in values]
    assert vocabulary.values().to_pylist() == list(known)
    vocabulary.tally(np.zeros(0, np.int32))
    vocabulary.assign_rows(1, 10)
    assert Vocabulary.restore(**vocabulary.state()).find(spans(pool)).tolist() == [known.get(v, ABSENT) for v in pool]


@pytest.mark.parametrize("limit", [1, 60])
def test_pruning_keeps_frequent_values_and_never_confuses_two(limit):
    values = ids("a-long-identifier-", np.random.default_rng(0).zipf(1.3, 6000))
    vocabulary, provisional = Vocabulary("id", limit), []
    for start in range(0, len(values), 200):
        provisional.append(vocabulary.add(spans(values[start : start + 200])))
        assert len(vocabulary) <= limit + 1
    codes, kept = vocabulary.settle(np.concatenate(provisional)), vocabulary.values().to_pylist()
    assert all(code == ABSENT or kept[code] == value for code, value in zip(codes, values, strict=True))
    assert vocabulary.floor > 1
    settled = Counter(kept[code] for code in codes if code != ABSENT)
    assert all(count - settled[value] < vocabulary.floor for value, count in Counter(values).items())
    assert limit == 1 or settled[values[0][:18] + "1"] == values.count(values[0][:18] + "1")


def test_missing_rare_and_unknown_values_have_their_own_rows():
    vocabulary = learned(["often"] * 3 + ["twice"] * 2 + ["once", "", None])
    vocabulary.assign_rows(3, 100)
    assert len({MISSING, RARE, UNKNOWN, 3}) == vocabulary.table_rows == 4
    found = rows_of(vocabulary, ["often", "twice", "once", "never", "", " ", None])
    assert found == [3, RARE, UNKNOWN, UNKNOWN, MISSING, MISSING, MISSING]
    assert vocabulary.frequencies()[[MISSING, UNKNOWN, RARE, 3]].tolist() == [2, 1, 2, 3]


def test_rows_are_only_appended():
    vocabulary = learned(list("aabbbc"))
    vocabulary.assign_rows(2, 100)
    before = rows_of(vocabulary, list("ab"))
    learned(list("aaaacddddddddd"), vocabulary).assign_rows(2, 100)
    assert rows_of(vocabulary, list("ab")) == before
    assert sorted(rows_of(vocabulary, list("abcd"))) == [3, 4, 5, 6]


@pytest.mark.parametrize(("merit", "chosen"), [(None, "ab"), ([0, 0, 1, 1, 5], "bd")])
def test_the_cap_goes_by_merit_and_then_by_frequency(merit, chosen):
    vocabulary = learned(list("aaaaabbbbcccdd"))
    vocabulary.assign_rows(2, 2, merit and np.array(merit, float))
    assert [row != RARE for row in rows_of(vocabulary, list("abcd"))] == [value in chosen for value in "abcd"]
    assert vocabulary.own_rows == 2


@pytest.mark.parametrize("name", ["offsets", "rows", "counts"])
def test_restoring_refuses_arrays_that_do_not_fit(name):
    vocabulary = learned(list("aabbc"))
    vocabulary.assign_rows(1, 10)
    state = vocabulary.state()
    with pytest.raises(ValueError, match="'id'"):
        Vocabulary.restore(**state | {name: state[name][:-1]})


def test_ids_are_text():
    values = ["16777216", "16777217", "1" * 20, "1" * 19 + "2", "001", "1", "12345e67", "123450e66", "NA", "null", "7"]
    encoder = fitted([Role("id", "category", "")], {"id": values})
    rows = encoded(encoder, id=values).ids[:, 0]
    assert len({*rows, MISSING, UNKNOWN}) == len(values) + 2
    for seven in ([7], [7.0], [" 7 "], ["7.0"], pa.array(["7"]).dictionary_encode()):
        assert encoded(encoder, id=seven).ids.item() == rows[-1]


def test_hashing_spreads_values_evenly_and_keeps_no_text():
    values = ids("user-number-", range(4000))
    encoder = fitted([Role("id", "category", "")], {"id": values}, hash=("id",), hash_buckets=16)
    [vocabulary] = encoder.vocabularies()
    assert vocabulary.values().to_pylist() == [""]
    assert vocabulary.own_rows == 16
    assert np.abs(vocabulary.counts[1:] - 250).max() < 4 * 250**0.5
    new, again, blank = encoded(encoder, id=["new", "new", None]).ids[:, 0]
    assert new == again > RARE
    assert blank == MISSING


def test_columns_that_share_a_table_share_rows_and_frequencies():
    roles = [Role("item", "category", ""), Role("last", "category", ""), Role("seen", "tags", "")]
    columns = {"item": ["a", "b"], "last": ["b", "c"], "seen": ["c|d", ""]}
    encoder = fitted(roles, columns, min_count=2, share=("item+last+seen",), counts=False)
    assert len(encoder.vocabularies()) == 1
    rows = encoded(encoder, item=list("abc"), last=list("abc"), seen=list("abc"))
    assert rows.ids[:, 0].tolist() == rows.ids[:, 1].tolist() == rows.bag_ids.tolist() == [UNKNOWN, 3, 4]
    assert encoder.unknown(encoder.parse(batch_of(item=["z"], last=["a"], seen=["a|y|z"]))) == {
        "item": (1, 1),
        "last": (0, 1),
        "seen": (2, 3),
    }


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"share": ("a",)}, "Cannot share"),
        ({"share": ("a+words",)}, "Cannot share"),
        ({"share": ("a+b",), "hash": ("a",)}, "Cannot share"),
        ({"share": ("a+c",)}, "no column 'c'"),
        ({"hash": ("words",)}, "'words' is text"),
    ],
)
def test_tables_that_cannot_be_shared_or_hashed(settings, message):
    roles = [Role("a", "category", ""), Role("b", "category", ""), Role("words", "text", "")]
    with pytest.raises(InputError, match=message):
        fitted(roles, {"a": ["x"], "b": ["x"], "words": ["x"]}, **settings)
