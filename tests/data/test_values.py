"""Cells as ids, numbers and times."""

import random
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from math import inf, nan

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from deepcross import InputError
from deepcross.config import Reading
from deepcross.data.cells import as_text, id_spans, split
from deepcross.data.frames import read_frame
from deepcross.data.numbers import number_ids, parse_numbers, require_numbers
from deepcross.data.source import Source
from deepcross.data.times import ELAPSED, parse_times

JANUARY_2, FEBRUARY_1 = (datetime(2024, *day, tzinfo=UTC).timestamp() for day in ((1, 2), (2, 1)))


def ids(cells):
    data, starts, ends = id_spans(cells)
    return [bytes(data[start:end]).decode() for start, end in zip(starts, ends, strict=True)]


def first_batch(data, **reading):
    return next(batch for batch in Source(data, Reading(**reading), ["x"]) if len(batch))


def test_ids_stay_distinct():
    values = ["16777216", "16777217", "9" * 20, "9" * 19 + "8", "001", "1", "12345e67", "123450e66", "1.10", "1.1"]
    values += ["NA", "null", "None", "nan", "v1.0", ".0", "-.0"]
    assert ids(pa.array(values)) == values


@pytest.mark.parametrize(
    "data",
    [
        pa.table({"x": [" 7 ", ""]}),
        pa.table({"x": ["7.0", None]}),
        pa.table({"x": pa.array([7, None], pa.uint8())}),
        pa.table({"x": pa.array([7, nan], pa.float32())}),
        pa.table({"x": pa.array(["x", "7", None]).dictionary_encode()[1:]}),
        pd.DataFrame({"x": [7, None]}),
        [{"x": 7}, {"x": ""}],
        [{"x": "7"}, {"x": nan}],
    ],
)
def test_seven_is_one_id_whatever_its_type(data):
    assert ids(first_batch(data).columns["x"]) == ["7", ""]


@pytest.mark.parametrize("large", [2**53 + 1, 2**63 + 1, 10**20 + 1])
def test_large_integers_never_pass_through_a_float(large):
    assert ids(first_batch([{"x": large}, {"x": 7.0}, {"x": None}]).columns["x"]) == [str(large), "7", ""]


@pytest.mark.parametrize("cells", [["1,50", "7,0"], ["1.5", "7.00"], [1.5, 7.0], [Decimal("1.500"), Decimal("7.000")]])
def test_a_number_is_one_value_and_one_id_however_it_is_spelled(cells):
    assert ids(number_ids(pa.array(cells), ",")) == ["1.5", "7"]
    assert_array_equal(require_numbers(pa.array(cells), ","), [1.5, 7])


@pytest.mark.parametrize("cells", [["a|b", "", None], [["a", "b"], [], None], ["['a', 'b']", "[]", " "]])
def test_tags(cells):
    offsets, items = split(pa.array(cells), "|")
    assert (offsets.tolist(), items.to_pylist()) == ([0, 2, 2, 2], ["a", "b"])


def test_spelled_numbers():
    known = {" 4 ": 4, "+1e3": 1000, "\u22123": -3, "$1,234.50": 1234.5, "1.234,5 €": 1234.5, "1 234": 1234}
    known |= {"5%": 0.05, "-Infinity": -inf, "": nan, "NA": nan, "?": nan, "\\N": nan}
    assert_array_equal(require_numbers(pa.array(list(known)), None), list(known.values()))
    assert parse_numbers(pa.array(["about 3", "0x10", "1.2.3", "#DIV/0!", "1,23,4"]), ".")[1].all()


@pytest.mark.parametrize(("decimal", "thousands"), [(".", ""), (".", ","), (",", ""), (",", "."), (",", "\u00a0")])
def test_random_numbers_in_a_file_of_any_locale(tmp_path, decimal, thousands):
    rng = random.Random(0)
    values = [round(rng.uniform(-1, 1) * 10 ** rng.randint(0, 7), rng.choice([0, 3])) for _ in range(300)]
    marks = str.maketrans({".": decimal, ",": thousands})
    cells = [f"{value:,}".removesuffix(".0").translate(marks) for value in values]
    (tmp_path / "a.csv").write_text("x;y\n" + "".join(f"{cell};a\n" for cell in cells), encoding="utf-8")
    batch = first_batch(tmp_path / "a.csv")
    assert_allclose(require_numbers(batch.columns["x"], batch.spelling.decimal), values)


