"""Learn from the held-out rows once they have done their job, or the newest users and ads would be unknown."""

from pathlib import Path

import numpy as np

from deepcross.features.category import Category
from deepcross.features.tags import Bag
from deepcross.model.calibration import Calibration
from deepcross.training.cache import RowCache
from deepcross.training.loop import batches
from deepcross.training.prepare import Preparation
from deepcross.training.progress import Progress
from deepcross.training.spool import Selection
from deepcross.training.step import Stepper


def fold_in(
    stepper: Stepper,
    prepared: Preparation,
    held: Selection,
    calibration: Calibration,
    unit: float,
    folder: Path,
    progress: Progress,
) -> None:
    """Grow the vocabularies, make one pass over the rows, and then add them to the counts."""
    encoder, settings = prepared.encoder, prepared.settings
    for block in held.blocks():
        prepared.tally(block, [feature for feature in encoder.features if isinstance(feature, Category | Bag)])
    prepared.assign_rows({})
    chosen = stepper.scorer.table
    stepper.grow(prepared.frequencies(), calibration)
    cache = RowCache(folder / "held.arrow", prepared.examples(held.where(prepared.sampled).blocks(), 1.0))
    if cache.rows:
        with progress.task("held-out rows", cache.rows) as advance:
            for batch in batches(cache, stepper.plan.batch_size, np.random.default_rng(settings.training.seed)):
                stepper.step(batch, unit)
                advance(batch.rows.size)
    # Only the new values keep what they learned. For the others, one more pass is noisier than their average.
    for part in stepper.scorer.parts:
        before = chosen.part(part.name)
        stepper.scorer.table.part(part.name)[: len(before)] = before
    if counts := encoder.counts:
        counts.add(
            prepared.observations(held, counts.keys),
            counts.room(settings.features.count_memory_mb),
            prepared.each,
        )
