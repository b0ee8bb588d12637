import numpy as np
import pytest
from helpers import quick_train, sigmoid, toy_log
from sklearn.linear_model import LogisticRegression

from deepcross.model.calibration import Calibration, calibrate

PLAIN = Calibration((0.0,))


def sample(slope, intercept, rows=4000, seed=0):
    """Logits, and labels whose true logit is `slope * logit + intercept`."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, 1.5, (rows, 1)).astype(np.float32)
    return logits, (random.random(rows) < sigmoid(slope * logits[:, 0] + intercept)).astype(int)


def mass(label, classes=2):
    return np.eye(classes, dtype=np.float32)[label]


def test_probabilities_equal_their_formulas_for_any_logit():
    logits = np.array([[-1e30, 0, 1], [-2, 3, 0.5], [1e30, 0, 0]], np.float32)
    np.testing.assert_allclose(Calibration((0.5,), 2).probabilities(logits[:, :1]), [0, sigmoid(-3.5), 1])
    powers = np.exp(2 * logits[1].astype(float) + [0, 1, 2])
    found = Calibration((0, 1, 2), 2).probabilities(logits)
    np.testing.assert_allclose(found[1:], [powers / powers.sum(), [1, 0, 0]])


@pytest.mark.parametrize("correction", [0.0, -2.3])
@pytest.mark.parametrize(("slope", "intercept"), [(0.4, 0), (1, -1), (2.5, 0.5)])
def test_miscalibrated_scores_get_scikit_learns_fit(slope, intercept, correction):
    logits, label = sample(slope, intercept)
    weight = np.random.default_rng(1).random(len(label)) * 100
    found = calibrate(Calibration((correction,)), logits, mass(label) * weight[:, None])
    expected = LogisticRegression(C=1e9, tol=1e-8).fit(logits.astype(float), label, weight)
    # Ours has a prior of about one row that pulls towards no change.
    assert (found.slope, *found.intercepts) == pytest.approx(
        (*expected.coef_[0], *expected.intercept_), rel=0.03, abs=0.03
    )


def test_calibrated_scores_are_left_alone():
    samples = (sample(1, 0, 1000, seed) for seed in range(20))
    assert sum(calibrate(PLAIN, logits, mass(label)) != PLAIN for logits, label in samples) <= 2


@pytest.mark.parametrize(("slope", "intercept", "rows"), [(0.3, 1, 50), (-1, 0, 1000), (0, -99, 1000)])
def test_few_rows_reversed_scores_or_one_class_fit_nothing(slope, intercept, rows):
    logits, label = sample(slope, intercept, rows)
    assert calibrate(PLAIN, logits, mass(label)) == PLAIN


def test_separable_rows_give_a_finite_slope():
    logits, _ = sample(1, 0)
    assert 1 < calibrate(PLAIN, logits, mass((logits[:, 0] > 0).astype(int))).slope < 100


def test_several_classes_get_a_temperature_and_shifts():
    random = np.random.default_rng(0)
    logits, true = random.normal(0, 2, (6000, 3)).astype(np.float32), Calibration((0, 1, -0.5), 0.5)
    label = (true.slope * logits + true.intercepts + random.gumbel(size=logits.shape)).argmax(1)
    found = calibrate(Calibration((0.0,) * 3), logits, mass(label, 3))
    np.testing.assert_allclose(found.probabilities(logits), true.probabilities(logits), atol=0.04)


@pytest.mark.parametrize("wanted", [False, True])
def test_training_calibrates_to_the_validation_rows(wanted):
    valid = toy_log(1500, 1, bias=-2.5)
    model = quick_train(toy_log(1000), valid=valid, calibrate=wanted, early_stopping=False)
    assert model.summary.calibrated == wanted
    assert (model.evaluate(valid).calibration == pytest.approx(1, abs=0.02)) == wanted
