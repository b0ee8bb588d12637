"""Skipped rows are counted and kept, and what is left behaves as the clean file does."""

import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import quick_train

from deepcross import InputError, compare, inspect
from deepcross.cli import main
from deepcross.config import Reading, resolve
from deepcross.data import delimited
from deepcross.data.numbers import require_numbers
from deepcross.data.source import Source, select
from deepcross.data.survey import surveyed

HEADER = "click,user,bid,day,request"
GOOD = [f"{int(at % 7 < 3)},u{at % 7},{at}.5,2024-03-{at % 28 + 1:02},r{at}" for at in range(400)]
BAD_CELLS = ["1,u1,2.5", "1,u1,2,5,2024-03-01,r", "1,u1,cheap,2024-03-01,r", "1,u1,2.5,2024-02-30,r", HEADER]
BAD_LABELS = [",u1,2.5,2024-03-01,r", *["maybe,u1,2.5,2024-03-01,r"] * 4, "NA,u1,2.5,2024-03-01,r"]
SKIP = {"on_bad_rows": "skip"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2048)


def save(name, bad=(), good=GOOD, seed=0):
    """Returns the bad lines by their row numbers."""
    rng, lines = random.Random(seed), list(good)
    for line in bad:
        lines.insert(rng.randint(0, len(lines)), line)
    Path(name).write_text("\n".join([HEADER, *lines]))
    return {number: line for number, line in enumerate(lines, 2) if line in set(bad)}


def skipped(name="bad-rows.jsonl"):
    rows = map(json.loads, Path(name).read_text(encoding="utf-8").splitlines())
    return {row["row"]: row["content"] for row in rows}


def check_bid(batch):
    return batch.read("bid", lambda cells: require_numbers(cells, batch.spelling.decimal))


def passing(data, check=check_bid, **reading):
    source = Source(data, Reading(**SKIP, **reading), ["bid"])
    return source, list(source.passing(select(iter(source), ["bid"]), check))


@pytest.fixture(scope="module")
def model():
    return quick_train(pd.DataFrame([line.split(",") for line in GOOD], columns=HEADER.split(",")), epochs=1)


def test_the_model_is_that_of_the_clean_file(model, caplog):
    save("clean.csv")
    bad = save("dirty.csv", BAD_CELLS + BAD_LABELS)
    dirty = quick_train("dirty.csv", epochs=1, **SKIP)
    assert dirty.roles == model.roles
    np.testing.assert_allclose(dirty.predict("clean.csv"), model.predict("clean.csv"), rtol=1e-5)
    assert {
        n: row if isinstance(row, str) else ",".join(v or "" for v in row.values()) for n, row in skipped().items()
    } == bad
    assert caplog.text.count("Skipped") == caplog.text.count("Skipped 11 bad rows, written to bad-rows.jsonl") == 1
    with pytest.raises(InputError, match=r"dirty\.csv, row"):
        dirty.predict("dirty.csv")


def test_evaluation_is_that_of_the_clean_file(model):
    save("clean.csv")
    bad = save("dirty.csv", BAD_CELLS + BAD_LABELS)
    dirty, clean = model.evaluate("dirty.csv", **SKIP), model.evaluate("clean.csv")
    assert (dirty.rows, dirty.log_loss) == (400, pytest.approx(clean.log_loss))
    assert skipped().keys() == bad.keys()


def test_each_score_says_which_row_it_is_for(model, capsys):
    model.save("model")
    save("clean.csv")
    bad = save("dirty.csv", BAD_CELLS)
    command = "predict model dirty.csv --on-bad-rows skip --bad-rows left.jsonl --out scores.csv"
    assert main(command.split()) == 0
    scores = pd.read_csv("scores.csv")
    assert list(scores["input_row"]) == [number for number in range(2, 407) if number not in bad]
    np.testing.assert_allclose(scores["probability"], model.predict("clean.csv"), rtol=1e-5)
    assert list(np.flatnonzero(np.isnan(model.predict("dirty.csv", **SKIP))) + 2) == list(bad)
    assert "Skipped 5 bad rows, written to left.jsonl" in capsys.readouterr().err
    assert main(command.replace("dirty.csv", "clean.csv dirty.csv").split()) == 0
    assert pd.read_csv("scores.csv")["input_file"].tolist() == ["clean.csv"] * 400 + ["dirty.csv"] * 400


@pytest.mark.parametrize("seed", range(10))
def test_rows_are_renumbered_and_scores_line_up(seed):
    rng, expected = random.Random(seed), []
    for name in ("a.csv", "b.csv", "c.csv"):
        good = GOOD[: rng.choice([1, 100, 200])]
        bad = save(name, BAD_CELLS[:3] * rng.choice([0, 1, 20]), good, seed)
        bids = (float(line.split(",")[2]) for line in good)
        expected += [np.nan if n in bad else next(bids) for n in range(2, 2 + len(good) + len(bad))]
    source, batches = passing("?.csv")
    for batch in batches:
        assert check_bid(batch)[0] == batch.start + 0.5
    np.testing.assert_array_equal(source.aligned(np.concatenate([*map(check_bid, batches)])), expected)


