"""From the spool to what the loop needs: statistics, crosses, counts and encoded rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from deepcross.config import Settings
from deepcross.data.batch import match_name
from deepcross.errors import InputError
from deepcross.features.base import Feature
from deepcross.features.category import Category
from deepcross.features.counts import Counts, Cross, Map, Observed, class_mass
from deepcross.features.encoder import Encoder
from deepcross.features.search import search_crosses
from deepcross.features.tags import Bag, unpack
from deepcross.features.vocabulary import Vocabulary
from deepcross.kernels import Codes, Doubles, Mask
from deepcross.team import Team
from deepcross.threads import read_ahead
from deepcross.training import plan
from deepcross.training.cache import Examples, RowCache
from deepcross.training.fate import FOLDS, hiding_draw, sample_draw
from deepcross.training.spool import Block, Selection, join

_SAMPLE_ROWS = 150_000
_SAMPLE_CELLS = 10_000_000
_PIECE_ROWS = 8192


def given_crosses(encoder: Encoder, named: Iterable[str]) -> list[Cross]:
    """Crosses of columns, or of the parts that a summary lists, as crosses of the keys that exist now."""
    keys = [key.name for key in encoder.countable()]
    first = {key.column: key.name for key in reversed(encoder.countable())}
    columns = {name: f.column for f in encoder.features if f.column in first for name in (f.column, f.name)}

    def key(name: str) -> str:
        name = match_name(name.strip(), columns.keys(), "For crosses, the data")
        return name if name in keys else first[columns[name]]

    crosses: dict[frozenset[str], Cross] = {}
    for text in named:
        cross = tuple(map(key, text.split("*")))
        if len(set(cross)) < max(len(cross), 2):
            raise InputError(f"A cross joins two or more different columns with '*', unlike {text!r}.")
        crosses.setdefault(frozenset(cross), cross)
    return list(crosses.values())


@dataclass
class Preparation:
    """Everything here is learned from `train` alone."""

    encoder: Encoder
    train: Selection
    classes: int
    settings: Settings
    each: Map
    rows: int = 0
    earlier_rows: int = 0
    """The rows that the encoder learned from before these."""
    weight_unit: float = 0.0
    """The mean of the user's weights. Counts divide by it, so that the weights' scale does not matter."""
    prior: list[float] = field(default_factory=list)
    set_aside: int = 0
    """Rows that chose ids by their clicks. Training on them would leak their labels."""
    pretrained: dict[str, Codes] = field(default_factory=dict)
    """The values of each vocabulary that come with a vector, and so get a row however rare they are."""

    @property
    def team(self) -> Team:
        return self.train.spool.team

    def learn_statistics(self) -> Block:
        """Fit the features, and return the random sample of training rows that served for that."""
        self.tally(self.encoder.features)
        sample = self.sample(self.train, self.rows)
        list(self.each(lambda feature: feature.fit(sample.parsed[feature.name]), self.encoder.features))
        sample_mass = self.observe(sample, []).mass[:, 1:]
        list(self.each(lambda feature: feature.review(sample.parsed, sample_mass), self.encoder.features))
        self.assign_rows(self._clicks())
        return sample

    def tally(self, features: Sequence[Feature]) -> None:
        """Show the training rows to these features, and weigh the classes."""
        vocabularies = self.encoder.vocabularies()
        for vocabulary in vocabularies:
            vocabulary.tally(np.zeros(0, np.int32))  # Gives each code a count, also in a worker that has no rows.
        sums = np.zeros(2 + self.classes)
        for block in self.train.blocks():
            for feature in features:
                feature.tally(block.parsed[feature.name])
            sums[0] += block.outcomes.weight.sum(dtype=np.float64)
            sums[1:] += self.observe(block, []).mass.sum(0, dtype=np.float64)
        for array in (sums, *(vocabulary.counts for vocabulary in vocabularies)):
            self.team.add_up(array)
        for feature in features if self.team.size > 1 else ():
            if (digest := feature.digest()) is not None:
                feature.tally(pa.concat_batches(self.team.gather_rows(pa.record_batch({"": digest})))[0])
        if (sums[2:] > 0).sum() < 2:
            raise InputError("Training needs weight in at least two classes. Check the label and the weights.")
        self.rows, self.weight_unit = int(sums[1]), self.weight_unit or float(sums[0] / sums[1])
        shares = np.maximum(sums[2:] / sums[2:].sum(), 1e-6)
        self.prior = (shares / shares.sum()).tolist()

    def learn_values(self) -> None:
        """Give the frequent new values embedding rows. Quantiles stay as they are. For one worker alone."""
        for block in self.train.blocks():
            for feature in self.encoder.features:
                if isinstance(feature, Category | Bag):
                    feature.tally(block.parsed[feature.name])
        self.assign_rows({})

    def assign_rows(self, clicks: dict[str, Doubles]) -> None:
        least, most = self._min_count(), self.settings.features.max_values
        for vocabulary in self.encoder.vocabularies():
            counts = vocabulary.counts
            if (given := self.pretrained.get(vocabulary.name)) is not None:
                vocabulary.counts = counts.copy()
                vocabulary.counts[given] = np.maximum(counts[given], least)
            vocabulary.assign_rows(least, most, clicks.get(vocabulary.name))
            vocabulary.counts = counts

    def sample(self, selection: Selection, rows: int) -> Block:
        """Some of the `rows` rows, in random order."""
        share = min(_SAMPLE_ROWS, max(_SAMPLE_CELLS // len(self.encoder.features), 10_000)) / rows
        sample = join(selection.where(lambda block: sample_draw(block.fate) < share).blocks(), self.team)
        assert sample is not None
        return sample.take(np.argsort(sample_draw(sample.fate), kind="stable"))

    def observe(self, block: Block, keys: list[str]) -> Observed:
        label, weight = block.outcomes.weighted(self.settings.target.negative_rate)
        mass = class_mass(label, weight / np.float32(self.weight_unit or 1), self.classes)
        return Observed(self.encoder.codes(block.parsed, keys), mass)

    def observations(
        self, selection: Selection, keys: list[str], folds: Iterable[int] = range(FOLDS)
    ) -> Iterator[Observed]:
        return (self.observe(block, keys) for block in selection.blocks(keys, folds))

    def count(self, sample: Block, valid_sample: Block | None) -> list[Cross]:
        """Choose the crosses and build the count tables. Returns what is counted beyond the single columns."""
        features, keys = self.settings.features, self.encoder.countable()
        singles = [(key.name,) for key in keys if key.use == "always"]
        names, named = [key.name for key in keys], given_crosses(self.encoder, features.crosses)
        if valid_sample is None:
            fifth = np.arange(sample.size) % 5 == 0
            sample, valid_sample = sample.where(~fifth), sample.where(fifth)
        seen = self.observe(sample, names), self.observe(valid_sample, names)
        limit = 0 if self.team.rank else features.max_crosses  # Workers on unlike CPUs could round to other choices.
        found = search_crosses(*seen, keys, singles + named, self.prior, limit, self.each)
        crosses = named + self.team.gather(found, list[Cross])[0]
        if singles or crosses:
            counts = Counts.empty(singles + crosses, {key.name: key.floor for key in keys}, self.prior)
            counts.build(
                lambda: self.observations(self.train, counts.keys),
                self.rows,
                features.count_memory_mb,
                self.each,
                self.team,
            )
            self.encoder.counts = counts
        return crosses

    def count_more(self) -> None:
        """Add the training rows to count tables that exist."""
        if counts := self.encoder.counts:
            room = counts.room(self.settings.features.count_memory_mb)
            counts.add(self.observations(self.train, counts.keys), room, self.each)

    def training_cache(self, path: Path, advance: Callable[[int], None]) -> RowCache:
        """Each fold is encoded with the counts of the other folds, so that no row sees its own label."""
        counts, hidden = self.encoder.counts, plan.share_without_counts(self.earlier_rows + self.rows)
        folds, chosen = range(1 if self.set_aside else 0, FOLDS), self.train.where(self.sampled)

        def parts() -> Iterator[Examples]:
            for at in folds:
                own = self.observations(self.train, counts.keys, [at]) if counts else ()
                with counts.without(own, self.each, self.team) if counts else nullcontext():
                    for examples in read_ahead(self.examples(chosen.blocks(None, [at]), 1.0, hidden)):
                        yield examples
                        advance(examples.rows.size * self.team.size)

        if self.team.size == 1:
            return RowCache.write(path, parts())
        return RowCache.write(path, parts(), self.team, list(chosen.runs(folds)))

    def examples(self, blocks: Iterable[Block], negative_rate: float, hidden: float = 0.0) -> Iterator[Examples]:
        """The encoded rows. A `hidden` share of them has zeros in place of the counting features."""
        counts = self.encoder.counts
        for block in blocks:
            size = min(_PIECE_ROWS, -(-block.size // 2))
            label, weight = block.outcomes.weighted(negative_rate)
            starts = range(0, block.size, size)
            pieces = self.each(self.encoder.encode, [block.parsed.slice(start, size) for start in starts])
            for start, rows in zip(starts, pieces, strict=True):
                if counts and hidden:
                    blind = hiding_draw(block.fate[start : start + size]) < hidden
                    rows.floats[blind, -len(counts.tables) * counts.width :] = 0
                yield Examples(rows, label[start : start + size], weight[start : start + size])

    def sampled(self, block: Block) -> Mask:
        """The rows that the network trains on. Counts and validation use every negative."""
        return (block.outcomes.label > 0) | (sample_draw(block.fate) < self.settings.target.downsample)

    def _min_count(self) -> int:
        return self.settings.features.min_count or plan.min_count(self.earlier_rows + self.rows)

    def _clicks(self) -> dict[str, Doubles]:
        """The clicks of each value in the first fold, for the vocabularies that are capped by clicks."""
        features = self.settings.features

        def over_cap(vocabulary: Vocabulary) -> bool:
            return bool((vocabulary.counts[1:] >= self._min_count()).sum() > features.max_values)

        capped = [
            f for f in self.encoder.features if isinstance(f, Category | Bag) and f.inputs() and over_cap(f.vocabulary)
        ]
        if features.cap_by == "frequency" or not capped:
            return {}
        if self.classes > 2:
            raise InputError("cap_by = 'clicks' needs a label with two classes.")
        clicks = {feature.vocabulary.name: np.zeros(len(feature.vocabulary) + 1) for feature in capped}
        for block in self.train.blocks(None, [0]):
            self.set_aside += block.size
            clicked = self.observe(block, []).mass[:, 2]
            for feature in capped:
                parsed = block.parsed[feature.name]
                offsets, codes = (
                    unpack(parsed) if isinstance(feature, Bag) else (np.arange(block.size + 1), parsed.to_numpy())
                )
                np.add.at(clicks[feature.vocabulary.name], codes, np.repeat(clicked, np.diff(offsets)))
        self.set_aside = sum(self.team.gather(self.set_aside))
        for array in clicks.values():
            self.team.add_up(array)
        return clicks
