import msgspec
import numpy as np
import pandas as pd
import pytest
from helpers import ads_log, batch_of, ids, quick_train

import deepcross
from deepcross.insight.drift import drift


def log(seed, rows=4000):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "user": ids("u", random.zipf(1.2, rows)),
            "site": random.choice(["a", "b", "c"], rows, p=[0.6, 0.3, 0.1]),
            "price": random.lognormal(size=rows),
            "spend": np.where(random.random(rows) < 0.7, 0, random.lognormal(size=rows)),
            "refund": np.where(random.random(rows) < 0.2, 0, random.normal(size=rows)),
            "views": np.where(random.random(rows) < 0.1, np.nan, random.geometric(0.1, rows)),
            "vector": list(random.normal(size=(rows, 4))),
            "click": random.integers(2, size=rows),
        }
    )


def measured(model, rows):
    parsed = model.encoder.parse(batch_of(**{name: rows[name].tolist() for name in model.encoder.columns}))
    return {found.column: found for found in drift(model, parsed)}


@pytest.fixture(
    scope="module",
    params=[{}, {"numbers": "piecewise", "hash": ["site"], "max_tracked": 300, "max_values": 300}],
    ids=["default", "lean"],
)
def model(request):
    return quick_train(log(0), epochs=1, batch_size=1024, **request.param)


@pytest.mark.parametrize("rows", [1, 60, 5000])
def test_rows_from_the_same_log_show_none(model, rows):
    found = measured(model, log(1, rows))
    assert {each.level for each in found.values()} <= ({"none"} if rows > 100 else {"none", "unknown"})
    assert rows < 100 or (found["user"].unseen > 0.2 and max(each.psi for each in found.values()) < 0.02)


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("user", lambda cells: cells + "x"),
        ("site", lambda cells: cells.replace({"a": "c", "c": "a"})),
        ("price", lambda cells: 2 * cells),
        ("price", lambda cells: cells.where(cells.index % 4 > 0)),
        ("price", lambda cells: cells.where(cells.index % 2 > 0, 0.0)),
        ("spend", lambda cells: 20 * cells),
        ("refund", lambda cells: cells.where(cells == 0, cells + 1)),
        ("views", lambda cells: cells + 6),
        ("vector", lambda cells: [vector + 1 for vector in cells]),
    ],
)
def test_a_changed_column_comes_first_and_alone(model, column, change):
    rows = log(1)
    first, *others = measured(model, rows.assign(**{column: change(rows[column])})).values()
    assert msgspec.to_builtins(first).items() >= {"column": column, "level": "large"}.items()
    assert {each.level for each in others} == {"none"}


def test_the_index_is_the_usual_one(model):
    before, now = np.array([0.6, 0.3, 0.1]), np.array([0.3, 0.3, 0.4])
    found = measured(model, log(1).assign(site=np.repeat(["a", "b", "c"], [1200, 1200, 1600])))["site"]
    assert found.psi == pytest.approx(((now - before) * np.log(now / before)).sum(), rel=0.1)
    assert (found.largest_change.before, found.largest_change.now) == pytest.approx((0.1, 0.4), abs=0.015)


def test_text_tags_and_later_times_show_none(ads, ads_model):
    later = ads_log(1500, seed=1).assign(vector=ads["vector"])
    later["time"] += pd.Timedelta(weeks=4)
    assert {each.level for each in measured(ads_model, later).values()} == {"none"}
    assert measured(ads_model, later.assign(title=later["title"].str[::-1]))["title"].level == "large"


def test_a_number_with_few_values_is_not_taken_for_quantiles():
    def hours(seed, rows):
        random = np.random.default_rng(seed)
        hour = np.minimum(random.geometric(0.15, rows), 24)
        return pd.DataFrame({"hour": hour, "flat": random.integers(60, size=rows) ** 2, "click": hour % 2})

    model = quick_train(hours(0, 3000), number=["hour", "flat"], epochs=1, batch_size=1024)
    found = measured(model, hours(1, 3000))
    assert (found["hour"].level, found["flat"].level) == ("unknown", "none")
    assert measured(model, hours(1, 3000) + 20)["hour"].level == "large"


def test_values_that_are_all_as_frequent_show_none():
    def even(seed):
        codes = np.random.default_rng(seed).integers(100, size=(12, 6400))
        return pd.DataFrame({f"c{at}": ids("v", column) for at, column in enumerate(codes)} | {"click": codes[0] % 2})

    model = quick_train(even(0), epochs=1, batch_size=2048, counts=False)
    assert max(each.psi for each in measured(model, even(1)).values()) < 0.05


def test_a_shrunk_or_updated_model_knows_what_it_forgot():
    def tagged(seed, rows=4000):
        rows = log(seed, rows)
        return rows.assign(tags=rows["user"] + "|" + rows["site"], cents=(20 * rows["price"]).round(1))

    model = quick_train(tagged(0), epochs=1, batch_size=1024, tags=["tags"])
    updated = deepcross.update(model, tagged(2, 500), epochs=1, progress=False)
    for other in (model.shrink(min_count=5), updated, updated.shrink()):
        assert {each.level for each in measured(other, tagged(1)).values()} == {"none"}
        assert measured(other, tagged(1).assign(user=log(1)["user"] + "x"))["user"].level == "large"
        found = other.explain(tagged(1, 3))
        np.testing.assert_allclose(found.probability, other.predict(tagged(1, 3)), atol=1e-6)
        assert found.baseline == pytest.approx(0, abs=0.5)
