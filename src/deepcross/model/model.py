"""A trained model: the encoder, the network and the calibration."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, get_args

import msgspec
import numpy as np
import pyarrow as pa

from deepcross.analysis.evaluation import Evaluation
from deepcross.config import Reading, Settings, resolve
from deepcross.data.batch import Batch
from deepcross.data.rejects import Check
from deepcross.data.source import Data, Source, select
from deepcross.data.writer import write
from deepcross.errors import InputError, suggest
from deepcross.files import PathLike
from deepcross.kernels import Doubles, Longs
from deepcross.model import storage
from deepcross.model.lanes import lane_count, lanes
from deepcross.model.online import Online, is_small, is_small_pandas
from deepcross.model.request import Row, whole, with_context
from deepcross.model.results import Ranking, Tally, output_columns
from deepcross.model.scorer import Scorer
from deepcross.model.shrinking import shrink
from deepcross.model.stored import Description as Description
from deepcross.model.stored import Stored, TableType
from deepcross.nn import NETWORKS
from deepcross.threads import ordered

if TYPE_CHECKING:
    from deepcross.model.contributions import Contributions

Result = TypeVar("Result")
_PIECE_ROWS = 16_384
_MANY_ROWS = 4096  # Fewer do not repay preparing the online network, which is faster than torch.


class Answer(NamedTuple):
    probability: Doubles
    tally: Longs
    """`[3, encoder.columns]`: how many values each column had, how many were unknown, and how many missing."""


class Model:
    """Scores raw rows. Get one from `deepcross.train` or `deepcross.load`.

    `data` is a path or glob, a list of them, any Arrow-compatible frame, or a list of rows as dicts. Columns are
    matched by name. Files are read as the training data was, unless `reading` keywords (`separator`, `encoding`,
    `columns`, `format`, `decimal`, `date_order`) say otherwise.
    """

    def __init__(self, description: Description, scorer: Scorer, table_type: TableType = "float32") -> None:
        self.description, self.scorer, self._table_type = description, scorer.eval(), table_type
        self.settings, self.roles, self.summary = description.settings, description.roles, description.summary
        self.encoder = description.encoder
        self.classes = description.labels.classes
        """The label's values, in the order of the probabilities. Of two, the second is the click."""

    def __repr__(self) -> str:
        return f"<deepcross.Model {self.summary.network} of {self.description.labels.column!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (*storage.dumps(self._stored()), self.scorer.in_bfloat16)

    def _repr_html_(self) -> str:
        from deepcross.model.notebook import model_html

        return model_html(self)

    def answer(self, rows: Sequence[Row], context: Row | None = None) -> Answer:
        """Score a request's rows, which share the columns in `context`."""
        if not len(rows):
            return Answer(self._nothing(), np.zeros((3, len(self.encoder.columns)), np.int64))
        logits, tally = self._online.logits(rows, context)
        return Answer(self.description.calibration.probabilities(logits), tally)

    def rank(self, context: Row, candidates: Sequence[Row], top: int | None = None) -> Ranking:
        """The `top` candidates, best first. They share the columns in `context` that they do not have themselves."""
        return Ranking.of(self.predict(candidates, context), top)

    def predict(self, data: Data, context: Row | None = None, **reading: object) -> Doubles:
        """Click probabilities `[rows]`, or with several classes `[rows, classes]`.

        `context` holds values that all the rows share. A row's own column wins over it.
        """
        if not reading and isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
            return self.answer(data, context).probability
        if not reading and not context and is_small_pandas(data):
            logits = self._online.pandas_logits(data, lambda: whole(self._batches(data)))
            if logits is not None:
                return self.description.calibration.probabilities(logits)
        source = self.source(data, reading)

        def scores(batch: Batch) -> Doubles:
            if source.files or not is_small(batch):
                return self.score(batch)[0]
            return self.description.calibration.probabilities(self._online.batch_logits(batch))

        return source.aligned(np.concatenate([self._nothing(), *self.map(source, (), scores, context=context)]))

    def predict_batches(
        self, batches: Iterable[Any], *, keep: Sequence[str] = (), threshold: float | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Score Arrow batches, or other frames, as they arrive and on the calling thread.

        The results have the columns that `write_predictions` writes. Spark's `mapInArrow` takes this method.
        """
        scored = self._scored(keep, threshold)
        done = 0
        for frame in [batches] if hasattr(batches, "__arrow_c_stream__") else batches:
            first = done
            for batch in self._batches(frame, _names(keep)):
                done += len(batch)
                yield scored(replace(batch, numbers=batch.numbers + first))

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
        source, keep = self.source(data, reading), _names(keep)
        if source.rejects.skipping:  # A skipped row gets no line, so each line says which row it scores.
            keep += [name for name in ["input_file"] * (len(source.files) > 1) + ["input_row"] if name not in keep]
        scored = self._scored(keep, threshold)
        if out is not None and source.holds_file(Path(out)):
            raise InputError(f"{out} is also the input. Write the scores to another file.")
        if out is not None and source.rejects.skipping and Path(out).resolve() == source.rejects.wanted.resolve():
            raise InputError(f"The scores would replace the bad rows in {out}. Give --bad-rows another file.")

        empty = output_columns(self._nothing(), self.classes, threshold)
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

        for result in self.map(source, tally.columns, scored, optional=labels.weight, labelled=True):
            tally.add(*result)
        return tally.finish(source.name)

    def explain(self, data: Data, **options: Any) -> "Contributions":
        """Each column's contribution to each row's logit. See `deepcross.model.contributions.contributions`."""
        from deepcross.model.contributions import contributions

        return contributions(self, data, **options)

    def save(self, path: PathLike) -> None:
        """Write the model folder. An existing one is replaced, and anything else at `path` is refused."""
        storage.write(self._stored(), path)

    def shrink(self, *, min_count: int = 2, tables: TableType = "int8") -> "Model":
        """A smaller copy for scoring, which is a little less accurate and has no optimiser state.

        Args:
            min_count: values and combinations that fewer training rows had become unknown.
            tables: the type to which the embeddings are rounded, and in which they are saved.
        """
        if tables not in get_args(TableType):
            raise InputError(f"Tables cannot be {tables!r}. {suggest(str(tables), get_args(TableType))}")
        if not isinstance(min_count, int | np.integer) or min_count < 1:
            raise InputError(f"--min-count must be a whole number of at least 1, not {min_count!r}.")
        stored = storage.loads(*storage.dumps(msgspec.structs.replace(self._stored(), tables={}, optimizer={})), Stored)
        shrink(stored, self.scorer.table, min_count, tables)
        return _assembled(stored, self.scorer.in_bfloat16)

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
        context: Row | None = None,
        labelled: bool = False,
        check: Check | None = None,
    ) -> Iterator[Result]:
        """`work` on each piece of the data, in order. Threads start only if there is more than one piece.

        A row is bad if this model cannot parse it or, if `labelled`, its label, or if it fails the further `check`.
        """
        labels = self.description.labels

        def parse(batch: Batch) -> None:
            self.encoder.parse(batch)
            if check:
                check(batch)
            if labelled:
                weight = labels.weight if labels.weight in batch.columns else None
                msgspec.structs.replace(labels, weight=weight).read(batch)

        read = with_context(iter(source), context, self.encoder.columns) if context else iter(source)
        batches = source.passing(select(read, [*self.encoder.columns, *extra], optional), parse)
        pieces = (piece for batch in batches for piece in batch.pieces(_PIECE_ROWS))
        first = list(islice(pieces, 2))
        if len(first) < 2:
            yield from map(work, first)
            return
        with lanes(lane_count()) as pool:
            yield from ordered(pool, work, chain(first, pieces), ahead=2 * lane_count())

    def score(self, batch: Batch) -> tuple[Doubles, pa.RecordBatch]:
        parsed = self.encoder.parse(batch)
        logits = self.scorer.logits if len(batch) < _MANY_ROWS else self._online.network
        return self.description.calibration.probabilities(logits(self.encoder.encode(parsed))), parsed

    @cached_property
    def _online(self) -> Online:
        return Online(self.encoder, self.scorer, self.settings.reading)

    def _batches(self, frame: Data, extra: Sequence[str] = ()) -> Iterator[Batch]:
        return select(iter(self.source(frame, {})), [*self.encoder.columns, *extra])

    def _scored(self, keep: Sequence[str], threshold: float | None) -> Callable[[Batch], pa.RecordBatch]:
        keep, added = _names(keep), output_columns(self._nothing(), self.classes, threshold)
        if clash := [name for name in keep if name in added or keep.count(name) > 1]:
            raise InputError(f"The output would have two columns named {clash[0]!r}. Change --keep.")

        def scored(batch: Batch) -> pa.RecordBatch:
            scores = output_columns(self.score(batch)[0], self.classes, threshold)
            return pa.record_batch({name: batch.columns[name] for name in keep} | scores)

        return scored

    def _stored(self) -> Stored:
        return Stored.of(self.description, self.scorer, self._table_type)

    def _nothing(self) -> Doubles:
        return np.zeros((0, len(self.classes)) if len(self.classes) > 2 else 0)


def _names(keep: Sequence[str]) -> list[str]:
    return [keep] if isinstance(keep, str) else list(keep)


def load(path: PathLike, *, precision: str = "float32", mmap: bool = False) -> Model:
    """Open a model folder, after checking it against its checksums.

    Args:
        precision: "bfloat16" rounds the network's matrix products, which is faster for large ones on recent CPUs.
        mmap: read the tables from the file as they are needed, so that processes share them. The file may then be
            replaced or removed, as saving does, but not overwritten.
    """
    if precision not in ("float32", "bfloat16"):
        raise InputError(f"The precision is float32 or bfloat16, not {precision!r}. For int8 tables, shrink the model.")
    stored = storage.read(path, Stored, mmap=mmap)
    if (name := stored.settings.network.name) not in NETWORKS:
        raise InputError(f"{path} uses the network {name!r}. In Python, give its class to deepcross.nn.register.")
    try:
        return _assembled(stored, precision == "bfloat16")
    except storage.DAMAGE as error:
        raise storage.damaged(path, error) from error


def opened(model: Model | PathLike) -> Model:
    return model if isinstance(model, Model) else load(model)


def _assembled(stored: Stored, bfloat16: bool) -> Model:
    scorer = stored.scorer()
    scorer.in_bfloat16 = bfloat16
    return Model(stored.description(), scorer, stored.table_type)


def _unpickled(manifest: str, tensors: bytes, bfloat16: bool) -> Model:
    return _assembled(storage.loads(manifest, tensors, Stored), bfloat16)
