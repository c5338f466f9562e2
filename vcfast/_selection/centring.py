"""Moves features to their medians, which changes no distance, and scales them."""

from typing import Any

import numpy as np
import torch
from scipy import sparse

from .ranks import Ranks


def medians_of(X: Any) -> Any:
    """Returns the columns' lower medians as one row, which is sparse if X is."""
    if not sparse.issparse(X):
        return torch.from_numpy(X).median(0, keepdim=True).values.numpy()
    columns, counts = np.unique(X.indices, return_counts=True)
    full = columns[2 * counts >= X.shape[0]]  # the others' medians are zero
    medians = medians_of(X[:, full].toarray())[0]
    return sparse.csr_array((medians, full, [0, len(full)]), shape=(1, X.shape[1]))


def shifted(X: Any, origin: Any) -> Any:
    if sparse.issparse(X) and origin.nnz == 0:
        return X
    return X - (origin[np.zeros(X.shape[0], int)] if sparse.issparse(X) else origin)


def scaled(X: Any, scales: np.ndarray | None) -> Any:
    if scales is None:
        return X
    if sparse.issparse(X):
        return sparse.csr_array((X.data * scales[X.indices], X.indices, X.indptr), X.shape)
    return X * scales


def for_the_kernel(X: Any, ranks: Ranks | None, origin: Any, scales: np.ndarray | None) -> Any:
    """Takes whichever of the three steps are given. `origin` is among the ranks already."""
    X = X if ranks is None else ranks(X)
    return scaled(X if origin is None else shifted(X, origin), scales)
