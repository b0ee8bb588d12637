"""What counts as a click, and how much a row counts."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from deepcross import InputError
from deepcross.config import Target
from deepcross.data.batch import Batch
from deepcross.data.labels import Labels, LabelSurvey


def batch(first=1, **columns):
    arrays = {name: pa.array(cells) for name, cells in columns.items()}
    return Batch(arrays, "log", np.arange(len(columns["y"])) + first)


def classes(cells, **target):
    """The classes and each row's, with the rows read in blocks."""
    survey = LabelSurvey(Target(**target), Labels("y", []))
    blocks = [survey.read(batch(at + 1, y=cells[at : at + 4])).label for at in range(0, len(cells), 4)]
    codes = survey.finish("log")
    return survey.labels.classes, codes[np.concatenate(blocks).astype(int)].tolist()


@pytest.mark.parametrize(
    ("no", "yes"),
    [(0, 1), (0.0, 1.0), (-1, 1), (False, True), ("-1", "+1"), ("0.0", " 1,0"), ("FALSE", "True"), ("no", "Yes")],
)
@pytest.mark.parametrize("rows", [1, 10])
def test_usual_pairs_in_a_log_sorted_by_label(no, yes, rows):
    assert classes([yes] * rows + [no] * rows)[1] == [1] * rows + [0] * rows
    assert Labels("y", ["0", "1"]).read(batch(y=[yes, no])).label.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("cells", "target", "expected"),
    [
        (["view", "Click", "click"], {"positive": "CLICK"}, (["view", "CLICK"], [0, 1, 1])),
        ([1, 2, 1], {"positive": "2.0"}, (["1", "2"], [0, 1, 0])),
        ([0, 1], {"positive": "0"}, (["1", "0"], [1, 0])),
        (["c", "a", "b"] * 3, {}, (["a", "b", "c"], [2, 0, 1] * 3)),
        ([10, 2, 2.5] * 3, {}, (["2", "2.5", "10"], [2, 0, 1] * 3)),
        ([1, 0, -1] * 3, {}, (["-1", "0", "1"], [2, 1, 0] * 3)),
        ([0, 1] * 5 + [2], {"classes": ("2", "1", "0")}, (["2", "1", "0"], [2, 1] * 5 + [0])),
    ],
)
def test_classes(cells, target, expected):
    assert classes(cells, **target) == expected


@pytest.mark.parametrize(
    ("cells", "target", "message"),
    [
        ([0, 1] * 5 + [11], {}, "row 11, column 'y': '11' is not one of the label's values .0, 1.*--classes"),
        ([0, 1] * 5 + [-1], {}, "row 11, column 'y': '-1' is not one of"),
        ([1] * 5 + [0, 0, -1], {}, "row 8, column 'y': '-1' is not one of"),
        ([1, 0, -1], {}, "is not one of"),
        (["0", "1", "NA"] * 5, {}, "row 3, column 'y': 'NA' is not one of"),
        (["a", "b", "c", "?"] * 5, {}, r"row 4, column 'y': '\?' is not one of"),
        ([0, 1, 0, 1, 0, None], {}, "row 6, column 'y': the label is missing"),
        ([0.0, float("nan")], {}, "row 2, column 'y': the label is missing"),
        ([0, 0], {}, "is '0' in every row"),
        (["a", "a"], {"positive": "a"}, "is 'a' in every row"),
        (["view", "click"], {}, "Say which one is a click with --positive"),
        (["view", "click"], {"positive": "buy"}, "but not 'buy'"),
        (["a", "a", "b", "c"], {"positive": "b"}, "row 4, column 'y': 'c' is not one of"),
        (["a", "b", "c"] * 3, {"downsample": 0.5}, "two classes"),
        (list(range(1001)), {}, "over 1000 values"),
    ],
)
def test_bad_labels(cells, target, message):
    with pytest.raises(InputError, match=message):
        classes(cells, **target)


def test_weights_impressions_and_sampled_negatives():
    outcomes = Labels("y", ["0", "1"], "w", "n").read(batch(y=[1, 0, 0], w=["2", "0.5", "1"], n=[4, 2, 0]))
    assert_allclose(outcomes.weighted(1), [[0.25, 0, 0], [8, 1, 0]])
    # Each kept negative stands for ten, so 1 click and 3 others are 1 click in 31.
    assert_allclose(outcomes.weighted(0.1), [[1 / 31, 0, 0], [62, 10, 0]], rtol=1e-6)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("w", "-1", "0 or more"),
        ("w", "", "0 or more"),
        ("n", "inf", "finite"),
        ("n", "x", "number"),
        ("y", "3", "more"),
    ],
)
def test_bad_amounts(column, cell, message):
    columns = {"y": ["1", "1"], "w": ["1", "1"], "n": ["2", "2"]} | {column: ["1", cell]}
    with pytest.raises(InputError, match=f"log, row 2, column '{column}': .*{message}"):
        Labels("y", ["0", "1"], "w", "n").read(batch(**columns))
