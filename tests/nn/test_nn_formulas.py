"""Every layer and network against a literal transcription of its formula, one row at a time."""

from functools import partial

import pytest
import torch
from torch import relu, sigmoid, tanh

from deepcross import nn

WIDTH = 7
# Both sides are float64 and differ only in the order of their sums.
assert_close = partial(torch.testing.assert_close, rtol=1e-9, atol=1e-9)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def randomised(module):
    """In float64, with no parameter left at 0 or 1, where a missing term would not show."""
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return module.double()


def by_row(formula):
    return lambda module, x, **options: torch.stack([formula(module, row, **options) for row in x])


def check(module, formula, width=WIDTH, method=None):
    """Compares values, and gradients by the input and by every parameter."""
    randomised(module)
    x = torch.randn(6, width, dtype=torch.float64, requires_grad=True)
    actual, expected = (method or module)(x), formula(module, x)
    assert_close(actual, expected)
    sources, direction = [x, *module.parameters()], torch.randn_like(expected)
    assert_close(torch.autograd.grad(actual, sources, direction), torch.autograd.grad(expected, sources, direction))


def normalise(x, dim, norm):
    z = (x - x.mean(dim, keepdim=True)) / (x.var(dim, correction=0, keepdim=True) + 1e-5).sqrt()
    return z if norm.weight is None else z * norm.weight + norm.bias


def mlp(module, h, batch_norm=False):
    linears = [layer for layer in module.layers if isinstance(layer, torch.nn.Linear)]
    norms = [layer for layer in module.layers if isinstance(layer, torch.nn.BatchNorm1d)]
    for i, linear in enumerate(linears):
        h = h @ linear.weight.T
        h = relu(normalise(h, 0, norms[i]) if batch_norm else h + linear.bias)
    return h


def cross_v1(module, x0, batch_norm=False):
    x = x0
    for i, (w, b) in enumerate(zip(module.weight, module.bias, strict=True)):
        x = torch.stack([torch.outer(first, last) @ w + b + last for first, last in zip(x0, x, strict=True)])
        if batch_norm:
            x = normalise(x, 0, module.norms[i])
    return x


@by_row
def full(module, x0):
    x = x0
    for layer in module.layers:
        x = x0 * (layer.weight @ x + layer.bias) + x
    return x


@by_row
def low_rank(module, x0):
    x = x0
    for v, u in module.layers:
        x = x0 * ((u.weight @ v.weight) @ x + u.bias) + x
    return x


@by_row
def mixture(module, x0):
    x = x0
    for layer in module.layers:
        gates = (layer.gate.weight @ x).exp()
        us, vs = layer.u.weight.chunk(len(gates), 1), layer.v.weight.chunk(len(gates), 0)
        experts = zip(gates / gates.sum(), us, layer.c, vs, strict=True)
        x = sum(g * x0 * (u @ tanh(c @ tanh(v @ x)) + layer.u.bias) for g, u, c, v in experts) + x
    return x


@by_row
def gated(module, x0):
    x = x0
    for layer in module.layers:
        x = x0 * (layer.linear.weight @ x + layer.linear.bias) * sigmoid(layer.gate.weight @ x) + x
    return x


@by_row
def residual(unit, h, inner_relu=False):
    change = unit.second.weight @ relu(unit.first.weight @ h + unit.first.bias) + unit.second.bias
    return relu(h + (relu(change) if inner_relu else change))


@by_row
def fcn_branch(branch, x0, exponential):
    x = x0
    for layer in branch.layers:
        c = layer.linear.weight @ x
        m = torch.cat([c, c * relu(normalise(c, 0, layer.norm))])[: len(x)]
        x = (x if exponential else x0) * (m + layer.bias) + x
    return branch.score.weight @ x


def fcn_branches(net, x0):
    return (
        fcn_branch(net.linear, x0, exponential=False) + net.bias,
        fcn_branch(net.exponential, x0, exponential=True) + net.bias,
    )


def parallel(net, x0, cross, deep=mlp):
    weight = torch.cat([net.cross_score.weight, net.deep_score.weight], 1)
    return torch.cat([cross(net.cross, x0), deep(net.deep, x0)], 1) @ weight.T + net.bias


def stacked(net, x0, cross):
    return mlp(net.deep, cross(net.cross, x0)) @ net.deep_score.weight.T + net.bias


@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize(
    ("layer", "formula"),
    [
        (nn.CrossNetwork, cross_v1),
        (partial(nn.CrossNetwork, batch_norm=True), partial(cross_v1, batch_norm=True)),
        (nn.CrossNetworkV2, full),
        (partial(nn.CrossNetworkV2, rank=2), low_rank),
        (partial(nn.CrossNetworkV2, rank=2, experts=3), mixture),
        (nn.GatedCrossNetwork, gated),
    ],
)
def test_cross_layers(layer, formula, layers):
    check(layer(WIDTH, layers), formula)


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("layers", [1, 2, 4])
def test_collapsed_dcn_equals_the_outer_product_form(layers, outputs):
    net = nn.DCN(WIDTH, outputs, cross_layers=layers, hidden=(5, 4), dropout=0)
    check(net, partial(parallel, cross=cross_v1))


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("where", ["deep", "both"])
def test_dcn_with_batch_norm(where, affine):
    net = nn.DCN(WIDTH, 2, hidden=(5, 4), dropout=0, batch_norm=where, batch_norm_affine=affine)
    assert {m.affine for m in net.modules() if isinstance(m, torch.nn.BatchNorm1d)} == {affine}
    cross = partial(cross_v1, batch_norm=where == "both")
    check(net, partial(parallel, cross=cross, deep=partial(mlp, batch_norm=True)))


