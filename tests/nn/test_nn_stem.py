import numpy as np
import pytest
import torch
from helpers import encoded, fitted, ids

from deepcross.config import Network
from deepcross.data.roles import Role
from deepcross.model.scorer import WIDE, Scorer, plan_parts
from deepcross.nn.stem import PiecewiseLinear, Stem


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        yield


def test_piecewise_linear_equals_its_formula():
    layer = PiecewiseLinear(numbers=2, pieces=4, width=3)
    positions = torch.tensor([[-1, 0], [0.25, 4], [2.5, 1.0]])

    def embed(number, t):
        return sum(layer.weight[number, j + 1] * (min(max(t - j, 0), 1) - 0.5) for j in range(-1, 4))

    expected = [torch.cat([embed(number, t) for number, t in enumerate(row)]) for row in positions.tolist()]
    torch.testing.assert_close(layer(positions), torch.stack(expected))


def test_plain_lookups_pass_unchanged():
    gathered = torch.randn(3, 5)
    assert torch.equal(Stem(0, [], 4, 0, 4)(gathered, torch.zeros(3, 0)), gathered)


def test_the_stem_stacks_its_blocks_in_order():
    stem, x, positions = Stem(2, [(3, 4), (7, 2)], 3, 1, 4), torch.randn(6, 10), torch.rand(6, 1)
    stem.bias.normal_()
    one, two = stem.projections
    expected = [
        (x[:, :2] + stem.bias).relu(),
        x[:, 2:3],
        (x[:, 3:7] @ one.weight.T + one.bias).relu(),
        (x[:, 7:9] @ two.weight.T + two.bias).relu(),
        x[:, 9:],
        stem.piecewise(positions),
    ]
    torch.testing.assert_close(stem(x, positions), torch.cat(expected, 1))


def test_deep_crossing_embeds_wide_features_and_stacks_narrow_ones():
    size = WIDE + 10
    columns = {
        "narrow": ids("m", np.arange(size) % 3),
        "wide": ids("c", range(size)),
        "bag": [f"t{at}|t{at // 2}|t0" for at in range(size)],
        "x": np.arange(size) / size,
        "v": np.random.default_rng(0).normal(size=(size, WIDE)).tolist(),
    }
    kinds = ["category", "category", "tags", "number", "vector"]
    roles = [Role(name, kind, "", width=WIDE) for name, kind in zip(columns, kinds, strict=True)]
    encoder = fitted(roles, columns, numbers="raw", counts=False)
    settings = Network(name="deep-crossing", embedding="relu", embedding_dim=5, residual_units=(4,))
    scorer = Scorer(encoder, plan_parts(encoder, settings), settings, 1)
    scorer.initialise()
    bias, rows = scorer.stem.bias.normal_(), encoded(encoder, **columns)

    def one_hot(codes, part):
        return torch.eye(len(scorer.table.part(part)))[torch.tensor(codes).long()]

    bag = one_hot(rows.bag_ids, "bag").view(size, 3, -1).sum(1)
    floats = torch.from_numpy(rows.floats)
    blocks = [
        (one_hot(rows.ids[:, 1], "wide") @ scorer.table.part("wide") + bias[:5]).relu(),
        (bag @ scorer.table.part("bag") + bias[5:]).relu(),
        one_hot(rows.ids[:, 0], "narrow"),
        floats[:, :1],
        scorer.stem.projections[0](floats[:, 1:]).relu(),
    ]
    expected, x0 = torch.cat(blocks, 1), scorer.stem(*scorer.gather(rows))
    torch.testing.assert_close(x0[:, : expected.shape[1]], expected)
    assert not x0[:, expected.shape[1] :].any()
