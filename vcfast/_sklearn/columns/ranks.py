"""Replaces skewed columns by their ranks, through a piecewise linear map for each column."""

from typing import Any

import numpy as np
import torch
from scipy import sparse

from ..._core import native
from .. import thresholds

_PIECES = 32


class Ranks:
    def __init__(self, knots: np.ndarray) -> None:
        """`knots` are [columns, 2, knots]: rising places, and the values there. Beyond them a map
        is level."""
        self.knots = np.array(knots, order="C")

    @staticmethod
    def check(knots: np.ndarray, columns: int) -> np.ndarray:
        if knots.shape != (shape := (columns, 2, _PIECES + 1)):
            raise ValueError(f"knots must have shape {shape}, not {knots.shape}")
        if (np.diff(knots[:, 0]) < 0).any():
            raise ValueError("each column's knots must be in rising order")
        return knots

    @classmethod
    def among(cls, sample: np.ndarray) -> "Ranks":
        """Each map keeps its column's spread, so that scales keep their unit, and takes 0 to 0."""
        knots = _knots_of(sample)
        knots[:, 1] -= cls(knots)(np.zeros((1, len(knots)))).T
        return cls(knots)

    def __call__(self, X: Any) -> Any:
        if sparse.issparse(X):
            X = sparse.csr_array(X, dtype=np.float64, copy=True)
            X.sum_duplicates()  # the map of a sum is not the sum of the maps
            values, columns = X.data, X.indices.astype(np.int64)
        else:
            X = np.array(X, np.float64, order="C")
            values, columns = X.ravel(), None
        native.run_on_host(
            "Interpolate", torch.float64, knots=self.knots, values=values, columns=columns
        )
        return X

    def reshape_a_column_of(self, sample: np.ndarray) -> bool:
        """Returns whether some column is so skewed that its ranks are far from a line."""
        both = np.stack([sample, self(sample)])
        both -= both[:, :1]
        both /= np.maximum(np.ptp(both, axis=1, keepdims=True), np.finfo(float).tiny)
        values, ranks = both - both.mean(1, keepdims=True)
        least = thresholds.SKEWED_CORRELATION * values.std(0) * ranks.std(0)
        return bool(((values * ranks).mean(0) < least).any())


def _knots_of(sample: np.ndarray) -> np.ndarray:
    places = np.sort(sample.T.copy())
    (columns, rows), steps = places.shape, np.diff(places) > 0
    # Equal values share the mean of the first and the last of their positions.
    firsts = np.maximum.accumulate(np.c_[np.zeros(columns), steps * np.arange(1, rows)], 1)
    lasts = np.c_[np.where(steps, np.arange(rows - 1), rows - 1), np.full(columns, rows - 1)]
    ranks = (firsts + np.minimum.accumulate(lasts[:, ::-1], 1)[:, ::-1]) / (2 * rows)
    # Among the rows alone, a value that most of them have would leave the others no room.
    ranks[:, 1:] += steps.cumsum(1) / steps.sum(1, keepdims=True).clip(1)
    ranks -= ranks[:, :1]
    goals = np.linspace(0, 1, _PIECES + 1) * ranks[:, -1:]
    chosen = np.array([*map(np.ndarray.searchsorted, ranks, goals)])
    spans = np.maximum(places[:, -1:] - places[:, :1], np.finfo(float).tiny)
    spreads = ((places - places[:, :1]) / spans).std(1, keepdims=True)
    ranks *= spans * (spreads / ranks.std(1, keepdims=True).clip(1e-9))
    return np.stack([np.take_along_axis(part, chosen, 1) for part in (places, ranks)], 1)
