import numpy as np
import pandas as pd
import pytest
from helpers import ads_log, quick_train, toy_log

import deepcross
from deepcross import InputError
from deepcross.cli import main


def vectors_of(model, column):
    return deepcross.embeddings(model, column).to_pandas().set_index("value").vector


def test_the_written_vectors_are_those_that_scoring_reads(tmp_path):
    log = toy_log(500).drop(columns="ad")
    model = quick_train(log, out=tmp_path / "model")
    assert main(["embeddings", str(tmp_path / "model"), "--column", "User", "--out", str(tmp_path / "u.parquet")]) == 0
    written = pd.read_parquet(tmp_path / "u.parquet").set_index("value")
    assert written["count"].to_dict() == log.user.value_counts().to_dict()
    [batch] = [batch for batch in model.source(log, {}) if len(batch)]
    gathered, _ = model.scorer.gather(model.encoder.encode(model.encoder.parse(batch)))
    np.testing.assert_array_equal(gathered[:, :8], np.stack(written.vector[log.user]))


@pytest.mark.parametrize("rule", ["adagrad", "adam"])
def test_a_column_starts_from_a_file_frozen_or_not(rule, tmp_path):
    """The first coordinate tells a user's effect, so a user who is only in the file gets a fitting score."""
    given = pd.DataFrame({"value": [f"u{n}" for n in range(20)], "vector": [[(n - 9.5) / 6, 0, 1] for n in range(20)]})
    given.to_parquet(tmp_path / "users.parquet")
    log = toy_log(3000).query("user not in ('u1', 'u18')")
    settings = {"pretrained": f"user={tmp_path / 'users.parquet'}", "counts": False, "row_optimizer": rule}
    frozen, free = quick_train(log, freeze="user", **settings), quick_train(log, **settings)
    for model in (frozen, deepcross.update(frozen, toy_log(500, 1), progress=False)):
        np.testing.assert_allclose(np.stack(vectors_of(model, "user")[given.value]), np.stack(given.vector), atol=1e-6)
    assert np.abs(vectors_of(free, "user")["u5"] - given.vector[5]).max() > 1e-3
    low, high = frozen.predict([{"user": user, "ad": "a2", "price": 0.5} for user in ("u1", "u18")])
    assert high > low + 0.3


def test_vectors_go_from_one_model_to_another(tmp_path):
    first = quick_train(ads_log(400), epochs=1)
    for column in ("tags", "query"):
        deepcross.write(deepcross.embeddings(first, column).to_batches(), tmp_path / f"{column}.parquet")
    files = [f"{column}={tmp_path / column}.parquet" for column in ("tags", "query")]
    second = quick_train(ads_log(400, 1), epochs=1, pretrained=files, freeze=["tags", "query"])
    for column in ("tags", "query"):
        old = vectors_of(first, column)
        np.testing.assert_allclose(np.stack(vectors_of(second, column)[old.index]), np.stack(old), atol=1e-6)


@pytest.mark.parametrize(
    ("values", "vectors", "settings", "message"),
    [
        (["a", "b"], [[1.0], [1.0, 2.0]], {}, "row 2, column 'vector'"),
        (["a", "b"], [[1.0], [np.inf]], {}, "not finite"),
        (["a", "a "], [[1.0], [2.0]], {}, "several vectors"),
        (["a"], ["x"], {}, "lists of numbers"),
        (["a"], [[1.0]], {"freeze": "ad"}, "Only a pretrained"),
        (["a"], [[1.0]], {"hash": "user"}, "hashed"),
        (["a"], [[1.0]], {"pretrained": "user"}, "a column and a file"),
    ],
)
def test_bad_vectors_are_refused(values, vectors, settings, message, tmp_path):
    pd.DataFrame({"value": values, "vector": vectors}).to_parquet(tmp_path / "v.parquet")
    with pytest.raises(InputError, match=message):
        quick_train(toy_log(100), **{"pretrained": f"user={tmp_path / 'v.parquet'}"} | settings)
