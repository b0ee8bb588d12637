"""From encoded features to probabilities: the counts, the embeddings, the network and the calibration."""

from itertools import groupby

import numpy as np
from msgspec.structs import replace

from deepcross.deploy.onnx import network
from deepcross.deploy.onnx.encoding import Encoding
from deepcross.deploy.onnx.graph import Value, concat, stack, table_size
from deepcross.features.counts import Counts, CountTable, Cross
from deepcross.features.index import ABSENT
from deepcross.model.calibration import Calibration
from deepcross.model.model import Model
from deepcross.model.table import Table


def probabilities(model: Model, encoding: Encoding, room: int) -> Value:
    """`[n]` or `[n, classes]`, with NaN in a row that was not read. Tables in nodes may take `room` bytes."""
    graph, encoder, rows = encoding.graph, model.encoder, encoding.rows
    blocks: dict[str, list[Value]] = {"id": [], "bag": [], "piecewise": [], "floats": []}
    for feature in encoder.features:
        for block, value in zip(feature.inputs(), encoding.blocks.get(feature.name, []), strict=True):
            blocks[block.form].append(value)
    dense = [*_embeddings(model.scorer.table, blocks["id"], blocks["bag"]), *blocks["floats"]]
    if encoder.counts and encoder.counts.tables:
        dense.append(_counts(encoder.counts, encoding.codes, room))
    filled = sum(shelf.weight.shape[1] * len(shelf.fields) for shelf in model.scorer.table.shelves)
    filled += sum(block.size for block in encoder.inputs("floats"))

    def zeros(width: int) -> Value:
        return graph.node("ConstantOfShape", [concat([rows, graph.tensor([width])])], [np.float32])[0]

    gathered = concat([*dense, zeros(model.scorer.gathered_width - filled)], 1)
    positions = stack(blocks["piecewise"]) if blocks["piecewise"] else zeros(0)
    logits = network.logits(model.scorer, gathered, positions)
    shares = _calibrated(model.description.calibration, logits)
    if encoding.unread:
        columns = concat(encoding.unread)
        shape = concat([columns.rows() / rows.op("Max", 1), rows])
        shares = shares.unless(columns.reshape(shape).any().reshape([-1, 1]), np.nan)
    return shares if model.scorer.outputs > 1 else shares.reshape([-1])


def _embeddings(table: Table, ids: list[Value], bags: list[Value]) -> list[Value]:
    """The blocks that `Table.gather` writes, with one lookup for each run of ids on a shelf."""
    if not table.shelves:
        return []
    graph = (ids or bags)[0].graph
    weights = [graph.tensor(shelf.weight.float().numpy()) for shelf in table.shelves]
    fields = sorted(
        (start, at, is_bag, source, base)
        for at, shelf in enumerate(table.shelves)
        for source, is_bag, base, start in shelf.fields.tolist()
    )
    blocks = []
    for (at, is_bag), group in groupby(fields, lambda field: field[1:3]):
        sources, bases = zip(*(field[3:] for field in group), strict=True)
        if is_bag:
            blocks += [_pooled(weights[at], bags[s], b, table.scale_bags) for s, b in zip(sources, bases, strict=True)]
        else:
            entries = stack([ids[source] for source in sources]) + np.array(bases, np.int32)
            blocks.append(weights[at].op("Gather", entries).op("Flatten"))
    return blocks


def _pooled(weight: Value, bag: Value, base: int, scale: bool) -> Value:
    shares = (bag > -1).cast(np.float32).op("Unsqueeze", [1])  # [n, 1, longest]
    if scale:
        shares /= shares.op("ReduceSum", [2]).op("Max", 1).op("Sqrt")
    return shares.op("MatMul", weight.op("Gather", bag.op("Max", 0) + base)).op("Flatten")


def _counts(counts: Counts, codes: dict[str, Value], room: int) -> Value:
    """The counts are fixed, so the graph holds each entry's inputs ready made."""
    entries: dict[Cross, Value] = {(key,): value for key, value in codes.items()}
    for table in sorted(counts.tables, key=lambda table: len(table.keys)):
        if table.index is not None:
            pairs = entries[table.keys[:-1]] * 2**32 + codes[table.keys[-1]]
            keys = table.index.keys
            fits = len(keys) and pairs.graph.tables_size + table_size(keys) <= room
            entries[table.keys] = pairs.look_up(keys, np.arange(len(keys))) if fits else _search(pairs, keys)
    inputs = [_count_inputs(counts, table) for table in counts.tables]
    sizes = np.array([len(table.sums) for table in counts.tables], np.int64)
    found = stack([entries[table.keys] for table in counts.tables]).op("Min", sizes)
    return found.graph.take(np.concatenate(inputs), found + (np.cumsum(sizes + 2) - sizes - 1)).op("Flatten")


def _count_inputs(counts: Counts, table: CountTable) -> np.ndarray:
    """`[entries + 2, width]`, with those of an unseen value first and last."""
    entries = np.arange(ABSENT, len(table.sums) + 1, dtype=np.int32)
    inputs = np.empty((counts.width, len(entries)), np.float32)
    replace(counts, tables=[replace(table, keys=("",), index=None)]).encode({"": entries}, inputs)
    return inputs.T


def _search(pairs: Value, keys: np.ndarray) -> Value:
    """`look_up` by bisection. It is slower, but its tables are constants, which can be external data."""
    graph, order = pairs.graph, np.argsort(keys)
    ordered = graph.tensor(np.append(np.iinfo(np.int64).min, keys[order]))
    at = pairs * 0
    for bit in reversed(range(len(keys).bit_length())):
        further = (at + 2**bit).op("Min", len(keys))
        at = at.where(ordered.op("Gather", further) > pairs, further)
    return graph.take(np.append(ABSENT, order), at).where(ordered.op("Gather", at).equals(pairs), ABSENT)


def _calibrated(calibration: Calibration, logits: Value) -> Value:
    scores = logits.cast(np.float64) * calibration.slope + np.array(calibration.intercepts, np.float64)
    if len(calibration.intercepts) > 1:
        return scores.op("Softmax", axis=1).cast(np.float32)
    # ONNX Runtime's Sigmoid is right to 1e-7 of 1, which is a large share of a rare click's probability.
    return (logits.graph.tensor(1, np.float64) / (scores.op("Neg").op("Exp") + 1)).cast(np.float32)
