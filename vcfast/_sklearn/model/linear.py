"""Under the linear kernel, a pair's support vectors add up to one weight vector: its normal."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse

from ..._core.kernels import Linear
from ..columns.column_map import ColumnMap
from ..data.rows import dense, medians_of, shifted
from .expansion import Expansion
from .pairs import pair_lookup, scores_against
from .predictor import Predictor

# The medians of so many rows lie amid all of them, and an outlier does not move them.
_MIDDLE_ROWS = 64


class LinearPredictor:
    """Stands in for a `Predictor`, with one product for all pairs. It runs on the host, since that
    takes less time than sending the rows to a device."""

    def __init__(self, expansion: Expansion, columns: ColumnMap | None) -> None:
        """Takes normals, or dense vectors as the kernel sees them, in float64."""
        normals, self.columns = normals_of(expansion), columns
        self.by_column = normals.T.tocsr() if sparse.issparse(normals) else normals.T.copy()
        self.origin, self.offsets = None, expansion.offsets
        if expansion.normals is None:
            self.origin = middle_of(expansion.vectors)[0]
            self.offsets = scores_at(self.origin, expansion, normals)

    def values_per_row(self, X: Any, for_all_pairs: bool) -> int:
        copied = X.size // X.shape[0] if self.origin is None else X.shape[1]
        return copied + 2 * len(self.offsets)

    def scores(self, X: Any) -> np.ndarray:
        X = X if self.origin is None else dense(X)
        X = X if self.columns is None else self.columns._apply(X)
        X = X if self.origin is None else X - self.origin
        return dense(X @ self.by_column) + self.offsets

    def scores_against(self, X: Any, own: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        return scores_against(self.scores(X), own, rivals)


def normals_of(expansion: Expansion) -> Any:
    """Returns [pairs, features], which is sparse if the vectors are. They must be float64."""
    if expansion.normals is not None:
        return expansion.normals
    rivals, members = expansion.multipliers.nonzero()
    indices, signs = pair_lookup(len(expansion.sizes))
    classes = expansion.codes[members], rivals
    weights = sparse.csr_array(
        (signs[classes] * expansion.multipliers[rivals, members], (indices[classes], members)),
        shape=(len(expansion.offsets), len(expansion.support)),
    )
    # A pair's weights add up to zero, so the shift changes only the round-off.
    return weights @ shifted(expansion.vectors, middle_of(expansion.vectors))


def scores_at(point: np.ndarray, expansion: Expansion, normals: Any) -> np.ndarray:
    """Returns each pair's score at a point.

    Far from a pair's vectors, their terms -|x - z|² / 2 would cancel. So each pair is scored amid
    its first class, and its normal leads from there to the point.
    """
    if expansion.normals is not None:
        return expansion.offsets + normals @ point
    vectors, classes = expansion.vectors, np.arange(len(expansion.sizes))
    middles = [
        middle_of(vectors[start:end] if start < end else vectors)
        for start, end in pairwise(expansion.class_starts)
    ]
    stack = sparse.vstack if sparse.issparse(vectors) else np.vstack
    predictor = Predictor(expansion, None, Linear(), vectors.dtype, torch.device("cpu"))
    at_middles = predictor.scores_against(
        stack(middles), classes, np.tile(classes, (len(classes), 1))
    )
    indices, _ = pair_lookup(len(classes))
    scores = np.empty(len(expansion.offsets))
    for first, middle in enumerate(middles):
        pairs = indices[first, first + 1 :]
        scores[pairs] = at_middles[first, first + 1 :] + normals[pairs] @ (point - dense(middle)[0])
    return scores


def middle_of(rows: Any) -> Any:
    """Returns one row that lies amid the rows, and is sparse if they are."""
    return medians_of(rows[:: rows.shape[0] // _MIDDLE_ROWS + 1].copy())
