"""The classifier that bisects the shortest segment between two classes' hulls."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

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
from .columns.tables import Table
from .data.cells import by_name
from .data.copies import merged
from .data.dataset import Dataset
from .data.rows import COLUMN_SAMPLE_ROWS, dense
from .data.splitter import Splitter
from .data.validation import check_C, on_host, prepare
from .evaluation.fitted import hold_out
from .evaluation.held_out import HeldOut
from .evaluation.log_loss import calibrate
from .evaluation.training_rows import TrainingRows
from .held_out_rows import HeldOutRows
from .model.families import FAMILIES, is_precomputed, kernel_or_name, scaled_to
from .model.fitting import fit_model
from .model.model import Candidate, Model, Sample

_NO_SPLITS = Splitter()


class _View:
    """A fitted attribute that shows a field of the model, or of a part of it. Assigning to it gives
    the estimator a changed copy of the model."""

    def __init__(self, field: str, part: str | None = None) -> None:
        self.field, self.part = field, part

    def __get__(self, estimator: "HullClassifier | None", _: type) -> Any:
        if estimator is None:
            return self
        model = estimator._fitted_model()
        value = dense(getattr(getattr(model, self.part) if self.part else model, self.field))
        if isinstance(value, np.ndarray):
            value = value.view()
            value.flags.writeable = False
        return value

    def __set__(self, estimator: "HullClassifier", value: Any) -> None:
        model, change = estimator._fitted_model(), {self.field: value}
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
        solver: Exact() by default.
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
    multipliers_, offsets_ = _View("multipliers", "expansion"), _View("offsets", "expansion")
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
            data = self._read(on_host(X), y, sample_weight)
            advice.on_the_labels(data)
            self._fit(data, Workers(None))
            return self if self.columns is None else self._filling_gaps(data)

    def _read(self, X: Any, y: Any, sample_weight: Any) -> Dataset:
        if (columns := self.columns) is None:
            return prepare(self, X, y, sample_weight)
        if not isinstance(columns, ColumnMap):
            raise TypeError(f"columns must be a ColumnMap or None, not {columns!r}")
        if self._is_precomputed():
            raise ValueError("a precomputed kernel has no columns to map; set columns=None")
        X = by_name(X, columns.names)
        if (table := Table.under(columns, X)) is None:
            data = prepare(self, X, y, sample_weight)
            columns._check_columns(data.rows.columns)
            return data.mapped(columns)
        data = prepare(self, X, y, sample_weight, numbers=table.filled())
        return table.encode(data, Splitter(), columns)

    def _filling_gaps(self, data: Dataset) -> "HullClassifier":
        """Lets a model of plain numbers take a gap for its column's median."""
        if not (self._model.reads_tables or data.is_precomputed or data.rows.is_sparse):
            fills = replace(data.rows, column_map=None).medians(COLUMN_SAMPLE_ROWS)[0]
            self._model = replace(self._model, fills=fills.astype(float))
        return self

    def _fit(
        self,
        data: Dataset,
        workers: Workers,
        held_out: HeldOut | None = None,
        on_progress: Callable[[str], None] = lambda _: None,
        splitter: Splitter = _NO_SPLITS,
    ) -> None:
        """`held_out` are this classifier's scores from a search, which spare it finding its own."""
        self._check_flags("probability")
        check_choice(self.offsets, "offsets", ("margin", "held_out"))
        planner = self._planner()
        kernel = kernel_or_name("rbf" if self.kernel is None else self.kernel, "kernel")
        kernel = scaled_to(data, FAMILIES[kernel]) if isinstance(kernel, str) else kernel
        candidate = Candidate(data.rows.column_map, kernel, check_C(self.C, "C"))
        given, positions = data, data.spread_out()
        if is_calibrated := self.probability or self.offsets == "held_out":
            data = merged(data)  # copies are held out together
        model, weights, outgrew_basis = fit_model(
            data, kernel, candidate.C, planner, workers, on_progress
        )
        if outgrew_basis and not splitter.splits:
            held_out = None  # they are of a basis, which is far less sure
        if not (model.expansion.is_exact or outgrew_basis):
            advice.on_a_basis(data, planner.basis_size(data))
        if not data.is_precomputed:
            rows = given.rows.X[given.rows.index[positions]]
            model = replace(model, sample=Sample(rows, given.sample_weights[positions]))
        self._model, self._held_out = model, None
        if is_calibrated:
            held_out = held_out or hold_out(data, candidate, weights, planner, workers)
            calibration = calibrate(held_out).calibration
            self._model = model = model.calibrated(calibration, data.class_weights)
            if self.probability:
                fit = model, candidate.C, self._planner(), weights
                self._held_out = HeldOutRows(
                    TrainingRows(given, splitter, *fit, held_out, calibration)
                )

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def _fitted_model(self) -> Model:
        if "_model" not in vars(self):  # the check alone takes a tenth of a prediction
            check_is_fitted(self)
        return self._model
