"""Replaces skewed columns by their ranks, through a piecewise linear map for each column."""

from typing import Any

import numpy as np
import torch
from scipy import sparse

from ..._core import native

# A fitted map has this many linear pieces, so that each spans about 3% of a column's ranks.
_PIECES = 32
# A column is skewed if its correlation with its ranks is under this. A normal column's is 0.98.
_SKEWED_CORRELATION = 0.95


class Ranks:
    def __init__(self, knots: np.ndarray) -> None:
        """`knots` are [columns, 2, knots]: rising values, and their ranks. Beyond the first and the
        last value, a map is constant."""
        self.knots = np.array(knots, order="C")

    @classmethod
    def fit(cls, sample: np.ndarray) -> "Ranks":
        """Returns the ranks among a sample's rows. Each column keeps its standard deviation, so
        that scales keep their unit, and 0 stays 0, so that sparse rows stay sparse."""
        knots = _knots_of(sample)
        knots[:, 1] -= cls(knots)(np.zeros((1, len(knots)))).T
        return cls(knots)

    def __call__(self, X: Any) -> Any:
        """Returns the ranks of dense or sparse rows, as a copy in float64."""
        if sparse.issparse(X):
            X = sparse.csr_array(X, dtype=np.float64, copy=True)
            X.sum_duplicates()  # the rank of a sum is not the sum of the ranks
            values, columns = X.data, X.indices.astype(np.int64)
        else:
            X = np.array(X, np.float64, order="C")
            values, columns = X.ravel(), None
        native.run_on_host(
            "Interpolate", torch.float64, knots=self.knots, values=values, columns=columns
        )
        return X

    def is_any_column_skewed(self, sample: np.ndarray) -> bool:
        """Returns whether some column's ranks are far from a linear function of its values."""
        both = np.stack([sample, self(sample)])
        both -= both[:, :1]
        both /= np.maximum(np.ptp(both, axis=1, keepdims=True), np.finfo(float).tiny)
        values, ranks = both - both.mean(1, keepdims=True)
        least_covariances = _SKEWED_CORRELATION * values.std(0) * ranks.std(0)
        return bool(((values * ranks).mean(0) < least_covariances).any())


def check_knots(knots: np.ndarray, columns: int) -> np.ndarray:
    if knots.ndim != 3 or knots.shape[:2] != (columns, 2) or knots.shape[2] < 2:
        raise ValueError(f"knots must have shape ({columns}, 2, 2 or more), not {knots.shape}")
    if (np.diff(knots[:, 0]) < 0).any():
        raise ValueError("each column's knots must be in rising order")
    return knots


def _knots_of(sample: np.ndarray) -> np.ndarray:
    """Returns knots at evenly spaced ranks, which have their column's standard deviation."""
    values = np.sort(sample.T.copy())
    ranks = _ranks_of(values)
    goals = np.linspace(0, 1, _PIECES + 1) * ranks[:, -1:]
    chosen = np.array([*map(np.ndarray.searchsorted, ranks, goals)])
    # Dividing by the range first keeps the squares of huge or tiny values finite.
    ranges = np.maximum(values[:, -1:] - values[:, :1], np.finfo(float).tiny)
    spreads = ((values - values[:, :1]) / ranges).std(1, keepdims=True)
    ranks *= ranges * (spreads / ranks.std(1, keepdims=True).clip(1e-9))
    return np.stack([np.take_along_axis(part, chosen, 1) for part in (values, ranks)], 1)


def _ranks_of(values: np.ndarray) -> np.ndarray:
    """Returns ranks from 0 for sorted values, [column, row].

    Each adds a value's rank among the rows to its rank among the distinct values. By the first
    alone, a value that most rows have would squeeze all others together.
    """
    (columns, rows), rises = values.shape, np.diff(values) > 0
    # Equal values share the mean of the first and the last of their positions.
    firsts = np.maximum.accumulate(np.c_[np.zeros(columns), rises * np.arange(1, rows)], 1)
    lasts = np.c_[np.where(rises, np.arange(rows - 1), rows - 1), np.full(columns, rows - 1)]
    ranks = (firsts + np.minimum.accumulate(lasts[:, ::-1], 1)[:, ::-1]) / (2 * rows)
    ranks[:, 1:] += rises.cumsum(1) / rises.sum(1, keepdims=True).clip(1)
    ranks -= ranks[:, :1]
    return ranks