@pytest.mark.parametrize("structure", [parallel, stacked])
@pytest.mark.parametrize(
    ("network", "cross"),
    [
        (nn.DCNV2, full),
        (partial(nn.DCNV2, rank=3), low_rank),
        (partial(nn.DCNV2, rank=3, experts=2), mixture),
        (nn.GDCN, gated),
    ],
)
def test_cross_and_deep_towers(network, cross, structure):
    net = network(WIDTH, 2, hidden=(5, 4), dropout=0, structure=structure.__name__)
    check(net, partial(structure, cross=cross))


def test_dcn_v2_with_batch_norm():
    net = nn.DCNV2(WIDTH, hidden=(5,), dropout=0, batch_norm="deep")
    check(net, partial(parallel, cross=full, deep=partial(mlp, batch_norm=True)))


@pytest.mark.parametrize(
    ("network", "cross"),
    [
        (nn.DCN, cross_v1),
        (partial(nn.DCN, batch_norm="both", batch_norm_affine=False), partial(cross_v1, batch_norm=True)),
        (nn.DCNV2, full),
        (partial(nn.GDCN, structure="stacked"), gated),
    ],
)
def test_cross_tower_alone(network, cross):
    check(network(WIDTH, hidden=()), lambda net, x: cross(net.cross, x) @ net.cross_score.weight.T + net.bias)


@pytest.mark.parametrize("inner_relu", [False, True])
def test_deep_crossing(inner_relu):
    def formula(net, h):
        for unit in net.units:
            h = residual(unit, h, inner_relu=inner_relu)
        return h @ net.score.weight.T + net.bias

    check(nn.ResidualUnit(WIDTH, 4, inner_relu=inner_relu), partial(residual, inner_relu=inner_relu))
    check(nn.DeepCrossing(WIDTH, 2, residual_units=(5, 3), dropout=0, inner_relu=inner_relu), formula)


@pytest.mark.parametrize("batch_norm", ["none", "deep"])
def test_mlp(batch_norm):
    check(
        nn.MLPNetwork(WIDTH, 2, hidden=(5, 4), dropout=0, batch_norm=batch_norm),
        lambda net, x: mlp(net.deep, x, batch_norm == "deep") @ net.score.weight.T + net.bias,
    )


def test_logistic():
    check(nn.Logistic(WIDTH, 2), lambda net, x: x @ net.score.weight.T + net.bias)


@pytest.mark.parametrize(
    ("fields", "order"),
    [
        (None, [0, 1, 2, 3, 4]),
        ([4, 2], [0, 1, 4, 2, 3, 5]),
        ([3, 3], [0, 1, 3, 2, 4, 5]),
        ([1, 1, 2, 1, 2], [0, 2, 4, 5, 1, 3, 6]),
        ([1], [0]),
    ],
)
def test_fcn_crosses_first_halves_then_second_halves(fields, order):
    net = nn.FCN(len(order), 2, cross_layers=3, dropout=0, fields=fields)
    assert (len(net.linear.layers), len(net.exponential.layers)) == (3, 2)
    check(net, lambda net, x: sum(fcn_branches(net, x[:, order])) / 2, len(order))


def test_fcn_loss_adds_each_branch_by_how_far_it_lags():
    lags = []

    def criterion(logits):
        return torch.nn.functional.softplus(logits).mean()

    def formula(net, x):
        branches = fcn_branches(net, x)
        joint = criterion(sum(branches) / 2)
        lags.extend(bool(criterion(logits) > joint) for logits in branches)
        return joint + sum(max(0, criterion(logits) - joint) * criterion(logits) for logits in branches)

    net = nn.FCN(WIDTH, dropout=0)
    for _ in range(4):
        check(net, formula, method=partial(net.loss, criterion=criterion))
    assert set(lags) == {True, False}


def test_one_dcn_v2_layer_fits_a_quadratic_that_a_dcn_layer_cannot():
    x = torch.randn(200, 3, dtype=torch.float64)
    x1, x2, x3 = x.T
    target = (x1**2 + 0.1 * x1 * x2 + x2 * x3 + 0.1 * x3**2)[:, None]

    def error_after_fitting(network):
        net = network(3, cross_layers=1, hidden=()).double()
        optimiser = torch.optim.LBFGS(
            net.parameters(),
            max_iter=200,
            tolerance_grad=1e-10,
            tolerance_change=0,
            line_search_fn="strong_wolfe",
        )

        def error():
            optimiser.zero_grad()
            loss = (net(x) - target).square().mean()
            loss.backward()
            return loss.detach()

        optimiser.step(error)
        return error()

    assert error_after_fitting(nn.DCNV2) < 1e-12
    # A DCN layer's quadratic part is (v . x)(w . x), of rank 2 at most, and the target's has rank 3.
    assert 1e-3 < error_after_fitting(nn.DCN) < target.var()
