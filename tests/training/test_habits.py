"""Callbacks, TensorBoard and a user's own network."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import quick_train, torch_threads, toy_log
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import deepcross
from deepcross import InputError
from deepcross.nn import NETWORKS


def test_callbacks_see_each_check_and_can_stop_the_run():
    seen = []
    model = quick_train(toy_log(600), epochs=9, callback=[seen.append, lambda check: check.epoch >= 2])
    assert seen == model.summary.history
    assert seen[-1].epoch == 2


def test_tensorboard_reads_the_losses(tmp_path):
    history = quick_train(toy_log(600), tensorboard=tmp_path).summary.history
    events = EventAccumulator(str(tmp_path)).Reload().Scalars("loss/validation")
    assert [(e.step, e.value) for e in events] == [(1000 * c.epoch, pytest.approx(c.valid_loss)) for c in history]


class Odd(nn.Module):
    """Has torch's own dropout, a parameter that is frozen and one that is unused, and gives a flat output."""

    def __init__(self, width, outputs, hidden=(4,)):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, hidden[0]), nn.Dropout(0.3), nn.Linear(hidden[0], 1))
        self.frozen, self.unused = nn.Parameter(torch.ones(1), requires_grad=False), nn.Parameter(torch.ones(3))

    def forward(self, x0):
        return self.layers(x0)[:, 0] * self.frozen


def test_a_module_of_ones_own_trains_reproducibly_and_loads_once_registered(tmp_path):
    log = toy_log(2000)
    with torch_threads(2):
        model, again = (
            quick_train(log, network=Odd, batch_size=256, epochs=6, weight_decay=1e-4, out=tmp_path / "m")
            for _ in range(2)
        )
    np.testing.assert_array_equal(model.predict(log), again.predict(log))
    assert model.evaluate(toy_log(1000, 1)).auc > 0.8
    assert (model.scorer.network.module.frozen, model.scorer.network.module.layers[0].out_features) == (1, 16)
    del NETWORKS["Odd"]
    with pytest.raises(InputError, match="Odd"):
        deepcross.load(tmp_path / "m")
    deepcross.nn.register(Odd)
    np.testing.assert_array_equal(deepcross.load(tmp_path / "m").predict(log), again.predict(log))


def test_the_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "own_network.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.6
