"""What the solvers return."""

import math
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor


@dataclass(frozen=True, eq=False)
class _Solved:
    weights: Tensor = field(repr=False)
    gap: Tensor
    history: Tensor | None = field(repr=False)
    # Tensors until someone asks, so that a compiled graph need not read them.
    _n_iter: Tensor = field(repr=False)
    _converged: Tensor = field(repr=False)

    @property
    def n_iter(self) -> int:
        """The number of steps that the solver took."""
        return int(self._n_iter)

    @property
    def converged(self) -> bool:
        """Whether the solver's own stopping rule was met."""
        return bool(self._converged)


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
    _ridge: float = field(repr=False)
    _feature_dimension: float = field(repr=False)

    @property
    def vc_dimension(self) -> int:
        """An upper bound on the VC dimension of the hyperplanes that separate with this margin.

        It is min(⌈4R²/D²⌉, feature dimension) + 1, and at most the number of rows. The ratio is
        taken at the unfavourable end of both gaps. There is no bound with a ridge.
        """
        rows = len(self.ball.weights)
        # Past `rows` the growth function's formula no longer holds, and would turn negative.
        return min(math.ceil(min(self._certain_ratio(), self._feature_dimension, rows)) + 1, rows)

    def error_bound(self, confidence: float = 0.95) -> float:
        """Returns Vapnik's bound on the test error of the hard-margin classifier.

        It assumes independent samples from one distribution, and a kernel that was chosen before
        seeing them. The result is not clipped: 1 or more, as is usual on real data, means that
        the bound is vacuous. It is infinite unless the solver proved the classes separable.

        Args:
            confidence: The probability, between 0 and 1, with which the bound holds.
        """
        if not 0 < confidence < 1:
            raise ValueError(f"confidence must lie between 0 and 1, not {confidence}")
        dimension, rows = self.vc_dimension, len(self.ball.weights)
        growth = dimension * (math.log(2 * rows / dimension) + 1)
        # Without training errors, the bound is Vapnik's epsilon itself.
        bound = 4 * (growth - math.log((1 - confidence) / 4)) / rows
        return bound if math.isfinite(self._certain_ratio()) else math.inf

    def _certain_ratio(self) -> float:
        if self._ridge:
            raise ValueError(
                "the bounds hold for the hard margin only; with a ridge the ratio is a criterion "
                "for comparing kernels, not a bound"
            )
        radius_sq = self.ball.radius_sq.item() + self.ball.gap.item()
        distance_sq = self.hulls.distance_sq.item() - self.hulls.gap.item()
        return 4 * radius_sq / distance_sq if distance_sq > 0 else math.inf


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
