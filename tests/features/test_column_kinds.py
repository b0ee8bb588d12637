"""Numbers, tags, times and vectors, through the encoder."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import batch_of, encoded, fitted

from deepcross import InputError
from deepcross.data.roles import Role
from deepcross.features.number import PIECES
from deepcross.features.rows import Rows
from deepcross.features.time import Calendar
from deepcross.features.vocabulary import MISSING, UNKNOWN

SKEWED = np.random.default_rng(0).lognormal(0, 2, 2000)
COLUMNS = {
    "skewed": SKEWED,
    "huge": 1e9 + 1e3 * SKEWED,
    "negative": -3 * SKEWED,
    "infinite": np.append(SKEWED, [np.inf, -np.inf, 1e300]),
    "only infinite": [np.inf] * 5,
    "constant": [7.0] * 1000,
    "constant fraction": [0.1] * 1000,
    "constant that float32 rounds": [46.0] * 1000,
    "empty": [np.nan] * 5,
    "flag": [0.0, 1.0] * 5,
}


def number(values, scale):
    return fitted([Role("x", "number", "")], {"x": values}, numbers=scale)


@pytest.mark.parametrize("scale", ["raw", "log", "piecewise"])
@pytest.mark.parametrize("column", COLUMNS)
def test_any_number_gives_a_bounded_input(column, scale):
    rows = encoded(number(COLUMNS[column], scale), x=[0, 7, 1e9, -3, 1e300, np.inf, -np.inf, np.nan, None])
    assert np.abs(rows.floats).max(initial=0) < (1e10 if scale == "raw" else 100)
    assert ((rows.positions >= -1) & (rows.positions <= PIECES)).all()


def test_raw_numbers_pass_within_the_training_range():
    assert encoded(number([-3.0, 10.0], "raw"), x=[2.5, -3, 99, None]).floats.ravel().tolist() == [2.5, -3, 10, 0]


def test_log_numbers_are_the_standardised_signed_logarithm():
    values = SKEWED - 2
    logs = np.sign(values) * np.log1p(np.abs(values))
    found = encoded(number(values, "log"), x=values).floats[:, 0]
    # The fit counts the two ends of the range once more, which moves the scale by under 2%.
    np.testing.assert_allclose(found, (logs - logs.mean()) / logs.std(), rtol=0.02, atol=0.01)


def test_piecewise_positions_follow_the_ranks():
    ascending = np.sort(SKEWED)
    positions = encoded(number(SKEWED, "piecewise"), x=ascending).positions[:, 0]
    assert (np.diff(positions) >= 0).all()
    np.testing.assert_allclose(positions, np.linspace(0, PIECES, len(SKEWED)), atol=1.01)


def test_a_dominant_value_leaves_its_pieces_to_the_others():
    positions = encoded(number(np.append(SKEWED, np.zeros(18_000)), "piecewise"), x=SKEWED).positions
    assert len(np.unique(positions.astype(int))) >= PIECES - 2


def test_a_blank_is_its_own_position_only_if_training_had_blanks():
    assert encoded(number(np.append(SKEWED, np.nan), "piecewise"), x=[None]).positions.item() == -1
    blank, median = encoded(number(SKEWED, "piecewise"), x=[None, np.median(SKEWED)]).positions[:, 0]
    assert blank == pytest.approx(median, abs=0.1)


def test_text_in_a_number_column_is_refused_with_its_place():
    with pytest.raises(InputError, match="row 2, column 'x': 'many' is not a number"):
        encoded(number(SKEWED, "piecewise"), x=["1", "many"])


def test_other_text_in_a_column_read_both_ways_is_unknown_and_missing():
    values = [1, 2, 3, 4, None] * 100
    encoder = fitted([Role("x", "number", "", repeats=True)], {"x": values}, numbers="auto")
    rows = encoded(encoder, x=["many", "", "3", "3.0"])
    assert rows.ids[:2, 0].tolist() == [UNKNOWN, MISSING]
    assert rows.ids[2, 0] == rows.ids[3, 0] == encoded(encoder, x=[3]).ids.item() > UNKNOWN
    assert rows.positions[:2, 0].tolist() == [-1, -1]
    assert encoder.unknown(encoder.parse(batch_of(x=["many", "", "3"]))) == {"x": (1, 3)}


def bags(rows, bag=0):
    offsets = rows.bag_offsets[:, bag]
    return [rows.bag_ids[offsets[row] : offsets[row + 1]].tolist() for row in range(rows.size)]


def test_tags_may_be_empty_or_longer_than_in_training():
    encoder = fitted([Role("t", "tags", "")], {"t": ["a|b", "a"]})
    rows = encoded(encoder, t=["", None, "|", " b | a |", "new", "|".join("ab" * 50)])
    assert bags(rows) == [[], [], [], [4, 3], [UNKNOWN], [3, 4] * 50]


@pytest.mark.parametrize(
    ("delimiter", "texts"),
    [
        ("|", ["a|b", "", "7"]),
        (",", ["a, b", "", "7"]),
        (" ", ["a b", "", "7"]),
        (",", ["['a', 'b']", "[]", "['7']"]),
    ],
)
def test_tags_as_lists_equal_tags_as_text(delimiter, texts):
    encoder = fitted([Role("t", "tags", "", delimiter=delimiter)], {"t": texts}, counts=True)
    assert encoder.countable()
    assert encoder.parse(batch_of(t=[["a", "b"], [], ["7"]])) == encoder.parse(batch_of(t=texts))
    assert encoder.parse(batch_of(t=[None, [7]])) == encoder.parse(batch_of(t=texts[1:]))


def test_rows_survive_slicing_and_arrow():
    columns = {"a": ["x|y", "", "y", "x"], "b": ["", "p|q|r", "q", ""], "c": list("klkm"), "x": [1.0, 2, 3, 4]}
    roles = [Role("a", "tags", ""), Role("b", "tags", ""), Role("c", "category", ""), Role("x", "number", "")]
    whole = encoded(fitted(roles, columns, numbers="raw"), **columns)
    part = Rows.from_arrow(pa.record_batch(whole.slice(1, 4).to_arrow()).slice(1))
    assert [bags(part, bag) for bag in (0, 1)] == [bags(whole, bag)[2:] for bag in (0, 1)]
    for name in ("ids", "positions", "floats"):
        np.testing.assert_array_equal(getattr(part, name), getattr(whole, name)[2:], strict=True)


def test_calendar_parts_equal_pandas():
    times = pd.to_datetime(np.random.default_rng(0).integers(-(10**9), 2 * 10**9, 300), unit="s")
    texts = [*times.strftime("%Y-%m-%d %H:%M:%S"), None]
    encoder = fitted([Role("when", "time", "")], {"when": texts}, counts=True)
    parts = {f.part: f.values(batch_of(when=texts)).to_pylist() for f in encoder.features if isinstance(f, Calendar)}
    for part, values in {
        "hour": times.hour,
        "weekday": times.day_of_week,
        "day": times.day,
        "month": times.month,
    }.items():
        assert parts[part] == [*map(str, values), None]
    assert encoder.parse(batch_of(when=pa.array(times))) == encoder.parse(batch_of(when=texts[:-1]))


def test_a_time_after_the_log_scores_like_its_end():
    encoder = fitted([Role("when", "time", "")], {"when": pa.array(pd.date_range("2024-01-01", "2024-03-01"))})
    first, last, later = encoded(encoder, when=["2024-01-01", "2024-03-01", "2031-05-05"]).positions[:, 0]
    assert first < last == later
    with pytest.raises(InputError, match="row 1, column 'when': 'soon' is not a time"):
        encoded(encoder, when=["soon"])


VECTORS = np.random.default_rng(0).normal([5, 0, 0.1], [1, 100, 0], (200, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def vector():
    return fitted([Role("v", "vector", "", width=3)], {"v": VECTORS.tolist()})


def test_vectors_are_standardised_however_they_are_written(vector):
    exact = VECTORS.astype(np.float64)
    expected = (exact - exact.mean(0)) / [*exact.std(0)[:2], 1]
    lists = VECTORS.tolist()
    for cells in (lists, pa.array(lists, pa.list_(pa.float32(), 3)), list(map(str, lists))):
        np.testing.assert_allclose(encoded(vector, v=cells).floats, expected, atol=1e-6)


@pytest.mark.parametrize("blank", [[None], [""], [[]], [[None, None, None]], ["[]"]])
def test_a_missing_vector_is_the_mean(vector, blank):
    assert encoded(vector, v=blank).floats.tolist() == [[0, 0, 0]]


def test_a_far_vector_is_clipped(vector):
    assert np.abs(encoded(vector, v=[[np.inf, -1e300, 1e9]]).floats).max() <= 10


@pytest.mark.parametrize(("cell", "message"), [("1|2", "does not hold 3 numbers"), ("1|x|3", "other than numbers")])
def test_a_bad_vector_is_refused_with_its_place(vector, cell, message):
    with pytest.raises(InputError, match=f"row 3, column 'v'.*{message}"):
        encoded(vector, v=["1|2|3", "", cell])
