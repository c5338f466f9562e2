"""The enclosing ball, the distance between hulls, and their ratio.

Everywhere `kernel=None` is Linear(), `solver=None` is Exact(), and `ridge` is added to the Gram
matrix's diagonal. Values carry gradients to x and to a tensor gamma.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._bounds import feature_dimension
from ._inputs import as_labels, as_per_row, as_samples, check_number
from ._kernels import Kernel, spec_of
from ._operators.optimum import optimum
from ._results import Ball, Hulls, PairwiseHulls, RadiusMargin
from ._solvers import Solver, check_solver, to_numbers
from ._solving.stored import pairs_of


def enclosing_ball(
    x: Any,
    *,
    kernel: Kernel | None = None,
    ridge: float = 0.0,
    solver: Solver | None = None,
    init: Any = None,
) -> Ball:
    """The least ball around the rows of x in feature space. `init` is weights to start from."""
    return Ball(*_solve_one(as_samples(x), None, kernel, ridge, solver, init))


def hull_distance(
    x: Any,
    labels: Any,
    *,
    kernel: Kernel | None = None,
    ridge: float = 0.0,
    solver: Solver | None = None,
    init: Any = None,
) -> Hulls:
    """The distance between two classes' convex hulls in feature space; zero if they overlap.

    `init` is weights to start from, such as those of an earlier result.
    """
    x = as_samples(x)
    return Hulls(*_solve_one(x, as_labels(labels, x), kernel, ridge, solver, init))


def pairwise_hull_distances(
    x: Any,
    labels: Any,
    *,
    kernel: Kernel | None = None,
    ridge: float = 0.0,
    solver: Solver | None = None,
) -> PairwiseHulls:
    """`hull_distance` for every pair of classes, solved as one batch."""
    x = as_samples(x)
    codes = as_labels(labels, x)
    classes = labels.unique() if isinstance(labels, Tensor) else np.unique(np.asarray(labels))
    k = max(len(classes), 2)
    values, _, gaps, *_ = _solve(x, codes, k, kernel, ridge, solver)

    def as_square(by_pair: Tensor) -> Tensor:
        upper = by_pair.new_zeros(k, k).index_put(pairs_of(k, x.device), by_pair)
        return upper + upper.T

    return PairwiseHulls(classes, as_square(values), as_square(gaps))


def radius_margin(
    x: Any,
    labels: Any,
    *,
    kernel: Kernel | None = None,
    ridge: float = 0.0,
    solver: Solver | None = None,
) -> RadiusMargin:
    """4R²/D² for two classes: the squared radius over the squared margin. Smaller is better."""
    x = as_samples(x)
    hulls = hull_distance(x, labels, kernel=kernel, ridge=ridge, solver=solver)
    # If the hulls have warned already, one warning is enough.
    ball = Ball(*_solve_one(x, None, kernel, ridge, solver, None, hulls._converged))
    apart = hulls.distance_sq > 0
    # Dividing by zero in the branch not taken would still put NaN in the gradient.
    divisor = torch.where(apart, hulls.distance_sq, 1)
    ratio = torch.where(apart, 4 * ball.radius_sq / divisor, math.inf)
    return RadiusMargin(ratio, ball, hulls, ridge, feature_dimension(kernel, x.shape[1]))


def _solve(
    x: Tensor,
    labels: Tensor | None,
    n_classes: int,
    kernel: Kernel | None,
    ridge: float,
    solver: Solver | None,
    init: Tensor | None = None,
    may_warn: Tensor | None = None,
) -> tuple[Tensor, ...]:
    ridge, settings = check_number(ridge, "ridge"), to_numbers(check_solver(solver))
    spec = spec_of(kernel, x.device)
    values, *report = optimum(x, *spec, labels, n_classes, ridge, settings, init, may_warn)
    # Hulls that touch have no direction in which to part, so they get no gradient.
    return torch.where(values > 0, values, 0), *report


def _solve_one(
    x: Tensor,
    labels: Tensor | None,
    kernel: Kernel | None,
    ridge: float,
    solver: Solver | None,
    init: Any,
    may_warn: Tensor | None = None,
) -> tuple[Any, ...]:
    """The fields of a Ball or of Hulls."""
    init = None if init is None else as_per_row(init, "init", x).detach()
    values, weights, gaps, n_iter, converged, history = _solve(
        x, labels, 1 if labels is None else 2, kernel, ridge, solver, init, may_warn
    )
    recorded = history if check_solver(solver).history else None
    return weights.sum(0).to(x.dtype), gaps[0], recorded, n_iter[0], converged[0], values[0]
