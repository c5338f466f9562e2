"""Merges equal rows, since leaving one out tells nothing while its copy stays in.

That holds for copies that someone made. In a table of a few coarse columns rows also recur by
chance, and so will new ones. There one occurrence is left out, and the others stay.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse

from .. import thresholds
from .dataset import Dataset
from .rows import Rows, dense

_GRAM_ROWS_AT_ONCE = 256


def _first_of(keys: np.ndarray) -> np.ndarray:
    """Returns for each key the position of the first that equals it."""
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[inverse]


def hashes_of(rows: Rows) -> np.ndarray:
    """They have 64 bits, under which a million rows collide once in 30 million tables."""
    return np.concatenate([_hashes(block) for _, block in rows.blocks()])


def _hashes(X: Any) -> np.ndarray:
    """A zero adds nothing, whether it is stored or not."""
    is_sparse = sparse.issparse(X)
    values = np.add(X.data if is_sparse else X, 0.0, dtype=np.float64)  # turns -0 into 0
    columns = (X.indices if is_sparse else np.arange(X.shape[1])).astype(np.uint64)
    terms = _mixed(values.view(np.uint64))
    terms *= _mixed(columns + 1) | 1
    if not is_sparse:
        return _mixed(terms).sum(1)
    return np.diff(np.append(np.uint64(0), _mixed(terms).cumsum())[X.indptr])


def _mixed(bits: np.ndarray) -> np.ndarray:
    """Spreads each bit over the others, in place. The factor is 2⁶⁴ over the golden ratio."""
    bits ^= bits >> 32
    bits *= 0x9E3779B97F4A7C15
    bits ^= bits >> 29
    return bits


def _first_in_gram(data: Dataset) -> np.ndarray:
    """Equal samples may differ by round-off here."""
    blocks = np.split(
        np.arange(len(data)), range(_GRAM_ROWS_AT_ONCE, len(data), _GRAM_ROWS_AT_ONCE)
    )
    slack = 8 * np.finfo(data.rows.dtype).eps * abs(data.rows.X.diagonal()[data.index])
    equal = (data.distances_sq(rows) <= data.on_device(slack[rows, None]) for rows in blocks)
    firsts = torch.cat([block.byte().argmax(1) for block in equal]).cpu().numpy()
    return _first_of(firsts)


def _first_equal(data: Dataset) -> np.ndarray:
    return _first_in_gram(data) if data.is_precomputed else _first_of(hashes_of(data.rows))


def representatives(data: Dataset) -> np.ndarray:
    """Returns for each row the user's number of the one that it is merged into."""
    return data.index[_first_of(_first_equal(data.mapped(None)) + len(data) * data.codes)]


def merged(data: Dataset) -> Dataset:
    """Returns one row with the summed weight for equal rows of one label. The fit is the same."""
    if data.is_merged:  # it no longer shows how often its rows came
        return data
    if (columns := data.rows.column_map) is not None:
        distinct = merged(unmapped := data.mapped(None))
        return data if distinct is unmapped else distinct.mapped(columns)
    firsts = _first_equal(data)
    if np.array_equal(firsts, np.arange(len(data))):
        shares = _shares_of_heavy_rows(data)
        return data if shares is None else replace(data, left_out_shares=shares)
    with_label = _first_of(firsts + len(data) * data.codes)
    kept, group, copies = np.unique(with_label, return_inverse=True, return_counts=True)
    distinct = replace(
        data.at(kept),
        is_merged=True,
        sample_weights=np.bincount(group, data.sample_weights),
        weights=np.bincount(group, data.weights),
    )
    shares = _shares_by_chance(distinct, firsts[kept], copies)
    if shares is None:
        return replace(distinct, left_out_shares=_shares_of_heavy_rows(distinct))
    return replace(distinct, left_out_shares=shares, recurs_by_chance=True)


def _shares_of_heavy_rows(data: Dataset) -> np.ndarray | None:
    weights = data.sample_weights
    if weights.max() <= max(
        thresholds.HEAVY_SHARE * weights.sum(), thresholds.HEAVY_FACTOR * weights.min()
    ):
        return None
    by_class = np.split(weights, np.cumsum(data.sizes[:-1]))
    usual = np.array([np.quantile(part, 0.9, method="lower") for part in by_class])[data.codes]
    is_heavy = weights > np.maximum(
        thresholds.HEAVY_SHARE * weights.sum(), thresholds.HEAVY_FACTOR * usual
    )
    return np.where(is_heavy, usual / weights, 1) if is_heavy.any() else None


def _shares_by_chance(data: Dataset, places: np.ndarray, copies: np.ndarray) -> Any:
    """Returns one occurrence's share of each merged row, or None if the repeats are copies."""
    weights, starts = data.sample_weights, np.cumsum([0, *data.sizes[:-1]])

    def in_occurrences(values: np.ndarray) -> np.ndarray:
        """If a whole class was copied as well, its lightest row shows what one has become."""
        return values / np.minimum.reduceat(values, starts)[data.codes]

    is_mixed, counts = np.bincount(places)[places] > 1, in_occurrences(copies)
    chances = _chances(data, counts)
    are_few = len(np.unique(places)) <= thresholds.FEW_VALUES and copies.max() > 1
    if (
        are_few
        and chances is not None
        and np.median(chances) * thresholds.CELLS_PER_ROW * copies.sum() > 1
    ):
        return 1 / copies
    if weights[is_mixed].sum() > thresholds.LEAST_MIXED_SHARE * weights.sum():
        return 1 / in_occurrences(weights)
    if chances is None:
        return None
    found, expected = (
        np.add.reduceat(counts * others, starts) / 2
        for others in (counts - 1, counts.sum() * chances)
    )
    return (
        1 / counts
        if np.all(found <= thresholds.CHANCE_SLACK * expected + 2 * np.sqrt(expected))
        else None
    )


def _chances(data: Dataset, counts: np.ndarray) -> np.ndarray | None:
    """Returns each row's probability if coarse columns were independent, or None for others."""
    if data.is_precomputed or len(data) * data.rows.columns > thresholds.MOST_COARSE_ENTRIES:
        return None
    X, chances = data.rows.on_host(), np.ones(len(data))
    for column in dense(X).T:
        values, places = np.unique(column, return_inverse=True)
        chances *= np.bincount(places, counts)[places] / counts.sum()
        if len(values) > thresholds.FEW_VALUES or chances.max() * counts.sum() < 1e-3:
            return None
    return chances
