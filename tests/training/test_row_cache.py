import numpy as np
import pyarrow as pa
import pytest

from deepcross.data.labels import Outcomes
from deepcross.features.rows import Rows
from deepcross.training import cache, spool
from deepcross.training.cache import Examples, RowCache
from deepcross.training.fate import FOLDS, fold
from deepcross.training.spool import Block, Selection, Spool, join


def numbered(rows, step):
    """Examples in which every array holds the row's number."""
    for start in range(0, rows, step):
        numbers = np.arange(start, min(start + step, rows), dtype=np.int32)
        floats, offsets = numbers.astype(np.float32), np.append(0, (numbers % 3).cumsum()).astype(np.int32)
        encoded = Rows(numbers[:, None], offsets[:, None], numbers.repeat(numbers % 3), *[floats[:, None]] * 2)
        yield Examples(encoded, floats, floats)


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    monkeypatch.setattr(cache, "_BUFFER_BYTES", 1)
    monkeypatch.setattr(spool, "_BLOCK_BYTES", 2000)


@pytest.mark.parametrize("rows", [1, 256, 257, 40_000])
def test_an_epoch_gives_each_row_once_and_whole(rows, tmp_path):
    stored = RowCache.write(tmp_path / "rows", numbered(rows, 1000))
    buffers = list(stored.buffers(np.random.default_rng(0), 100))
    assert all(buffer.rows.size % 100 == 0 for buffer in buffers[:-1])
    np.testing.assert_array_equal(np.sort(np.concatenate([buffer.label for buffer in buffers])), np.arange(rows))
    np.testing.assert_array_equal(np.concatenate([buffer.label for buffer in stored.buffers()]), np.arange(rows))
    for encoded, label, weight in buffers:
        for column in (encoded.ids[:, 0], encoded.positions[:, 0], encoded.floats[:, 0], weight):
            np.testing.assert_array_equal(column, label)
        np.testing.assert_array_equal(encoded.bag_ids, label.repeat(label.astype(int) % 3))


def test_the_shuffle_mixes_the_whole_log_however_the_rows_arrived(tmp_path):
    one, other = (
        [
            buffer.label
            for buffer in RowCache.write(tmp_path / "rows", numbered(40_000, step)).buffers(np.random.default_rng(0))
        ]
        for step in (999, 40_000)
    )
    assert len(one) > 1
    np.testing.assert_array_equal(np.concatenate(one), np.concatenate(other))
    assert np.abs(np.concatenate(one).reshape(-1, 500).mean(1) / 40_000 - 0.5).max() < 0.15


@pytest.mark.parametrize("multiple", [100, 20_000])
@pytest.mark.parametrize("skip", [0, 20_000, 60_000])
def test_an_epoch_can_start_anywhere(skip, multiple, tmp_path):
    stored = RowCache.write(tmp_path / "rows", numbered(70_001, 9999))
    whole, rest = ([b.label for b in stored.buffers(np.random.default_rng(0), multiple, s)] for s in (0, skip))
    np.testing.assert_array_equal(np.concatenate(whole)[skip:], np.concatenate(rest))


def test_the_spool_gives_back_the_rows_and_columns_asked_for(tmp_path):
    numbers = np.arange(1000.0)
    fates = np.random.default_rng(0).integers(-(2**63), 2**63, 1000)
    whole = Block(pa.record_batch({"label": -numbers, "b": numbers}), Outcomes(*[numbers] * 3), fates, numbers, fates)
    blocks = (whole.take(rows) for rows in np.split(np.arange(1000), [1, 400]))
    even = Selection(Spool(tmp_path / "spool").write(blocks)).where(lambda block: block.seconds % 2 == 0)
    assert even.size() == 500
    for at in range(FOLDS):
        found, expected = join(even.blocks(["label"], [at])), numbers[(fold(fates) == at) & (numbers % 2 == 0)]
        assert found.parsed.to_pydict() == {"label": (-expected).tolist()}
        np.testing.assert_array_equal(found.outcomes.label, expected)
