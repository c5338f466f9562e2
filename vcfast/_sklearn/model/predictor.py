"""An expansion in the form that scores rows quickly, down to one row at a time."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..._core import native
from ..._core.inputs import check_supported
from ..._core.kernels import Kernel, Precomputed, spec_of
from ..._core.matrix import FeatureMatrix, Samples, is_gpu, kernel_matrix, upload
from ..._core.solver import pair_sums
from .. import thresholds
from ..columns.column_map import ColumnMap
from ..data.dataset import needs_centring
from ..data.rows import as_features, dense, for_the_kernel, medians_of
from .expansion import Expansion, to_slots
from .pairs import pairs_among


class LinearPredictor:
    """A product with the weight vectors takes less than sending the rows to a device would."""

    scores_single_pairs = False

    def __init__(self, expansion: Expansion, columns: ColumnMap | None) -> None:
        k, self.columns = len(expansion.sizes), columns
        self.pairs, normals = pairs_among(k, torch.device("cpu")), to_slots(expansion.normals, k)
        self.by_column = normals.T.tocsr() if sparse.issparse(normals) else normals.T.copy()
        self.offsets = expansion.offsets.T[np.tril_indices(k, -1)]

    def values_per_row(self, X: Any) -> int:
        return X.size // X.shape[0]

    def __call__(self, X: Any) -> Tensor:
        X = X if self.columns is None else self.columns._apply(X)
        return torch.from_numpy(np.ascontiguousarray((dense(X @ self.by_column) + self.offsets).T))


class KernelPredictor:
    def __init__(
        self,
        expansion: Expansion,
        columns: ColumnMap | None,
        kernel: Kernel,
        dtype: type,
        device: Any,
    ) -> None:
        vectors, self.columns, self.origin = expansion.vectors, columns, None
        self.device = check_supported(
            torch.device("cpu" if device is None else device), "this estimator"
        )
        self.dtype, self.is_sparse = (
            np.promote_types(dtype, vectors.dtype),
            sparse.issparse(vectors),
        )
        if needs_centring(vectors, kernel):
            self.origin = medians_of(for_the_kernel(vectors, columns, None, self.dtype))
        self.expansion, x = expansion, self._on_device(vectors)
        self.pairs, self.device = pairs_among(len(expansion.sizes), x.device), x.device
        # One sum of an exact model's weights is taken without storing the kernel's values.
        self.kernel_values = len(x) * (len(self.pairs) > 1 or not expansion.is_exact)
        is_stored = isinstance(kernel, Precomputed)
        index = upload(expansion.support.copy(), x.device) if is_stored else None
        self.matrix = kernel_matrix(spec_of(kernel, x.device), x, index)
        # With a few classes, all of their pairs cost no more.
        has_many = len(expansion.sizes) >= thresholds.KNOCKOUT_CLASSES and not is_gpu(x.device)
        self.scores_single_pairs = has_many and type(self.matrix) is FeatureMatrix

    @cached_property
    def _sums_and_offsets(self) -> tuple[Callable[[Samples], Tensor], Tensor]:
        expansion, pairs = self.expansion, self.pairs
        codes, multipliers, offsets = (
            upload(np.array(array), self.matrix.device)
            for array in (expansion.codes, expansion.multipliers, expansion.offsets)
        )
        sums = self.matrix.sums_for_new_rows(
            pair_sums(multipliers[None], codes), not expansion.is_exact
        )
        return sums, offsets[pairs.first, pairs.second, None]

    @cached_property
    def _tables(self) -> dict[str, np.ndarray]:
        names, expansion = ("multipliers", "offsets"), self.expansion
        tables = {name: np.require(getattr(expansion, name), float, ["C", "W"]) for name in names}
        return tables | {"starts": np.cumsum([0, *expansion.sizes])}

    def _on_device(self, rows: Any) -> Samples:
        """Returns rows in the support vectors' form."""
        rows = (sparse.csr_array(rows) if self.is_sparse else dense(rows)).astype(
            self.dtype, copy=False
        )
        return as_features(for_the_kernel(rows, self.columns, self.origin, self.dtype), self.device)

    def values_per_row(self, X: Any) -> int:
        return self.kernel_values + (0 if self.is_sparse and sparse.issparse(X) else X.shape[1])

    def outright_winners(self, X: Any) -> np.ndarray:
        """Returns the class that wins all of its pairs, or -1, without scoring most pairs."""
        self._score("Knockout", X, winners=(winners := np.empty(X.shape[0], int)))
        return winners

    def margins(self, X: Any, codes: np.ndarray) -> np.ndarray:
        """Returns [c, row]: the score for each row's own class against class c."""
        self._score(
            "OwnScores", X, codes=codes, out=(out := np.empty((len(codes), self.pairs.n_classes)))
        )
        return out.T

    def _score(self, operation: str, X: Any, **arguments: np.ndarray) -> None:
        assert isinstance(self.matrix, FeatureMatrix)
        values = self.matrix.rows_of_new(self._on_device(X))
        native.run_on_host(operation, values.dtype, values=values, **arguments, **self._tables)

    def __call__(self, X: Any) -> Tensor:
        sums, offsets = self._sums_and_offsets
        return sums(self._on_device(X)).add_(offsets)
