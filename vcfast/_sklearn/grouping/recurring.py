"""Tells rows that someone copied from rows that recur by chance.

Copies are left out together, since leaving one out shows nothing while another stays in. But in a
table of a few coarse columns rows recur by chance, and so will new ones. There one occurrence is
left out, and the others stay.
"""

from dataclasses import replace

import numpy as np

from ..data.copies import first_copies, merged
from ..data.dataset import Dataset
from ..data.rows import dense

# Copies never disagree on their class. If this share of the weight does, rows recur by chance.
_LEAST_MIXED_SHARE = 0.5
# A column with at most this many values is coarse, and so is a table with so few distinct rows.
_FEW_VALUES = 32
# Chance repeats rows only if there is at least one row for this many combinations of values.
_COMBINATIONS_PER_ROW = 4
# Real columns are not quite independent, so chance may repeat rows this many times as often.
_DEPENDENCE_ALLOWANCE = 1.25
# Larger tables are not tested for coarse columns, since that sorts each column.
_MOST_TESTED_VALUES = 2**22
# A row with this share of all weight, such as a blank record, must not decide the score alone...
_HEAVY_SHARE = 0.05
# ...if it also weighs this many times as much as nine in ten rows of its class.
_HEAVY_FACTOR = 10


def distinct_rows(data: Dataset, equal: np.ndarray) -> Dataset:
    """Merges equal rows, and sets the share of its weight that each loses when it is left out.

    `equal` is the result of `equal_rows`.
    """
    distinct = merged(data, equal)
    if distinct.copies is not None:
        of_distinct = equal[np.unique(first_copies(data, equal))]
        occurrences = _occurrences_by_chance(distinct, of_distinct, distinct.copies)
        if occurrences is not None:
            return replace(distinct, left_out_shares=1 / occurrences, recurs_by_chance=True)
    shares = _shares_of_heavy_rows(distinct)
    return distinct if shares is None else replace(distinct, left_out_shares=shares)


def _shares_of_heavy_rows(data: Dataset) -> np.ndarray | None:
    """Returns shares under which a heavy row loses only a usual row's weight, or None if no row is
    heavy. New rows will repeat such a row."""
    weights = data.sample_weights
    least = _HEAVY_SHARE * weights.sum()
    if weights.max() <= max(least, _HEAVY_FACTOR * weights.min()):
        return None
    by_class = np.split(weights, np.cumsum(data.sizes[:-1]))
    usual = np.array([np.quantile(part, 0.9, method="lower") for part in by_class])[data.codes]
    is_heavy = weights > np.maximum(least, _HEAVY_FACTOR * usual)
    return np.where(is_heavy, usual / weights, 1) if is_heavy.any() else None


def _occurrences_by_chance(
    data: Dataset, equal: np.ndarray, copies: np.ndarray
) -> np.ndarray | None:
    """Returns how many independent occurrences each merged row has, or None if they are copies."""
    weights, class_starts = data.sample_weights, np.cumsum([0, *data.sizes[:-1]])

    def in_occurrences(amounts: np.ndarray) -> np.ndarray:
        # A whole class may have been copied as well, and then its least amount is one occurrence.
        return amounts / np.minimum.reduceat(amounts, class_starts)[data.codes]

    counts = in_occurrences(copies)
    chances = _chances_if_independent(data, counts)
    equal_pairs = np.add.reduceat(counts * (counts - 1), class_starts) / 2
    if chances is not None and np.median(chances) * copies.sum() * _COMBINATIONS_PER_ROW > 1:
        if len(np.unique(equal)) <= _FEW_VALUES and copies.max() > 1:
            return copies
        # Whoever copies or resamples rows takes each about as often as the next.
        if_resampled = np.add.reduceat(counts, class_starts) ** 2 / data.sizes / 2
        if equal_pairs.sum() > _DEPENDENCE_ALLOWANCE * if_resampled.sum():
            return counts
    is_mixed = np.bincount(equal)[equal] > 1
    if weights[is_mixed].sum() > _LEAST_MIXED_SHARE * weights.sum():
        return in_occurrences(weights)
    if chances is None:
        return None
    expected = np.add.reduceat(counts * counts.sum() * chances, class_starts) / 2
    allowed = _DEPENDENCE_ALLOWANCE * expected + 2 * np.sqrt(expected)
    return counts if np.all(equal_pairs <= allowed) else None


def _chances_if_independent(data: Dataset, counts: np.ndarray) -> np.ndarray | None:
    """Returns each row's probability if the columns were independent, or None if one of them is
    not coarse, or no row would be at all likely to recur."""
    rows = replace(data.rows, column_map=None, origin=None)
    if data.is_precomputed or len(data) * rows.columns > _MOST_TESTED_VALUES:
        return None
    chances = np.ones(len(data))
    for column in dense(rows.on_host()).T:
        values, codes = np.unique(column, return_inverse=True)
        chances *= np.bincount(codes, counts)[codes] / counts.sum()
        if len(values) > _FEW_VALUES or chances.max() * counts.sum() < 1e-3:
            return None
    return chances