def test_thousands_of_bad_cells_cost_one_more_check(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1 << 20)
    save("log.csv", [f"1,u,x{at},2024-03-01,r" for at in range(3000)])
    sizes = []
    passing("log.csv", lambda batch: check_bid(sizes.append(len(batch)) or batch))
    assert (sizes, len(skipped())) == ([3400, 400], 3000)


def test_bad_json_and_a_last_line_cut_inside_a_quote():
    Path("log.jsonl").write_text('{"bid": \n{"bid": 1}\n\n{"bid": "x", "tags": ["é"]}\n', encoding="utf-8")
    Path("log.csv").write_text('a,bid\n"x","2"\n"y","3')
    assert [check_bid(batch).tolist() for batch in passing(["log.jsonl", "log.csv"])[1]] == [[1], [2]]
    assert skipped() == {1: '{"bid": ', 4: {"bid": "x", "tags": ["é"]}, 3: '"y","3'}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a;bid\nx;1,234\n", "--decimal"),
        (b"a,bid\nx,1\n\xe9,2\n", "--encoding"),
        (b'a,bid\nx,1\n"y,2\nz,3\nz,4\n', "a quote opens"),
        (b'a,bid\nx,1\nx,"2\nz,3\n"z",4\n', "a quote opens"),
        (b"a,bid\nx,cheap\nx\n", "Every row is bad"),
    ],
)
def test_what_skipping_would_hide_still_stops(content, message):
    Path("log.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        passing("log.csv")
    assert list(Path().iterdir()) == [Path("log.csv")]


def test_no_file_is_ever_replaced():
    save("clean.csv")
    assert passing("clean.csv")[0].rejects.path is None
    bad = save("log.csv", BAD_CELLS[:3])
    names = [passing("log.csv")[0].rejects.path.name for _ in range(2)]
    assert names == ["bad-rows.jsonl", "bad-rows-2.jsonl"]
    assert skipped(names[0]).keys() == skipped(names[1]).keys() == bad.keys()
    with pytest.raises(InputError, match="also the input"):
        passing("log.csv", bad_rows="log.csv")


@pytest.mark.parametrize(
    ("labels", "settings", "kept"),
    [
        (["a", "b", "c"] * 40 + ["", "NA"], {}, "abc"),
        (["0", "1", "2"] * 40, {}, "012"),
        (["a", "b"] * 40 + ["c"], {"positive": "A"}, "ab"),
        (["a", "b", "c", "d"] * 40, {"classes": "a,b,c"}, "abc"),
    ],
)
def test_which_labels_are_bad(labels, settings, kept):
    def read(found):
        return {word for batch in [*found.sample, *found.rest] for word in batch.columns["y"].to_pylist()}

    data = {"y": labels, "x": [at % 5 for at in range(len(labels))]}
    assert surveyed(data, resolve(overrides={"label": "y", **SKIP, **settings}), read) == set(kept)


def test_inspect_shows_the_roles_of_the_clean_file():
    save("clean.csv")
    save("dirty.csv", BAD_CELLS)
    assert inspect("dirty.csv", label="click", **SKIP) == inspect("clean.csv", label="click")


def test_explained_rows_are_counted_as_predict_counts_them(model):
    save("dirty.csv", BAD_CELLS * 4, GOOD[:150])
    with Path("dirty.csv").open("a") as file:
        file.write(f"\n{BAD_CELLS[0]}")
    scores, whole = model.predict("dirty.csv", **SKIP), model.explain("dirty.csv", **SKIP)
    bad = np.isnan(scores)
    np.testing.assert_allclose(whole.probability, scores, rtol=1e-5)
    assert np.isnan(whole.values[:, 0]).tolist() == whole.cells["bid"].is_null().to_pylist() == bad.tolist()
    for row in [*np.flatnonzero(bad)[::5], *np.flatnonzero(~bad)[::30], *np.flatnonzero(~bad)[-1:]]:
        if bad[row]:
            with pytest.raises(InputError, match=f"--row {row} .* was skipped"):
                model.explain("dirty.csv", row=row, **SKIP)
        else:
            assert model.explain("dirty.csv", row=row, **SKIP).row(0)["columns"] == [
                pytest.approx(column, abs=1e-5) for column in whole.row(row)["columns"]
            ]
    with pytest.raises(InputError, match="has 171 rows"):
        model.explain("dirty.csv", row=171, **SKIP)


def test_skipping_scores_each_row_once(model, monkeypatch):
    save("dirty.csv", BAD_CELLS)
    sizes, logits = [], model.scorer.logits
    monkeypatch.setattr(model.scorer, "logits", lambda rows: sizes.append(rows.size) or logits(rows))
    model.predict("dirty.csv", **SKIP)
    assert sum(sizes) == 400


def test_a_comparison_skips_what_only_the_second_model_cannot_read(model):
    save("clean.csv")
    save("dirty.csv", BAD_CELLS[2:4])
    first = quick_train("clean.csv", epochs=1, ignore=["bid", "day"])
    assert compare(first, model, "dirty.csv", **SKIP).rows == 400


def test_the_file_of_bad_rows_is_not_replaced_by_the_scores(model):
    save("dirty.csv", BAD_CELLS)
    with pytest.raises(InputError, match="would replace the bad rows"):
        model.write_predictions("dirty.csv", "left.csv", bad_rows="./left.csv", **SKIP)
