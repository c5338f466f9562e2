"""What the two estimators share."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from .._core.inputs import check_choice
from .._core.kernels import Gaussian, Linear
from .._core.solver import Exact
from . import stored
from .columns import drift
from .columns.column_map import ColumnMap
from .data.cells import by_name
from .data.validation import on_host
from .explanation import explanation, shapley_values
from .held_out_rows import HeldOutRows
from .messages import about_columns, warn
from .model import public_layout
from .model.families import FAMILIES
from .model.model import Model
from .model.planner import Planner
from .torch_settings import plain_torch

# What a parameter of None stands for, when one of its fields is set.
_DEFAULT_TYPES = {"kernel": Gaussian, "solver": Exact}
# Reading these can take fits, or dense copies of sparse rows.
_COMPUTED_WHEN_ASKED = {"coef_", "feature_importances_", "held_out_proba_", "support_vectors_"}


def _predicts(estimator: "KernelEstimator") -> bool:
    if not getattr(estimator, "refit", True):
        raise AttributeError("with refit=False there is no classifier; use best_params_")
    return True


def _has_probabilities(estimator: "KernelEstimator") -> bool:
    if not estimator.probability:
        raise AttributeError("probabilities need probability=True")
    return _predicts(estimator)


class KernelEstimator(ClassifierMixin, BaseEstimator):
    def __getstate__(self) -> dict[str, Any]:
        return stored.saved(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(stored.loaded(state, type(self)().get_params(deep=False)))

    def __dir__(self) -> list[str]:
        """Lists the attributes, without computing those that are computed when asked."""
        names = {*object.__dir__(self)}
        at_hand = [name for name in names - _COMPUTED_WHEN_ASKED if hasattr(self, name)]
        return at_hand if "_is_on_show" in names else [*at_hand, *(names & _COMPUTED_WHEN_ASKED)]

    def _get_fitted_attr_html(self, *arguments: Any, **options: Any) -> Any:
        """A notebook shows this. scikit-learn reads every attribute that `dir` lists for it."""
        shown = object.__new__(type(self))
        shown.__dict__ = vars(self) | {"_is_on_show": True}
        return BaseEstimator._get_fitted_attr_html(shown, *arguments, **options)

    def _is_precomputed(self) -> bool:
        raise NotImplementedError

    def _fitted_model(self) -> Model:
        raise NotImplementedError

    def _classifier(self) -> Any:
        return self

    def _held_out_rows(self) -> HeldOutRows:
        self._fitted_model()
        if (found := getattr(self._classifier(), "_held_out", None)) is None:
            raise NotFittedError("the fit kept no held-out rows; fit again with probability=True")
        return found

    def _column_names(self) -> list[str]:
        numbered = (f"x{at}" for at in range(self.n_features_in_))
        return list(getattr(self, "feature_names_in_", numbered))

    def _fitted_columns(self) -> ColumnMap | None:
        return self._fitted_model().columns

    def _new_rows(self, X: Any) -> Any:
        """Returns the encoded columns of X, and warns of any that are unlike the fit's."""
        model = self._fitted_model()
        values, encoded = model.columns._read(X, self)
        if values.shape[0] >= drift.LEAST_ROWS and model.drift_check and not issparse(values):
            faults = model.drift_check.faults(values)
            names = model.columns.names or range(values.shape[1])
            if faults:
                warn(about_columns((names[index], fault) for index, fault in faults.items()))
        return encoded

    def _check_flags(self, *names: str) -> None:
        for name in names:
            check_choice(getattr(self, name) or False, name, (True, False))

    def _planner(self, device: torch.device) -> Planner:
        return Planner.of(self.max_basis, self.solver, device)

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Puts the estimator back as it was, after an error or Ctrl-C."""
        before = vars(self).copy()
        try:
            with torch.inference_mode(), plain_torch():  # the first spares autograd's records
                yield
        except BaseException:
            self.__dict__ = before
            raise

    @available_if(_predicts)
    def predict(self, X: Any) -> np.ndarray:
        """Returns a class label for each row of X.

        With probabilities it is the likeliest class, after `class_weight`.

        Args:
            X: The features, or with Precomputed() the kernel's values against the training rows.
        """
        with plain_torch():
            model = self._fitted_model()
            return model.classes[model.winners(self._new_rows(X), self.device)]

    @available_if(_predicts)
    def decision_function(self, X: Any) -> np.ndarray:
        """Returns scores for the rows of X.

        For two classes a row has one, which is positive for `classes_[1]`. For more it has one for
        each class, and `predict` gives the largest: the votes, plus a fraction that breaks ties,
        or with held-out offsets the log probabilities plus the logarithms of the class weights.

        Args:
            X: The features, or with Precomputed() the kernel's values against the training rows.
        """
        with plain_torch():
            return self._fitted_model().decisions(self._new_rows(X), self.device)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns each row's probability for each of `classes_`.

        Args:
            X: The features, or with Precomputed() the kernel's values against the training rows.
        """
        return np.exp(self.predict_log_proba(X))

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Returns the logarithms of `predict_proba`, which stay finite where that underflows.

        Args:
            X: The features, or with Precomputed() the kernel's values against the training rows.
        """
        if (model := self._fitted_model()).calibration is None:
            raise NotFittedError("probability was False during the fit; fit again with it True")
        with plain_torch():
            return model.log_probabilities(self._new_rows(X), self.device)

    @available_if(_has_probabilities)
    def predict_set(self, X: Any, coverage: float = 0.9, *, by_class: bool = False) -> np.ndarray:
        """Returns [rows, classes]: the classes that a row may have, as booleans.

        These are conformal sets. Over many new rows, about `coverage` of them hold the true class.
        A set may be empty, if no class is as likely as the true one usually is.

        Args:
            X: The features, or with Precomputed() the kernel's values against the training rows.
            coverage: The share of rows whose set should hold their class, between 0 and 1.
            by_class: Whether that share must hold for the rows of each class, however rare.
        """
        if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
            raise ValueError(f"coverage must be a number between 0 and 1, not {coverage!r}")
        check_choice(by_class, "by_class", (True, False))
        probabilities, conformal = self.predict_proba(X), self._held_out_rows().conformal()
        if by_class:
            return probabilities >= conformal.thresholds_by_class(coverage, probabilities.shape[1])
        return probabilities >= conformal.threshold(coverage)

    @property
    def held_out_proba_(self) -> np.ndarray:
        """Each training row's probabilities had it been left out, in the order of X."""
        _has_probabilities(self)
        return self._held_out_rows().probabilities()

    @available_if(_predicts)
    def explain(self, X: Any) -> Any:
        """Returns exact Shapley values: `values`, `base_values`, `data` and `feature_names`.

        `compared_classes` has two labels for each row: the second and the first of two classes, or
        else the predicted class and its runner-up. A row's values and its base value add up to the
        score for the one against the other. With two classes that is `decision_function`, and with
        more and probabilities it is the difference of their columns there. If shap is installed,
        the result is a `shap.Explanation`, which its plots take.

        Args:
            X: The rows to explain.
        """
        model = self._fitted_model()
        with torch.inference_mode(), plain_torch():
            found = shapley_values(model, self._new_rows(X), self.device)
        X = by_name(on_host(X), getattr(self, "feature_names_in_", None))
        return explanation(found, model, X, self._column_names())

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's mean absolute Shapley value, on a sample of the training rows."""
        if "importances" not in (model := self._fitted_model()).cache:
            try:
                with torch.inference_mode(), plain_torch():
                    found = shapley_values(model, model.sample and model.sample.rows, self.device)
            except (ValueError, MemoryError) as error:
                raise AttributeError(f"there is no feature_importances_: {error}") from None
            assert model.sample is not None
            model.cache["importances"] = np.average(abs(found.values), 0, model.sample.weights)
        return model.cache["importances"].copy()

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Returns the accuracy of `predict`.

        Args:
            X: The features, or with Precomputed() the kernel's values against the training rows.
            y: The true labels.
            sample_weight: A weight for each row.
        """
        return super().score(X, on_host(y), on_host(sample_weight))

    @property
    def exact_(self) -> bool:
        """False if the classifier was fitted on a Nyström basis."""
        return self._fitted_model().expansion.is_exact

    @property
    def feature_scales_(self) -> np.ndarray:
        """The scales of the column map, or ones if there is none."""
        columns = self._fitted_columns()
        return np.ones(self.n_features_in_) if columns is None else columns.scales

    @property
    def feature_knots_(self) -> np.ndarray:
        """The knots of the column map, if it takes ranks."""
        if (columns := self._fitted_columns()) is None or columns.knots is None:
            raise AttributeError("feature_knots_ is only available if the columns are ranked")
        return columns.knots

    @property
    def dual_coef_(self) -> np.ndarray:
        """The support vectors' signed multipliers, [classes - 1, support vectors], as in `SVC`."""
        return public_layout.dual_coefficients(self._fitted_model().expansion)

    @property
    def intercept_(self) -> np.ndarray:
        """The constant in each pair's score, in `SVC`'s order of pairs."""
        return public_layout.intercepts(self._fitted_model())

    @property
    def coef_(self) -> np.ndarray:
        """Each pair's weights for the columns of X, in `SVC`'s order. Linear kernel only."""
        model = self._fitted_model()
        if model.kernel != Linear() or model.columns.encodings or hasattr(self, "feature_knots_"):
            raise AttributeError("coef_ needs the linear kernel, on numbers that are not ranked")
        return public_layout.weight_vectors(model) * self.feature_scales_

    def set_params(self, **params: Any) -> Any:
        """Sets parameters, and returns the estimator.

        Args:
            **params: Values by name. Kernels and solvers are frozen, so `kernel__gamma` and the
                like replace them by changed copies.
        """
        changes: dict[str, dict[str, Any]] = {}
        for key in list(params):
            name, _, field = key.partition("__")
            if field and name in _DEFAULT_TYPES and hasattr(self, name):
                changes.setdefault(name, {})[field] = params.pop(key)
        for name, fields in changes.items():
            old = params.get(name, getattr(self, name))
            if isinstance(old, str) and "gamma" not in fields:
                raise ValueError(
                    f"the fields of {name}={old!r} can only be set together with gamma, which a "
                    "name leaves to the data"
                )
            old = FAMILIES.get(old, old) if isinstance(old, str) else old
            try:
                params[name] = (
                    dataclasses.replace(old, **fields) if old else _DEFAULT_TYPES[name](**fields)
                )
            except TypeError as error:
                raise ValueError(f"Invalid parameter for {name}={old!r}: {error}") from None
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self._is_precomputed()
        return tags
