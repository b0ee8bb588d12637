"""A column whose kind shows only after the sample gets the role that it would get in the sample."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from deepcross import InputError, write
from deepcross.config import resolve
from deepcross.data import delimited, json_lines, survey
from deepcross.data.cells import joined

EARLY, LATE = 3000, 2500
RANDOM = np.random.default_rng(0)
WHOLE = [str(value) for value in RANDOM.integers(10**7, size=EARLY)]
PRICES = [f"{value:.4f}" for value in RANDOM.random(LATE)]
WORDS = [f"w{at % 90}" for at in range(EARLY)]


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 1000)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 8192)
    monkeypatch.setattr(json_lines, "BLOCK_BYTES", 16384)


def table(cells):
    return pa.table({"click": np.arange(len(cells)) % 2, "x": pa.array(cells, pa.string())})


def learn(data, may_repeat=True, **settings):
    """The roles, the cells of each column, and the number of passes."""
    passes = []

    def read(found):
        passes.append(found)
        batches = [*found.take_sample(), *found.rest]
        cells = {name: [v for b in batches for v in joined(b.columns[name]).to_pylist()] for name in batches[0].columns}
        return {role.column: role for role in found.roles}, cells, len(passes)

    return survey.surveyed(data, resolve(overrides={"label": "click", **settings}), read, may_repeat)


CHANGES = {
    "empty, then prices": ([None] * EARLY + PRICES, "number"),
    "empty, then a few prices": ([None] * EARLY + (PRICES[:1] + [None] * 60) * 30, "number"),
    "NA, then prices": (["NA"] * EARLY + PRICES, "number"),
    "empty, then times": ([None] * EARLY + [f"2024-03-{at % 28 + 1:02}" for at in range(LATE)], "time"),
    "empty, then text": ([None] * EARLY + [f"red {word} shoes" for word in WORDS], "text"),
    "empty, then vectors": ([None] * EARLY + [f"{price} 0.5 0.1" for price in PRICES], "vector"),
    "zero, then ids": (["0"] * EARLY + WORDS, "category"),
    "numbers, then ids": (WHOLE + WORDS, "category"),
    "numbers, then some ids": (WHOLE + [WORDS[at] if at % 3 else WHOLE[at] for at in range(LATE)], "category"),
    "numbers, then long ids": (WHOLE + [f"{10**19 + at % 90}" for at in range(LATE)], "category"),
    "numbers, then codes": (WHOLE + [f"{at % 90:05}" for at in range(LATE)], "category"),
    "one tag, then several": (WORDS + [f"{word}|w1" for word in WORDS], "tags"),
}


@pytest.mark.parametrize(("cells", "kind"), CHANGES.values(), ids=CHANGES)
def test_reading_starts_again_or_names_the_flag(tmp_path, cells, kind):
    write(table(cells).to_batches(), tmp_path / "log.csv")
    roles, read, passes = learn(tmp_path / "log.csv")
    assert (roles["x"].kind, read["x"], passes) == (kind, cells, 2)
    with pytest.raises(InputError, match=f"row 300[23], column 'x'.* --{kind} x"):
        learn(tmp_path / "log.csv", may_repeat=False)
    with pytest.raises(InputError, match=f"--{kind} x"):
        learn(table(cells).to_reader())


SAME = {
    "empty, then ids": [None] * EARLY + WORDS,
    "always empty": [None] * EARLY,
    "a flag": ["0", "1"] * EARLY,
    "whole, then fractions": WHOLE + PRICES,
    "whole, then gaps": WHOLE + ["NA"] * LATE,
    "a few slips": WHOLE + (["oops", *WHOLE[:50]]) * 50,
}


@pytest.mark.parametrize("cells", SAME.values(), ids=SAME)
def test_a_role_that_still_fits_is_read_once(tmp_path, cells):
    write(table(cells).to_batches(), tmp_path / "log.csv")
    assert learn(tmp_path / "log.csv")[2] == 1


def test_a_constant_that_turns_into_ids_is_a_category_too(caplog):
    log = table(["0"] * EARLY + [str(at % 90) for at in range(LATE)])
    assert not learn(log, may_repeat=False)[0]["x"].repeats
    assert "--category" in caplog.text
    assert learn(log)[0]["x"].repeats


def test_a_given_role_stays_but_learns_its_delimiter():
    assert learn(table(CHANGES["numbers, then ids"][0]), number="x")[0]["x"].kind == "number"
    assert learn(table([None] * EARLY + ["a,b"] * LATE), tags="x")[0]["x"].delimiter == ","


def test_all_late_keys_of_json_are_found_in_one_more_pass(tmp_path):
    early, prices, words = [{"u": word} for word in WORDS], [{"x": float(p)} for p in PRICES], [{"z": w} for w in WORDS]
    lines = [json.dumps({"click": at % 2} | row) for at, row in enumerate(early + prices + words)]
    (tmp_path / "log.jsonl").write_text("\n".join(lines))
    roles, read, passes = learn(tmp_path / "log.jsonl")
    assert (roles["x"].kind, roles["z"].kind, passes) == ("number", "category", 2)
    assert read["z"] == [None] * (EARLY + LATE) + WORDS
    with pytest.raises(InputError, match=r"line 3001, column 'x'.* --number x"):
        learn(tmp_path / "log.jsonl", may_repeat=False)
    assert learn(tmp_path / "log.jsonl", may_repeat=False, number="x", ignore="z")[1]["x"] == read["x"]


def test_parts_may_differ_in_order_and_type(tmp_path):
    ids = np.arange(600) % 9
    parts = [
        {"click": ids % 2, "x": ids},
        {"X": pa.array(ids.astype(str)).dictionary_encode(), "click": (ids % 2).astype(str)},
        {"x": ids.astype(np.float32), "click": ids % 2.0},
        {"click": ids % 2, "x": pa.nulls(600)},
    ]
    for at, part in enumerate(parts):
        pq.write_table(pa.table(part), tmp_path / f"{at}.parquet")
    assert learn(tmp_path)[1]["x"] == ids.astype(str).tolist() * 3 + [None] * 600
