"""A log in another form gives the clean file's model and scores, or a clear error."""

import csv

import numpy as np
import pandas as pd
import pytest
from helpers import quick_train, toy_log

from deepcross import InputError
from deepcross.data.source import Source

LOG = toy_log(200).assign(
    shown=pd.date_range("2024-01-08", periods=200, freq="5h"), genres=["a|b", "b", "c|a|b", "c"] * 50
)
AS_R = {"index": True, "index_label": False, "quoting": csv.QUOTE_NONNUMERIC}
FORMS = {
    "a subset from R": (LOG.set_axis([str(600 - 3 * at) for at in range(200)]), AS_R),
    "R's spaces": (LOG.set_axis(range(1, 201)), AS_R | {"sep": " "}),
    "an index from 0": (LOG, {"index": True, "index_label": False}),
    "lists as text": (LOG.assign(genres=LOG["genres"].str.split("|")), {}),
    "packed times": (LOG, {"date_format": "%Y%m%d%H%M%S"}),
    "basic ISO times": (LOG, {"date_format": "%Y%m%dT%H%M%S"}),
    "ctime": (LOG, {"date_format": "%a %b %d %H:%M:%S %Y"}),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    LOG.to_csv(path := tmp_path_factory.mktemp("forms") / "clean.csv", index=False)
    return quick_train(path, epochs=1)


@pytest.mark.parametrize(("frame", "options"), FORMS.values(), ids=FORMS)
def test_a_form_trains_and_scores_as_the_clean_file(model, tmp_path, frame, options):
    frame.to_csv(path := tmp_path / "log.csv", **{"index": False} | options)
    np.testing.assert_allclose(model.predict(path), model.predict(LOG), atol=1e-6)
    np.testing.assert_allclose(quick_train(path, epochs=1).predict(LOG), model.predict(LOG), atol=1e-6)


@pytest.mark.parametrize("form", ["%Y%m%d%H", "%Y%m%d%H%M"])
def test_packed_dates_are_not_taken_for_counts_from_1970(model, form):
    with pytest.raises(InputError, match=r"row 1, column 'shown'.* 2024-01-31"):
        model.predict(LOG.assign(shown=LOG["shown"].dt.strftime(form)))


def test_ids_under_a_header_that_lost_a_name_are_not_row_names(model, tmp_path):
    (tmp_path / "log.csv").write_text("user,ad\n7,a,1\n3,b,0\n9,c,1\n")
    with pytest.raises(InputError, match="3 cells where the header has 2"):
        list(Source(tmp_path / "log.csv", model.settings.reading, ["user"]))


@pytest.mark.parametrize("name", ["model.json", "scores.JSONL.gz", "scores.arrow", "scores.csv.xz"])
def test_csv_is_not_written_under_the_name_of_another_format(model, tmp_path, name):
    with pytest.raises(InputError, match=r"\.csv, \.tsv or \.parquet"):
        model.write_predictions(LOG, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_lz4_output_is_compressed(model, tmp_path):
    model.write_predictions(LOG, path := tmp_path / "scores.csv.lz4", keep=list(LOG))
    assert path.read_bytes().startswith(b"\x04\x22\x4d\x18")
    np.testing.assert_allclose(model.predict(path), model.predict(LOG), atol=1e-6)


def test_a_version_column_does_not_turn_decimal_commas_into_thousands(tmp_path):
    log = LOG.assign(price=(20 * LOG["price"]).round(3), version=["10.1", "9.3"] * 100)
    log.to_csv(clean := tmp_path / "clean.csv", index=False)
    log.to_csv(path := tmp_path / "log.csv", index=False, sep=";", decimal=",")
    model = quick_train(clean, epochs=1)
    with pytest.raises(InputError, match=r"column 'price'.* --decimal"):
        model.predict(path)
    np.testing.assert_allclose(model.predict(path, decimal=","), model.predict(clean), atol=1e-6)


def test_predict_batches_takes_a_single_pandas_frame(model):
    (batch,) = model.predict_batches(LOG)
    np.testing.assert_allclose(batch["probability"], model.predict(LOG), atol=1e-6)
