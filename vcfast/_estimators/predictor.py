"""A fitted classifier in the form that predicts quickly, down to one row at a time."""

import operator
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .._functions.kernels import Precomputed, spec_of
from .._matrix import Samples, kernel_matrix
from .._selection.centring import medians_of, shifted
from .._selection.pairs import pairs_among
from .._selection.training_set import as_features, needs_centring
from .._solver import pair_sums

_STATE = (
    "classes_",
    "kernel_",
    "support_",
    "support_vectors_",
    "n_support_",
    "multipliers_",
    "offsets_",
    "device",
)
# Beside the models and not in them, so that fitted state stays plain and predicting changes none.
_PREPARED: WeakKeyDictionary[Any, tuple[tuple[Any, ...], dict[Any, "Predictor"]]] = (
    WeakKeyDictionary()
)


def predictor_of(model: Any, dtype: np.dtype) -> "Predictor":
    """Returns the predictor for rows of a dtype. It lasts until an attribute is replaced."""
    state, prepared = operator.itemgetter(*_STATE)(vars(model)), _PREPARED.get(model)
    if prepared is None or any(map(operator.is_not, state, prepared[0])):
        prepared = _PREPARED[model] = state, {}
    if dtype not in prepared[1]:
        prepared[1][dtype] = Predictor(model, dtype)
    return prepared[1][dtype]


def dense(X: Any) -> np.ndarray:
    return X.toarray() if sparse.issparse(X) else X


class Predictor:
    def __init__(self, model: Any, dtype: np.dtype) -> None:
        vectors = _checked_vectors(model)
        self.dtype, self.device = np.promote_types(dtype, vectors.dtype), model.device
        vectors, self.is_sparse = vectors.astype(self.dtype, copy=False), sparse.issparse(vectors)
        self.origin = medians_of(vectors) if needs_centring(vectors, model.kernel_) else None
        x = self._on_device(vectors)
        self.pairs = pairs = pairs_among(len(model.classes_), x.device)
        self.n_support = len(x)

        index, sizes, multipliers, offsets = (
            torch.tensor(array, device=x.device)
            for array in (model.support_, model.n_support_, model.multipliers_, model.offsets_)
        )
        is_precomputed = isinstance(model.kernel_, Precomputed)
        matrix = kernel_matrix(
            spec_of(model.kernel_, x.device), x, index if is_precomputed else None
        )
        self.sums = matrix.sums_for_new_rows(pair_sums(multipliers, torch.repeat_interleave(sizes)))
        self.offsets = offsets[pairs.first, pairs.second, None]

    def _on_device(self, rows: Any) -> Samples:
        """Returns rows in the support vectors' form."""
        rows = sparse.csr_array(rows) if self.is_sparse else dense(rows)
        rows = rows.astype(self.dtype, copy=False)
        return as_features(rows if self.origin is None else shifted(rows, self.origin), self.device)

    def scores(self, X: Any) -> Iterator[Tensor]:
        """Yields [pairs, rows] for one block of rows after another."""
        columns = 0 if self.is_sparse and sparse.issparse(X) else X.shape[1]
        size = self.pairs.rows_per_block(columns + self.n_support * (len(self.pairs) > 1))
        for at in range(0, X.shape[0], size):
            rows = X if size >= X.shape[0] else X[at : at + size]
            yield self.sums(self._on_device(rows)).add_(self.offsets)


def _checked_vectors(model: Any) -> Any:
    """Returns the support vectors as they are stored, if the fitted arrays fit together."""
    vectors, k, m = model._stored_vectors(), len(model.classes_), int(model.n_support_.sum())
    columns = 0 if isinstance(model.kernel_, Precomputed) else model.n_features_in_
    for name, array, shape in [
        ("n_support_", model.n_support_, (k,)),
        ("support_", model.support_, (m,)),
        ("support_vectors_", vectors, (m, columns)),
        ("multipliers_", model.multipliers_, (k, m)),
        ("offsets_", model.offsets_, (k, k)),
    ]:
        if array.shape != shape:
            raise ValueError(
                f"the fitted state is damaged: {name} has shape {array.shape}, but the other "
                f"attributes call for {shape}"
            )
    return vectors
