"""What the solvers return. For a batch of problems, every field has its leading dimensions."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.utils._pytree import register_pytree_node

from .._core.operators.library import is_transformed
from .._core.operators.weights import CONVERGED, GAP, N_ITER


def _number_or_batch(values: Tensor) -> Any:
    return values if values.ndim or is_transformed() or is_compiling() else values.item()


@dataclass(frozen=True, eq=False)
class _Solved:
    history: Tensor | None = field(repr=False)
    # Left as they came until someone asks, so that whoever wants only the value does not wait.
    _weights: Tensor | Callable[[], Tensor] = field(repr=False)
    _codes: Tensor | None = field(repr=False)
    _report: Tensor = field(repr=False)
    _dtype: torch.dtype = field(repr=False)

    @property
    def weights(self) -> Tensor:
        """A weight for each row. They carry gradients."""
        signed = self._weights if isinstance(self._weights, Tensor) else self._weights()
        signed = signed.squeeze(-2)
        weights = signed if self._codes is None else signed.where(self._codes == 0, 0 - signed)
        return weights.to(self._dtype, copy=True)

    @property
    def gap(self) -> Tensor:
        """The optimum is within this of the value."""
        return self._report[..., GAP].to(self._dtype)

    @property
    def n_iter(self) -> Any:
        """The number of steps that the solver took: an int, or for a batch a tensor."""
        return _number_or_batch(self._report[..., N_ITER].long())

    @property
    def converged(self) -> Any:
        """Whether the solver's own stopping rule was met: a bool, or for a batch a tensor."""
        return _number_or_batch(self._report[..., CONVERGED].bool())


@dataclass(frozen=True, eq=False)
class Ball(_Solved):
    """The least ball around the rows.

    Attributes:
        radius_sq: The squared radius, R².
        weights: The centre as a mean of the rows. They sum to 1.
        gap: The optimum is within this of the value.
        history: The value before the first step and after each, if the solver was asked for it.
    """

    radius_sq: Tensor


@dataclass(frozen=True, eq=False)
class Hulls(_Solved):
    """The nearest points of two classes' convex hulls.

    Attributes:
        distance_sq: Their squared distance, D².
        weights: Each point as a mean of its class's rows. They sum to 1 within each class.
        gap: The optimum is within this of the value.
        history: The value before the first step and after each, if the solver was asked for it.
    """

    distance_sq: Tensor


@dataclass(frozen=True, eq=False)
class PairwiseHulls:
    """The distances between the convex hulls of all pairs of classes.

    Attributes:
        classes: The sorted labels, as a tensor if the labels were one, and otherwise as an array.
        distance_sq: A symmetric matrix with a row for each class, and a zero diagonal.
        gap: Each optimum is within this of its value.
    """

    classes: Any
    distance_sq: Tensor
    gap: Tensor


@dataclass(frozen=True, eq=False)
class RadiusMargin:
    """The radius-margin ratio of two classes, and the bounds that follow from it.

    Attributes:
        ratio: 4R²/D², which is infinite when the hulls touch.
        ball: The ball, with R².
        hulls: The hulls, with D².
    """

    ratio: Tensor
    ball: Ball
    hulls: Hulls
    _ridges: Tensor = field(repr=False)
    _has_ridge: bool = field(repr=False)
    _feature_dimension: float = field(repr=False)

    @property
    def vc_dimension(self) -> Any:
        """An upper bound on the VC dimension of the hyperplanes that separate with this margin.

        It is min(⌈4R²/D²⌉, feature dimension) + 1, and at most the number of rows. The ratio is
        taken at the unfavourable end of both gaps. There is no bound with a ridge. It is an int, or
        for a batch a tensor.
        """
        return _number_or_batch(self._vc_dimension().long())

    def error_bound(self, confidence: float = 0.95) -> Any:
        """Returns Vapnik's bound on the test error of the hard-margin classifier.

        It assumes independent samples from one distribution, and a kernel that was chosen before
        seeing them. The result is not clipped: 1 or more, as is usual on real data, means that
        the bound is vacuous. It is infinite unless the solver proved the classes separable. It is
        a float, or for a batch a tensor.

        Args:
            confidence: The probability, between 0 and 1, with which the bound holds.
        """
        if not 0 < confidence < 1:
            raise ValueError(f"confidence must lie between 0 and 1, not {confidence}")
        dimension, rows = self._vc_dimension(), self._rows()
        growth = dimension * ((2 * rows / dimension).log() + 1)
        # Without training errors, the bound is Vapnik's epsilon itself.
        bound = 4 * (growth - math.log((1 - confidence) / 4)) / rows
        return _number_or_batch(bound.where(self._certain_ratio().isfinite(), math.inf))

    def _rows(self) -> Tensor:
        return self._ridges.isfinite().sum(-1).double()

    def _vc_dimension(self) -> Tensor:
        dimension = self._certain_ratio().clamp_max(self._feature_dimension)
        # Past the rows the growth function's formula no longer holds, and would turn negative.
        return torch.minimum(dimension.ceil() + 1, self._rows())

    def _certain_ratio(self) -> Tensor:
        if self._has_ridge:
            raise ValueError(
                "the bounds hold for the hard margin only; with a ridge the ratio is a criterion "
                "for comparing kernels, not a bound"
            )
        radius_sq = self.ball.radius_sq.detach().double() + self.ball.gap
        distance_sq = self.hulls.distance_sq.detach().double() - self.hulls.gap
        return (4 * radius_sq / distance_sq).where(distance_sq > 0, math.inf)


@dataclass(frozen=True, eq=False)
class LossDistances:
    """The squared distances between the classes of a batch, as `VCLoss` sees them.

    Attributes:
        classes: The sorted labels that take part.
        distance_sq: A symmetric matrix with a row for each class, and a zero diagonal.
        closest: The least of the pairs', or NaN if there is no pair.
    """

    classes: Tensor
    distance_sq: Tensor
    closest: Tensor


def _flatten(result: Any) -> tuple[list[Any], Any]:
    """Lets `vmap` and the other transforms return a whole result."""
    values = {name: own() if callable(own) else own for name, own in vars(result).items()}
    constant = bool | float | torch.dtype | np.ndarray | None
    rest = {name: own for name, own in values.items() if isinstance(own, constant)}
    parts = {name: own for name, own in values.items() if name not in rest}
    return [*parts.values()], (type(result), [*parts], rest)


def _unflatten(parts: Any, context: Any) -> Any:
    kind, names, rest = context
    return kind(**dict(zip(names, parts, strict=True)), **rest)


for _kind in (Ball, Hulls, PairwiseHulls, RadiusMargin):
    register_pytree_node(_kind, _flatten, _unflatten)
