"""Roles follow from the values, and flags override them."""

import random

import pyarrow as pa
import pytest

import deepcross
from deepcross.config import resolve
from deepcross.data import survey
from deepcross.data.times import ELAPSED

ROWS = 200
WORDS = ["red", "blue", "cheap", "shoe", "hat", "coat", "best", "small", "wool", "kids"]
HANZI = "红色蓝便宜鞋子帽外套最好小童"

# name: (kind, part of the reason, the cell of row `at`)
COLUMNS = {
    "words": ("category", "10 distinct", lambda rng, at: rng.choice(WORDS)),
    "hex": ("category", "distinct", lambda rng, at: rng.choice(["12345e67", "00000123", "1f89b562", "05db9164"])),
    "postcode": ("category", "leading zeros", lambda rng, at: f"{at % 50:05}"),
    "long id": ("category", "over 15 digits", lambda rng, at: str(10**19 + at % 50)),
    "version": ("category", "distinct", lambda rng, at: f"1.{at % 5 + 1}.{at % 3 + 10}"),
    "flag": ("category", "2 distinct", lambda rng, at: at % 3 == 0),
    "empty": ("category", "empty", lambda rng, at: None),
    "count": ("number", "whole", lambda rng, at: rng.choice([0, 1, 5, -3, None])),
    "price": ("number", "fractions", lambda rng, at: rng.choice([f"${rng.uniform(1, 3000):,.2f}", "NA"])),
    "genres": ("tags", "'|'", lambda rng, at: "|".join(rng.sample(WORDS, at % 4))),
    "history": ("tags", "", lambda rng, at: rng.sample(range(50), at % 5)),
    "query": ("text", "phrases", lambda rng, at: " ".join(rng.sample(WORDS, 3))),
    "chinese": ("text", "phrases", lambda rng, at: "".join(rng.sample(HANZI, 5))),
    "iso": ("time", "dates", lambda rng, at: f"2024-03-{rng.randint(1, 28):02} 10:00:00"),
    "hour": ("time", "YYMMDDhh", lambda rng, at: 24031000 + at % 24),
    "one hour": ("time", "YYMMDDhh", lambda rng, at: 24031000),
    "epoch": ("time", "since 1970", lambda rng, at: 1_700_000_000 + 60 * at),
    "newest first": ("time", "since 1970", lambda rng, at: 1_700_000_000_000 - 60_000 * at),
    "embedding": ("vector", "one length", lambda rng, at: [rng.random() for _ in range(4)]),
    "index": ("ignore", "row index", lambda rng, at: at),
    "request": ("ignore", "request id", lambda rng, at: f"{rng.getrandbits(64):x}"),
}


def make_log():
    rng = random.Random(0)
    columns = {name: [cell(rng, at) for at in range(ROWS)] for name, (*_, cell) in COLUMNS.items()}
    return pa.table({"click": [at % 2 for at in range(ROWS)]} | columns)


LOG = make_log()


def roles(data, **settings):
    return {role.column: role for role in deepcross.inspect(data, label="click", **settings)}


@pytest.fixture(scope="module", params=["a.csv", "a.parquet"])
def inferred(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("roles") / request.param
    deepcross.write(LOG.to_batches(), path)
    return roles(path)


@pytest.mark.parametrize("name", COLUMNS)
def test_inference(inferred, name):
    kind, reason, _ = COLUMNS[name]
    assert inferred[name].kind == kind
    assert reason in inferred[name].reason


def test_details(inferred):
    assert (inferred["count"].repeats, inferred["price"].kind) == (True, "number")
    assert inferred["embedding"].width == 4
    assert [inferred[name].packed for name in ("iso", "hour", "epoch")] == [None, "YYMMDDhh", ELAPSED]


def test_names_play_no_part(inferred):
    names = list(COLUMNS)
    renamed = roles(LOG.rename_columns(["click", *names[1:], names[0]]))
    assert [role.kind for role in renamed.values()] == [role.kind for role in inferred.values()]


def test_given_roles_win():
    given = {"category": "request", "number": "postcode", "tags": "query", "text": "words", "time": "index"}
    found = roles(LOG, **given, vector="history", ignore="COUNT")
    for kind, name in (given | {"vector": "history", "ignore": "count"}).items():
        assert (found[name].kind, found[name].reason) == (kind, "given")
    assert (found["query"].delimiter, found["index"].packed) == (" ", ELAPSED)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"text": "words", "tags": "words"}, "cannot be both tags and text"),
        ({"number": "click"}, "cannot be both label and number"),
        ({"weight": "click"}, "different columns"),
        ({"number": "prize"}, "Did you mean 'price'"),
    ],
)
def test_roles_that_cannot_be(settings, message):
    with pytest.raises(deepcross.InputError, match=message):
        roles(LOG, **settings)


def test_unnamed_and_nested_columns_are_left_out():
    found = roles([{"": 1, "click": 1, "nested": {"a": 1}}])
    assert [role.kind for role in found.values()] == ["ignore", "label", "ignore"]


@pytest.mark.parametrize("block", [400, 500, 3000])
def test_the_sample_loses_no_rows(monkeypatch, block):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 1000)
    table = pa.table({"click": [1] * 3000, "x": range(3000)})
    found = survey.survey(pa.Table.from_batches(table.to_batches(block)), resolve(None, {"label": "click"}))
    assert sum(map(len, found.sample)) == 1000
    batches = [*found.take_sample(), *found.rest]
    assert [x for batch in batches for x in batch.columns["x"].to_pylist()] == list(range(3000))
    assert all(batch.start == batch.columns["x"][0].as_py() for batch in batches)
