"""Search for the combinations of columns that are worth counting.

Three sets of rows keep the search honest. One gives the counts. A second, which gave none, ranks the candidates by a
score test against a logistic model of the features chosen so far. The best candidate is kept only if it also lowers
the loss on the validation rows by more than chance would.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from deepcross.features.base import Key
from deepcross.features.counts import Cross, Map, Observed, add_mass, count_features, pair_keys
from deepcross.features.index import KeyIndex
from deepcross.kernels import Codes, Doubles, Floats

MAX_SIZE = 5
_MAX_KEYS = 40
_JUDGED_CELLS = 20_000
_JUDGED_CLASSES = 10
_GRID_ENTRIES = 1 << 16
_SHORTLIST = 24
_MIN_GAIN = 5e-4  # Of the loss. A smaller gain does not pay for its table.
_MIN_Z = 1.5
_MAX_FAILURES = 6
_RIDGE = 0.03


@dataclass
class _Candidate:
    keys: Cross
    features: Floats
    """`[2, cells]`: the count and the rate on the ranking rows."""


class _Sample:
    """Counts from one part of the rows, read on the other two.

    With several classes, each row is judged once for each of the commonest against the rest.
    """

    def __init__(self, train: Observed, valid: Observed, prior: Sequence[float]) -> None:
        self.prior = np.array(prior, np.float32)
        classes = np.array([1]) if len(prior) == 2 else np.sort(np.argsort(prior)[-_JUDGED_CLASSES:])
        self._rates = classes + (len(prior) > 2)  # Their rows in what `count_features` writes.
        judged = max(_JUDGED_CELLS // len(classes), 2000)
        ranking, confirming = min(len(train.mass) // 4, judged), min(len(valid.mass), judged)
        self.counted = len(train.mass) - ranking
        self.codes = {key: np.concatenate([codes, valid.codes[key][:confirming]]) for key, codes in train.codes.items()}
        self._known: dict[Cross, Codes] = {(key,): codes for key, codes in self.codes.items()}
        self._ranking_rows, self._width = ranking, 2 if len(prior) == 2 else 1 + len(prior)
        self.mass = np.concatenate([train.mass, valid.mass[:confirming]])
        mass = self.mass[self.counted :, 1:].astype(np.float64)
        self.hits = mass[:, classes].ravel()
        self.weight = np.repeat(mass.sum(1), len(classes))
        self.offset = np.tile(np.log(self.prior / (1 - self.prior))[classes], len(mass)).astype(np.float64)
        self.ranking, self.confirming = slice(0, ranking * len(classes)), slice(ranking * len(classes), None)

    def features(self, keys: Cross, confirming: bool) -> Floats:
        """`[2, cells]` on the ranking rows, and if asked, on the confirming rows after them."""
        judged = slice(self.counted, None if confirming else self.counted + self._ranking_rows)
        counted, entries = self._locate(keys, judged)
        sums = np.zeros((max(entries.max(), counted.max()) + 1, self.mass.shape[1]))
        add_mass(sums, counted, self.mass)
        out = np.empty((self._width, len(entries)), np.float32)
        count_features(sums.astype(np.float32), entries, 1, 1.0, self.prior, out)
        return np.stack([np.repeat(out[0], len(self._rates)), out[self._rates].T.ravel()])

    def _locate(self, keys: Cross, judged: slice) -> tuple[Codes, Codes]:
        """The entries of the counted rows and of the judged rows."""
        codes = self.codes[keys[-1]]
        if len(keys) > 1:
            left, values = self._entries(keys[:-1]), int(codes.max()) + 1
            if (int(left.max()) + 1) * values > _GRID_ENTRIES:
                # Only the judged rows' entries are needed, and a table of those alone stays in the cache.
                pairs, index = pair_keys(left, codes), KeyIndex()
                entries = index.add(pairs[judged])
                return index.find(pairs[: self.counted]), entries
            codes = (left * values + codes) | (left | codes) >> 31  # All ones, which is absent, if either is.
        return codes[: self.counted], codes[judged]

    def _entries(self, keys: Cross) -> Codes:
        if keys not in self._known:
            self._known[keys] = KeyIndex().add(pair_keys(self._entries(keys[:-1]), self.codes[keys[-1]]))
        return self._known[keys]


class _Logistic:
    """A logistic model of the chosen features, fitted on the ranking rows."""

    def __init__(self, sample: _Sample, design: Floats, start: Doubles) -> None:
        self.sample, self.design = sample, design
        rows = sample.ranking
        x, hits, weight = np.ascontiguousarray(design[:, rows]), sample.hits[rows], sample.weight[rows]
        self.weights = np.append(start, np.zeros(len(design) - len(start)))
        for _ in range(8):
            probability = _sigmoid(sample.offset[rows] + self.weights.astype(np.float32) @ x)
            self.residual = (hits - weight * probability).astype(np.float32)
            self.curvature = (weight * probability * (1 - probability)).astype(np.float32)
            self.curved = x * self.curvature
            self.hessian = (self.curved @ x.T).astype(np.float64) + _RIDGE * np.eye(len(x))
            gradient = x @ self.residual - _RIDGE * self.weights
            step = np.linalg.solve(self.hessian, gradient)
            self.weights += step / max(np.abs(step).max(), 1)
            if gradient @ step < 1:
                break
        logits = (sample.offset + self.weights.astype(np.float32) @ design)[sample.confirming]
        self.losses = (
            sample.weight[sample.confirming] * np.logaddexp(0, logits) - sample.hits[sample.confirming] * logits
        )

    def adding(self, candidate: _Candidate) -> "_Logistic":
        features = self.sample.features(candidate.keys, confirming=True)
        return _Logistic(self.sample, np.vstack([self.design, features]), self.weights)

    def promise(self, candidate: _Candidate) -> float:
        """A quick score test that overlooks what the model already holds."""
        x = candidate.features
        return float(((x @ self.residual) ** 2 / ((x * x) @ self.curvature + _RIDGE)).sum())

    def score(self, candidate: _Candidate) -> float:
        """Rao's score test: about twice the loss that adding the candidate would save."""
        x = candidate.features
        overlap = (self.curved @ x.T).astype(np.float64)
        information = (x * self.curvature) @ x.T - overlap.T @ np.linalg.solve(self.hessian, overlap)
        gradient = x @ self.residual
        return float(gradient @ np.linalg.solve(information + _RIDGE * np.eye(2), gradient))

    def beats(self, other: "_Logistic") -> bool:
        saved = other.losses - self.losses
        return bool(saved.sum() > max(_MIN_GAIN * other.losses.sum(), _MIN_Z * saved.std() * len(saved) ** 0.5))


