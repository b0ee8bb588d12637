from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from numpy.typing import NDArray

from deepcross.data.simulator import BLOCK_ROWS, criteo, simulate
from deepcross.data.simulator.sampling import scramble
from deepcross.errors import InputError

both_shapes = pytest.mark.parametrize(("shape", "label"), [("ads", "click"), ("criteo", "label")])


@cache
def log(shape: str, seed: int = 0, rows: int = BLOCK_ROWS + 1) -> pa.Table:
    return simulate(rows, shape=shape, seed=seed, truth=True).read_all()


def true_logit(table: pa.Table) -> NDArray[Any]:
    probability = table["true_probability"].to_numpy()
    return np.asarray(np.log(probability / (1 - probability)))


def commonest(column: pa.ChunkedArray, count: int) -> list[Any]:
    counts = pc.value_counts(column.drop_null())
    return list(counts.field("values").take(np.argsort(-counts.field("counts").to_numpy())[:count]).tolist())


def where(column: pa.ChunkedArray, value: object) -> NDArray[Any]:
    return np.asarray(pc.equal(column, value).fill_null(False))


def interaction(logit: NDArray[Any], first: list[NDArray[Any]], second: list[NDArray[Any]]) -> float:
    """The size of what row and column effects leave unexplained in a table of mean logits."""
    cells = np.array([[logit[a & b].mean() for b in second] for a in first])
    return float((cells - cells.mean(axis=0) - cells.mean(axis=1, keepdims=True) + cells.mean()).std())


@pytest.mark.parametrize("shape", ["ads", "criteo"])
def test_the_seed_decides_the_rows_and_truth_only_adds_a_column(shape: str) -> None:
    plain = simulate(300, shape=shape, seed=3).read_all()
    assert log(shape, 3, 300).drop_columns("true_probability").equals(plain)
    assert log(shape, 3, 300).schema[-1] == pa.field("true_probability", pa.float64())
    assert not simulate(300, shape=shape, seed=4).read_all().equals(plain)


@pytest.mark.parametrize("shape", ["ads", "criteo"])
@pytest.mark.parametrize("rows", [0, 1])
def test_any_length_has_the_same_schema(shape: str, rows: int) -> None:
    assert (log(shape, 0, rows).num_rows, log(shape).num_rows) == (rows, BLOCK_ROWS + 1)
    assert log(shape, 0, rows).schema == log(shape).schema
    log(shape).validate(full=True)


def test_blocks_are_lazy_and_differ() -> None:
    reader = simulate(10**12)
    first, second = reader.read_next_batch(), reader.read_next_batch()
    assert first.num_rows == BLOCK_ROWS
    assert first["user"] != second["user"]


@pytest.mark.parametrize(("shape", "column"), [("ads", "campaign"), ("criteo", "C3")])
def test_the_world_is_the_same_for_every_seed_and_length(shape: str, column: str) -> None:
    tables = log(shape), log(shape, 1, 30_000)
    values = commonest(tables[0][column], 10)
    effects = [[true_logit(table)[where(table[column], v)].mean() for v in values] for table in tables]
    assert np.corrcoef(effects)[0, 1] > 0.9


@both_shapes
def test_clicks_follow_the_true_probability(shape: str, label: str) -> None:
    probability, clicks = log(shape)["true_probability"].to_numpy(), log(shape)[label].to_numpy()
    for rows in np.array_split(np.argsort(probability), 10):
        deviation = np.sqrt((probability[rows] * (1 - probability[rows])).sum())
        assert abs((clicks[rows] - probability[rows]).sum()) < 4 * deviation
    assert clicks.mean() == pytest.approx({"ads": 0.18, "criteo": 0.25}[shape], abs=0.01)


@both_shapes
def test_the_best_auc_is_realistic(shape: str, label: str) -> None:
    ranks = log(shape)["true_probability"].to_numpy().argsort().argsort()
    clicked = where(log(shape)[label], 1)
    assert 0.5 + (ranks[clicked].mean() - ranks[~clicked].mean()) / len(ranks) == pytest.approx(0.8, abs=0.02)


@pytest.mark.parametrize("shape", ["ads", "criteo"])
@pytest.mark.parametrize("click_rate", [0.01, 0.6])
def test_click_rate(shape: str, click_rate: float) -> None:
    table = simulate(10_000, shape=shape, click_rate=click_rate, truth=True).read_all()
    assert table["true_probability"].to_numpy().mean() == pytest.approx(click_rate, rel=0.1)


@pytest.mark.parametrize(
    ("shape", "first", "second", "planted"),
    [
        ("ads", "campaign", "match_type", True),
        ("ads", "position", "match_type", True),
        ("ads", "user", "campaign", True),
        ("ads", "user", "position", False),
        ("criteo", "C6", "C17", True),
        ("criteo", "C14", "C23", True),
        ("criteo", "C2", "C25", True),
        ("criteo", "C6", "C23", False),
    ],
)
def test_crosses_are_where_they_were_planted(shape: str, first: str, second: str, planted: bool) -> None:
    table = log(shape)
    cells = ([where(table[name], value) for value in commonest(table[name], 4)] for name in (first, second))
    assert (interaction(true_logit(table), *cells) > 0.15) == planted


