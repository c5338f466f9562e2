"""Validated training data, sorted by class as the solvers need it."""

import math
from dataclasses import dataclass, replace
from itertools import accumulate
from numbers import Real
from typing import Any

import numpy as np
import torch
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, validate_data
from torch import Tensor

from .._inputs import as_matrix, require_samples
from .._kernels import Kernel, Precomputed, spec_of
from .._solving.kernel_rows import KernelRows

FEATURE_CHECKS = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
# A subset keeps this many rows of even the rarest class.
_LEAST_CLASS_ROWS = 5


@dataclass(frozen=True)
class TrainingSet:
    x: Tensor
    """All of the user's rows, in the user's order."""
    index: Tensor
    """The rows in use, sorted by class. The next two follow this order."""
    sample_weights: Tensor
    weights: Tensor
    """Sample weights times class weights."""
    sizes: list[int]
    classes: np.ndarray

    def __len__(self) -> int:
        return self.index.shape[0]

    def rows(self, kernel: Kernel) -> KernelRows:
        return KernelRows(spec_of(kernel, self.x.device), self.x, self.index)

    def ridges(self, Cs: list[float]) -> Tensor:
        return 1 / (self.weights.new_tensor(Cs)[:, None] * self.weights)

    def class_of_rows(self) -> Tensor:
        return torch.repeat_interleave(self.index.new_tensor(self.sizes))

    def error_of_guessing(self) -> float:
        heaviest = max(part.sum().item() for part in self.weights.split(self.sizes))
        return 1 - heaviest / self.weights.sum().item()

    def subset(self, rows: int, seed: int) -> "TrainingSet":
        """About `rows` rows, in the classes' proportions. One seed's subsets are nested."""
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


def check_C(C: Any, name: str) -> float:
    if not isinstance(C, Real) or not 0 < float(C) <= math.inf:
        raise ValueError(f"{name} must be a positive number, or inf for the hard margin, not {C!r}")
    return float(C)


def prepare(estimator: Any, X: Any, y: Any, sample_weight: Any, precomputed: bool) -> TrainingSet:
    """Drops rows of weight 0, and records the features' number and names on the estimator."""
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

    x = as_matrix(X, "X").to(estimator.device)
    if precomputed:
        require_samples(x, spec_of(Precomputed(), x.device), "X")
    order = np.argsort(codes, kind="stable")
    by_row = (torch.from_numpy(a[order]).to(x.device) for a in (index, sample_weights, weights))
    return TrainingSet(
        x, next(by_row), next(by_row), next(by_row), np.bincount(codes).tolist(), classes
    )
