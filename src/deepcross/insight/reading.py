"""One pass over labelled rows: the outcome of every row, and a uniform sample of the rows themselves."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from deepcross.analysis.scores import Array
from deepcross.config import resolve
from deepcross.data.batch import Batch
from deepcross.data.cells import joined, plain
from deepcross.data.source import Source
from deepcross.errors import InputError
from deepcross.features.encoder import Encoder
from deepcross.kernels import Doubles, Longs
from deepcross.model.model import Model
from deepcross.model.results import Tally
from deepcross.training.fate import fates

NO_SCORES = np.zeros(0)
_SAMPLE_ROWS, _SAMPLE_CELLS = 100_000, 10_000_000
_OWN_DRAWS = 1 << 40  # Added to the seed, or the sample of a training file would follow its folds.


class Ledger(Tally):
    """What `evaluate` collects, with its checks, for analyses that need the arrays themselves."""

    def __init__(self, model: Model, negative_rate: float, group: str | None = None, by: str | None = None) -> None:
        labels = model.description.labels
        negative_rate = resolve(overrides={"negative_rate": negative_rate}).target.negative_rate
        if labels.outputs > 1 and negative_rate < 1:
            raise InputError("--negative-rate needs a label with two classes.")
        super().__init__(labels, negative_rate, group, by)
        self._grown = {name: bytearray() for name in self._parts}

    def add(self, batch: Batch, probability: Doubles, unknown: dict[str, tuple[int, int]]) -> None:
        """Each array grows in one block. Joining many small ones would leave their memory with the process."""
        super().add(batch, probability, unknown)
        for name, parts in self._parts.items():
            self._grown[name] += parts[-1].tobytes()
            parts[:] = [parts[-1][:0]]  # For its type and shape.

    def arrays(self, origin: str) -> dict[str, Array]:
        """`probability`, `label` and `weight`, and the codes of `group` and `by` if they were given."""
        if not self._parts["label"]:
            raise InputError(f"{origin} has no rows to evaluate.")
        for name, parts in self._parts.items():
            parts[0] = np.frombuffer(self._grown.pop(name), parts[0].dtype).reshape(-1, *parts[0].shape[1:])
        whole = {name: parts[0] for name, parts in self._parts.items()}
        if not whole["weight"].any():
            raise InputError(f"Every row of {origin} has a weight of 0. Check the weights.")
        return whole


class Sample(NamedTuple):
    """Rows in random order, so that the first ones are a sample too."""

    positions: Longs
    """Where each row is among all that were read."""
    parsed: pa.RecordBatch
    texts: dict[str, pa.Array]
    """The cells of the columns that a feature reads together, which cannot be parsed apart."""

    def take(self, rows: Longs) -> "Sample":
        texts = {name: cells.take(rows) for name, cells in self.texts.items()}
        return Sample(self.positions[rows], self.parsed.take(rows), texts)


def sample_size(model: Model, rows: int | None) -> int:
    """`rows`, or by default as many as take a modest amount of memory."""
    if rows is not None and rows < 4:
        raise InputError(f"--sample must be 4 rows or more, not {rows}.")
    floats = sum(block.size for block in model.encoder.inputs("floats"))
    cells = len(model.encoder.columns) + floats // 4 + 4 * len(model.classes)
    return rows or max(min(_SAMPLE_ROWS, round(_SAMPLE_CELLS // cells, -3)), 1000)


def scan(model: Model, source: Source, ledger: Ledger, size: int, seed: int, *, score: bool) -> Sample:
    """Fill the ledger, with scores if asked, and keep the `size` rows of the lowest random draws."""
    seed = resolve(overrides={"seed": seed}).training.seed + _OWN_DRAWS
    encoder = model.encoder

    def work(batch: Batch) -> tuple[Batch, Doubles, pa.RecordBatch]:
        return batch, *(model.score(batch) if score else (NO_SCORES, encoder.parse(batch)))

    kept: list[tuple[Longs, Sample]] = []
    limit, read, held = np.iinfo(np.int64).max, 0, 0
    labels = model.description.labels
    for batch, probability, parsed in model.map(
        source, ledger.columns, work, labels.weight, labelled=labels.column in ledger.columns
    ):
        ledger.add(batch, probability, encoder.unknown(parsed) if score else {})
        draws = fates(batch, seed)
        chosen = np.flatnonzero(draws <= limit)
        whole = Sample(read + np.arange(len(batch)), parsed, _texts(encoder, batch))
        kept.append((draws[chosen], whole.take(chosen)))
        read, held = read + len(batch), held + len(chosen)
        if held > 1.25 * size:
            kept, held = [_lowest(kept, size)], size
            limit = kept[0][0][-1]
    if not kept:
        raise InputError(f"{source.name} has no rows to evaluate.")
    return _lowest(kept, size)[1]


def _texts(encoder: Encoder, batch: Batch) -> dict[str, pa.Array]:
    names = {name for feature in encoder.features if len(feature.columns) > 1 for name in feature.columns}
    return {name: joined(plain(batch.columns[name])) for name in names}


def _lowest(kept: list[tuple[Longs, Sample]], size: int) -> tuple[Longs, Sample]:
    draws, parts = np.concatenate([draws for draws, _ in kept]), [part for _, part in kept]
    whole = Sample(
        np.concatenate([part.positions for part in parts]),
        pa.concat_batches([part.parsed for part in parts]),
        {name: pa.concat_arrays([part.texts[name] for part in parts]) for name in parts[0].texts},
    )
    order = np.argsort(draws, kind="stable")[:size]
    return draws[order], whole.take(order)
