"""Scores rows through `Predict` of csrc/operations.h."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..._core import native
from ..._core.kernels import Kernel, Linear, Precomputed, spec_of
from ..._core.matrix import FeatureMatrix, Samples, kernel_matrix, upload
from ..columns.column_map import ColumnMap
from ..data.dataset import needs_centring
from ..data.rows import as_features, dense, for_the_kernel, medians_of
from . import pairs
from .expansion import Expansion


def pair_scores(
    kernel_values: Tensor, class_starts: Tensor, multipliers: Tensor, offsets: Tensor
) -> Tensor:
    """Returns [rows, pairs] in float64, on the tensors' device.

    Args:
        kernel_values: [rows, vectors], in the kernel's relative form. They are copied unless they
            are the transpose of a contiguous matrix.
        class_starts: [classes + 1], for vectors that are sorted by class.
        multipliers: [classes, vectors].
        offsets: [pairs].
    """
    scores = offsets.new_empty(offsets.shape[0], kernel_values.shape[0])
    _predict(kernel_values.T, class_starts, multipliers, offsets, scores=scores)
    return scores.T


def _predict(
    kernel_values: Tensor,
    class_starts: Tensor,
    multipliers: Tensor,
    offsets: Tensor,
    **wanted: Tensor,
) -> None:
    native.run(
        "Predict",
        kernel_values,
        kernel_values=kernel_values.contiguous(),
        class_starts=class_starts,
        multipliers=multipliers,
        offsets=offsets,
        **{"rivals": None, "winners": None, **wanted},
    )


class Predictor:
    """Keeps an expansion on a device, and scores blocks of the user's rows with it."""

    def __init__(
        self,
        expansion: Expansion,
        columns: ColumnMap | None,
        kernel: Kernel,
        dtype: np.dtype,
        device: torch.device,
    ) -> None:
        self.expansion, self.columns, self.dtype = expansion, columns, dtype
        self.is_sparse, self.origin = sparse.issparse(expansion.vectors), None
        if needs_centring(expansion.vectors, kernel) and len(expansion.support):
            self.origin = medians_of(for_the_kernel(expansion.vectors, columns, None, dtype))
        # Under the linear kernel a row's squared length must cancel in each score.
        self.is_widened, self.device = isinstance(kernel, Linear), device
        vectors = self._features(expansion.vectors)
        self.device = vectors.device  # which names the card
        support = self._upload(expansion.support, int) if isinstance(kernel, Precomputed) else None
        self.matrix = kernel_matrix(spec_of(kernel, self.device), vectors, support)
        self.coefficients = (
            self._upload(expansion.class_starts, int),
            self._upload(expansion.multipliers, float),
            self._upload(expansion.offsets, float),
        )
        # A single sum needs no stored kernel values. A basis has large multipliers that cancel, so
        # it needs the float64 terms of `Predict`.
        self.is_one_product = (
            len(expansion.sizes) == 2 and expansion.is_exact and not isinstance(kernel, Precomputed)
        )

    def values_per_row(self, X: Any, for_all_pairs: bool) -> int:
        """Returns about how many numbers a row of X takes while it is scored."""
        copied = 0 if self.is_sparse and sparse.issparse(X) else X.shape[1]
        n_classes, n_vectors = self.expansion.multipliers.shape
        kernel_values = 0 if self.is_one_product else n_vectors
        return (
            copied + kernel_values + (len(self.expansion.offsets) if for_all_pairs else n_classes)
        )

    def scores(self, X: Any) -> np.ndarray:
        """Returns [rows, pairs]."""
        new = self._features(X)
        if self.is_one_product:
            assert isinstance(self.matrix, FeatureMatrix)
            sums = self.matrix.new_rows_times(new, self._binary_weights).cpu().numpy()
            return sums[:, None] + self.expansion.offsets
        values = self.matrix.new_rows(new, prefer_transposed=True)
        return pair_scores(values, *self.coefficients).cpu().numpy()

    def scores_against(self, X: Any, own: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        """Returns [row, j]: the score for class own[row] against class rivals[row, j]."""
        if self.is_one_product:
            return pairs.scores_against(self.scores(X), own, rivals)
        scores = torch.empty(rivals.shape, dtype=torch.float64, device=self.device)
        _predict(
            self.matrix.new_rows(self._features(X)),
            *self.coefficients,
            own_classes=self._upload(own, int),
            rivals=self._upload(rivals.ravel(), int),
            scores=scores,
        )
        return scores.cpu().numpy()

    def outright_winners(self, X: Any) -> np.ndarray:
        """Returns the class that wins all of its pairs, or -1, without scoring most pairs."""
        winners = torch.empty(X.shape[0], dtype=torch.int64, device=self.device)
        _predict(self.matrix.new_rows(self._features(X)), *self.coefficients, winners=winners)
        return winners.cpu().numpy()

    @cached_property
    def _binary_weights(self) -> Tensor:
        return self._upload(self.expansion.binary_weights(), float).to(self.matrix.dtype)

    def _features(self, X: Any) -> Samples:
        """Returns rows as the kernel sees them, and sparse if the support vectors are."""
        X = (sparse.csr_array(X) if self.is_sparse else dense(X)).astype(self.dtype, copy=False)
        X = for_the_kernel(X, self.columns, self.origin, self.dtype)
        return as_features(X.astype(float, copy=False) if self.is_widened else X, self.device)

    def _upload(self, array: np.ndarray, dtype: type) -> Tensor:
        return upload(np.require(array, dtype, ["C", "W"]), self.device)
