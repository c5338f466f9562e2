"""The classifier that bisects the shortest segment between two classes' hulls."""

import dataclasses
import math
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import gen_batches
from sklearn.utils.sparsefuncs import mean_variance_axis
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from .._functions.kernels import Gaussian, Kernel, Precomputed, check_kernel, spec_of
from .._matrix import KernelMatrix, Samples, kernel_matrix
from .._selection.centring import medians_of, shifted
from .._selection.training_set import (
    FEATURE_CHECKS,
    TrainingSet,
    as_features,
    check_C,
    needs_centring,
    prepare,
)
from .._solver import Problem, Program, Solver, check_solver, pairs_of
from .base import KernelEstimator

_NUMBERS_PER_BATCH = 2**22  # bounds the memory of a prediction


class HullClassifier(KernelEstimator):
    """A support vector machine with the squared hinge loss, one class against one.

    Args:
        kernel: By default a Gaussian whose gamma is 1 over the sum of the features' variances.
        C: The weight of the squared hinge, 1 / ridge; inf is the hard margin. Not `SVC`'s C.
        solver: Exact() by default.
        class_weight: A dict by label, or "balanced". Weights multiply C.
        device: Where to compute, such as "cuda". The fitted state is numpy arrays wherever it is.

    Attributes:
        classes_: The sorted labels.
        kernel_: The kernel in use.
        support_: The training rows that have weight, sorted by class.
        n_support_: How many of those each class has.
        multipliers_: [c, i] is support vector i's multiplier against class c.
        offsets_: [a, b] is the constant in the score for class a against class b.
    """

    __module__ = "vcfast"

    def __init__(
        self,
        kernel: Kernel | None = None,
        C: float = 1.0,
        *,
        solver: Solver | None = None,
        class_weight: dict[Any, float] | str | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.solver = solver
        self.class_weight = class_weight
        self.device = device

    def _is_precomputed(self) -> bool:
        return isinstance(self.kernel, Precomputed)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "HullClassifier":
        """Solves every pair of classes, and returns the estimator.

        After an error or Ctrl-C the estimator is as it was.

        Args:
            X: The features, dense or sparse, or the Gram matrix with Precomputed().
            y: A class label for each row.
            sample_weight: A weight for each row, which multiplies C. Rows of weight 0 are dropped.
        """
        with self._all_or_nothing():
            return self._fit(prepare(self, X, y, sample_weight, self._is_precomputed()))

    def _fit(self, data: TrainingSet) -> "HullClassifier":
        kernel = _scaled_to(data) if self.kernel is None else plain_kernel(self.kernel, "kernel")
        solver, ridges = check_solver(self.solver), data.ridges([check_C(self.C, "C")])
        classes = data.sorted_classes()
        solution = Problem(data.matrix(kernel), classes, ridges, solver).solve(Program.HULLS)
        solution.require_solved(data.x.dtype)
        k = len(data.sizes)
        first, second = pairs_of(k, ridges.device)
        if solution.values.min() == 0:
            pair = solution.values.argmin()
            a, b = data.classes[[int(first[pair]), int(second[pair])]].tolist()
            remedy = (
                "no hyperplane separates them; use a finite C"
                if math.inf == self.C
                else f"1/C is lost in {data.x.dtype} round-off; scale the features, or lower C"
            )
            raise ValueError(
                f"the hulls of classes {a!r} and {b!r} overlap under {kernel}: {remedy}"
            )
        solution.warn_if_stopped(solver)

        support = solution.weights[0].any(0).nonzero()[:, 0]
        own_class = classes.of_rows()[support]
        distances_sq, offsets = ridges.new_ones(k, k), ridges.new_zeros(k, k)
        distances_sq[first, second] = distances_sq[second, first] = solution.values[0]
        # Each pair's score is zero midway between its two nearest points.
        offsets[second, first] = solution.offsets[0] / solution.values[0]
        multipliers = 2 * solution.weights[0][:, support] / distances_sq[:, own_class]

        self.classes_, self.kernel_ = data.classes, kernel
        self.support_ = data.index[support].cpu().numpy()
        self.support_vectors_ = (data.X[:, :0] if self._is_precomputed() else data.X)[self.support_]
        self.n_support_ = own_class.bincount().cpu().numpy()
        self.multipliers_ = multipliers.cpu().numpy()
        self.offsets_ = (offsets - offsets.T).cpu().numpy()
        return self

    @property
    def support_vectors_(self) -> np.ndarray:
        """The rows that `support_` lists, without columns if the kernel is precomputed.

        After a sparse fit they are kept sparse, and this makes a dense copy.
        """
        check_is_fitted(self, "offsets_")
        return _dense(self._stored_vectors())

    @support_vectors_.setter
    def support_vectors_(self, vectors: Any) -> None:
        # Plain arrays outlive any version of SciPy.
        is_sparse = sparse.issparse(vectors)
        stored = (vectors.data, vectors.indices, vectors.indptr) if is_sparse else vectors
        self.__dict__["support_vectors_"] = stored

    def _stored_vectors(self) -> Any:
        stored = self.__dict__["support_vectors_"]
        if not isinstance(stored, tuple):
            return stored
        vectors = sparse.csr_array(stored, shape=(len(stored[2]) - 1, self.n_features_in_))
        vectors.check_format()
        return vectors

    def decision_function(self, X: Any) -> np.ndarray:
        """Returns scores for the rows of X.

        For two classes a row has one, which is positive for `classes_[1]` and ±1 on the margins.
        For more it has each class's votes, plus a fraction that breaks ties by the pairs' scores.

        Args:
            X: The features, or with Precomputed() the kernel's values against the training rows.
        """
        check_is_fitted(self, "offsets_")
        X = validate_data(self, X, reset=False, **FEATURE_CHECKS)
        vectors = self._checked_vectors()
        dtype, is_sparse = np.promote_types(X.dtype, vectors.dtype), sparse.issparse(vectors)
        vectors = vectors.astype(dtype, copy=False)
        origin = medians_of(vectors) if needs_centring(vectors, self.kernel_) else None

        def on_device(rows: Any) -> Samples:  # in the support vectors' form
            rows = (sparse.csr_array(rows) if is_sparse else _dense(rows)).astype(dtype, copy=False)
            return as_features(rows if origin is None else shifted(rows, origin), self.device)

        by_class = self._support_by_class(on_device(vectors))
        per_row = len(self.classes_) ** 2 + (0 if is_sparse and sparse.issparse(X) else X.shape[1])
        decisions = []
        for rows in gen_batches(X.shape[0], max(_NUMBERS_PER_BATCH // per_row, 1)):
            x = on_device(X[rows])
            for_own = torch.stack([matrix.product(x, weights) for matrix, weights in by_class], 1)
            scores = (for_own - for_own.mT).cpu().numpy()  # [row, a, b] is for a against b
            scores += self.offsets_
            total = scores.sum(2)
            if not np.isfinite(total).all():
                raise ValueError("the kernel's values on X overflow; scale X down")
            votes = (scores > 0).sum(2) + total / (3 * (np.abs(total) + 1))
            decisions.append(total[:, 1] if len(self.classes_) == 2 else votes)
        return np.concatenate(decisions)

    def predict(self, X: Any) -> np.ndarray:
        """Returns a class label for each row of X.

        Args:
            X: The features, or with Precomputed() the kernel's values against the training rows.
        """
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(1) if scores.ndim == 2 else (scores > 0).astype(int)]

    def _checked_vectors(self) -> Any:
        """Returns the support vectors as they are stored, if the fitted arrays fit together."""
        vectors, k, m = self._stored_vectors(), len(self.classes_), int(self.n_support_.sum())
        columns = 0 if isinstance(self.kernel_, Precomputed) else self.n_features_in_
        for name, array, shape in [
            ("n_support_", self.n_support_, (k,)),
            ("support_", self.support_, (m,)),
            ("support_vectors_", vectors, (m, columns)),
            ("multipliers_", self.multipliers_, (k, m)),
            ("offsets_", self.offsets_, (k, k)),
        ]:
            if array.shape != shape:
                raise ValueError(
                    f"the fitted state is damaged: {name} has shape {array.shape}, but the other "
                    f"attributes call for {shape}"
                )
        return vectors

    def _support_by_class(self, x: Samples) -> list[tuple[KernelMatrix, Tensor]]:
        """Returns the matrix of each class's support vectors, and their multipliers."""
        is_precomputed, sizes = isinstance(self.kernel_, Precomputed), self.n_support_.tolist()
        index = torch.tensor(self.support_, device=x.device) if is_precomputed else None
        whole = kernel_matrix(spec_of(self.kernel_, x.device), x, index)
        members = torch.arange(len(x), device=x.device).split(sizes)
        multipliers = torch.tensor(self.multipliers_.T, device=x.device).contiguous().split(sizes)
        return [(whole[rows], part) for rows, part in zip(members, multipliers, strict=True)]


def _dense(X: Any) -> np.ndarray:
    return X.toarray() if sparse.issparse(X) else X


def plain_kernel(kernel: Any, name: str) -> Kernel:
    """Returns the kernel with gamma as a float, so that fitted state holds no tensor."""
    gamma = getattr(check_kernel(kernel, name), "gamma", None)
    return dataclasses.replace(kernel, gamma=gamma.item()) if isinstance(gamma, Tensor) else kernel


def _scaled_to(data: TrainingSet) -> Gaussian:
    X, weights = data.X[data.index.cpu().numpy()], data.sample_weights.cpu().numpy()
    X, shares = X.astype(np.float64, copy=False), weights / weights.sum()
    if sparse.issparse(X):
        X.sum_duplicates()
        variance = mean_variance_axis(X, 0, shares)[1].sum()
    else:
        X -= X[0]  # a constant column is then exactly zero
        X -= np.einsum("i,ij->j", shares, X)
        variance = np.einsum("i,ij,ij->", shares, X, X)
    return Gaussian(1 / float(variance) if variance > 0 else 1.0)
