"""Rows as dicts take their own way through the encoder and the network. Bulk scoring is the reference."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from functools import partial
from types import MappingProxyType

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from helpers import ads_log, quick_train, toy_log

from deepcross import InputError, Model
from deepcross.data.source import select
from deepcross.features.category import Category
from deepcross.features.online import packed
from deepcross.features.online.encoder import OnlineEncoder
from deepcross.features.online.request import Request
from deepcross.model import online, quick, replay
from deepcross.model.quick import QuickScorer
from deepcross.nn import NETWORKS

ROUNDING = 1e-5
BLANKS = [None, "", float("nan")]
NUMBERS = [2, 2.0, "2", " 2 ", "2.0", "2.00", "002", -3, "-3.50", 0.5, "0.5", ".5", "1e3", 1 / 3, 1e-7, 1e300, -0.0]
NUMBERS += [float("inf"), 2**63, 10**30, -(2**63), "NA", np.int64(3), np.float64(1.5), np.float32(0.25), Decimal("1.5")]
IDS = [7, 7.0, "7", " 7 ", "7.0", "07", -7, 7.5, True, False, "TRUE", "NA", "é", "x" * 40, "y" * 300, "z" * 3000]
IDS += [2**64 - 1, -(2**63), 10**30, 1e15, 1e19, 0.1 + 0.2, ["a", "b"], np.str_("c1"), np.uint8(7), date(2025, 3, 3)]
TIMES = ["2025-03-03", "2025-03-04T10:20", "2025-03-05 23:59:59.5", "2025-03-03T01:00:00Z", "2025-03-03T01:00:00+05:30"]
TIMES += ["1969-12-31 23:59:59.5", "3 Mar 2025 10:00", " 2025-03-03 ", 1741000000, "1741000000000", 1741000000.0, "NaT"]
TIMES += [datetime(2025, 3, 4, 5), datetime(2025, 3, 4, 5, tzinfo=UTC), pd.Timestamp("2025-03-05"), date(2025, 3, 3)]
TIMES += [datetime(2025, 3, 4, 5, tzinfo=timezone(timedelta(hours=-7))), pd.NaT]
TAGS = ["sale", " sale | new ", "sale||", "|", "7.0|x", "['sale', 'new']", ["sale", " new"], [], [7, 8], ["sale", None]]
TAGS += [("video",), np.array(["sale"]), "sale\u00a0|new", 7, 7.0, True, "a|" * 400]
TEXTS = ["Red SHOES", "红色 shoes", "Élan", "?!", " ", 7, 7.5, True, ["red", "shoes"], "red " * 900]
VECTORS = [[1, 2, 3], (0.5, None, 1), "1|2|3", "[1, 2, 3]", "1| 2|-3e2", np.ones(3, np.float32), [1e300, 0, 0], []]
ODD = {"user": IDS, "campaign": IDS, "code": IDS, "position": [*NUMBERS, "top", True], "step": [*NUMBERS, "top"]}
ODD |= {"bid": NUMBERS, "price": [*NUMBERS, True], "time": TIMES, "tags": TAGS, "query": TEXTS, "title": TEXTS}
ODD |= {"vector": VECTORS}


def rich_log(rows, seed):
    """Every kind of column, with the odd ids and numbers among the values that the model learns."""
    random, log = np.random.default_rng(seed), ads_log(rows, seed)
    codes = ["7", "-7", "7.5", "true", "false", "07", str(2**64 - 1), str(-(2**63)), str(10**30), "x" * 40, "a|b", ""]
    return log.assign(
        code=random.choice(codes, rows),
        step=random.choice([0.5, -3.5, 2, 1.5, 0.25, 1000, np.nan], rows),
        price=random.normal(size=rows) * 100,
        flag=random.integers(2, size=rows),
        vector=list(random.normal(size=(rows, 3))),
    )


def rich_model(**settings):
    crosses = ["user*campaign", "code*match_type*position"]
    usual = {"epochs": 1, "category": ["code"], "vector": ["vector"], "min_count": 1, "crosses": crosses}
    return quick_train(rich_log(500, 0), **usual | settings)


@pytest.fixture(scope="module")
def rich():
    return rich_model()


def batch_of_rows(model, rows):
    return next(select(iter(model.source(rows, {})), model.encoder.columns))


def bulk(model, rows):
    return model.score(batch_of_rows(model, rows))[0]


def odd_rows(count, seed):
    random, rows = np.random.default_rng(seed), rich_log(count, seed).to_dict("records")
    for row in rows:
        for column in random.choice(list(ODD), 3):
            choices = ODD[column] + BLANKS
            row[column] = choices[random.integers(len(choices))]
    return rows


@pytest.mark.parametrize("column", ODD)
def test_any_cell_is_encoded_as_in_bulk(rich, column):
    [row], encoder = rich_log(1, 1).to_dict("records"), OnlineEncoder(rich.encoder)
    for cell in ODD[column] + BLANKS:
        batch = batch_of_rows(rich, [row | {column: cell}])
        request = Request((), tuple(row), list((row | {column: cell}).values()), 1)
        found, _ = encoder.encode(request, lambda _, batch=batch: batch)
        for ours, theirs in zip(found, rich.encoder.encode(rich.encoder.parse(batch)), strict=True):
            np.testing.assert_array_equal(ours, theirs, err_msg=repr(cell))


SETTINGS = [{"network": name, "hidden": None} for name in NETWORKS]
SETTINGS += [
    {"batch_norm": "both", "numbers": "log", "hash": ["user", "tags"], "hash_buckets": 50},
    {"network": "dcn-v2", "rank": 4, "cross_layers": 2, "batch_norm": "deep", "share": ["query+title"]},
    {"network": "dcn-v2", "experts": 2, "structure": "stacked", "numbers": "raw", "counts": False, "crosses": []},
    {"network": "deep-crossing", "hidden": None, "residual_units": [8], "embedding": "relu", "embedding_dim": 8},
]


@pytest.mark.parametrize("seed", range(len(SETTINGS)))
def test_every_network_scores_odd_rows_as_in_bulk(seed):
    model, plain = rich_model(**SETTINGS[seed]), rich_log(70, 50 + seed).to_dict("records")
    np.testing.assert_allclose(model.predict(plain), bulk(model, plain), atol=ROUNDING)
    rows = [row for row in odd_rows(8, seed) if row["position"] != "top" != row["step"]]
    alone = [model.predict([row]).item() for row in rows]
    np.testing.assert_allclose(alone, [bulk(model, [row]).item() for row in rows], atol=ROUNDING)
    assert QuickScorer(model.scorer).program is not None


def test_a_large_batch_scores_as_in_torch(rich):
    batch = batch_of_rows(rich, pa.table(pd.concat([rich_log(500, 6)] * 9)).combine_chunks())
    logits = rich.scorer.logits(rich.encoder.encode(rich.encoder.parse(batch)))
    assert len(batch) == 4500
    np.testing.assert_allclose(rich.score(batch)[0], rich.description.calibration.probabilities(logits), atol=ROUNDING)


def test_mixed_columns_score_as_in_bulk(rich):
    for seed in range(8):
        rows = rich_log(20, seed).to_dict("records")
        for row, odd in zip(rows, odd_rows(20, seed), strict=True):
            row |= {name: odd[name] for name in ("user", "code", "bid", "step") if not isinstance(odd[name], list)}
        np.testing.assert_allclose(rich.predict(rows), bulk(rich, rows), atol=ROUNDING)


def test_random_numbers_are_read_and_spelled_as_in_bulk():
    random = np.random.default_rng(0)
    values = [round(x * 10.0 ** random.integers(-6, 12), int(random.integers(9))) for x in random.normal(size=150)]
    log = toy_log(1500).assign(price=values * 10)
    model = quick_train(log, epochs=1, category=["user"], min_count=1)
    assert any(isinstance(f, Category) and f.column == "price" and f.embedded for f in model.encoder.features)
    for spell in (float, "{:.9f}".format, str):
        rows = [{"user": "u1", "ad": "a1", "price": spell(value)} for value in values]
        np.testing.assert_allclose([model.predict([row]).item() for row in rows], bulk(model, rows), atol=ROUNDING)


def test_plain_rows_never_reach_the_general_encoder(rich, monkeypatch):
    rows = rich_log(30, 2).to_dict("records")
    rows += [dict.fromkeys(rows[0], blank) for blank in BLANKS]
    rows.append(rows[0] | {"user": 2**70, "tags": ["sale"], "time": 1741000000, "bid": "0.5", "title": "红色"})
    monkeypatch.setattr(online, "as_batch", None)
    assert np.isfinite([rich.predict([row]) for row in rows]).all()


def test_a_context_is_the_same_as_its_columns_in_each_row(rich):
    rows = rich_log(40, 3).drop(columns="click").to_dict("records")
    for seed, whole in enumerate([rows[0], *odd_rows(10, 4)]):
        random = np.random.default_rng(seed)
        context = {name: whole[name] for name in rows[0] if random.random() < 0.5}
        candidates = [{name: cell for name, cell in row.items() if name not in context} for row in rows]
        merged = [context | row for row in candidates]
        answer = rich.answer(candidates, context)
        np.testing.assert_allclose(answer.probability, bulk(rich, merged), atol=ROUNDING)
        np.testing.assert_array_equal(answer.tally, rich.answer(merged).tally)


def test_a_rows_own_column_wins_over_the_contexts(three_classes, tmp_path):
    context, rows = {"user": "u1", "ad": "a0"}, [{"Ad": "a5", "price": 0.1}, {"price": 0.2}, {"Ad": None}]
    merged = pd.DataFrame({"user": "u1", "ad": ["a5", "a0", None], "price": [0.1, 0.2, None]})
    expected = bulk(three_classes, merged)
    np.testing.assert_allclose(three_classes.predict(rows, context), expected, atol=ROUNDING)
    np.testing.assert_allclose(three_classes.predict(list(map(MappingProxyType, rows)), context), expected, atol=1e-5)
    merged[["ad", "price"]].to_csv(tmp_path / "ads.csv", index=False)
    for data in (merged[["ad", "price"]], tmp_path / "ads.csv"):
        np.testing.assert_allclose(three_classes.predict(data, context)[:2], expected[:2], atol=ROUNDING)
    np.testing.assert_allclose(three_classes.predict([{}], context | {"price": 0.2}), expected[1:2], atol=ROUNDING)


def test_rank(model, three_classes, rows):
    context = rows.iloc[0].to_dict()
    candidates = rows[["title", "campaign", "bid"]][:6].to_dict("records") * 2
    scores = bulk(model, [context | row for row in candidates])
    ranking = model.rank(context, candidates, top=5)
    assert list(ranking.indices) == sorted(range(12), key=lambda at: -scores[at % 6])[:5]
    np.testing.assert_allclose(ranking.probabilities, scores[ranking.indices], atol=ROUNDING)
    assert [len(model.rank(context, some, 99).indices) for some in (candidates, [])] == [12, 0]
    with pytest.raises(InputError, match="top must be"):
        model.rank(context, candidates, top=0)
    with pytest.raises(InputError, match="two classes"):
        three_classes.rank({}, toy_log(2).to_dict("records"))


def test_the_tally(rich):
    [row] = rich_log(1, 0).to_dict("records")
    known = rich_log(500, 0).iloc[0].to_dict()
    new = {"user": "new", "tags": "sale|never", "position": "top", "bid": "high", "price": 1}
    rows = [known, known | new, dict.fromkeys(row), dict.fromkeys(row, "")]
    tally = dict(zip(rich.encoder.columns, rich.answer(rows).tally.T.tolist(), strict=True))
    assert tally["user"] == tally["position"] == tally["bid"] == [4, 1, 2]
    assert tally["price"] == tally["time"] == tally["vector"] == [4, 0, 2]
    assert tally["tags"] == [len(known["tags"].split("|")) + 4, 1, 2]


def test_long_requests_go_in_slices(model, rows, monkeypatch):
    records, context = rows.drop(columns="user")[:50].to_dict("records"), {"user": "u1"}
    whole = model.answer(records, context)
    monkeypatch.setattr(online, "_SLICE", 7)
    np.testing.assert_allclose(model.answer(records, context).probability, whole.probability, atol=ROUNDING)
    np.testing.assert_array_equal(model.answer(records, context).tally, whole.tally)
    with pytest.raises(InputError, match="row 51, column 'time'"):
        model.predict([*records, records[0] | {"time": "soon"}], context)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"price": "cheap"}, "row 2, column 'price': 'cheap' is not a number"),
        ({"time": "2025-02-30"}, "row 2, column 'time'"),
        ({"time": 12}, "row 2, column 'time'"),
        ({"vector": [1, 2]}, "row 2, column 'vector'"),
        ({"user": {"id": 1}}, "row 2, column 'user'"),
        ({"tags": [["a"]]}, "row 2, column 'tags'"),
        ({"user": "\ud800"}, "row 2, column 'user'"),
        ({"title": "\ud800"}, "row 2, column 'title'"),
        ({"price": [1, 2]}, "row 2, column 'price'"),
    ],
)
def test_a_bad_cell_is_named(rich, change, message):
    [row] = rich_log(1, 0).to_dict("records")
    with pytest.raises(InputError, match=message):
        rich.predict([row | {"time": "2025-03-03"}, row | change])


def test_bad_requests(three_classes):
    row = {"user": "u1", "ad": "a1", "price": 1}
    for rows, context, message in [
        ([{"user": "u1", "add": "a1", "price": 1}], None, "no column 'ad'. Did you mean 'add'"),
        ([{}], None, "rows are empty"),
        ([row, "u1"], None, "Row 2 must map"),
        ([row], ["u1"], "The context must map"),
    ]:
        with pytest.raises(InputError, match=message):
            three_classes.predict(rows, context)


def test_small_frames_score_as_in_bulk(rich):
    frame = rich_log(50, 5)
    typed = frame.astype({"campaign": "category", "bid": "float32", "time": "datetime64[us]", "flag": bool})
    frames = [
        frame,
        typed,
        typed.astype({"bid": "float64"}),
        frame.convert_dtypes().reindex(range(52)).set_index("user"),
    ]
    frames += [frame.assign(bid=["1.234", "0,5"] * 25), frame.assign(time=["01/03/2025", "13/03/2025"] * 25)]
    frames += [frames[3].reset_index(), frame.astype(str).assign(vector="1|2|3")]
    for data in frames:
        for form in (data, pa.table(data)):
            np.testing.assert_allclose(rich.predict(form), bulk(rich, data), atol=ROUNDING)


def test_threads_may_share_a_model_from_its_first_call(model, rows):
    fresh, records = copy.deepcopy(model), rows.to_dict("records")
    with ThreadPoolExecutor(4) as pool:
        found = np.concatenate(list(pool.map(lambda at: fresh.predict(records[at : at + 2]), range(0, 400, 2))))
    np.testing.assert_allclose(found, bulk(model, rows), atol=ROUNDING)


class Shouted(Category, kw_only=True):
    def values(self, batch):
        return pa.compute.utf8_lower(super().values(batch))


def test_a_new_kind_of_feature_needs_no_online_code(three_classes):
    model = copy.deepcopy(three_classes)
    model.encoder.features = [
        Shouted(**msgspec.structs.asdict(f)) if f.name == "user" else f for f in model.encoder.features
    ]
    found = Model(model.description, model.scorer).predict([{"user": "U3", "ad": "a1", "price": 0.5}])
    np.testing.assert_allclose(found, bulk(three_classes, [{"user": "u3", "ad": "a1", "price": 0.5}]), atol=ROUNDING)


@pytest.mark.parametrize(("rows", "depth", "outputs"), [(1, 1, 1), (5, 7, 16), (23, 40, 33), (215, 3, 50), (3, 9, 150)])
def test_the_product(rows, depth, outputs):
    random = np.random.default_rng(rows)
    x, weight, bias = (random.normal(size=s).astype(np.float32) for s in ((rows, depth), (outputs, depth), outputs))
    weights = torch.from_numpy(weight), torch.from_numpy(bias)
    layer = partial(replay.replay, replay.record(lambda x: torch.nn.functional.linear(x, *weights), [depth]))
    np.testing.assert_allclose(layer(x), x.astype(float) @ weight.T + bias, atol=ROUNDING)
    np.testing.assert_array_equal(layer(x), np.vstack([layer(row[None]) for row in x]))


def test_tanh_is_right_at_any_size():
    x = np.float32([[*np.linspace(-12, 12, 2001), 1e-20, 1e30, np.inf, -np.inf, np.nan]])
    np.testing.assert_allclose(replay.replay(replay.record(torch.tanh, [x.size]), x), np.tanh(x), rtol=1e-6)


def test_cells_of_any_form_are_stepped_over():
    long = [[0] * 20, [None] * 70_000, dict.fromkeys(range(20)), dict.fromkeys(range(70_000)), {"a": [1, {"b": 2.5}]}]
    long += [kind * size for kind in ("x", b"x") for size in (0, 31, 32, 256, 70_000)]
    long += [msgspec.msgpack.Ext(1, b"x" * size) for size in (0, 1, 2, 4, 8, 16, 17, 256, 70_000)]
    others = [*long, *IDS, *NUMBERS, *TIMES, *(sign * 2**bits for sign in (1, -1) for bits in (3, 7, 15, 31, 62))]
    message = packed.pack([cell for at, other in enumerate(others) for cell in (other, at)])
    numbers, odd = np.empty((1, len(others))), np.zeros(1, bool)
    packed.read_columns(message, np.array([[1, 2]]), np.array([packed.NUMBER]), numbers, odd)
    assert numbers[0].tolist() == list(range(len(others)))


class Own(torch.nn.Module):
    def __init__(self, work):
        super().__init__()
        self.linear, self.work = torch.nn.Linear(6, 6), work

    def forward(self, x):
        return self.work(self.linear(x))


def changed_through_a_view(x):
    x[:, 1::2].relu_()
    return x


def accumulated(x):
    total = torch.zeros(1, 6)
    total += x.sum(0) * 0 + 1
    return x * total


@pytest.mark.parametrize(
    ("work", "replayed"),
    [
        (lambda x: x + x.relu() * (x * 3 + 1).sigmoid(), True),
        (lambda x: torch.stack([x, x * x], 2).sum(2).softmax(1), True),
        (lambda x: x.view(len(x), 2, 3).sum(1), True),
        (changed_through_a_view, True),
        (lambda x: torch.nn.functional.gelu(x), False),
        (lambda x: x.add(x, alpha=2), False),
        (lambda x: x * x.sum(0), False),
        (lambda x: torch.cat([x, torch.full((len(x), 1), 10**9)], 1), False),
        (lambda x: x if x.sum() > -100 else -x, False),
        (accumulated, False),
    ],
)
def test_any_module_is_replayed_rightly_or_not_at_all(work, replayed):
    module, x = Own(work).eval(), np.random.default_rng(1).normal(size=(9, 6)).astype(np.float32)
    recorded = replay.record(module, [6])
    assert (recorded is not None) == replayed
    if replayed:
        np.testing.assert_allclose(replay.replay(recorded, x), module(torch.tensor(x)).detach(), atol=ROUNDING)


def test_a_network_that_cannot_be_replayed_still_scores(model, rows, monkeypatch):
    monkeypatch.setattr(quick, "record", lambda *_: None)
    found = copy.deepcopy(model).predict(rows[:3].to_dict("records"))
    np.testing.assert_allclose(found, bulk(model, rows[:3]), atol=ROUNDING)


def test_a_pickled_model_scores_arrow_batches(model, rows):
    model.predict(rows[:1].to_dict("records"))
    sent, table = pickle.loads(pickle.dumps(model)), pa.Table.from_pandas(rows)
    batches = [*table.to_batches(150), table.to_batches()[0][:0]]
    scored = pa.Table.from_batches(sent.predict_batches(iter(batches), keep=["user", "click"]))
    assert scored.drop_columns("probability").equals(table.select(["user", "click"]))
    np.testing.assert_allclose(scored["probability"], model.predict(rows), atol=ROUNDING)
    with pytest.raises(InputError, match="row 401, column 'time'"):
        list(sent.predict_batches([table, rows[:1].assign(time="soon")]))
