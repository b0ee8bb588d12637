import numpy as np
import pytest
from helpers import sigmoid
from scipy import stats
from sklearn.metrics import precision_recall_curve, roc_curve

from deepcross.analysis import intervals, scores
from deepcross.analysis.curves import curves
from deepcross.analysis.intervals import Clusters, add_influence, estimates, student_quantile
from deepcross.analysis.metrics import measure
from deepcross.analysis.scores import Scores


def drawn(rows, seed=0, digits=1):
    """Tied scores, shares of clicks, and weights of which some are 0."""
    random = np.random.default_rng(seed)
    probability = random.uniform(0.1, 0.9, rows).round(digits)
    return Scores(probability, random.binomial(3, probability) / 3, random.integers(4, size=rows) * 1.0)


@pytest.fixture
def small_blocks(monkeypatch):
    for module in (scores, intervals):
        monkeypatch.setattr(module, "BLOCK_ROWS", 7)


@pytest.mark.parametrize("freedom", [1, 1.5, 2, 9, 30, 1e3, 2e7])
@pytest.mark.parametrize("confidence", [0.8, 0.95, 0.999])
def test_the_quantile_is_students(confidence, freedom):
    assert student_quantile(confidence, freedom) == pytest.approx(stats.t.ppf(0.5 + confidence / 2, freedom), rel=1e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_an_influence_is_the_metrics_slope_in_the_rows_weight(classes, small_blocks):
    rows, random = drawn(30), np.random.default_rng(1)
    if classes == 3:
        rows = Scores(random.dirichlet(np.ones(3), 30), random.integers(3, size=30), rows.weight)
    metrics = measure(rows)
    nudged = [measure(rows._replace(weight=rows.weight * (1 + 1e-6 * step))) for step in np.eye(30)]
    names = estimates(rows, metrics, Clusters(rows.weight))
    assert len(names) == (6 if classes == 2 else 3)
    for name in names:
        influence, value = np.zeros(30), getattr(metrics, name)
        add_influence(influence, name, rows, value)
        np.testing.assert_allclose(influence, [(getattr(m, name) - value) / 1e-6 for m in nudged], atol=1e-6)


def test_the_interval_of_auc_is_delongs():
    random = np.random.default_rng(0)
    probability = random.random(1500).round(2)
    label = random.random(1500) < probability
    wins = np.sign(probability[label][:, None] - probability[~label]) / 2 + 0.5
    error = np.sqrt(wins.mean(1).var(ddof=1) / label.sum() + wins.mean(0).var(ddof=1) / (~label).sum())
    rows = Scores(probability, label * 1.0, np.ones(1500))
    auc = estimates(rows, measure(rows), Clusters(rows.weight))["auc"]
    assert auc.high - auc.value == pytest.approx(1.96 * error, rel=3e-3)


def test_copies_of_a_row_in_one_group_add_no_certainty(small_blocks):
    rows = drawn(60)
    copies = rows.take(np.tile(np.arange(60), 4))
    once = estimates(rows, measure(rows), Clusters(rows.weight))
    again = estimates(copies, measure(copies), Clusters(copies.weight, np.tile(np.arange(60), 4)))
    assert [(e.low, e.high) for e in again.values()] == [pytest.approx((e.low, e.high)) for e in once.values()]


def test_intervals_cover_the_truth():
    def log(rows, random):
        logit = random.normal(-1, 1, rows)
        return Scores(sigmoid(0.8 * logit), (random.random(rows) < sigmoid(logit)) * 1.0, np.ones(rows))

    random = np.random.default_rng(0)
    truth, covered = measure(log(500_000, random)), []
    for rows in (log(600, random) for _ in range(300)):
        found = estimates(rows, measure(rows), Clusters(rows.weight))
        covered.append([e.low <= getattr(truth, name) <= e.high for name, e in found.items()])
    # Three standard errors of a share of 0.95 among 300.
    assert np.mean(covered, 0) == pytest.approx([0.95] * 6, abs=0.038)


def test_one_unit_gives_no_interval():
    rows = drawn(20)
    assert estimates(rows, measure(rows), Clusters(rows.weight, np.zeros(20, int)))["auc"].low is None


@pytest.mark.parametrize("size", [40, 20_000])
def test_the_points_lie_on_scikit_learns_curves(size):
    probability, share, weight = drawn(size, digits=4)
    label, weight = share.round(), weight + 1
    line = curves(Scores(probability, label, weight))
    misses = line.seen - line.hits
    false, true, _ = roc_curve(label, probability, sample_weight=weight, drop_intermediate=False)
    precision, recall, _ = precision_recall_curve(label, probability, sample_weight=weight)

    def points(*axes):
        return set(zip(*np.round(axes, 9), strict=True))

    assert 40 <= len(line.seen) <= 803
    assert points(misses / misses[-1], line.hits / line.hits[-1]) <= points(false, true)
    assert points(line.hits[1:] / line.seen[1:], line.hits[1:] / line.hits[-1]) <= points(precision, recall)


def test_calibration_bins_and_lift_by_hand(small_blocks):
    line = curves(Scores(np.repeat([0.2, 0.6], 10), np.repeat([1.0, 0, 1, 0], [1, 9, 7, 3]), np.ones(20)))
    predicted, observed, _ = line.bins(15)
    assert (predicted, observed) == (pytest.approx([0.6, 0.2]), pytest.approx([0.7, 0.1]))
    assert line.lift(np.array([0.1, 0.5, 1])) == pytest.approx([0.7 / 0.4, 0.7 / 0.4, 1])
