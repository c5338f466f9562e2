"""What the solvers return."""

import math
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from . import _bounds


@dataclass(frozen=True, eq=False)
class _Solved:
    weights: Tensor = field(repr=False)
    """Of each row. They sum to 1: for the hulls, within each class."""
    gap: Tensor
    """The optimum is within this of the value."""
    history: Tensor | None = field(repr=False)
    """The value before the first step and after each, if the solver was asked to record it."""
    # Tensors until someone asks, so that a compiled graph need not read them.
    _n_iter: Tensor = field(repr=False)
    _converged: Tensor = field(repr=False)

    @property
    def n_iter(self) -> int:
        return int(self._n_iter)

    @property
    def converged(self) -> bool:
        """Whether the solver's own stopping rule was met."""
        return bool(self._converged)


@dataclass(frozen=True, eq=False)
class Ball(_Solved):
    radius_sq: Tensor


@dataclass(frozen=True, eq=False)
class Hulls(_Solved):
    distance_sq: Tensor


@dataclass(frozen=True, eq=False)
class PairwiseHulls:
    classes: Any
    """The sorted labels: a tensor if the labels were one, and otherwise an array."""
    distance_sq: Tensor
    """Symmetric, with a row and a column for each class, and a zero diagonal."""
    gap: Tensor


@dataclass(frozen=True, eq=False)
class RadiusMargin:
    ratio: Tensor
    """4R²/D²; infinite when the hulls touch."""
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
        return _bounds.vc_dimension(self._certain_ratio(), self._feature_dimension, rows)

    def error_bound(self, confidence: float = 0.95) -> float:
        """Vapnik's bound on the test error of the hard-margin classifier.

        It assumes independent samples from one distribution, and a kernel that was chosen before
        seeing them. The result is not clipped: 1 or more, as is usual on real data, means that
        the bound is vacuous. It is infinite unless the solver proved the classes separable.
        """
        bound = _bounds.error_bound(self.vc_dimension, len(self.ball.weights), confidence)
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
