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
from .._selection.centring import for_the_kernel, medians_of
from .._selection.pairs import pairs_among
from .._selection.ranks import Ranks
from .._selection.reduced import linear_scorer
from .._selection.rows import as_features, dense
from .._selection.training_set import needs_centring
from .._solver import pair_sums
from .coefficients import to_slots

_STATE = (
    "classes_",
    "kernel_",
    "support_",
    "support_vectors_",
    "n_support_",
    "multipliers_",
    "offsets_",
    "device",
    "coef_",
    "feature_scales_",
    "feature_knots_",
)
# Beside the models and not in them, so that fitted state stays plain and predicting changes none.
_PREPARED: WeakKeyDictionary[Any, tuple[tuple[Any, ...], dict[Any, Any]]] = WeakKeyDictionary()


def predictor_of(model: Any, dtype: type) -> "Predictor | LinearPredictor":
    """Returns the predictor for rows of a dtype. It lasts until an attribute is replaced."""
    state, prepared = tuple(map(vars(model).get, _STATE)), _PREPARED.get(model)
    if prepared is None or any(map(operator.is_not, state, prepared[0])):
        prepared = _PREPARED[model] = state, {}
    if dtype not in prepared[1]:
        prepared[1][dtype] = (
            LinearPredictor(model) if "coef_" in vars(model) else Predictor(model, dtype)
        )
    return prepared[1][dtype]


class LinearPredictor:
    """A product with the weight vectors takes less than sending the rows to a device would."""

    def __init__(self, model: Any) -> None:
        k, normals = len(model.classes_), model._stored("coef_")
        self.pairs = pairs_among(k, torch.device("cpu"))
        _require_shape("coef_", normals, (len(self.pairs), model.n_features_in_))
        self._score = linear_scorer(to_slots(normals, k), model.offsets_.T[np.tril_indices(k, -1)])

    def scores(self, X: Any) -> Iterator[Tensor]:
        return map(self._score, _blocks(X, self.pairs.rows_per_block(X.size // X.shape[0])))


def _blocks(X: Any, size: int) -> Iterator[Any]:
    return (X if size >= X.shape[0] else X[at : at + size] for at in range(0, X.shape[0], size))


class Predictor:
    def __init__(self, model: Any, dtype: type) -> None:
        vectors = _checked_vectors(model)
        self.dtype, self.device = np.promote_types(dtype, vectors.dtype), model.device
        vectors, self.is_sparse = vectors.astype(self.dtype, copy=False), sparse.issparse(vectors)
        self.scales, knots = map(vars(model).get, ("feature_scales_", "feature_knots_"))
        self.ranks, self.origin = None if knots is None else Ranks(knots), None
        if needs_centring(vectors, model.kernel_):
            self.origin = for_the_kernel(medians_of(vectors), self.ranks, None, None)
        x = self._on_device(vectors)
        self.pairs = pairs = pairs_among(len(model.classes_), x.device)
        # One sum of an exact model's weights is taken without storing the kernel's values.
        self.values_a_row = len(x) * (len(pairs) > 1 or not model.exact_)

        index, sizes, multipliers, offsets = (
            torch.tensor(array, device=x.device)
            for array in (model.support_, model.n_support_, model.multipliers_, model.offsets_)
        )
        is_precomputed = isinstance(model.kernel_, Precomputed)
        matrix = kernel_matrix(
            spec_of(model.kernel_, x.device), x, index if is_precomputed else None
        )
        self.sums = matrix.sums_for_new_rows(
            pair_sums(multipliers, torch.repeat_interleave(sizes)), may_cancel=not model.exact_
        )
        self.offsets = offsets[pairs.first, pairs.second, None]

    def _on_device(self, rows: Any) -> Samples:
        """Returns rows in the support vectors' form."""
        rows = sparse.csr_array(rows) if self.is_sparse else dense(rows)
        rows = rows.astype(self.dtype, copy=False)
        rows = for_the_kernel(rows, self.ranks, self.origin, self.scales)
        return as_features(rows.astype(self.dtype, copy=False), self.device)

    def scores(self, X: Any) -> Iterator[Tensor]:
        """Yields [pairs, rows] for one block of rows after another."""
        columns = 0 if self.is_sparse and sparse.issparse(X) else X.shape[1]
        for rows in _blocks(X, self.pairs.rows_per_block(columns + self.values_a_row)):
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
        _require_shape(name, array, shape)
    return vectors


def _require_shape(name: str, array: Any, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(
            f"the fitted state is damaged: {name} has shape {array.shape}, but the other "
            f"attributes call for {shape}"
        )
