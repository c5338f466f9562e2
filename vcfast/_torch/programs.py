"""The enclosing ball, the distance between hulls, and their ratio.

Their values carry gradients to x and to a tensor gamma.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core.inputs import as_labels, as_per_row, as_samples, check_number
from .._core.kernels import Kernel, kernel_or_linear, spec_of
from .._core.operators.optimum import Optimum, optimum
from .._core.solver import Solver, check_solver, pairs_of
from .._core.solver.settings import to_numbers
from .results import Ball, Hulls, PairwiseHulls, RadiusMargin


def enclosing_ball(
    x: Any,
    *,
    kernel: Kernel | None = None,
    ridge: float = 0.0,
    solver: Solver | None = None,
    init: Any = None,
) -> Ball:
    """Finds the least ball around the rows of x in feature space.

    Args:
        x: A matrix with a row for each sample, or the Gram matrix with Precomputed().
        kernel: Linear() by default.
        ridge: It is added to the Gram matrix's diagonal.
        solver: Exact() by default.
        init: A weight for each row to start from, such as those of an earlier result.
    """
    return _solve_one(as_samples(x), None, kernel, ridge, solver, init)


def hull_distance(
    x: Any,
    labels: Any,
    *,
    kernel: Kernel | None = None,
    ridge: float = 0.0,
    solver: Solver | None = None,
    init: Any = None,
) -> Hulls:
    """Finds the distance between two classes' convex hulls in feature space; zero if they overlap.

    Args:
        x: A matrix with a row for each sample, or the Gram matrix with Precomputed().
        labels: A label of any sortable type for each row. There must be two classes.
        kernel: Linear() by default.
        ridge: It is added to the Gram matrix's diagonal.
        solver: Exact() by default.
        init: A weight for each row to start from, such as those of an earlier result.
    """
    x = as_samples(x)
    return _solve_one(x, as_labels(labels, x), kernel, ridge, solver, init)


def pairwise_hull_distances(
    x: Any,
    labels: Any,
    *,
    kernel: Kernel | None = None,
    ridge: float = 0.0,
    solver: Solver | None = None,
) -> PairwiseHulls:
    """Finds `hull_distance` for every pair of classes, in one batch.

    Args:
        x: A matrix with a row for each sample, or the Gram matrix with Precomputed().
        labels: A label of any sortable type for each row. There must be at least two classes.
        kernel: Linear() by default.
        ridge: It is added to the Gram matrix's diagonal.
        solver: Exact() by default.
    """
    x = as_samples(x)
    codes = as_labels(labels, x)
    classes = labels.unique() if isinstance(labels, Tensor) else np.unique(np.asarray(labels))
    k = max(len(classes), 2)
    found = _solve(x, codes, k, kernel, ridge, solver)

    def as_square(by_pair: Tensor) -> Tensor:
        upper = by_pair.new_zeros(k, k).index_put(pairs_of(k, x.device), by_pair)
        return upper + upper.T

    return PairwiseHulls(classes, as_square(found.values), as_square(found.gaps))


def radius_margin(
    x: Any,
    labels: Any,
    *,
    kernel: Kernel | None = None,
    ridge: float = 0.0,
    solver: Solver | None = None,
) -> RadiusMargin:
    """Finds 4R²/D², the squared radius over the squared margin. Smaller is better.

    Args:
        x: A matrix with a row for each sample, or the Gram matrix with Precomputed().
        labels: A label of any sortable type for each row. There must be two classes.
        kernel: Linear() by default.
        ridge: It is added to the Gram matrix's diagonal.
        solver: Exact() by default.
    """
    x = as_samples(x)
    hulls = hull_distance(x, labels, kernel=kernel, ridge=ridge, solver=solver)
    # If the hulls have warned already, one warning is enough.
    ball = _solve_one(x, None, kernel, ridge, solver, None, hulls._converged)
    apart = hulls.distance_sq > 0
    # Dividing by zero in the branch not taken would still put NaN in the gradient.
    divisor = torch.where(apart, hulls.distance_sq, 1)
    ratio = torch.where(apart, 4 * ball.radius_sq / divisor, math.inf)
    dimension = kernel_or_linear(kernel)._feature_dimension(x.shape[1])
    return RadiusMargin(ratio, ball, hulls, ridge, dimension)


def _solve(
    x: Tensor,
    labels: Tensor | None,
    n_classes: int,
    kernel: Kernel | None,
    ridge: float,
    solver: Solver | None,
    init: Tensor | None = None,
    may_warn: Tensor | None = None,
) -> Optimum:
    spec = spec_of(kernel_or_linear(kernel), x.device)
    found = optimum(
        x=x,
        gamma=spec.gamma,
        formula=spec.formula,
        labels=labels,
        n_classes=n_classes,
        ridge=check_number(ridge, "ridge"),
        settings=to_numbers(check_solver(solver)),
        init=init,
        may_warn=may_warn,
    )
    # Hulls that touch have no direction in which to part, so they get no gradient.
    return found._replace(values=torch.where(found.values > 0, found.values, 0))


def _solve_one(
    x: Tensor,
    labels: Tensor | None,
    kernel: Kernel | None,
    ridge: float,
    solver: Solver | None,
    init: Any,
    may_warn: Tensor | None = None,
) -> Any:
    """Returns a Ball if there are no labels, and otherwise Hulls."""
    init = None if init is None else as_per_row(init, "init", x).detach()
    found = _solve(x, labels, 1 if labels is None else 2, kernel, ridge, solver, init, may_warn)
    shared: dict[str, Any] = {
        "weights": found.weights.sum(0).to(x.dtype),
        "gap": found.gaps[0],
        "history": found.history if check_solver(solver).history else None,
        "_n_iter": found.n_iter[0],
        "_converged": found.converged[0],
    }
    if labels is None:
        return Ball(radius_sq=found.values[0], **shared)
    return Hulls(distance_sq=found.values[0], **shared)
