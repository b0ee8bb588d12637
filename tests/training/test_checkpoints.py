import errno
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import ads_log, quick_train, torch_threads, toy_log

from deepcross import InputError
from deepcross.cli import main
from deepcross.training.step import Stepper

FORMATS = Path(__file__).parent / "checkpoints"
RANDOM = {"dropout": 0.2, "batch_norm": "deep", "batch_size": 256, "epochs": 3}


@pytest.fixture(autouse=True)
def interruptible():
    """A shell starts its background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def tensors(folder):
    [file] = Path(folder).glob("*.safetensors")
    return file.read_bytes()


def interrupt_at(monkeypatch, steps, action):
    step = Stepper.step

    def counted(self, *arguments):
        if self.steps + 1 in steps:
            steps.remove(self.steps + 1)
            action()
        return step(self, *arguments)

    monkeypatch.setattr(Stepper, "step", counted)


@pytest.mark.parametrize(
    "settings", [{}, {"row_optimizer": "adam", "clip_norm": 0.1}, {"early_stopping": False, "weight_averaging": False}]
)
def test_a_resumed_run_equals_an_unbroken_one(settings, tmp_path, monkeypatch):
    log, settings = ads_log(1300), RANDOM | settings
    with torch_threads(2):
        whole = quick_train(log, out=tmp_path / "whole", **settings)
        interrupt_at(monkeypatch, [2, 5, 11], lambda: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            quick_train(log, out=tmp_path / "model", **settings)
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                quick_train(log, out=tmp_path / "model", resume=True, **settings)
        resumed = quick_train(log, out=tmp_path / "model", resume=True, **settings)
    assert tensors(tmp_path / "model") == tensors(tmp_path / "whole")
    assert resumed.summary.history == whole.summary.history
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "whole"]


def test_a_run_resumes_with_fewer_threads_and_divides_its_batches_as_before(tmp_path, monkeypatch):
    log = toy_log(1300)
    with torch_threads(2):
        whole = quick_train(log, **RANDOM)
        interrupt_at(monkeypatch, [3], lambda: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            quick_train(log, checkpoint=tmp_path, **RANDOM)
    with torch_threads(1):
        resumed = quick_train(log, checkpoint=tmp_path, resume=True, **RANDOM)
    np.testing.assert_allclose(resumed.predict(log), whole.predict(log), atol=1e-5)


def test_a_full_disk_leaves_the_last_checkpoint_and_the_previous_model(tmp_path, monkeypatch):
    log, out = toy_log(900), tmp_path / "model"
    quick_train(log, out=out, seed=1)
    before = tensors(out)

    def full(_, path):
        Path(path).write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        interrupt_at(patch, [7], lambda: patch.setattr(safetensors.numpy, "save_file", full))
        with pytest.raises(OSError, match=r"No space left.*--resume"):
            quick_train(log, out=out, checkpoint_seconds=0)
    assert tensors(out) == before
    assert (tmp_path / "model.checkpoint" / "model.json").exists()
    resumed = quick_train(log, out=out, resume=True)
    np.testing.assert_array_equal(resumed.predict(log), quick_train(log).predict(log))


@pytest.mark.parametrize(
    ("rows", "settings", "message"), [(900, {"epochs": 4}, "epochs = 3, not 4"), (901, {}, "other data")]
)
def test_a_checkpoint_of_another_run_is_refused(rows, settings, message, tmp_path, monkeypatch):
    interrupt_at(monkeypatch, [3], lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        quick_train(toy_log(900), out=tmp_path / "model")
    with pytest.raises(InputError, match=message):
        quick_train(toy_log(rows), out=tmp_path / "model", resume=True, **settings)


def test_a_folder_of_other_things_is_not_taken_for_checkpoints(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not a deepcross checkpoint"):
        quick_train(toy_log(100), checkpoint=tmp_path)


def test_a_killed_command_resumes_and_its_scratch_is_cleared(tmp_path, capsys):
    toy_log(3000).to_csv(tmp_path / "log.csv", index=False)
    command = ["train", tmp_path / "log.csv", "--label", "click", "--scratch", tmp_path / "scratch", "--epochs", "4"]
    command = [*map(str, command), "--batch-size", "32", "--no-early-stopping", "--out"]
    with subprocess.Popen(
        [sys.executable, "-m", "deepcross", *command, tmp_path / "model", "--checkpoint-seconds", "0"]
    ) as child:
        while not (tmp_path / "model.checkpoint" / "model.json").exists():
            assert child.poll() is None
            time.sleep(0.01)
        child.kill()
    assert list((tmp_path / "scratch").iterdir())
    assert main([*command, str(tmp_path / "model"), "--resume"]) == 0
    assert "resuming at epoch" in capsys.readouterr().err
    assert main([*command, str(tmp_path / "whole")]) == 0
    assert tensors(tmp_path / "model") == tensors(tmp_path / "whole")
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize("stored", sorted(FORMATS.iterdir()), ids=lambda path: path.name)
def test_a_stored_checkpoint_of_each_format_resumes(stored, tmp_path, capsys):
    """It was written at step 5 of this run."""
    shutil.copytree(stored, tmp_path / "checkpoint")
    log = toy_log(300)
    resumed = quick_train(log, checkpoint=tmp_path / "checkpoint", resume=True, progress=True, counts=False)
    assert "resuming at epoch 1.27" in capsys.readouterr().err
    np.testing.assert_allclose(resumed.predict(log), quick_train(log, counts=False).predict(log), atol=1e-4)
