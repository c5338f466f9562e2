"""Validated training data, sorted by class as the solvers need it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from numbers import Real
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, validate_data
from torch import Tensor

from .._functions.kernels import Kernel, spec_of
from .._inputs import as_matrix, require_samples
from .._matrix import KernelMatrix, Samples, SparseRows, kernel_matrix, unless_in_order
from .._solver import Classes
from .centring import medians_of, shifted

FEATURE_CHECKS = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
# A subset keeps this many rows of even the rarest class.
_LEAST_CLASS_ROWS = 5


@dataclass(frozen=True)
class TrainingSet:
    X: Any
    """All of the user's rows, in the user's order, as an array or a CSR matrix."""
    x: Samples
    """These are the same rows on the device."""
    index: Tensor
    """The rows in use, sorted by class. The next two follow this order."""
    sample_weights: Tensor
    weights: Tensor
    """Sample weights times class weights."""
    sizes: list[int]
    classes: np.ndarray

    def __len__(self) -> int:
        return self.index.shape[0]

    def matrix(self, kernel: Kernel) -> KernelMatrix:
        index = unless_in_order(self.index, len(self.x))
        x = self._centred if needs_centring(self.X, kernel) else self.x
        return kernel_matrix(spec_of(kernel, x.device), x, index)

    def centred_X(self) -> Any:
        """Returns X less the medians of the rows in use."""
        return shifted(self.X, medians_of(self.X[self.index.cpu().numpy()]))

    @cached_property
    def _centred(self) -> Samples:
        return as_features(self.centred_X(), self.x.device)

    def with_features(self, X: Any) -> "TrainingSet":
        return replace(self, X=X, x=as_features(X, self.x.device))

    def ridges(self, Cs: list[float]) -> Tensor:
        return 1 / (self.weights.new_tensor(Cs)[:, None] * self.weights)

    def sorted_classes(self) -> Classes:
        return Classes.of_sizes(self.sizes, self.x.device)

    def error_of_guessing(self) -> float:
        heaviest = max(part.sum().item() for part in self.weights.split(self.sizes))
        return 1 - heaviest / self.weights.sum().item()

    def subset(self, rows: int, seed: int) -> "TrainingSet":
        """Returns about `rows` rows in the classes' proportions. One seed's subsets are nested."""
        if rows >= len(self):
            return self
        random = np.random.default_rng(seed)
        parts = [
            end
            - size
            + random.permutation(size)[: max(size * rows // len(self), _LEAST_CLASS_ROWS)]
            for size, end in zip(self.sizes, accumulate(self.sizes), strict=True)
        ]
        kept = self.index.new_tensor(np.concatenate(parts))
        # A rare class has more than its share of rows, and must not get more of the weight.
        shares = [
            size * rows / len(self) / len(p) for size, p in zip(self.sizes, parts, strict=True)
        ]
        corrections = self.weights.new_tensor(np.repeat(shares, [len(part) for part in parts]))
        return replace(
            self,
            index=self.index[kept],
            sample_weights=self.sample_weights[kept],
            weights=self.weights[kept] * corrections,
            sizes=[len(part) for part in parts],
        )


def needs_centring(X: Any, kernel: Kernel) -> bool:
    """Sparse rows are measured from the origin, which is slow if a column such as a year is far."""
    return sparse.issparse(X) and kernel._ignores_shifts


def as_features(X: Any, device: Any) -> Samples:
    return (SparseRows.from_csr(X) if sparse.issparse(X) else as_matrix(X, "X")).to(device)


def check_C(C: Any, name: str) -> float:
    if not isinstance(C, Real) or not 0 < float(C) <= math.inf:
        raise ValueError(f"{name} must be a positive number, or inf for the hard margin, not {C!r}")
    return float(C)


def _require_labels(y: Any) -> None:
    """A missing label among strings would fail obscurely in a sort, or become the class "nan"."""
    labels = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if labels.dtype != object or labels.ndim == 0:
        return
    for row, label in enumerate(labels.ravel()):
        # NaN differs from itself, and pandas' NA will not say.
        if label is None or str(label == label) != "True":
            raise ValueError(f"the label in row {row} of y is missing: it is {label!r}")


def prepare(estimator: Any, X: Any, y: Any, sample_weight: Any, precomputed: bool) -> TrainingSet:
    """Drops rows of weight 0, and records the features' number and names on the estimator."""
    _require_labels(y)
    X, y = validate_data(estimator, X, y, **FEATURE_CHECKS)
    check_classification_targets(y)
    sample_weights = _check_sample_weight(
        sample_weight, X, dtype=np.float64, ensure_non_negative=True
    )
    index = np.flatnonzero(sample_weights)
    classes, codes = np.unique(y[index], return_inverse=True)
    if len(classes) < 2:
        raise ValueError(
            f"y must have at least two classes with positive weight, but has {len(classes)} class"
        )
    weights = sample_weights = sample_weights[index]
    if estimator.class_weight is not None:
        by_class = compute_class_weight(
            estimator.class_weight, classes=classes, y=y[index], sample_weight=sample_weights
        )
        if not np.all((by_class > 0) & np.isfinite(by_class)):
            raise ValueError(f"class_weight must be positive and finite, not {by_class.tolist()}")
        weights = sample_weights * by_class[codes]

    # From half full on, dense rows take no more memory, and are several times faster.
    if sparse.issparse(X) and (precomputed or 2 * X.nnz >= math.prod(X.shape)):
        X = as_matrix(X, "X").numpy()
    x = as_features(X, estimator.device)
    if precomputed and isinstance(x, Tensor):
        require_samples(x, is_precomputed=True, name="X")
    order = np.argsort(codes, kind="stable")
    by_row = (torch.from_numpy(a[order]).to(x.device) for a in (index, sample_weights, weights))
    return TrainingSet(
        X, x, next(by_row), next(by_row), next(by_row), np.bincount(codes).tolist(), classes
    )