def _sigmoid(logits: Doubles) -> Doubles:
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


def search_crosses(
    train: Observed, valid: Observed, keys: Sequence[Key], given: Sequence[Cross], prior: Sequence[float],
    limit: int, each: Map,
) -> list[Cross]:  # fmt: skip
    """Up to `limit` crosses that add to the `given` ones, best first. The rows must be in random order."""
    if not limit or min(len(train.mass), len(valid.mass)) < 20:
        return []
    sample = _Sample(train, valid, prior)
    about = {key.name: key for key in keys}

    def examine(crosses: Sequence[Cross]) -> list[_Candidate]:
        return list(each(lambda cross: _Candidate(cross, sample.features(cross, confirming=False)), crosses))

    ones = np.ones((1, len(sample.hits)), np.float32)
    blank = _Logistic(sample, ones, np.zeros(0))
    singles = sorted(examine([(key.name,) for key in keys]), key=blank.score, reverse=True)
    names = [single.keys[0] for single in singles[:_MAX_KEYS] if np.ptp(sample.codes[single.keys[0]])]
    inputs = [single.keys for single in singles if about[single.keys[0]].use != "on trial"][:_MAX_KEYS]
    inputs += [cross for cross in given if len(cross) > 1]
    design = [ones, *each(lambda cross: sample.features(cross, confirming=True), inputs)]
    model = _Logistic(sample, np.vstack(design), np.zeros(0))

    tried = {frozenset(cross) for cross in given}

    def is_sensible(cross: Cross) -> bool:
        uses = [about[key].use for key in cross]
        distinct = len({about[key].column for key in cross}) == len(cross) <= MAX_SIZE
        return distinct and uses.count("range") <= 1 and not set(uses) <= {"flag", "range"}

    def extensions(bases: Sequence[Cross]) -> list[_Candidate]:
        fresh: dict[Cross, None] = {}
        for cross in ((*base, name) for base in bases for name in names):
            if is_sensible(cross) and frozenset(cross) not in tried:
                tried.add(frozenset(cross))
                fresh[cross] = None
        return examine(list(fresh))

    candidates = extensions([(), *((name,) for name in names)])
    found: list[Cross] = []
    failures = 0
    while candidates and len(found) < limit and failures < _MAX_FAILURES:
        shortlist = sorted(candidates, key=model.promise, reverse=True)[:_SHORTLIST]
        best = max(shortlist, key=model.score)
        candidates = [candidate for candidate in candidates if candidate is not best]
        if not (larger := model.adding(best)).beats(model):
            failures += 1
            continue
        model, failures = larger, 0
        found.append(best.keys)
        candidates += extensions([best.keys])
    return found
