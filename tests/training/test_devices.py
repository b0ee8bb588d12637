"""A step on a device other than the CPU must never make the host wait for a value."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import ads_log, quick_train

from deepcross.config import Training
from deepcross.nn import NETWORKS
from deepcross.team import ALONE
from deepcross.training.cache import Examples
from deepcross.training.fold_in import frequencies
from deepcross.training.plan import make_plan
from deepcross.training.step import Stepper

GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


class HostGenerator(torch.Generator):
    def __new__(cls, device=None):
        return super().__new__(cls)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("device", ["meta", GPU])
@pytest.mark.parametrize("network", NETWORKS)
def test_a_step_reads_no_value_back(network, device, monkeypatch):
    """Tensors on the meta device have no values, so reading one, or a shape that depends on one, is an error."""
    log = ads_log(100)
    model = quick_train(log, network=network, hidden=None, epochs=1)
    [batch] = [batch for batch in model.source(log, {}) if len(batch)]
    examples = Examples(model.encoder.encode(model.encoder.parse(batch)), *np.ones((2, 100), np.float32))
    settings = Training(batch_size=100, clip_norm=1, precision="float32" if device == "meta" else "auto")
    model.scorer.move(device)
    if device == "meta":  # It has neither random numbers nor autocast.
        monkeypatch.setattr(torch, "Generator", HostGenerator)
        monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())
    with ThreadPoolExecutor(1) as pool:
        plan = make_plan(100, settings, torch.device(device), False)
        stepper = Stepper(model.scorer, frequencies(model.encoder), settings, plan, pool, ALONE)
        guard = torch.cuda.set_sync_debug_mode if device == "cuda" else lambda _: None
        guard("error")
        try:
            loss = stepper.step(examples, 1.0)
        finally:
            guard("default")
    assert (loss.device.type, loss.shape) == (device, ())
