"""Learn from the held-out rows once they have done their job, or the newest users and ads would be unknown."""

from pathlib import Path

import numpy as np

from deepcross.features.encoder import Encoder
from deepcross.kernels import Floats
from deepcross.model.calibration import Calibration
from deepcross.training.cache import RowCache
from deepcross.training.loop import batches
from deepcross.training.prepare import Preparation
from deepcross.training.progress import Progress
from deepcross.training.step import Stepper


def frequencies(encoder: Encoder) -> dict[str, Floats]:
    return {vocabulary.name: vocabulary.frequencies() for vocabulary in encoder.vocabularies()}


def fold_in(
    stepper: Stepper, held: Preparation, calibration: Calibration, unit: float, scratch: Path, progress: Progress
) -> None:
    """Grow the vocabularies, make one pass over the rows, and then add them to the counts."""
    held.learn_values()
    chosen = stepper.scorer.table
    stepper.grow(frequencies(held.encoder), calibration)
    cache = RowCache.write(scratch / "held.arrow", held.examples(held.train.where(held.sampled).blocks(), 1.0))
    if cache.rows:
        with progress.task("held-out rows", cache.rows) as advance:
            for batch in batches(cache, stepper.plan.batch_size, np.random.default_rng(held.settings.training.seed)):
                stepper.step(batch, unit)
                advance(batch.rows.size)
    # Only the new values keep what they learned. For the others, one more pass is noisier than their average.
    for part in stepper.scorer.parts:
        before = chosen.part(part.name)
        stepper.scorer.table.part(part.name)[: len(before)] = before
    held.count_more()
