"""How well rows are ordered within a group, such as one user's or one query's."""

import msgspec
import numpy as np

from deepcross.analysis.scores import Array, Scores, run_starts, sorted_blocks


class GroupMetrics(msgspec.Struct):
    """Ranking within groups. Rows of zero weight are left out, and so is a group that has no others.

    Attributes:
        groups: How many groups hold both classes. The two metrics cover these, and are None without any.
        skipped: How many more hold only one class.
        auc: Each group's AUC, averaged by the groups' weights.
        ndcg: The plain mean of each group's NDCG, with the label as the gain. Tied rows share their gains.
    """

    groups: int
    skipped: int
    auc: float | None
    ndcg: float | None


def measure_groups(scores: Scores, groups: Array) -> GroupMetrics:
    """Ranking metrics for two-class scores, given each row's group code."""
    ranked = skipped = 0
    auc = ndcg = weight = 0.0
    for rows in sorted_blocks(groups):
        rows = rows[scores.weight[rows] > 0]
        rows = rows[np.lexsort((-1.0 * scores.probability[rows], groups[rows]))]
        starts = run_starts(groups[rows])
        positives, negatives = scores.block(rows).sum_runs(starts)
        mixed = (positives > 0) & (negatives > 0)
        sizes = np.diff(starts, append=len(rows))

        block = scores.block(rows[np.repeat(mixed, sizes)])
        positives, negatives, sizes = positives[mixed], negatives[mixed], sizes[mixed]
        group = np.repeat(np.arange(len(sizes)), sizes)
        ties = run_starts(group, block.probability)
        auc += (_auc(block, group, ties, positives, negatives) * (positives + negatives)).sum()
        ndcg += _ndcg(block.label, group, ties).sum()
        weight += (positives + negatives).sum()
        ranked += len(sizes)
        skipped += len(mixed) - len(sizes)
    if not ranked:
        return GroupMetrics(0, skipped, None, None)
    return GroupMetrics(ranked, skipped, float(auc / weight), float(ndcg / ranked))


def _auc(block: Scores, group: Array, ties: Array, positives: Array, negatives: Array) -> Array:
    """Each group's AUC. Groups are numbered from 0, and the rows are sorted by group and falling score."""
    positive, negative = block.sum_runs(ties)
    group = group[ties]
    # As shares, each group's positives add 1 to the running sum, so a heavy group cannot swamp a light one.
    share = positive / positives[group]
    above = share.cumsum() - share / 2 - group
    return np.bincount(group, above * negative / negatives[group]).clip(0, 1)


def _ndcg(gain: Array, group: Array, ties: Array) -> Array:
    """Each group's NDCG, for rows sorted in the same way."""
    discount = 1 / np.log2(2 + np.arange(len(group)) - run_starts(group)[group])
    shared_gain = np.add.reduceat(gain, ties) / np.diff(ties, append=len(gain))
    reached = np.bincount(group[ties], shared_gain * np.add.reduceat(discount, ties))
    return reached / np.bincount(group, gain[np.lexsort((-gain, group))] * discount)
