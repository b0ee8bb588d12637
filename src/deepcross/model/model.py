"""A trained model: the encoder, the network and the calibration."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import torch

from deepcross.analysis.evaluation import Evaluation
from deepcross.config import Reading, Settings, resolve
from deepcross.data.batch import Batch
from deepcross.data.labels import Labels
from deepcross.data.roles import Role
from deepcross.data.source import Data, Source, select
from deepcross.data.writer import write
from deepcross.errors import InputError
from deepcross.features.encoder import Encoder
from deepcross.files import PathLike
from deepcross.kernels import Doubles, Longs
from deepcross.model import storage
from deepcross.model.calibration import Calibration
from deepcross.model.lanes import lane_count, lanes
from deepcross.model.online import Online
from deepcross.model.results import Ranking, Tally, output_columns
from deepcross.model.scorer import Scorer
from deepcross.model.summary import Summary
from deepcross.model.table import Part
from deepcross.threads import ordered

if TYPE_CHECKING:
    from deepcross.model.contributions import Contributions

Result = TypeVar("Result")
_PIECE_ROWS = 16_384


class Answer(NamedTuple):
    probability: Doubles
    tally: Longs
    """`[3, encoder.columns]`: how many values each column had, how many were unknown, and how many missing."""


class Description(msgspec.Struct, kw_only=True):
    """All of a model but its weights."""

    settings: Settings
    roles: list[Role]
    labels: Labels
    calibration: Calibration
    summary: Summary
    encoder: Encoder
    optimizer: dict[str, np.ndarray]
    """Not needed for scoring, but for training to go on."""


class _Stored(Description, kw_only=True):
    parts: list[Part]
    tables: dict[str, np.ndarray]
    dense: dict[str, np.ndarray]


class Model:
    """Scores raw rows. Get one from `deepcross.train` or `deepcross.load`.

    `data` is a path or glob, a list of them, any Arrow-compatible frame, or a list of rows as dicts. Columns are
    matched by name. Files are read as the training data was, unless `reading` keywords (`separator`, `encoding`,
    `columns`, `format`, `decimal`, `date_order`) say otherwise.
    """

    def __init__(self, description: Description, scorer: Scorer) -> None:
        self.description, self.scorer = description, scorer.eval()
        self.settings, self.roles, self.summary = description.settings, description.roles, description.summary
        self.encoder = description.encoder
        self.classes = description.labels.classes
        """The label's values, in the order of the probabilities. Of two, the second is the click."""

    def __repr__(self) -> str:
        return f"<deepcross.Model {self.summary.network} of {self.description.labels.column!r}>"

    def _repr_html_(self) -> str:
        from deepcross.model.notebook import model_html

        return model_html(self)

    def answer(self, rows: Sequence[Mapping[str, Any]], context: Mapping[str, Any] | None = None) -> Answer:
        """Score a request's rows, which share the columns in `context`."""
        if not len(rows):
            return Answer(self._nothing(), np.zeros((3, len(self.encoder.columns)), np.int64))
        logits, tally = self._online.logits(rows, context)
        return Answer(self.description.calibration.probabilities(logits), tally)

    def rank(
        self, context: Mapping[str, Any], candidates: Sequence[Mapping[str, Any]], top: int | None = None
    ) -> Ranking:
        """The `top` candidates, best first. They share the columns in `context` that they do not have themselves."""
        return Ranking.of(self.predict(candidates, context), top)

    def predict(self, data: Data, context: Mapping[str, Any] | None = None, **reading: object) -> Doubles:
        """Click probabilities `[rows]`, or with several classes `[rows, classes]`."""
        if not reading and isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
            return self.answer(data, context).probability
        parts = self.map(self.source(data, reading), (), lambda batch: self.score(batch)[0])
        return np.concatenate([self._nothing(), *parts])

    def write_predictions(
        self,
        data: Data,
        out: PathLike | None = None,
        *,
        keep: Sequence[str] = (),
        threshold: float | None = None,
        **reading: object,
    ) -> int:
        """Stream one scored row for each input row to CSV or Parquet, and return how many.

        Without `out` they go to standard output. `keep` copies columns, and `threshold` adds a 0/1 prediction.
        """
        keep = [keep] if isinstance(keep, str) else list(keep)
        empty = output_columns(self._nothing(), self.classes, threshold)
        if clash := [name for name in keep if name in empty or keep.count(name) > 1]:
            raise InputError(f"The output would have two columns named {clash[0]!r}. Change --keep.")
        source = self.source(data, reading)
        if out is not None and source.holds_file(Path(out)):
            raise InputError(f"{out} is also the input. Write the scores to another file.")

        def scored(batch: Batch) -> pa.RecordBatch:
            scores = output_columns(self.score(batch)[0], self.classes, threshold)
            return pa.record_batch({name: batch.columns[name] for name in keep} | scores)

        blocks = self.map(source, keep, scored)
        first = next(blocks, pa.record_batch({name: pa.array([], pa.string()) for name in keep} | empty))
        return write(chain([first], blocks), out)

    def evaluate(
        self,
        data: Data,
        *,
        group: str | None = None,
        by: str | None = None,
        negative_rate: float = 1.0,
        **reading: object,
    ) -> Evaluation:
        """Metrics on labelled rows.

        Args:
            group: a column such as the user or the query, for AUC and NDCG within its groups.
            by: a column whose values each get their own metrics.
            negative_rate: the share of its negatives that `data` kept.
        """
        labels = self.description.labels
        negative_rate = resolve(overrides={"negative_rate": negative_rate}).target.negative_rate
        if labels.outputs > 1 and (group or negative_rate < 1):
            raise InputError("--group and --negative-rate need a label with two classes.")
        source, tally = self.source(data, reading), Tally(labels, negative_rate, group, by)

        def scored(batch: Batch) -> tuple[Batch, Doubles, dict[str, tuple[int, int]]]:
            probability, parsed = self.score(batch)
            return batch, probability, self.encoder.unknown(parsed)

        for result in self.map(source, tally.columns, scored, optional=labels.weight):
            tally.add(*result)
        return tally.finish(source.name)

    def explain(self, data: Data, **options: Any) -> "Contributions":
        """Each column's contribution to each row's logit. See `deepcross.model.contributions.contributions`."""
        from deepcross.model.contributions import contributions

        return contributions(self, data, **options)

    def save(self, path: PathLike) -> None:
        """Write the model folder. An existing one is replaced, and anything else at `path` is refused."""
        stored = _Stored(
            **msgspec.structs.asdict(self.description),
            parts=self.scorer.parts,
            tables={shelf.name: shelf.weight.numpy() for shelf in self.scorer.table.shelves},
            dense={name: tensor.numpy() for name, tensor in self.scorer.state_dict().items()},
        )
        storage.write(stored, path)

    def source(self, data: Data, reading: dict[str, object]) -> Source:
        if unknown := reading.keys() - set(Reading.__struct_fields__):
            raise InputError(f"{unknown.pop()!r} is not a way of reading. Use {', '.join(Reading.__struct_fields__)}.")
        how = self.settings.reading
        if reading.get("columns") or reading.get("format"):
            how = msgspec.structs.replace(how, columns=(), format=None)
        how = resolve(Settings(reading=how), reading).reading if reading else how
        return Source(data, how, self.encoder.columns, self.description.labels.columns)

    def map(
        self,
        source: Source,
        extra: Sequence[str],
        work: Callable[[Batch], Result],
        optional: str | None = None,
    ) -> Iterator[Result]:
        """`work` on each piece of the data, in order. Threads start only if there is more than one piece."""
        batches = source.passing(select(iter(source), [*self.encoder.columns, *extra], optional), work)
        pieces = (piece for batch in batches for piece in batch.pieces(_PIECE_ROWS))
        first = list(islice(pieces, 2))
        if len(first) < 2:
            yield from map(work, first)
            return
        with lanes(lane_count()) as pool:
            yield from ordered(pool, work, chain(first, pieces), ahead=2 * lane_count())

    def score(self, batch: Batch) -> tuple[Doubles, pa.RecordBatch]:
        parsed = self.encoder.parse(batch)
        return self.description.calibration.probabilities(self.scorer.logits(self.encoder.encode(parsed))), parsed

    @cached_property
    def _online(self) -> Online:
        return Online(self.encoder, self.scorer, lambda cells: next(select(iter(self.source(cells, {})), list(cells))))

    def _nothing(self) -> Doubles:
        return np.zeros((0, len(self.classes)) if len(self.classes) > 2 else 0)


def load(path: PathLike, *, precision: str = "float32", mmap: bool = False) -> Model:
    """Open a model folder, after checking it against its checksums."""
    stored = storage.read(path, _Stored)
    try:
        stored.encoder.check({part.name: part.rows for part in stored.parts})
        with torch.random.fork_rng(devices=[]):
            scorer = Scorer(stored.encoder, stored.parts, stored.settings.network, stored.labels.outputs)
        scorer.load_state_dict({name: torch.from_numpy(array) for name, array in stored.dense.items()})
        for shelf in scorer.table.shelves:
            shelf.weight = torch.from_numpy(stored.tables[shelf.name]).float().view(shelf.weight.shape)
    except (ValueError, LookupError, RuntimeError) as error:
        raise storage.damaged(path, error) from error
    return Model(Description(**{name: getattr(stored, name) for name in Description.__struct_fields__}), scorer)
