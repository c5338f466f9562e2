"""Says how the labels lean in each of many groups of rows, such as a postcode's.

A training row must not see its own label, so the rows are put in an order, and each gets the mean
of those before it in its group. Means are shrunk toward zero, which makes them as trustworthy from
few rows as from many. New rows get the mean of all.
"""

from typing import NamedTuple

import numpy as np

from .. import thresholds


class Labels(NamedTuple):
    targets: np.ndarray
    """[row, contrast], centred."""
    weights: np.ndarray
    turns: np.ndarray
    """Rows of one turn do not see each other."""

    @classmethod
    def of(cls, codes: np.ndarray, weights: np.ndarray, turns: np.ndarray) -> "Labels":
        """The contrasts between classes are cosines, since those are orthogonal."""
        k, weights = codes.max() + 1, weights / np.median(weights)
        waves = np.arange(1, min(k, thresholds.MOST_CONTRASTS + 1))
        targets = np.cos(np.pi / k * np.outer(np.arange(k) + 0.5, waves))[codes]
        return cls(targets - np.average(targets, 0, weights), weights, turns)


def level_means(groups: np.ndarray, count: int, labels: Labels) -> tuple[np.ndarray, ...] | None:
    """Returns [group, contrast] and the training rows' own, with a spread of 1, or None if they do
    not predict the labels. The group `count` stands for none."""
    order = np.lexsort([labels.turns, groups])
    targets, weights, turns, groups = (part[order] for part in (*labels, groups))
    terms = np.c_[targets, np.ones(len(order))] * (weights * (groups < count))[:, None]
    sums = np.vstack([np.zeros_like(terms[:1]), terms.cumsum(0)])
    starts = groups.searchsorted(np.arange(count + 2))
    is_first = np.r_[True, (np.diff(groups) != 0) | (turns[1:] != turns[:-1])]
    earlier = sums[np.maximum.accumulate(is_first * np.arange(len(order)))] - sums[starts[groups]]

    def shrunk(sums: np.ndarray, prior_rows: float) -> np.ndarray:
        return sums[:, :-1] / (sums[:, -1:] + prior_rows)

    prior_rows = min(
        thresholds.PRIOR_ROWS,
        key=lambda rows: (weights[:, None] * np.square(targets - shrunk(earlier, rows))).sum(),
    )
    own = shrunk(earlier, prior_rows)
    gains = weights * (own * targets).sum(1)
    if not gains.sum() > thresholds.LEVEL_ERRORS * np.sqrt(np.square(gains).sum()):
        return None
    spread = np.sqrt(np.average(np.square(own).sum(1), weights=weights))
    return shrunk(np.diff(sums[starts], axis=0), prior_rows) / spread, own[order.argsort()] / spread