def test_a_tag_depends_on_the_hour() -> None:
    table = log("ads")
    sale = np.asarray(pc.match_substring(table["tags"], "sale"))
    hours = [where(pc.hour(table["time"]), hour) for hour in (8, 20)]
    assert interaction(true_logit(table), [sale, ~sale], hours) > 0.3


def test_words_shared_with_the_title_attract_clicks() -> None:
    table = log("ads").slice(0, 5000)
    pairs = zip(table["query"].to_pylist(), table["title"].to_pylist(), strict=True)
    shared = np.array([len(set(query.split()) & set(title.split())) for query, title in pairs])
    assert true_logit(table)[shared == 2].mean() - true_logit(table)[shared == 0].mean() > 0.7


@pytest.mark.parametrize("rows", [300, BLOCK_ROWS + 1])
def test_time_ascends_over_two_weeks(rows: int) -> None:
    time = log("ads", 0, rows)["time"]
    assert time.type == pa.timestamp("s")
    seconds = time.cast(pa.int64()).to_numpy()
    assert (np.diff(seconds) >= 0).all()
    assert 13.5 < np.ptp(seconds) / 86_400 < 14
    hour = seconds // 3600 % 24
    assert ((hour >= 12) & (hour < 18)).sum() > 2 * (hour < 6).sum()


def test_ads_columns() -> None:
    table = log("ads")
    for name, pattern, fewest, most in [
        ("user", r"u\d+", 5_000, 20_000),
        ("query", r"[a-z]+( [a-z]+){0,3}", 10_000, BLOCK_ROWS),
        ("keyword", r"[a-z]+( [a-z]+)?", 1_000, 3_000),
        ("title", r"[a-z]+( [a-z]+){2,3}", 10_000, BLOCK_ROWS),
        ("match_type", "exact|phrase|broad", 3, 3),
        ("campaign", r"c\d+", 300, 300),
        ("tags", r"([a-z-]+(\|[a-z-]+)*)?", 100, 256),
    ]:
        assert pc.all(pc.match_substring_regex(table[name], f"^({pattern})$"), skip_nulls=False).as_py(), name
        assert fewest <= len(table[name].unique()) <= most, name
    assert where(table["tags"], "").any()
    assert where(table["query"], "sohes").any()
    assert set(table["position"].unique().tolist()) == set(range(1, 9))
    assert table["bid"].null_count / table.num_rows == pytest.approx(0.02, abs=0.005)
    bids = table["bid"].drop_null().to_numpy()
    assert (bids == bids.round(2)).all()


def test_criteo_columns() -> None:
    table = log("criteo")
    counts, ids = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]
    assert table.column_names == ["label", *counts, *ids, "true_probability"]
    assert [name for name in counts if pc.min(table[name]).as_py() < 0] == ["I2"]
    assert table["I12"].null_count > table["I3"].null_count > table["I8"].null_count == 0
    assert table["C22"].null_count > table["C3"].null_count > table["C1"].null_count == 0
    for name, cardinality in zip(ids, criteo.CARDINALITIES, strict=True):
        values = table[name].drop_null().unique()
        assert pc.all(pc.match_substring_regex(values, "^[0-9a-f]{8}$")).as_py()
        assert min(cardinality, 500) <= len(values) <= cardinality


def test_two_million_criteo_rows_repeat_about_650_000_ids() -> None:
    repeated, power = 0.0, 1 - criteo.EXPONENT
    for number, cardinality in enumerate(criteo.CARDINALITIES, start=1):
        rows = 2e6 * (1 - log("criteo")[f"C{number}"].null_count / log("criteo").num_rows)
        # Ids of neighbouring ranks are about as frequent, and each one's count is Poisson.
        edges = np.unique(np.geomspace(1, cardinality + 1, 1000).round())
        mean = rows * np.diff(edges**power) / (edges[-1] ** power - 1) / np.diff(edges)
        repeated += (np.diff(edges) * (1 - np.exp(-mean) * (1 + mean))).sum()
    assert 600_000 < repeated < 700_000


def test_ids_do_not_collide() -> None:
    # A random hash of this many keys would have about 30 collisions.
    assert np.diff(np.sort(scramble("C3", np.arange(500_000)))).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rows": -1}, "rows"),
        ({"rows": 1.5}, "rows"),
        ({"seed": -1}, "seed"),
        ({"shape": "crite"}, "Did you mean 'criteo'"),
        ({"click_rate": 0}, "click_rate"),
        ({"click_rate": 1}, "click_rate"),
        ({"click_rate": float("nan")}, "click_rate"),
    ],
)
def test_bad_arguments_fail_before_the_first_read(arguments: dict[str, Any], message: str) -> None:
    with pytest.raises(InputError, match=message):
        simulate(**{"rows": 1, **arguments})
