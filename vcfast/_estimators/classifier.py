"""The classifier that bisects the shortest segment between two classes' hulls."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from .._functions.kernels import Kernel, Linear
from .._selection.calibration import Calibration
from .._selection.families import is_precomputed, kernel_or_name, scaled_to
from .._selection.fitting import fit_pairs
from .._selection.pairs import Pairs
from .._selection.rows import dense
from .._selection.training_set import TrainingSet
from .._selection.validation import check_C, new_rows, prepare, working_type
from .._solver import Solver
from .._workers import Workers
from . import coefficients
from .base import KernelEstimator
from .predictor import predictor_of


class HullClassifier(KernelEstimator):
    """A support vector machine with the squared hinge loss, one class against one.

    Its first prediction prepares the fitted arrays. To change one later, replace it; an edit in
    place goes unseen.

    Args:
        kernel: A kernel, or "rbf", "laplacian", "linear", "poly" or "precomputed", whose gamma is
            scaled to the data. By default "rbf": 1 over the sum of the features' variances.
        C: The weight of the squared hinge, 1 / ridge; inf is the hard margin. Not `SVC`'s C.
        solver: Exact() by default.
        class_weight: A dict by label, or "balanced". Weights multiply C.
        probability: Whether to offer `predict_proba`, calibrated on held-out scores.
        max_basis: The most rows that the classifier may keep. With a bound, the fit's time grows
            only as the rows do. "auto" stays exact while that is quick, and None always does.
        random_state: Draws the basis.
        device: Where to compute, such as "cuda". The fitted state is numpy arrays wherever it is.

    Attributes:
        classes_: The sorted labels.
        kernel_: The kernel in use.
        exact_: False if it was fitted on a bounded basis.
        support_: The training rows that have weight, or the basis, sorted by class. A large fit
            with the linear kernel keeps `coef_`, and no rows.
        n_support_: How many of those each class has.
        multipliers_: [c, i] is support vector i's multiplier against class c.
        offsets_: [a, b] is the constant in the score for class a against class b.
        feature_knots_: Only if a selector chose ranks. Column j first becomes
            `numpy.interp(X[:, j], *feature_knots_[j])`.
        probability_slope_: With `probability`, what the scores are multiplied by.
        probability_biases_: With `probability`, what each class then adds to them.
    """

    __module__ = "vcfast"

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        C: float = 1.0,
        *,
        solver: Solver | None = None,
        class_weight: dict[Any, float] | str | None = None,
        probability: bool = False,
        max_basis: int | Literal["auto"] | None = "auto",
        random_state: int | np.random.RandomState | None = 0,
        device: str | torch.device | None = None,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.solver = solver
        self.class_weight = class_weight
        self.probability = probability
        self.max_basis = max_basis
        self.random_state = random_state
        self.device = device

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"exact_": True} | state if "offsets_" in state else state)

    def _is_precomputed(self) -> bool:
        return is_precomputed(self.kernel)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "HullClassifier":
        """Solves every pair of classes, and returns the estimator.

        After an error or Ctrl-C the estimator is as it was.

        Args:
            X: The features, dense or sparse, or the Gram matrix with Precomputed().
            y: A class label for each row.
            sample_weight: A weight for each row, which multiplies C. Rows of weight 0 are dropped.
        """
        with self._all_or_nothing():
            return self._fit(prepare(self, X, y, sample_weight), Workers(None))

    def _fit(
        self,
        data: TrainingSet,
        workers: Workers,
        calibration: Calibration | None = None,
        on_progress: Callable[[str], None] = lambda _: None,
    ) -> "HullClassifier":
        self._check_flags("probability")
        kernel = kernel_or_name("rbf" if self.kernel is None else self.kernel, "kernel")
        kernel = scaled_to(data, kernel) if isinstance(kernel, str) else kernel
        fit = fit_pairs(data, kernel, check_C(self.C, "C"), self._reducer(), workers, on_progress)

        k, kept = len(data.sizes), fit.rows.rows
        support, offsets = np.flatnonzero(fit.multipliers.any(0)), np.zeros((k, k))
        offsets[np.tril_indices(k, -1)] = fit.offsets
        self.classes_, self.kernel_, self.exact_ = data.classes, kernel, fit.is_exact
        self.support_ = kept.index[support]
        vectors = (kept.X[:, :0] if data.is_precomputed else kept.X)[self.support_]
        self.support_vectors_ = vectors.astype(kept.dtype, copy=False)
        self.n_support_ = np.bincount(fit.rows.codes[support], minlength=k)
        self.multipliers_, self.offsets_ = fit.multipliers.take(support, 1), offsets.T - offsets
        self._forget("coef_", "probability_slope_", "probability_biases_")
        self._forget("feature_scales_", "feature_knots_")
        if data.rows.scales is not None:
            self._store("feature_scales_", data.rows.scales)
        if data.rows.ranks is not None:
            self.feature_knots_ = data.rows.ranks.knots
        if fit.normals is not None:
            self._store("coef_", coefficients.from_slots(fit.normals, k))
        if self.probability:
            self.probability_slope_, self.probability_biases_ = calibration or fit.calibrate()
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "offsets_" in vars(self)

    @property
    def support_vectors_(self) -> np.ndarray:
        """The rows that `support_` lists, without columns if the kernel is precomputed.

        After a sparse fit they are kept sparse, and this makes a dense copy.
        """
        check_is_fitted(self)
        return dense(self._stored_vectors())

    @support_vectors_.setter
    def support_vectors_(self, vectors: Any) -> None:
        self._store("support_vectors_", vectors)

    def _store(self, name: str, rows: Any) -> None:
        # Plain arrays outlive any version of SciPy.
        self.__dict__[name] = (
            (rows.data, rows.indices, rows.indptr) if sparse.issparse(rows) else rows
        )

    def _stored(self, name: str) -> Any:
        """Returns rows as dense or sparse as they were, or None if there are none of that name."""
        stored = self.__dict__.get(name)
        if not isinstance(stored, tuple):
            return stored
        rows = sparse.csr_array(stored, shape=(len(stored[2]) - 1, self.n_features_in_))
        rows.check_format()
        return rows

    def _stored_vectors(self) -> Any:
        return self._stored("support_vectors_")

    @property
    def feature_scales_(self) -> np.ndarray:
        """What `kernel_` has the columns multiplied by: ones, unless a selector chose others."""
        check_is_fitted(self)
        return vars(self).get("feature_scales_", np.ones(self.n_features_in_))

    @property
    def dual_coef_(self) -> np.ndarray:
        """The support vectors' signed multipliers, [classes - 1, support vectors], as in `SVC`."""
        check_is_fitted(self)
        return coefficients.dual_coefficients(self)

    @property
    def intercept_(self) -> np.ndarray:
        """The constant in each pair's score, in `SVC`'s order of pairs."""
        check_is_fitted(self)
        return coefficients.intercepts(self)

    @property
    def coef_(self) -> np.ndarray:
        """Each pair's weights for the features, in `SVC`'s order. It needs the linear kernel."""
        check_is_fitted(self)
        if self.kernel_ != Linear():
            raise AttributeError("coef_ is only available with the linear kernel")
        return dense(coefficients.normals(self))

    def _classifier(self) -> "HullClassifier":
        check_is_fitted(self)
        return self

    def _calibration(self) -> Calibration:
        if not hasattr(self, "probability_slope_"):
            raise NotFittedError("probability was False during the fit; fit again with it True")
        return Calibration(self.probability_slope_, self.probability_biases_)

    def _from_scores(self, X: Any, finish: Callable[[Pairs, Tensor], np.ndarray]) -> np.ndarray:
        X = new_rows(self, X)
        predictor = predictor_of(self, working_type(X))
        found = np.concatenate([finish(predictor.pairs, scores) for scores in predictor.scores(X)])
        if not np.isfinite(found).all():
            raise ValueError("the kernel's values on X overflow; scale X down")
        return found
