import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ads_log, quick_train, toy_log

from deepcross import InputError
from deepcross.files import scratch_folder
from deepcross.training.job import Job


@pytest.fixture
def reads(monkeypatch):
    calls, run = [], Job.run
    monkeypatch.setattr(Job, "run", lambda *arguments: calls.append(1) or run(*arguments))
    return calls


def test_a_cache_gives_the_same_model_without_reading_again(tmp_path, reads):
    log, cache = ads_log(900), tmp_path / "cache"
    quick_train(log, cache=cache, crosses=["user*campaign"])
    again = quick_train(log, cache=cache, crosses=["user*campaign"], network="mlp", epochs=2)
    assert len(reads) == 1
    fresh = quick_train(log, crosses=["user*campaign"], network="mlp", epochs=2)
    np.testing.assert_array_equal(again.predict(log), fresh.predict(log))


def test_other_rows_other_features_or_damage_miss_the_cache(tmp_path, reads):
    file, cache = tmp_path / "log.csv", tmp_path / "cache"
    toy_log(300).to_csv(file, index=False)
    quick_train(file, cache=cache)
    [stored] = cache.glob("*/train.arrow")
    stored.write_bytes(stored.read_bytes()[:2000] + bytes(400) + stored.read_bytes()[2400:])
    quick_train(file, cache=cache)
    quick_train(file, cache=cache)
    assert len(reads) == 2
    quick_train(file, cache=cache, min_count=3)
    quick_train(file, cache=cache, seed=1)
    quick_train(file, cache=cache, valid=toy_log(100))
    quick_train(file, cache=cache, valid=toy_log(100, seed=1))
    toy_log(300, seed=1).to_csv(file, index=False)
    quick_train(file, cache=cache)
    assert len(reads) == 7


@pytest.mark.parametrize("option", ["cache", "scratch"])
def test_too_little_disk_is_refused_and_nothing_is_left(option, tmp_path, monkeypatch):
    toy_log(3000).to_csv(tmp_path / "log.csv", index=False)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match="MB free"):
        quick_train(tmp_path / "log.csv", **{option: tmp_path / "rows"})
    assert not list((tmp_path / "rows").iterdir())


def test_a_live_run_keeps_its_scratch_folder(tmp_path):
    with scratch_folder(tmp_path) as first, scratch_folder(tmp_path) as second:
        assert sorted(tmp_path.iterdir()) == sorted([first, second])


@pytest.mark.parametrize("option", ["checkpoint", "cache", "scratch", "tensorboard"])
@pytest.mark.parametrize("place", ["model", "model/inner", "s3://bucket/key"])
def test_other_folders_are_local_and_outside_the_model(option, place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"outside it|URI"):
        quick_train(toy_log(100), out="model", **{option: place})
    assert not list(tmp_path.iterdir())
