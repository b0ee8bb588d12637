"""What a trainer relies on in every network."""

import inspect
import re

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from deepcross import nn

WIDTH = 21
VARIANTS = [
    *((name, {}) for name in nn.NETWORKS),
    ("deep-crossing", {"inner_relu": True}),
    ("dcn", {"batch_norm": "both"}),
    ("dcn", {"batch_norm": "both", "batch_norm_affine": False, "cross_init": "normal"}),
    ("dcn-v2", {"rank": 4, "structure": "stacked", "batch_norm": "deep"}),
    ("dcn-v2", {"experts": 3}),
    ("fcn", {"fields": [8, 8, 5]}),
]


@pytest.fixture(params=VARIANTS, ids=str)
def net(request):
    torch.manual_seed(0)
    name, options = request.param
    return nn.NETWORKS[name](WIDTH, 2, **options)


class Results(TorchDispatchMode):
    """Records the shape and type of every operation's result."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.seen.append((tuple(result.shape), result.dtype))
        return result


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("rows", [0, 1])
def test_tiny_batches(net, rows, training):
    logits = net.train(training)(torch.randn(rows, WIDTH))
    assert (logits.shape, logits.dtype) == ((rows, 2), torch.float32)
    logits.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in net.parameters())


def test_scoring_changes_nothing_and_treats_rows_alone(net):
    x = torch.randn(5, WIDTH)
    x_before, state = x.clone(), {name: value.clone() for name, value in net.state_dict().items()}
    net.double().eval()
    torch.testing.assert_close(net(x.double()), torch.cat([net(row[None].double()) for row in x]))
    net.float()(x)
    torch.testing.assert_close((x, dict(net.state_dict())), (x_before, state), rtol=0, atol=0)


def test_training_starts_near_even_odds(net):
    assert not net.bias.any()
    assert net(torch.randn(256, WIDTH)).square().mean() < 1


def test_autocast_keeps_wide_values_in_bfloat16_and_logits_in_float32(net):
    rows = 37  # no other dimension has this size
    x = torch.randn(rows, WIDTH).bfloat16().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16), Results() as results:
        logits = net(x)
    logits.sum().backward()
    assert logits.dtype == torch.float32
    wide = {dtype for shape, dtype in results.seen if rows in shape and torch.Size(shape).numel() > 5 * rows}
    assert torch.float32 not in wide

    for module in net.modules():
        if isinstance(module, nn.Dropout):
            module.eval()
    with torch.autocast("cpu", torch.bfloat16):
        logits = net(x)
    exact = net(x.float())
    # bfloat16 rounds by up to 0.4% at each of some ten steps.
    assert (logits - exact).norm() < 0.04 * exact.norm()


def test_collapsed_dcn_reads_x0_once_and_never_forms_x_l():
    net, x = nn.DCN(WIDTH, 2, cross_layers=4, hidden=()), torch.randn(37, WIDTH)
    with Results() as results:
        net(x)
    assert max(shape[1] for shape, _ in results.seen if shape[:1] == (37,)) == 4 + 2


def test_batch_norm_trains_on_one_row_with_the_running_statistics():
    net = nn.DCN(WIDTH, dropout=0, batch_norm="both")
    net(torch.randn(16, WIDTH) + 1)
    row = torch.randn(1, WIDTH)
    before = net.eval()(row)
    torch.testing.assert_close(net.train()(row), before)
    torch.testing.assert_close(net.eval()(row), before)


@pytest.mark.parametrize("name", sorted(nn.NETWORKS.keys() - {"logistic"}))
def test_dropout_option_takes_effect(name):
    x = torch.randn(8, WIDTH)
    for rate in (0, 0.5):
        net = nn.NETWORKS[name](WIDTH, dropout=rate)
        assert torch.equal(net(x), net(x)) == (rate == 0)


def test_normal_cross_init():
    cross = nn.DCN(500, cross_init="normal", hidden=()).cross
    assert [cross.weight.std().item(), cross.bias.std().item()] == pytest.approx([1, 1], abs=0.15)


@pytest.mark.parametrize(("width", "rank"), [(20, 5), (3, 1)])
def test_experts_default_to_a_quarter_of_the_width(width, rank):
    assert nn.CrossNetworkV2(width, 1, experts=2).layers[0].c.shape == (2, rank, rank)


@pytest.mark.parametrize("network", nn.NETWORKS.values())
def test_options_are_named_keywords_with_defaults(network):
    width, outputs, *options = inspect.signature(network).parameters.values()
    assert (width.name, outputs.name, outputs.default) == ("width", "outputs", 1)
    assert all(option.kind is option.KEYWORD_ONLY and option.default is not option.empty for option in options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {size: 0}) for name in nn.NETWORKS for size in ("width", "outputs")),
        *((name, {"cross_layers": 0}) for name in ("dcn", "dcn-v2", "gdcn", "fcn")),
        ("dcn", {"cross_layers": 1.5}),
        ("dcn", {"cross_layers": True}),
        ("dcn", {"hidden": 64}),
        ("dcn", {"hidden": [64, 0]}),
        ("dcn", {"dropout": 1.0}),
        ("dcn", {"dropout": 0.3, "hidden": ()}),
        ("dcn", {"hidden": (), "batch_norm": "deep"}),
        ("dcn", {"batch_norm": True}),
        ("dcn", {"batch_norm_affine": False}),
        ("dcn", {"cross_init": "xavier"}),
        ("dcn-v2", {"batch_norm": "both"}),
        ("dcn-v2", {"rank": 0}),
        ("dcn-v2", {"experts": 0}),
        ("gdcn", {"structure": "serial"}),
        ("fcn", {"exponential_layers": -1}),
        ("fcn", {"fields": [4, 4]}),
        ("fcn", {"dropout": "0.1"}),
        ("deep-crossing", {"residual_units": ()}),
        ("mlp", {"hidden": ()}),
        ("mlp", {"batch_norm": "both"}),
    ],
    ids=str,
)
def test_errors_name_the_argument_and_the_value(name, options):
    argument, value = next(iter(options.items()))
    with pytest.raises(ValueError, match=f"^{argument} .*; got {re.escape(repr(value))}$"):
        nn.NETWORKS[name](**{"width": WIDTH, **options})
