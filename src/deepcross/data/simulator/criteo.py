"""A log with the layout and skew of Criteo's: 13 counts and 26 hashed ids, with blanks.

The true logit sums an effect of each count's logarithm (or of its absence), an effect of each id (or of its
absence), and four crosses: C6 x C17, C14 x C23, C2 x C25 and I6 x C22.
"""

import numpy as np
import pyarrow as pa

from deepcross.data.simulator.sampling import Floats, Ints, effect, scramble, side, zipf

# Per column: the mean and deviation of the logarithm, the share of blanks, and the slope in the logit.
_COUNTS = {
    "I1": (0.5, 1.3, 0.45, 0.25),
    "I2": (2.0, 2.2, 0.00, 0.05),
    "I3": (1.9, 1.3, 0.21, -0.10),
    "I4": (1.6, 1.0, 0.22, -0.10),
    "I5": (7.0, 2.4, 0.03, -0.20),
    "I6": (3.3, 1.7, 0.22, -0.25),
    "I7": (1.4, 1.6, 0.04, 0.25),
    "I8": (2.0, 1.1, 0.00, -0.05),
    "I9": (3.5, 1.6, 0.04, 0.05),
    "I10": (-0.1, 0.6, 0.45, 0.15),
    "I11": (0.4, 1.1, 0.04, 0.25),
    "I12": (-0.8, 1.4, 0.77, 0.10),
    "I13": (1.6, 1.1, 0.22, -0.20),
}
CARDINALITIES = (
    *(1_500, 600, 10_000_000, 2_200_000, 300, 24, 12_500, 630, 3, 93_000, 5_700, 8_400_000, 3_200),
    *(27, 15_000, 5_500_000, 10, 5_700, 2_200, 4, 7_000_000, 18, 15, 290_000, 100, 140_000),
)
_BLANK_IDS = {3: 0.03, 4: 0.03, 6: 0.12, 12: 0.03, 16: 0.03, 19: 0.44, 20: 0.44, 21: 0.03, 22: 0.76, 26: 0.44}
_CROSSES = (("C6", "C17"), ("C14", "C23"), ("C2", "C25"))
# Sets the size of a model's embedding table: two million rows hold about 650,000 ids seen twice or more.
EXPONENT = 1.085
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


def draw(rng: np.random.Generator, progress: Floats) -> tuple[pa.RecordBatch, Floats]:
    rows = len(progress)
    columns = {}
    logit = np.zeros(rows)
    levels, ranks = {}, {}

    for name, (mean, deviation, blank_rate, slope) in _COUNTS.items():
        blank = rng.random(rows) < blank_rate
        count = rng.lognormal(mean, deviation, rows).astype(np.int64)
        levels[name] = np.where(blank, -0.5, (np.log(count + 0.5) - mean) / deviation)
        logit += slope * levels[name]
        columns[name] = pa.array(count - 2 if name == "I2" else count, mask=blank)

    for number, cardinality in enumerate(CARDINALITIES, start=1):
        name = f"C{number}"
        blank = rng.random(rows) < _BLANK_IDS.get(number, 0)
        ranks[name] = np.where(blank, -1, zipf(rng, rows, cardinality, EXPONENT))
        logit += 0.21 * effect(f"{name} effect", ranks[name])
        columns[name] = _ids(name, ranks[name])

    for first, second in _CROSSES:
        logit += 0.38 * side(first, ranks[first]) * side(second, ranks[second])
    logit += 0.25 * levels["I6"] * side("C22", ranks["C22"])
    return pa.record_batch(columns), logit


def _ids(name: str, ranks: Ints) -> pa.Array:
    """Eight hex digits for each rank, and null for a negative one."""
    nibbles = (scramble(name, ranks)[:, None] >> np.arange(28, -1, -4, dtype=np.uint32)) & 15
    return pa.array(_HEX_DIGITS[nibbles].view("S8").ravel(), pa.binary(8), mask=ranks < 0).cast(pa.string())
