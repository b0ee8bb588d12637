"""The gather and the updates, against their torch twins and against torch.optim."""

import copy

import numpy as np
import pytest
import torch

from deepcross.config import Training
from deepcross.features.rows import Rows, join_bags
from deepcross.model.table import Field, Part, Table, gather_in_torch
from deepcross.training.dense import BETA1, BETA2, EPSILON, DenseOptimizer, retention
from deepcross.training.sparse import INITIAL_SQUARES, Step, TableOptimizer

# Two parts of one width, one of them shared by two ids and a bag, and two parts of other widths.
PARTS = [Part("shared", 30, 4), Part("other", 50, 4), Part("wide", 20, 17), Part("thin", 9, 1)]
FIELDS = [
    Field("shared", 0, False, 0),
    Field("other", 1, False, 4),
    Field("shared", 2, False, 8),
    Field("thin", 3, False, 12),
    Field("shared", 0, True, 13),
    Field("wide", 1, True, 17),
]
COLUMNS, BATCH = 34, 16
LAST = {part.name: part.rows - 1 for part in PARTS}
"""No batch reads the last row of a part."""
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def table(scale_bags=True, device="cpu"):
    blank, generator = Table.zeros(PARTS, FIELDS, scale_bags), torch.Generator().manual_seed(0)
    return blank.with_weights([torch.randn(s.weight.shape, generator=generator).to(device) for s in blank.shelves])


def optimizer(table, **settings):
    frequencies = {part.name: np.arange(part.rows, dtype=np.float32) for part in PARTS}
    return TableOptimizer(table, frequencies, Training(**settings), 0.05, BATCH)


def batches(count):
    """Slices of longer batches, as the loop gives them, each with a gradient."""
    random, size = np.random.default_rng(0), BATCH + 5
    for _ in range(count):
        ids = [random.integers(LAST[field.part], size=size, dtype=np.int32) for field in FIELDS[:4]]
        bags = []
        for field in FIELDS[4:]:
            offsets = np.append(0, random.integers(4, size=size).cumsum())
            bags.append((offsets, random.integers(LAST[field.part], size=offsets[-1], dtype=np.int32)))
        nothing = np.zeros((size, 0), np.float32)
        rows = Rows(np.stack(ids, 1), *join_bags(bags, size), nothing, nothing).slice(3, 3 + BATCH)
        yield rows, torch.from_numpy(random.normal(0, 0.1, (BATCH, COLUMNS)).astype(np.float32))


def looked_up(weights, rows, scale_bags=True, sparse=False):
    """The gathered matrix, by torch's own embedding functions."""
    blocks = []
    for field in FIELDS:
        weight = weights[field.part]
        if field.is_bag:
            offsets = torch.tensor(rows.bag_offsets[:, field.source])
            ids = torch.tensor(rows.bag_ids[offsets[0] : offsets[-1]])
            sums = torch.nn.functional.embedding_bag(ids, weight, offsets[:-1] - offsets[0], mode="sum", sparse=sparse)
            blocks.append(sums / offsets.diff().clamp(min=1)[:, None] ** (0.5 * scale_bags))
        else:
            blocks.append(torch.nn.functional.embedding(torch.tensor(rows.ids[:, field.source]), weight, sparse=sparse))
    return torch.cat(blocks, 1)


def parts_of(table):
    return {part.name: table.part(part.name).cpu().clone() for part in PARTS}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("scale_bags", [False, True])
