"""The label and the weights: what counts as a click, and how much each row counts."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deepcross.config import Target
from deepcross.data.batch import Batch
from deepcross.data.cells import refuse, trimmed, true_at
from deepcross.data.numbers import require_numbers
from deepcross.errors import InputError
from deepcross.kernels import Codes, Doubles, Floats
from deepcross.team import ALONE, Team

log = logging.getLogger(__name__)

MAX_CLASSES = 1000
_PAIRS = (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"))
_TRUTH = {word: truth for pair in _PAIRS for truth, word in enumerate(pair)}
_BLANK = ("nan", "null", "na", "n/a", "?")


class Outcomes(NamedTuple):
    label: Floats
    """The clicked share of the row, or the index of its class."""
    weight: Floats
    impressions: Floats

    def weighted(self, negative_rate: float) -> tuple[Floats, Floats]:
        """The label and the whole weight, with each sampled negative standing for `1 / negative_rate`."""
        weight = self.weight * self.impressions
        if negative_rate == 1:
            return self.label, weight
        size = self.label + (1 - self.label) / np.float32(negative_rate)
        return (self.label / size).astype(np.float32), (weight * size).astype(np.float32)


class Labels(msgspec.Struct):
    """Reads outcomes. With two `classes`, the second is the click."""

    column: str
    classes: list[str]
    weight: str | None = None
    impressions: str | None = None

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.column, self.weight, self.impressions) if name]

    @property
    def outputs(self) -> int:
        return 1 if len(self.classes) <= 2 else len(self.classes)

    def read(self, batch: Batch) -> Outcomes:
        if self.impressions:
            return self.outcomes(batch, None)
        words, rows = batch.read(self.column, _words)
        codes = self.codes(words)[rows]
        problem = f"{{}} is not one of the label's values ({', '.join(self.classes[:10])}). Correct the cell."
        batch.read(self.column, lambda cells: refuse(codes < 0, cells, problem))
        return self.outcomes(batch, codes)

    def codes(self, words: list[str]) -> Codes:
        """Each word's class, or -1. Where the classes are a usual pair, so are the other usual spellings."""
        known = {name.casefold(): code for code, name in enumerate(self.classes)}
        if len(known) == 2 and {_TRUTH.get(word) for word in known} == {0, 1}:
            by_truth = {_TRUTH[word]: code for word, code in known.items()}
            # Beside 0, a -1 is more likely to mean "not known" than to be another spelling.
            clash = {"0", "-1"} - known.keys() if {"0", "-1"} <= set(words) else set()
            known = {word: by_truth[truth] for word, truth in _TRUTH.items() if word not in clash}
        return np.array([known.get(word.casefold(), -1) for word in words], np.int32)

    def outcomes(self, batch: Batch, codes: Codes | None) -> Outcomes:
        weight, shown = (_amounts(batch, name) for name in (self.weight, self.impressions))
        if codes is None:
            clicks = _amounts(batch, self.column)
            problem = "{} clicks are more than the row's impressions. Correct the row."
            batch.read(self.column, lambda cells: refuse(clicks > shown, cells, problem))
            label = np.divide(clicks, shown, out=np.zeros_like(clicks), where=shown > 0)
        else:
            label = codes.astype(np.float64)
        return Outcomes(label.astype(np.float32), weight.astype(np.float32), shown.astype(np.float32))


def _amounts(batch: Batch, column: str | None) -> Doubles:
    def parse(cells: pa.Array) -> Doubles:
        values = require_numbers(cells, batch.spelling.decimal)
        refuse(~((values >= 0) & (values < 1e18)), cells, "{} is not a finite amount of 0 or more. Correct the cell.")
        return values

    return batch.read(column, parse) if column else np.ones(len(batch))


def _words(cells: pa.Array) -> tuple[list[str], Codes]:
    """The distinct labels, and which one each row has."""
    text = trimmed(cells)
    blank = true_at(text.is_null())
    refuse(blank, text, "the label is missing. Fill it in or remove the row.")
    coded = text.dictionary_encode()
    return _tidy(coded.dictionary), coded.indices.to_numpy()


def _tidy(words: pa.Array) -> list[str]:
    return list(pc.replace_substring_regex(words, r"^(?:\+|(-))?(\d+)(?:[.,]0+)?$", r"\1\2").to_pylist())


def label_check(target: Target, labels: Labels, sample: Sequence[Batch], whole: bool) -> Callable[[Batch], object]:
    """A check that refuses bad labels before the log has been read, going by its start, which may be the `whole`."""
    coded = pa.concat_arrays([batch.read(labels.column, trimmed) for batch in sample]).drop_null().dictionary_encode()
    codes = coded.indices.to_numpy()
    rows: Counter[str] = Counter()
    for word, count in zip(_tidy(coded.dictionary), np.bincount(codes).tolist(), strict=True):
        rows[word.casefold()] += count
    named = [word for word, _ in rows.most_common() if word not in _BLANK]
    classes = _tidy(pa.array(target.classes, pa.string()))
    if target.positive is not None:
        [positive] = _tidy(pa.array([target.positive.strip().casefold()]))
        classes = [*[word for word in named if word != positive][:1], positive]
    elif not classes and (whole or np.count_nonzero(np.diff(codes)) > 2 * len(rows)):  # A sorted log may bring more.
        usual = {_TRUTH.get(word): word for word in reversed(named)}
        if 0 in usual and 1 in usual and sum(rows[word] for word in named if word not in _TRUTH) < 0.05 * len(codes):
            classes = [usual[0], usual[1]]
    if len(classes) > 1 or labels.impressions:
        return msgspec.structs.replace(labels, classes=classes).read

    def check(batch: Batch) -> None:
        words, at = batch.read(labels.column, _words)
        blank = np.array([word.casefold() in _BLANK for word in words])[at]
        batch.read(labels.column, lambda cells: refuse(blank, cells, "{} is not a label. Correct the cell."))
        labels.outcomes(batch, at)

    return check


