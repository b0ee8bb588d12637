from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from threading import Barrier

import pytest
import torch

from deepcross.nn import DCN
from deepcross.nn.dropout import Dropout, generator


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_rate_holds_in_each_quarter_of_a_draw(p):
    dropped = (Dropout(p)(torch.ones(40_000, 4)) == 0).double().mean(0)
    assert dropped.tolist() == pytest.approx([p] * 4, abs=0.01)  # four standard errors


def test_values_and_gradients_are_scaled_by_the_rounded_keep_rate():
    x = torch.ones(11, 7, dtype=torch.float64, requires_grad=True)
    y = Dropout(0.1)(x)
    assert y.unique().tolist() == [0, 2**16 / round(0.9 * 2**16)]
    y.sum().backward()
    assert torch.equal(x.grad, y)


def test_bfloat16_keeps_the_mean():
    x = (torch.rand(50_000) + 1).bfloat16()
    y = Dropout(0.1)(x)
    assert y.dtype == torch.bfloat16
    # Rounding the scale itself to bfloat16 would be off by 0.0016.
    assert (y.double().sum() / x[y != 0].double().sum()).item() == pytest.approx(1 / 0.9, rel=3e-4)


def test_a_rate_close_to_one_stays_finite():
    assert Dropout(1 - 1e-9)(torch.ones(100)).isfinite().all()


def test_identity_when_off():
    x = torch.ones(3)
    assert Dropout(0)(x) is x
    assert Dropout(0.5).eval()(x) is x


def test_the_global_generator_is_the_default():
    first = Dropout(0.5)(torch.ones(100))
    torch.manual_seed(0)
    assert torch.equal(Dropout(0.5)(torch.ones(100)), first)


def test_threads_sharing_a_network_each_follow_their_own_generator():
    net, x = DCN(6, hidden=(16, 16), dropout=0.5), torch.randn(8, 6)
    global_state = torch.get_rng_state()

    def run(seed, barrier):
        generator.set(torch.Generator().manual_seed(seed))
        steps = []
        for _ in range(5):
            barrier.wait(timeout=30)
            steps.append(net(x))
        return torch.stack(steps)

    alone = [copy_context().run(run, seed, Barrier(1)) for seed in (1, 2)]
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(run, (1, 2), [Barrier(2)] * 2))
    torch.testing.assert_close(together, alone)
    assert not torch.allclose(*alone)
    assert torch.equal(torch.get_rng_state(), global_state)
