"""The classifier that bisects the shortest segment between two classes' hulls."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import joblib
import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from .._core.inputs import check_choice
from .._core.kernels import Kernel
from .._core.solver import Solver
from .._core.workers import Workers
from . import advice
from .base import KernelEstimator
from .columns.column_map import ColumnMap
from .columns.tables import (
    has_target_encoding,
    map_for_new_rows,
    read_training_rows,
    target_encoded,
)
from .data.copies import merged
from .data.dataset import Dataset
from .data.rows import dense
from .data.validation import check_C
from .evaluation.held_out import HeldOut
from .evaluation.log_loss import beats_guessing, calibrate
from .evaluation.training_rows import FinalFit, TrainingRows
from .grouping.labels import Copies, Groups
from .grouping.splitter import Splitter
from .held_out_rows import HeldOutRows
from .model.families import FAMILIES, is_precomputed, kernel_or_name, scaled_to
from .model.fitting import fit_model
from .model.model import Candidate, Model, Sample
from .model.public_layout import from_offset_table, to_offset_table


class _View:
    """A fitted attribute that shows a field of the model, or of a part of it. Assigning to it gives
    the estimator a changed copy of the model."""

    def __init__(
        self,
        field: str,
        part: str | None = None,
        to_public: Callable[[Any], Any] = dense,
        from_public: Callable[[Any], Any] = lambda value: value,
    ) -> None:
        self.field, self.part = field, part
        self.to_public, self.from_public = to_public, from_public

    def __get__(self, estimator: "HullClassifier | None", _: type) -> Any:
        if estimator is None:
            return self
        model = estimator._fitted_model()
        owner = getattr(model, self.part) if self.part else model
        value = self.to_public(getattr(owner, self.field))
        if isinstance(value, np.ndarray):
            value = value.view()
            value.flags.writeable = False
        return value

    def __set__(self, estimator: "HullClassifier", value: Any) -> None:
        model, change = estimator._fitted_model(), {self.field: self.from_public(value)}
        if self.part:
            change = {self.part: replace(getattr(model, self.part), **change)}
        estimator._model = replace(model, **change)


class HullClassifier(KernelEstimator):
    """A support vector machine with the squared hinge loss, one class against one.

    Its fitted arrays are read-only. To change one, replace it.

    Args:
        kernel: A kernel, or "rbf", "laplacian", "linear", "poly" or "precomputed", whose gamma is
            scaled to the data. By default "rbf": 1 over the sum of the features' variances.
        C: The weight of the squared hinge, 1 / ridge; inf is the hard margin. Not `SVC`'s C.
        columns: A `ColumnMap` that rows go through before the kernel, such as a selector chose.
        solver: By default Exact(), or Exact(tol=1e-2) for an exact fit to 5,000 rows or more.
        class_weight: A dict by label, or "balanced". Weights multiply C.
        probability: Whether to offer `predict_proba`, calibrated on held-out scores.
        offsets: "margin" puts each boundary midway between the hulls. "held_out" puts it where
            held-out scores make the two classes equally likely, as `probability` does too.
        max_basis: The most rows that the classifier may keep. With a bound, the fit's time grows
            only as the rows do. "auto" stays exact while that is quick, and None always does.
        random_state: Draws the Nyström basis, and any folds for the calibration.
        device: Where to compute, such as "cuda". The fitted state is numpy arrays wherever it is.

    Attributes:
        classes_: The sorted labels.
        kernel_: The kernel in use.
        support_: The training rows that have weight, or the basis, sorted by class. A large fit
            with the linear kernel keeps `coef_`, and no rows.
        support_vectors_: Those rows as given, or as numbers if they were a table, and without
            columns if the kernel is precomputed. After a sparse fit, reading this makes a copy.
        n_support_: How many of those each class has.
        multipliers_: [c, i] is support vector i's multiplier against class c.
        offsets_: [a, b] is the constant in the score for class a against class b.
        probability_slope_: With `probability`, what the scores are multiplied by.
        probability_biases_: With `probability`, what each class then adds to them.
    """

    __module__ = "vcfast"
    _model: Model
    _held_out: HeldOutRows | None
    classes_, kernel_ = _View("classes"), _View("kernel")
    support_, n_support_ = _View("support", "expansion"), _View("sizes", "expansion")
    support_vectors_ = _View("vectors", "expansion")
    multipliers_ = _View("multipliers", "expansion")
    offsets_ = _View("offsets", "expansion", to_offset_table, from_offset_table)
    probability_slope_ = _View("slope", "calibration")
    probability_biases_ = _View("biases", "calibration")

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        C: float = 1.0,
        *,
        columns: ColumnMap | None = None,
        solver: Solver | None = None,
        class_weight: dict[Any, float] | str | None = None,
        probability: bool = False,
        offsets: Literal["margin", "held_out"] = "margin",
        max_basis: int | Literal["auto"] | None = "auto",
        random_state: int | np.random.RandomState | None = 0,
        device: str | torch.device | None = None,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.columns = columns
        self.solver = solver
        self.class_weight = class_weight
        self.probability = probability
        self.offsets = offsets
        self.max_basis = max_basis
        self.random_state = random_state
        self.device = device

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
            data = read_training_rows(
                self, X, y, sample_weight, columns=self.columns, drops_ids=False, numbers_only=True
            )
            advice.on_the_labels(data)
            self._check_flags("probability")
            check_choice(self.offsets, "offsets", ("margin", "held_out"))
            if self._is_calibrated() or has_target_encoding(data):
                self._fit_by_groups(data)
            else:
                self._solve(data, Workers(None), fills_missing=self.columns is not None)
        return self

    def _is_calibrated(self) -> bool:
        return bool(self.probability) or self.offsets == "held_out"

    def _fit_by_groups(self, data: Dataset) -> None:
        """Fits where rows must not see their copies: in a target encoding, or in a calibration."""
        groups, workers = Groups.found_in(data), Workers(None)
        splitter, is_grouped = Splitter.of_groups(data, groups), groups.copies is Copies.TIGHT
        data = target_encoded(splitter.without_oversampled(data), splitter)
        fit = self._solve(data, workers, fills_missing=self.columns is not None)
        if self._is_calibrated():
            held_out = fit.for_calibration(splitter, workers)
            if is_grouped and not beats_guessing(held_out, splitter.groups):  # as in the selector
                splitter, is_grouped = Splitter(Groups.of_equal_rows(data).labels), False
                held_out = fit.for_calibration(splitter, workers)
            self._calibrate(fit, splitter, held_out)
        advice.on_groups(groups, are_held_out_together=is_grouped)

    def _solve(
        self,
        data: Dataset,
        workers: Workers,
        fills_missing: bool,
        on_progress: Callable[[str], None] = lambda _: None,
    ) -> FinalFit:
        """Fits the model, with each boundary midway between the hulls."""
        planner, C = self._planner(data.device), check_C(self.C, "C")
        kernel = kernel_or_name("rbf" if self.kernel is None else self.kernel, "kernel")
        kernel = scaled_to(data, FAMILIES[kernel]) if isinstance(kernel, str) else kernel
        # The span needs copies merged, and the distinct rows may be few enough for an exact fit.
        merges = self._is_calibrated() or planner.may_be_primal(data, kernel, C)
        rows = merged(data) if merges else data
        model, hull_weights, outgrew_basis = fit_model(
            rows, kernel, C, planner, workers, on_progress
        )
        if not (model.expansion.is_exact or outgrew_basis):
            advice.on_a_basis(data, planner.basis_size(data))
        model = replace(model, columns=map_for_new_rows(data, fills_missing))
        if not data.is_precomputed:
            some = data.background_rows()
            sample = Sample(data.rows.X[data.rows.index[some]], data.sample_weights[some])
            model = replace(model, sample=sample)
        self._model, self._held_out = model, None
        candidate = Candidate(data.rows.column_map, kernel, C)
        return FinalFit(data, candidate, self._planner(data.device), hull_weights, outgrew_basis)

    def _calibrate(
        self, fit: FinalFit, splitter: Splitter, held_out: HeldOut, is_chosen: bool = False
    ) -> None:
        """Moves the boundaries to where the held-out margins make two classes equally likely."""
        calibration = calibrate(held_out)
        self._model = self._model.calibrated(calibration, fit.data.class_weights)
        if self.probability:
            checksum = None if fit.data.owns_rows else joblib.hash(fit.data.rows.X)
            rows = TrainingRows(fit, splitter, self._model, calibration, checksum)
            self._held_out = HeldOutRows(rows, held_out, is_chosen)
            if checksum:  # X may change at any time
                self._held_out.conformal()

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def _fitted_model(self) -> Model:
        if "_model" not in vars(self):  # the check alone takes a tenth of a prediction
            check_is_fitted(self)
        return self._model
