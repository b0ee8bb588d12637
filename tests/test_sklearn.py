"""The scikit-learn classifier: scikit-learn's own checks, and what they leave out."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import toy_log
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    estimator_checks_generator,
    parametrize_with_checks,
)

import deepcross
from deepcross import InputError
from deepcross.sklearn import DeepCrossClassifier

TINY = {"hidden": (8,), "embedding_dim": 4, "epochs": 3, "batch_size": 32, "learning_rate": 0.03, "max_crosses": 0}
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "Repeating rows changes the batches, the folds and the holdout, so it equals weighting them only on average."
    ),
}


def tiny(**parameters):
    return DeepCrossClassifier(**TINY | parameters)


def rows(count=400, seed=0):
    X = toy_log(count, seed)
    return X, X.pop("click")


def kinds(classifier):
    return {role.column: role.kind for role in classifier.model_.roles}


@parametrize_with_checks([tiny()], expected_failed_checks=lambda _: EXPECTED_FAILURES)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_no_tag_switches_the_checks_off():
    names = {check.func.__name__ for _, check in estimator_checks_generator(tiny())}
    assert {"check_classifiers_train", "check_fit_idempotent", "check_estimators_pickle", *EXPECTED_FAILURES} <= names


def test_feature_names_are_checked():
    check_dataframe_column_names_consistency("DeepCrossClassifier", tiny())


def test_it_is_the_model_that_train_gives(tmp_path):
    X, y = rows()
    classifier = tiny(random_state=3, config={"training": {"epochs": 1, "row_l2": 1.0}}).fit(X, y)
    expected = deepcross.train(X.assign(click=y), label="click", seed=3, row_l2=1.0, progress=False, **TINY).predict(X)
    np.testing.assert_array_equal(classifier.predict_proba(X), np.column_stack([1 - expected, expected]))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(classifier)).predict_proba(X)[:, 1], expected)
    classifier.model_.save(tmp_path / "model")
    evaluation = deepcross.load(tmp_path / "model").evaluate(X.assign(click=y))
    assert evaluation.log_loss == pytest.approx(log_loss(y, expected), rel=1e-5)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda X: X.astype({"user": "category", "ad": object}),
        lambda X: X.set_axis(pd.Index(np.arange(len(X))[::-1] % 7, name="day")),
        lambda X: X.set_axis([5, 3, 1], axis=1),
        lambda X: X.to_numpy(object),
    ],
    ids=["polars", "arrow", "categorical", "named index", "numbered columns", "objects"],
)
def test_every_container_gives_the_same_model(convert):
    X, y = rows()
    X.loc[::9, ["user", "price"]] = np.nan
    other = tiny().fit(convert(X), y)
    assert list(kinds(other).values()) == ["category", "category", "number", "label"]
    np.testing.assert_array_equal(other.predict_proba(convert(X)), tiny().fit(X, y).predict_proba(X))


@pytest.mark.parametrize(
    "classes",
    [
        [False, True],
        [1, 2],
        [-1.0, 1.0],
        [-1, 0, 1],
        [2, 10, 2**60],
        ["click", "view"],
        ["1", "no"],
        ["A", "a"],
        ["", " ", "1", "1.0"],
        ["10", "9", "nan"],
    ],
    ids=str,
)
def test_labels_come_back_as_they_were_given(classes):
    which = np.random.default_rng(0).integers(len(classes), size=300)
    X, y = pd.DataFrame({"label": [f"v{at}" for at in which]}), np.array(classes)[which]
    classifier = tiny(epochs=6).fit(X, y)
    assert classifier.classes_.tolist() == classes
    np.testing.assert_array_equal(classifier.predict(X), y, strict=True)
    np.testing.assert_array_equal(classifier.predict_proba(X).argmax(1), which)


def test_weights_move_the_odds_and_inputs_stay_as_they_were():
    X, y = rows(2000)
    X["click_weight"] = X["ad"]
    before, weights = X.copy(), np.where(y, 5.0, 1.0)
    classifier = tiny(batch_size=128).fit(X, y, weights)
    predicted = np.average(classifier.predict_proba(X)[:, 1], weights=weights)
    assert predicted == pytest.approx(np.average(y, weights=weights), abs=0.05)  # Unweighted, it is 0.3 lower.
    assert kinds(classifier)["click_weight"] == "category"
    pd.testing.assert_frame_equal(X, before)


def test_validation_rows_and_their_weights_give_the_metrics():
    (X, y), (X_val, y_val) = rows(), rows(200, seed=1)
    weights = np.random.default_rng(0).random(200)
    classifier = tiny().fit(X, y, X_val=X_val, y_val=y_val, sample_weight_val=weights)
    expected = log_loss(y_val, classifier.predict_proba(X_val), sample_weight=weights)
    assert classifier.model_.summary.metrics.log_loss == pytest.approx(expected, rel=1e-4)


def test_roles_take_names_and_positions():
    X = np.random.default_rng(0).integers(5, size=(100, 4))
    classifier = tiny(category=[0, "x1"], ignore=3).fit(X, X[:, 0] > 1)
    assert kinds(classifier) == {"x0": "category", "x1": "category", "x2": "number", "x3": "ignore", "label": "label"}


def test_a_random_state_object_draws_the_seed():
    classifier = tiny(random_state=np.random.RandomState(0), epochs=1)
    first, second = (classifier.fit(*rows(100)).model_.settings.training.seed for _ in range(2))
    assert first != second


def test_pipelines_and_searches():
    X, y = rows(900)
    scale = make_column_transformer((StandardScaler(), ["price"]), remainder="passthrough")
    pipeline = make_pipeline(scale, tiny())
    scores = cross_val_score(pipeline, X, y, cv=2, scoring="roc_auc", error_score="raise")
    assert scores.min() > 0.75
    grid = {"deepcrossclassifier__ignore": [[0, 2], None]}
    search = GridSearchCV(clone(pipeline), grid, cv=2, scoring="roc_auc", n_jobs=2, error_score="raise").fit(X, y)
    assert search.best_params_ == {"deepcrossclassifier__ignore": None}
    assert search.best_score_ == pytest.approx(scores.mean(), abs=0.01)  # The workers have fewer threads.


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"epochs": 0}, {}, "epochs cannot be 0"),
        ({"category": [3]}, {}, "positions from 0 to 2, not 3"),
        ({"category": [True, False, False]}, {}, "not True"),
        ({"category": "usr"}, {}, "Did you mean 'user'"),
        ({"config": {"target": {"weight": "price"}}}, {}, "sample_weight"),
        ({}, {"sample_weight": -np.ones(50)}, "row 1, column 'click_weight'"),
        ({}, {"X_val": rows(50)[0]}, "both X_val and y_val"),
        ({}, {"X_val": rows(50)[0], "y_val": np.arange(50) % 3}, "the class 2"),
    ],
)
def test_a_bad_fit_says_why_and_leaves_no_model(parameters, arguments, message):
    classifier = tiny(epochs=1).fit(*rows(50))
    with pytest.raises(InputError, match=message):
        classifier.set_params(**parameters).fit(*rows(50), **arguments)
    with pytest.raises(NotFittedError):
        classifier.predict(rows(50)[0])