def test_both_gathers_equal_torch_embeddings(scale_bags, device):
    [(rows, _)] = batches(1)
    kernel, twin = torch.full((BATCH, COLUMNS), torch.nan), torch.zeros(BATCH, COLUMNS, device=device)
    table(scale_bags).gather(rows, kernel)
    for shelf in table(device=device).shelves:
        gather_in_torch(shelf, rows, scale_bags, twin)
    expected = looked_up(parts_of(table()), rows, scale_bags)
    torch.testing.assert_close(kernel, expected)
    torch.testing.assert_close(twin.cpu(), expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rule", ["adagrad", "adam"])
@pytest.mark.parametrize(
    ("l2", "decay", "mean", "scale_bags", "averaging"),
    [
        (0, 0, False, True, False),
        (5, 0, False, False, True),
        (5, 0.01, True, True, True),
        (0, 0.01, True, False, False),
    ],
)
def test_the_row_update_equals_its_torch_twin(rule, l2, decay, mean, scale_bags, averaging, device):
    tables = table(scale_bags), table(scale_bags, device)
    kernel, twin = (optimizer(t, row_optimizer=rule, row_l2=l2, weight_averaging=averaging) for t in tables)
    for number, (rows, gradient) in enumerate(batches(6), 1):
        step = Step(float(number), 0.05, float(decay * BATCH), mean)
        for ours, theirs in zip(kernel.shelves, twin.shelves, strict=True):
            ours.apply(ours.collect(ours.shelf.fields, rows, gradient, float(BATCH), scale_bags), step)
            theirs.apply_in_torch(theirs.collect_in_torch(rows, gradient.to(device), float(BATCH), scale_bags), step)
    torch.testing.assert_close(parts_of(tables[0]), parts_of(tables[1]))
    torch.testing.assert_close(parts_of(kernel.averaged(6)), parts_of(twin.averaged(6)))
    for name, start in parts_of(table()).items():
        assert not torch.equal(tables[0].part(name), start)
        assert torch.equal(tables[0].part(name)[-1], start[-1])
        assert torch.equal(kernel.averaged(6).part(name)[-1], start[-1])


def test_lazy_adam_equals_sparse_adam():
    ours = optimizer(mine := table(), row_optimizer="adam", row_l2=0, row_gradient="sum", weight_decay=0)
    weights = {name: weight.requires_grad_() for name, weight in parts_of(mine).items()}
    theirs = torch.optim.SparseAdam(weights.values(), 0.05, (BETA1, BETA2), EPSILON)
    for number, (rows, gradient) in enumerate(batches(8), 1):
        ours.apply(ours.collect(rows, gradient, 0, 1), number)
        theirs.zero_grad()
        with torch.sparse.check_sparse_tensor_invariants():
            looked_up(weights, rows, sparse=True).backward(gradient * BATCH)
            theirs.step()
    torch.testing.assert_close(parts_of(mine), weights)


def test_adagrad_equals_its_formula():
    ours = optimizer(mine := table(), row_optimizer="adagrad", row_l2=0, row_gradient="sum", weight_decay=0)
    weights = parts_of(mine)
    squares = dict.fromkeys(weights, INITIAL_SQUARES)
    for number, (rows, gradient) in enumerate(batches(5), 1):
        ours.apply(ours.collect(rows, gradient, 0, 1), number)
        leaves = {name: weight.clone().requires_grad_() for name, weight in weights.items()}
        looked_up(leaves, rows).backward(gradient * BATCH)
        for name, leaf in leaves.items():
            squares[name] = squares[name] + leaf.grad.square().mean(1, keepdim=True)
            weights[name] -= 0.05 * leaf.grad / squares[name].sqrt()
    torch.testing.assert_close(parts_of(mine), weights)


def test_the_lazy_average_equals_an_eager_one():
    ours = optimizer(mine := table(), weight_averaging=True)
    eager = parts_of(mine)
    for number, (rows, gradient) in enumerate(batches(20), 1):
        ours.apply(ours.collect(rows, gradient, 0, 1), number)
        eager = {name: now.lerp(eager[name], retention(number - 1.0, number)) for name, now in parts_of(mine).items()}
        if number in (1, 7, 20):
            torch.testing.assert_close(parts_of(ours.averaged(number)), eager)


@pytest.mark.parametrize("lanes", [2, 5])
def test_lanes_update_each_row_once(lanes):
    whole, shared = optimizer(one := table()), optimizer(several := table())
    for number, (rows, gradient) in enumerate(batches(3), 1):
        whole.apply(whole.collect(rows, gradient, 0, 1), number)
        for lane in range(lanes):
            shared.apply(shared.collect(rows, gradient, lane, lanes), number)
    torch.testing.assert_close(parts_of(several), parts_of(one), rtol=0, atol=0)


@pytest.mark.parametrize(("lanes", "decay", "clip"), [(1, 0.0, None), (2, 0.1, None), (3, 0.0, 0.5)])
def test_dense_adam_equals_torch_adam(lanes, decay, clip):
    generator, mine = torch.Generator().manual_seed(0), torch.nn.Linear(7, 3)
    reference = copy.deepcopy(mine)
    ours = DenseOptimizer(mine, Training(weight_decay=decay, clip_norm=clip, weight_averaging=True), 0.01, lanes)
    theirs = torch.optim.Adam(reference.parameters(), 0.01, (BETA1, BETA2), EPSILON, decay)
    average = torch.zeros(21)
    for step in range(1, 11):
        active = lanes if step % 3 else 1  # A short batch leaves some lanes idle.
        gradients = [[torch.randn(p.shape, generator=generator) for p in mine.parameters()] for _ in range(active)]
        for lane in range(active):
            ours.receive(lane, gradients[lane])
        ours.clip(active)
        for lane in range(lanes):
            ours.update(step, lane, active)
        for parameter, *shares in zip(reference.parameters(), *gradients, strict=True):
            parameter.grad = sum(shares)
        torch.nn.utils.clip_grad_norm_(reference.parameters(), clip or 1e9)
        theirs.step()
        average = reference.weight.detach().flatten().lerp(average, retention(step - 1.0, step))
    torch.testing.assert_close(mine.state_dict(), reference.state_dict())
    torch.testing.assert_close(ours.average[:21], average)
