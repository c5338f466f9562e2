"""Merges equal rows, since leaving one out tells nothing while its copy stays in.

That holds for copies that someone made. In a table of a few coarse columns rows also recur by
chance, and so will new ones. There one occurrence is left out, and the others stay.
"""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .training_set import TrainingSet

# Copies never disagree about their label, but this share of the rows that recur by chance does.
_LEAST_MIXED_SHARE = 0.2
# Columns are coarse if their values combine into at most this many cells for each row.
_CELLS_A_ROW = 4
_FEW_ROWS = 32
_MOST_COARSE_ENTRIES = 2**22
_GRAM_ROWS_AT_ONCE = 256


class FirstCopies(NamedTuple):
    """For each row in use, the position of the first that equals it."""

    of_features: np.ndarray
    with_label: np.ndarray


def first_copies(data: TrainingSet) -> FirstCopies:
    of_features = _first_in_gram(data) if data.is_precomputed else _first_in_table(data)
    return FirstCopies(of_features, _first_of(of_features + len(data) * data.codes))


def _first_of(keys: np.ndarray) -> np.ndarray:
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[inverse]


def _first_in_table(data: TrainingSet) -> np.ndarray:
    X = data.X[data.index.cpu().numpy()]
    if not sparse.issparse(X):
        X = np.ascontiguousarray(X)
        X += 0  # turns -0 into 0
        return _first_of(X.view(f"V{X.itemsize * X.shape[1]}")[:, 0])
    X.sum_duplicates()
    X.eliminate_zeros()
    rows = (X.indices[a:b].tobytes() + X.data[a:b].tobytes() for a, b in pairwise(X.indptr))
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(row, at) for at, row in enumerate(rows)])


def _first_in_gram(data: TrainingSet) -> np.ndarray:
    """Equal samples may differ by round-off here."""
    blocks = torch.arange(len(data), device=data.index.device).split(_GRAM_ROWS_AT_ONCE)
    slack = 8 * np.finfo(data.X.dtype).eps * data.weights.new_tensor(data.X.diagonal())[data.index]
    equal = (data.distances_sq(rows) <= slack[rows, None].abs() for rows in blocks)
    firsts = torch.cat([block.byte().argmax(1) for block in equal]).cpu().numpy()
    return _first_of(firsts)


def merged(data: TrainingSet, firsts: FirstCopies) -> TrainingSet:
    """Returns one row with the summed weight for equal rows of one label. The fit is the same."""
    if np.array_equal(firsts.of_features, np.arange(len(data))):
        return data
    kept, group, copies = np.unique(firsts.with_label, return_inverse=True, return_counts=True)

    def summed(weights: Tensor) -> Tensor:
        return weights.new_tensor(np.bincount(group, weights.cpu().numpy()))

    distinct = replace(
        data,
        index=data.index[kept],
        sample_weights=summed(data.sample_weights),
        weights=summed(data.weights),
        sizes=np.bincount(data.codes[kept]).tolist(),
    )
    shares = _shares_by_chance(distinct, firsts.of_features[kept], copies)
    return replace(
        distinct, left_out_shares=None if shares is None else data.weights.new_tensor(shares)
    )


def _shares_by_chance(data: TrainingSet, places: np.ndarray, copies: np.ndarray) -> Any:
    """Returns one occurrence's share of each merged row, or None if the repeats are copies."""
    weights, starts = data.sample_weights.cpu().numpy(), np.cumsum([0, *data.sizes[:-1]])
    _, firsts, place, labels = np.unique(
        places, return_index=True, return_inverse=True, return_counts=True
    )
    rows = data.index.cpu().numpy()[firsts]
    if len(rows) <= _FEW_ROWS and copies.max() > 1 and _is_coarse(data, rows, copies.sum()):
        return 1 / copies
    # If a whole class was copied as well, its lightest row shows what one occurrence has become.
    shares = np.minimum.reduceat(weights, starts)[data.codes] / weights
    recurs = shares < 2 / 3
    is_mixed = labels > 1
    if is_mixed.sum() > _LEAST_MIXED_SHARE * (is_mixed | (np.bincount(place, recurs) > 0)).sum():
        return shares
    in_every_class = np.logical_or.reduceat(recurs & (copies > 1), starts).all()
    return shares if in_every_class and _is_coarse(data, rows, copies.sum()) else None


def _is_coarse(data: TrainingSet, rows: np.ndarray, total_rows: int) -> bool:
    if data.is_precomputed or len(rows) * data.X.shape[1] > _MOST_COARSE_ENTRIES:
        return False
    X, entropy = data.X[rows], 0.0
    for column in (X.toarray() if sparse.issparse(X) else X).T:
        shares = np.unique(column, return_counts=True)[1] / len(rows)
        entropy -= float(shares @ np.log(shares))
        if len(shares) > _FEW_ROWS or entropy > math.log(_CELLS_A_ROW * total_rows):
            return False
    return True
