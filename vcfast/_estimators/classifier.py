"""The classifier that bisects the shortest segment between two classes' hulls."""

import dataclasses
import math
from typing import Any

import numpy as np
import torch
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from .._inputs import as_matrix
from .._kernels import Gaussian, Kernel, Precomputed, check_kernel, spec_of
from .._native import Program, matmul
from .._solvers import Solver, check_solver
from .._solving.kernel_rows import kernel_product
from .._solving.solve import require_solved, solve, warn_if_stopped
from .._solving.stored import pairs_of
from .base import KernelEstimator
from .training_set import FEATURE_CHECKS, TrainingSet, check_C, prepare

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
        support_vectors_: Those rows; without columns if the kernel is precomputed.
        n_support_: How many of them each class has.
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
        return self._fit(prepare(self, X, y, sample_weight, self._is_precomputed()))

    def _fit(self, data: TrainingSet) -> "HullClassifier":
        kernel = _scaled_to(data) if self.kernel is None else plain_kernel(self.kernel, "kernel")
        solver, ridges = check_solver(self.solver), data.ridges([check_C(self.C, "C")])[0]
        rows = data.rows(kernel)
        solution = solve(Program.HULLS, rows, data.sizes, ridges, solver)
        require_solved(solution, data.x.dtype)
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
        warn_if_stopped(solution, solver)

        support = solution.weights[0].any(0).nonzero()[:, 0]
        own_class = data.class_of_rows()[support]
        weights = solution.weights[0][:, support]
        distances_sq = ridges.new_ones(k, k)
        distances_sq[first, second] = distances_sq[second, first] = solution.values[0]
        multipliers = 2 * weights / distances_sq[:, own_class]

        x = rows[support].features()
        self.classes_, self.kernel_ = data.classes, kernel
        self.support_ = data.index[support].cpu().numpy()
        self.support_vectors_ = (x[:, :0] if rows.is_precomputed else x).cpu().numpy()
        self.n_support_ = own_class.bincount().cpu().numpy()
        self.multipliers_ = multipliers.cpu().numpy()

        # Each pair's score must be zero midway between its two nearest points. The score of a
        # point in a hull is the weighted mean of its rows' scores, here with the ridge.
        own_scores = torch.cat(
            [
                self._pair_scores(x[part])[torch.arange(part.stop - part.start), own_class[part]]
                for part in self._batches(len(x))
            ]
        )
        terms = weights * (own_scores.T + ridges[support] * multipliers)
        at_nearest = torch.stack([part.sum(1) for part in terms.split(self.n_support_.tolist(), 1)])
        self.offsets_ = ((at_nearest.T - at_nearest) / 2).cpu().numpy()
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """For two classes one score, positive for `classes_[1]` and ±1 on the margins. For more,
        each class's votes, plus a fraction that breaks ties by the pairs' scores."""
        check_is_fitted(self, "offsets_")
        X = validate_data(self, X, reset=False, **FEATURE_CHECKS)
        decisions = []
        for rows in self._batches(X.shape[0]):
            scores = self._pair_scores(as_matrix(X[rows], "X").to(self.device)).cpu().numpy()
            scores += self.offsets_
            if not np.isfinite(scores).all():
                raise ValueError("the kernel's values on X overflow; scale X down")
            total = scores.sum(2)
            votes = (scores > 0).sum(2) + total / (3 * (np.abs(total) + 1))
            decisions.append(total[:, 1] if len(self.classes_) == 2 else votes)
        return np.concatenate(decisions)

    def predict(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(1) if scores.ndim == 2 else (scores > 0).astype(int)]

    def _batches(self, rows: int) -> Any:
        per_row = self.n_features_in_ + len(self.classes_) ** 2
        return gen_batches(rows, max(_NUMBERS_PER_BATCH // per_row, 1))

    def _pair_scores(self, x: Tensor) -> Tensor:
        """[row, a, b] is the score for class a against class b, without its offset."""
        spec, sizes = spec_of(self.kernel_, x.device), self.n_support_.tolist()
        multipliers = torch.tensor(self.multipliers_.T, device=x.device).split(sizes)
        if isinstance(self.kernel_, Precomputed):
            columns = x[:, torch.tensor(self.support_)].double().split(sizes, 1)
            parts = [matmul(*factors) for factors in zip(columns, multipliers, strict=True)]
        else:
            vectors = torch.tensor(self.support_vectors_, device=x.device)
            dtype = torch.promote_types(x.dtype, vectors.dtype)
            parts = [
                kernel_product(spec, x.to(dtype), z.to(dtype), weights)
                for z, weights in zip(vectors.split(sizes), multipliers, strict=True)
            ]
        for_own_class = torch.stack(parts, 1)
        return for_own_class - for_own_class.mT


def plain_kernel(kernel: Any, name: str) -> Kernel:
    """With a learned gamma read out, so that the fitted state holds no tensor."""
    gamma = getattr(check_kernel(kernel, name), "gamma", None)
    return dataclasses.replace(kernel, gamma=gamma.item()) if isinstance(gamma, Tensor) else kernel


def _scaled_to(data: TrainingSet) -> Gaussian:
    x, shares = data.x[data.index].double(), data.sample_weights / data.sample_weights.sum()
    x = x - x[0]  # a constant column is then exactly zero
    variance = (shares @ (x - shares @ x).square()).sum().item()
    return Gaussian(1 / variance if variance > 0 else 1.0)
