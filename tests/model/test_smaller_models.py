import copy
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ads_log, quick_train

import deepcross
from deepcross import InputError
from deepcross.cli import main
from deepcross.features import index
from deepcross.model.stored import narrowed


@pytest.fixture(scope="module")
def crossed():
    crosses = ["user*campaign", "campaign*match_type*position"]
    return quick_train(ads_log(1500), epochs=1, crosses=crosses, min_count=1, valid=ads_log(200, 9))


def test_shrinking_without_dropping_or_rounding_changes_no_score(crossed, rows):
    np.testing.assert_array_equal(crossed.shrink(min_count=1, tables="float32").predict(rows), crossed.predict(rows))


def test_dropped_values_score_as_unknown_and_the_others_as_before(crossed):
    log, small = ads_log(1500), crossed.shrink(min_count=3, tables="float32")
    before, after = (
        m.encoder.encode(m.score(next(m.map(m.source(log, {}), (), lambda b: [b]))[0])[1]) for m in (crossed, small)
    )
    names = [block.name for block in crossed.encoder.inputs("id")]
    seen = log.groupby("user").user.transform("size").to_numpy()
    old, new = (m.scorer.table.part("user").numpy() for m in (crossed, small))
    old_ids, new_ids = (encoded.ids[:, names.index("user")] for encoded in (before, after))
    np.testing.assert_array_equal(new[new_ids], old[np.where(seen >= 3, old_ids, 1)])
    assert len(new) == 3 + log.user[seen >= 3].nunique() < len(old)
    tables = [table.keys for table in crossed.encoder.counts.tables]
    for keys in [("user",), ("user", "campaign"), ("campaign", "match_type", "position")]:
        rate = 2 * (tables.index(keys) - len(tables)) + 1
        frequent = log.groupby(list(keys)).user.transform("size").to_numpy() >= 3
        np.testing.assert_array_equal(after.floats[:, rate], np.where(frequent, before.floats[:, rate], 0))
        assert 0 < frequent.mean() < 1


@pytest.mark.parametrize(("tables", "tolerance"), [("int8", 3e-3), ("float16", 2e-4)])
def test_rounded_tables_score_nearly_alike_and_survive_saving(crossed, rows, tables, tolerance, tmp_path):
    before, small = crossed.predict(rows), crossed.shrink(min_count=1, tables=tables)
    assert 0 < np.abs(small.predict(rows) - before).max() < tolerance
    small.save(tmp_path)
    for again in (deepcross.load(tmp_path), deepcross.load(tmp_path, mmap=True), copy.deepcopy(small)):
        np.testing.assert_array_equal(again.predict(rows), small.predict(rows))
    np.testing.assert_allclose(small.predict(rows.to_dict("records")), small.predict(rows), atol=1e-5)
    np.testing.assert_array_equal(crossed.predict(rows), before)


def test_int8_is_within_a_step_at_any_scale():
    random = np.random.default_rng(0)
    table = (random.normal(size=(999, 5)) * 10.0 ** random.integers(-9, 9, (999, 1))).astype(np.float32)
    table[:3] = np.array([0, 127.5, 127.49])[:, None]
    stored = narrowed(table, "int8").astype(float)
    error = np.abs(stored[:, :-1] * 2 ** stored[:, -1:] - table).max(1)
    assert (error <= np.abs(table).max(1) / 127).all()


def test_the_command(crossed, tmp_path, capsys):
    model, out = str(tmp_path / "model"), str(tmp_path / "small")
    crossed.save(model)
    assert main(["shrink", model, "--out", out, "--min-count", "3", "--json"]) == 0
    sizes = json.loads(capsys.readouterr().out)
    assert sizes["after"]["bytes"] == sum(f.stat().st_size for f in Path(out).iterdir()) < sizes["before"]["bytes"] / 2
    for options in (["--out", model], ["--out", out, "--tables", "int4"], ["--out", out, "--min-count", "0"]):
        assert main(["shrink", model, *options]) == 2


def test_bfloat16_is_close_to_float32(model, rows, tmp_path):
    model.save(tmp_path)
    rounded = copy.deepcopy(deepcross.load(tmp_path, precision="bfloat16"))
    for data in (rows, rows[:20].to_dict("records")):
        assert 1e-5 < np.abs(rounded.predict(data) - model.predict(data)).max() < 0.02
    with pytest.raises(InputError, match="float32 or bfloat16"):
        deepcross.load(tmp_path, precision="int4")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_mapped_model_reads_its_tables_from_the_file(crossed, three_classes, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "STORED_WHOLE", 10)
    crossed.save(tmp_path)
    mapped = deepcross.load(tmp_path, mmap=True)
    lines = [line for line in Path("/proc/self/maps").read_text().splitlines() if str(tmp_path) in line]
    spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in lines]
    user = next(vocabulary for vocabulary in mapped.encoder.vocabularies() if vocabulary.name == "user")
    cross = mapped.encoder.counts.tables[-1]
    arrays = [*user.search_arrays(), user.rows, cross.sums, cross.index.slots, *mapped.description.optimizer.values()]
    for array in [*arrays, mapped.scorer.table.shelves[0].weight.numpy()]:
        assert any(low <= array.ctypes.data < high for low, high in spans)
    three_classes.save(tmp_path)
    for data in (rows, rows.to_dict("records")):
        np.testing.assert_array_equal(mapped.predict(data), crossed.predict(data))
