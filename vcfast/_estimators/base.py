"""What the two estimators share."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from .._functions.kernels import Gaussian
from .._solver import Exact

# What a parameter of None stands for, when one of its fields is set.
_DEFAULT_TYPES = {"kernel": Gaussian, "solver": Exact}


class KernelEstimator(ClassifierMixin, BaseEstimator):
    def _is_precomputed(self) -> bool:
        raise NotImplementedError

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Puts the estimator back as it was, after an error or Ctrl-C."""
        before = vars(self).copy()
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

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