def test_an_ambiguous_number_needs_the_mark():
    frame = pa.table({"x": ["1,234"]})
    with pytest.raises(InputError, match="--decimal"):
        require_numbers(frame["x"].chunk(0), first_batch(frame).spelling.decimal)
    for mark, value in ((".", 1234), (",", 1.234)):
        assert require_numbers(frame["x"].chunk(0), first_batch(frame, decimal=mark).spelling.decimal) == [value]
    assert first_batch([{"x": "1.234"}], decimal=",").spelling.decimal is None


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%d/%m/%y %H:%M",
        "%d-%m-%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%m.%d.%Y %H:%M",
        "%d.%m.%Y %H:%M",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%B %d, %Y %H:%M",
        "%Y%m%d%H%M%S",
        "%Y%m%dT%H%M%SZ",
        "%a %b %d %H:%M:%S %Y",
        "%a %b %d %H:%M:%S %z %Y",
        "%d/%b/%Y:%H:%M:%S %z",
    ],
)
def test_random_times_in_any_form(form):
    rng, zone = random.Random(0), timezone(timedelta(hours=-5.5)) if "%z" in form else UTC
    seconds = [60 * rng.randrange(16_000_000, 35_000_000) for _ in range(200)]
    batch = first_batch(pa.table({"x": [datetime.fromtimestamp(second, zone).strftime(form) for second in seconds]}))
    assert_array_equal(parse_times(batch.columns["x"], batch.spelling.date_order)[0], seconds)


@pytest.mark.parametrize(
    ("cell", "packed"),
    [
        (date(2024, 2, 1), None),
        (datetime(2024, 2, 1, 9, tzinfo=timezone(timedelta(hours=9))), None),
        ("2024年2月1日", None),
        (int(FEBRUARY_1), None),
        (int(FEBRUARY_1) * 1000, ELAPSED),
        (20240201, "YYYYMMDD"),
        ("24020100", "YYMMDDhh"),
        ("2024-02-01", "YYMMDDhh"),
    ],
)
def test_typed_and_packed_times(cell, packed):
    seconds, stray = parse_times(pa.array([cell, None]), None, packed)
    assert_array_equal(seconds, [FEBRUARY_1, nan])
    assert not stray.any()


def test_a_day_and_a_month_are_never_swapped():
    for cell in ("01/02/2024", "24-01-31"):
        batch = first_batch(pa.table({"x": [cell]}))
        with pytest.raises(InputError, match="--date-order"):
            parse_times(batch.columns["x"], batch.spelling.date_order)
    for cell in ("01/02/2024", "01.02.2024"):
        assert [parse_times(pa.array([cell]), order)[0][0] for order in ("dmy", "mdy")] == [FEBRUARY_1, JANUARY_2]
    assert parse_times(pa.array(["13/02/2024"]), "mdy")[1].all()


def test_what_is_not_a_time():
    assert parse_times(pa.array(["2023-02-29", "2024-01-31 25:00", "soon", "20240131", "45322"]), None)[1].all()
    assert parse_times(pa.array(["45322"]), None, ELAPSED)[0] == [45322]


def test_float32_numbers_equal_their_text():
    random = np.random.default_rng(0)
    texts = [f"{value:.6g}" for value in random.normal(size=2000) * 10.0 ** random.integers(-9, 6, 2000)] + ["0", "inf"]
    np.testing.assert_array_equal(parse_numbers(pa.array(np.float32(texts)), None)[0], np.float64(texts))


@pytest.mark.parametrize("cell", [2.0, 2.5, 1e-7, True, np.float32(0.1)])
def test_a_cell_is_spelled_the_same_beside_other_types(cell):
    alone, mixed = (as_text([*read_frame({"a": [cell, *more]})][-1].columns["a"])[0] for more in ([], ["x"]))
    assert alone == mixed