class LabelSurvey:
    """Collects the label's values while a log streams by. A log may be sorted by label, so only the end tells."""

    def __init__(self, target: Target, labels: Labels) -> None:
        if len(target.classes) > MAX_CLASSES:
            raise InputError(f"--classes lists over {MAX_CLASSES} values, which is the limit.")
        self._target, self.labels = target, labels
        self._numbers: dict[str, int] = {}
        self._spellings: list[str] = []
        self._places: list[str] = []
        self._rows: Counter[int] = Counter()

    def read(self, batch: Batch) -> Outcomes:
        """Outcomes whose labels are provisional: `finish` says which class each one is."""
        if self.labels.impressions:
            return self.labels.read(batch)
        words, rows = batch.read(self.labels.column, _words)
        for at, word in enumerate(words):
            if word.casefold() not in self._numbers:
                if len(self._numbers) == MAX_CLASSES:
                    raise InputError(
                        f"{batch.origin}: the label {self.labels.column!r} has over {MAX_CLASSES} values. "
                        "Check --label. If it counts clicks, give --impressions."
                    )
                self._enter(word, batch.place(int((rows == at).argmax()), self.labels.column))
        codes = np.array([self._numbers[word.casefold()] for word in words], np.int32)[rows]
        self._rows.update(dict(enumerate(np.bincount(codes).tolist())))
        return self.labels.outcomes(batch, codes)

    def finish(self, origin: str, team: Team = ALONE) -> Codes | None:
        """Settle `labels.classes`, and return the class of each provisional label."""
        if self.labels.impressions:
            return None
        own = self._merge(team)
        self.labels.classes = self._classes(origin)
        codes = self.labels.codes(self._spellings)
        if (codes < 0).any():
            stray = int(codes.argmin())
            raise InputError(
                f"{self._places[stray]}: {self._spellings[stray]!r} is not one of the label's values "
                f"({', '.join(self.labels.classes[:10])}). Correct the cell, or list every class with --classes."
            )
        if len(set(codes)) < 2:
            raise InputError(
                f"{origin}: the label {self.labels.column!r} is {self._spellings[0]!r} in every row. "
                "Training needs rows of at least two classes."
            )
        if self.labels.outputs > 1 and min(self._target.negative_rate, self._target.downsample) < 1:
            raise InputError("--negative-rate and --downsample need a label with two classes.")
        if self.labels.outputs > 1:
            log.info("the label %r has %d classes", self.labels.column, self.labels.outputs)
        return codes[own]

    def _merge(self, team: Team) -> list[int]:
        """Start again from what all the workers saw. Returns the new number of each of this worker's labels."""
        own = [(word, self._places[at], self._rows[at]) for at, word in enumerate(self._spellings)]
        self._numbers, self._spellings, self._places, self._rows = {}, [], [], Counter()
        for word, place, rows in (entry for entries in team.gather(own) for entry in entries):
            if word.casefold() not in self._numbers:
                self._enter(word, place)
            self._rows[self._numbers[word.casefold()]] += rows
        return [self._numbers[word.casefold()] for word, _, _ in own]

    def _enter(self, word: str, place: str) -> None:
        self._numbers[word.casefold()] = len(self._numbers)
        self._spellings.append(word)
        self._places.append(place)

    def _classes(self, origin: str) -> list[str]:
        if self._target.classes:
            return _tidy(pa.array(self._target.classes))
        rows = {self._spellings[code]: count for code, count in self._rows.most_common()}
        values = f"{origin}: the label {self.labels.column!r} has the values {', '.join(map(repr, list(rows)[:10]))}"
        if self._target.positive is not None:
            [positive] = _tidy(pa.array([self._target.positive.strip()]))
            others = [word for word in rows if word.casefold() != positive.casefold()]
            if len(others) == len(rows):
                raise InputError(f"{values}, but not {positive!r}. Check --positive.")
            return [*others[:1], positive]
        named = [word for word in rows if word.casefold() not in _BLANK] or list(rows)
        # A typing slip in a click column must not turn it into a problem of three classes.
        common = {word.casefold() for word in named if rows[word] >= max(3, self._rows.total() // 1000)}
        usual = {_TRUTH.get(word.casefold()): word for word in reversed(named)}
        if 0 in usual and 1 in usual and common <= _TRUTH.keys() and not {"-1", "0"} <= common:
            return [usual[0], usual[1]]
        if 2 in (len(named), len(common)):
            more = ", or list every class with --classes" if len(named) > 2 else ""
            raise InputError(f"{values}. Say which one is a click with --positive{more}.")
        return sorted(named, key=lambda word: (0, float(word)) if re.fullmatch(r"-?\d+(\.\d+)?", word) else (1, word))
