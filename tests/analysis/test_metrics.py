import json
from typing import Any

import msgspec
import numpy as np
import pytest
from sklearn import metrics as sk  # type: ignore[import-untyped]

from deepcross.analysis.evaluation import evaluate_scores
from deepcross.analysis.metrics import log_loss
from deepcross.analysis.ranking import GroupMetrics
from deepcross.analysis.scores import Array, Scores
from deepcross.errors import InputError

seeds = pytest.mark.parametrize("seed", range(4))


@pytest.fixture(autouse=True, params=[7, 1 << 18], ids=["many blocks", "one block"])
def _block_rows(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("deepcross.analysis.scores.BLOCK_ROWS", request.param)


def random_scores(seed: int, rows: int = 200) -> Scores:
    """Weighted rows, some of no weight. Odd seeds have many ties, and seeds from 2 have fractional labels."""
    rng = np.random.default_rng(seed)
    probability = rng.uniform(0.06, 0.94, rows).round(1 if seed % 2 else 12)
    impressions = rng.integers(1, 4 if seed >= 2 else 2, rows)
    weight = impressions * rng.choice([0, 0.1, 1, 2.5], rows)
    return Scores(probability, rng.binomial(impressions, probability) / impressions, weight)


def expanded(scores: Scores) -> tuple[Array, Array, Array]:
    """One negative and one positive row for each row: label, probability and weight."""
    probability, label, weight = scores
    weights = np.concatenate([weight * (1 - label), weight * label])
    return np.repeat([0, 1], scores.rows), np.tile(probability, 2), weights


def figures(*columns: Array) -> dict[str, float]:
    result = evaluate_scores(*columns).to_dict()
    return {name: value for name, value in result.items() if isinstance(value, float)}


def calibration_error(probability: Array, label: Array, weight: Array) -> float:
    gaps = np.zeros(20)
    for score in np.unique(probability[weight > 0]):
        tied = probability == score
        middle = (weight[probability > score].sum() + weight[tied].sum() / 2) / weight.sum()
        gaps[int(20 * middle + 1e-9)] += weight[tied] @ (score - label[tied])
    return float(np.abs(gaps).sum() / weight.sum())


@seeds
def test_two_classes_match_scikit_learn(seed: int) -> None:
    scores = random_scores(seed)
    label, probability, weight = expanded(scores)
    rate = np.average(label, weights=weight)
    loss = sk.log_loss(label, probability, sample_weight=weight)
    constant_loss = sk.log_loss(label, np.full(len(label), rate), sample_weight=weight)
    expected = {
        "rows": 200,
        "log_loss": loss,
        "normalized_entropy": loss / constant_loss,
        "auc": sk.roc_auc_score(label, probability, sample_weight=weight),
        "pr_auc": sk.average_precision_score(label, probability, sample_weight=weight),
        "calibration": np.average(probability, weights=weight) / rate,
        "expected_calibration_error": calibration_error(probability, label, weight),
        "click_rate": rate,
    }
    result = evaluate_scores(*scores)
    assert {name: getattr(result, name) for name in expected} == pytest.approx(expected, rel=1e-12)
    assert (result.accuracy, result.undefined) == (None, {})
    assert log_loss(*scores) == result.log_loss


@seeds
def test_several_classes_match_scikit_learn(seed: int) -> None:
    rng = np.random.default_rng(seed)
    probability, label = rng.dirichlet(np.ones(4), 200), rng.integers(3, size=200)
    weight, classes = random_scores(seed).weight, range(4)
    prior = np.tile(np.bincount(label, weight, 4) / weight.sum(), (200, 1))
    loss, prior_loss = (sk.log_loss(label, p, sample_weight=weight, labels=classes) for p in (probability, prior))
    guess = probability.argmax(axis=1)

    result = evaluate_scores(probability, label.astype(np.float32) if seed % 2 else label, weight)
    assert result.log_loss == pytest.approx(loss)
    assert result.normalized_entropy == pytest.approx(loss / prior_loss)
    assert result.accuracy == pytest.approx(sk.accuracy_score(label, guess, sample_weight=weight))
    error = calibration_error(probability.max(axis=1), guess == label, weight)
    assert result.expected_calibration_error == pytest.approx(error)
    assert (result.auc, result.calibration, result.undefined) == (None, None, {})


def test_calibration_error_by_hand() -> None:
    # Four rows at 0.5 have one click too few, and four at 0.25 have two too many.
    probability, label = np.repeat([0.5, 0.25], 4), np.array([1, 0, 0, 0, 1, 1, 1, 0])
    assert evaluate_scores(probability, label, np.ones(8)).expected_calibration_error == 3 / 8


@seeds
def test_row_order_does_not_matter(seed: int) -> None:
    scores = random_scores(seed)
    shuffled = scores.take(np.random.default_rng(seed).permutation(scores.rows))
    assert figures(*scores) == pytest.approx(figures(*shuffled), rel=1e-12)


def test_float32_is_accumulated_in_float64() -> None:
    narrow = [column.astype(np.float32) for column in random_scores(3)]
    wide = [column.astype(np.float64) for column in narrow]
    assert figures(*narrow) == pytest.approx(figures(*wide), rel=1e-12)


def test_certain_predictions_have_a_finite_loss() -> None:
    certain, weight = np.array([0, 1], np.float32), np.ones(2)
    assert log_loss(certain, certain, weight) == 0
    assert 30 < log_loss(certain, 1 - certain, weight) == log_loss(np.eye(2), 1 - certain, weight) < 40


@pytest.mark.parametrize(
    ("probability", "label", "reason", "undefined"),
    [
        ([0.2, 0.6], [0, 1], "no clicks", {"auc", "pr_auc", "normalized_entropy", "calibration"}),
        ([0.2, 0.6], [1, 0], "every row is a click", {"auc", "pr_auc", "normalized_entropy"}),
        ([[0.2, 0.3, 0.5]] * 2, [2, 0], "same class", {"normalized_entropy"}),
    ],
)
def test_one_class(probability: list[Any], label: list[int], reason: str, undefined: set[str]) -> None:
    result = evaluate_scores(np.array(probability), np.array(label), np.array([1.0, 0.0]))
    assert set(result.undefined) == undefined
    assert all(getattr(result, name) is None and reason in result.undefined[name] for name in undefined)
    assert result.log_loss is not None


@pytest.mark.parametrize(("rows", "reason"), [(0, "no rows"), (3, "weight of 0")])
def test_nothing_to_measure(rows: int, reason: str) -> None:
    zeros, codes = np.zeros(rows), np.zeros(rows, int)
    result = evaluate_scores(zeros, zeros, zeros, groups=codes, segments=(codes, ["all"]))
    assert (result.rows, result.log_loss, result.group) == (rows, None, GroupMetrics(0, 0, None, None))
    assert len(result.undefined) == 7
    assert all(reason in text for text in result.undefined.values())
    assert reason in evaluate_scores(np.full((rows, 4), 0.25), zeros, zeros).undefined["accuracy"]
    with pytest.raises(InputError, match="weight above 0"):
        log_loss(zeros, zeros, zeros)


@seeds
def test_groups_match_a_loop_over_scikit_learn(seed: int) -> None:
    scores = random_scores(seed, rows=90)
    groups = np.random.default_rng(seed).geometric(0.15, scores.rows) * 10**12
    # Weights that differ by many orders between groups must not cost precision within one.
    scores = scores._replace(weight=scores.weight * np.where(groups == groups.min(), 1e-9, 1))
    aucs, ndcgs, weights, skipped = [], [], [], 0
    for code in np.unique(groups[scores.weight > 0]):
        group = scores.take((groups == code) & (scores.weight > 0))
        if group.label.max() == 0 or group.label.min() == 1:
            skipped += 1
            continue
        label, probability, weight = expanded(group)
        aucs.append(sk.roc_auc_score(label, probability, sample_weight=weight))
        ndcgs.append(sk.ndcg_score([group.label], [group.probability]) if group.rows > 1 else 1)
        weights.append(weight.sum())

    result = evaluate_scores(*scores, groups=groups).group
    assert result is not None
    expected = len(aucs), skipped, np.average(aucs, weights=weights), np.mean(ndcgs)
    assert msgspec.structs.astuple(result) == pytest.approx(expected, rel=1e-12)


def test_groups_of_one_class_are_skipped() -> None:
    result = evaluate_scores(np.full(3, 0.5), np.array([1, 0, 1]), np.ones(3), groups=np.array([5, 2, 5]))
    assert result.group == GroupMetrics(groups=0, skipped=2, auc=None, ndcg=None)


def test_segments_are_evaluated_alone_and_listed_largest_first() -> None:
    scores, names = random_scores(3), ["small", "empty", "large", "medium"]
    codes = np.random.default_rng(0).permutation(np.repeat([0, 2, 3], [1, 150, 49]))
    segments = evaluate_scores(*scores, segments=(codes, names)).segments
    assert list(segments) == ["large", "medium", "small"]
    for name, metrics in segments.items():
        alone = evaluate_scores(*scores.take(codes == names.index(name))).to_dict()
        assert msgspec.structs.asdict(metrics).items() <= alone.items()


def test_to_dict_is_strict_json() -> None:
    codes = np.arange(200) % 2
    rate: Any = np.float32(0.25)
    result = evaluate_scores(
        *random_scores(0), groups=codes, segments=(codes, ["even", "odd"]), unknown_rate={"user": rate}
    ).to_dict()
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    assert (result["group"]["groups"], result["segments"]["odd"]["rows"]) == (2, 100)
    assert result["unknown_rate"] == {"user": 0.25}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"probability": [0.5, np.nan]}, "probability must be from 0 to 1, but holds nan"),
        ({"probability": [0.5, 1.5]}, "probability must be from 0 to 1"),
        ({"probability": [[0.5], [0.5]]}, "probability must be"),
        ({"label": [0, 2]}, "label must be from 0 to 1"),
        ({"label": ["no", "yes"]}, "label must hold numbers"),
        ({"label": [0]}, "label must have one value for each of 2 rows"),
        ({"weight": [1, -1]}, "weight must be finite and not negative"),
        ({"weight": [1, np.inf]}, "weight must be finite and not negative"),
        ({"groups": [0, -1]}, "groups must be"),
        ({"segments": ([0, 1], ["a"])}, "segment codes must be from 0 to 0"),
        ({"segments": ([0, 1], ["a", "a"])}, "name of its own"),
        ({"probability": np.eye(3)[:2], "label": [0, 3]}, "label must be from 0 to 2"),
        ({"probability": np.eye(3)[:2], "label": [0, 0.5]}, "whole numbers"),
        ({"probability": np.eye(3)[:2], "groups": [0, 0]}, "two classes"),
    ],
)
def test_bad_arguments(changes: dict[str, Any], message: str) -> None:
    arguments: dict[str, Any] = {"probability": [0.2, 0.6], "label": [0, 1], "weight": [1, 1], **changes}
    with pytest.raises(InputError, match=message):
        evaluate_scores(**arguments)
