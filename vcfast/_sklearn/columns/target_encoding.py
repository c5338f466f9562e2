"""Ordered target encoding, as in CatBoost: each level of a column gets the mean of its labels.

A training row must not see its own label, so the rows are put in an order, and each gets the mean
of the earlier rows of its level. New rows get the mean of all rows of their level. Means are shrunk
toward zero, so that one from a few rows is as trustworthy as one from many.
"""

from typing import NamedTuple

import numpy as np

from ..significance import is_significant

# With many classes, an encoding would otherwise have more features than the rest of the table.
_MOST_CONTRASTS = 8
# A mean is shrunk as if its level had so many more rows, with a target of zero. The best is chosen,
# since it depends on how much the levels really differ.
_PRIOR_ROWS = (1, 3, 9, 27, 81)


class Targets(NamedTuple):
    """The training rows' labels, in the form that is averaged."""

    values: np.ndarray
    """[row, contrast], with a weighted mean of zero."""
    weights: np.ndarray
    """In units of an ordinary row's."""
    order: np.ndarray
    """A row sees the labels of the rows with a smaller number only."""

    @classmethod
    def of(cls, classes: np.ndarray, weights: np.ndarray, order: np.ndarray) -> "Targets":
        """Takes each row's class, counted from 0, to cosine contrasts, which are orthogonal."""
        n_classes, weights = classes.max() + 1, weights / np.median(weights)
        frequencies = np.arange(1, min(n_classes, _MOST_CONTRASTS + 1))
        contrasts = np.cos(np.pi / n_classes * np.outer(np.arange(n_classes) + 0.5, frequencies))
        values = contrasts[classes]
        return cls(values - np.average(values, 0, weights), weights, order)


class TargetEncoding(NamedTuple):
    """Both parts are scaled so that the training rows have a standard deviation of 1."""

    of_levels: np.ndarray
    """[level, contrast], for new rows. One more row, of zeros, is for those without a level."""
    of_training_rows: np.ndarray
    """[row, contrast]."""


def fit_target_encoding(
    levels: np.ndarray, n_levels: int, targets: Targets
) -> TargetEncoding | None:
    """Returns the encoding, or None if it does not clearly predict the labels.

    `levels` has a code for each training row, which is `n_levels` for a row without a level.
    """
    by_level = np.lexsort([targets.order, levels])
    values, weights, order, levels = (part[by_level] for part in (*targets, levels))
    # The last column sums the weights, by which the others are divided.
    terms = np.c_[values, np.ones(len(levels))] * np.where(levels < n_levels, weights, 0)[:, None]
    of_levels, of_earlier_rows = _sums(terms, levels, n_levels, order)

    def squared_error(prior_rows: float) -> float:
        errors = values - _shrunk_means(of_earlier_rows, prior_rows)
        return (weights[:, None] * np.square(errors)).sum()

    prior_rows = min(_PRIOR_ROWS, key=squared_error)
    means = _shrunk_means(of_earlier_rows, prior_rows)
    if not is_significant(weights * (means * values).sum(1)):
        return None
    spread = np.sqrt(np.average(np.square(means).sum(1), weights=weights))
    return TargetEncoding(
        _shrunk_means(of_levels, prior_rows) / spread, means[by_level.argsort()] / spread
    )


def _sums(
    terms: np.ndarray, levels: np.ndarray, n_levels: int, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sum of the terms for each level, and for each row the sum over the earlier rows
    of its level. The rows are sorted by level, and then by order."""
    running = np.vstack([np.zeros_like(terms[:1]), terms.cumsum(0)])
    level_starts = levels.searchsorted(np.arange(n_levels + 2))
    # Rows that tie in level and order all see what the first of them sees.
    is_first = np.r_[True, (levels[1:] != levels[:-1]) | (order[1:] != order[:-1])]
    tie_starts = np.maximum.accumulate(np.where(is_first, np.arange(len(levels)), 0))
    of_levels = np.diff(running[level_starts], axis=0)
    return of_levels, running[tie_starts] - running[level_starts[levels]]


def _shrunk_means(sums: np.ndarray, prior_rows: float) -> np.ndarray:
    return sums[:, :-1] / (sums[:, -1:] + prior_rows)
