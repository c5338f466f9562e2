"""The enclosing ball, the distance between hulls, and their ratio.

Leading dimensions are a batch of problems, and broadcast. Values and weights carry gradients to x,
to `sample_weight` and to a tensor gamma.
"""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_compiling

from .._core.inputs import as_labels, as_per_row, as_samples, broadcast, check_number, filled
from .._core.kernels import Kernel, kernel_or_linear, spec_of
from .._core.operators.library import in_forward_mode, is_transformed
from .._core.operators.optimum import Given, Optimum, optimum, weights_of
from .._core.operators.ratio import ratio
from .._core.operators.weights import GAP
from .._core.solver import Solver, check_solver
from .._core.solver.classes import pair_index
from .._core.solver.settings import records_history, to_numbers
from .results import Ball, Hulls, PairwiseHulls, RadiusMargin


def enclosing_ball(
    x: Any,
    *,
    kernel: Kernel | None = None,
    ridge: float = 0.0,
    solver: Solver | None = None,
    init: Any = None,
    sample_weight: Any = None,
) -> Ball:
    """Finds the least ball around the rows of x in feature space.

    Args:
        x: [..., rows, columns], or Gram matrices with Precomputed().
        kernel: Linear() by default.
        ridge: It is added to the Gram matrix's diagonal.
        solver: Exact() by default.
        init: [..., rows], weights to start from, such as those of an earlier result.
        sample_weight: [..., rows]. It divides a row's ridge, and 0 leaves the row out.
    """
    given, found = _solve(as_samples(x), None, 1, True, kernel, ridge, solver, init, sample_weight)
    return Ball(radius_sq=found.values.select(-1, 0), **_fields(given, found, is_ball=True))


def hull_distance(
    x: Any,
    labels: Any,
    *,
    kernel: Kernel | None = None,
    ridge: float = 0.0,
    solver: Solver | None = None,
    init: Any = None,
    sample_weight: Any = None,
) -> Hulls:
    """Finds the distance between two classes' convex hulls in feature space; zero if they overlap.

    Args:
        x: [..., rows, columns], or Gram matrices with Precomputed().
        labels: [..., rows], of any sortable type. Each problem must have two classes.
        kernel: Linear() by default.
        ridge: It is added to the Gram matrix's diagonal.
        solver: Exact() by default.
        init: [..., rows], weights to start from, such as those of an earlier result.
        sample_weight: [..., rows]. It divides a row's ridge, and 0 leaves the row out.
    """
    x = as_samples(x)
    given, found = _solve(
        x, as_labels(labels, x), 2, False, kernel, ridge, solver, init, sample_weight
    )
    return Hulls(distance_sq=found.values.select(-1, 0), **_fields(given, found, is_ball=False))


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
        x: [..., rows, columns], or Gram matrices with Precomputed().
        labels: [..., rows], of any sortable type. Each problem must have as many classes as the
            others, and at least two.
        kernel: Linear() by default.
        ridge: It is added to the Gram matrix's diagonal.
        solver: Exact() by default.
    """
    x = as_samples(x)
    numbers = as_labels(labels, x)
    k = max(_count_classes(numbers.flatten()[: x.shape[-2]]), 2)
    _, found = _solve(x, numbers, k, False, kernel, ridge, solver)
    batch, every = found.values.shape[:-1], torch.arange(k, device=x.device)
    classes = numbers.new_zeros(*batch, k).scatter(-1, found.codes, numbers.expand_as(found.codes))
    if not isinstance(labels, Tensor):
        classes = np.unique(np.asarray(labels))[classes.cpu().numpy()]
    is_pair = every[:, None] != every
    pairs = pair_index(every[:, None], every) * is_pair
    by_pair = found.values, found.report[..., GAP].to(x.dtype)
    return PairwiseHulls(classes, *(own[..., pairs].where(is_pair, 0) for own in by_pair))


def radius_margin(
    x: Any,
    labels: Any,
    *,
    kernel: Kernel | None = None,
    ridge: float = 0.0,
    solver: Solver | None = None,
    sample_weight: Any = None,
) -> RadiusMargin:
    """Finds 4R²/D², the squared radius over the squared margin. Smaller is better.

    Args:
        x: [..., rows, columns], or Gram matrices with Precomputed().
        labels: [..., rows], of any sortable type. Each problem must have two classes.
        kernel: Linear() by default.
        ridge: It is added to the Gram matrix's diagonal. Without one, hulls that overlap have an
            infinite ratio and no gradient.
        solver: Exact() by default.
        sample_weight: [..., rows]. It divides a row's ridge, and 0 leaves the row out.
    """
    x = as_samples(x)
    given, found = _solve(
        x, as_labels(labels, x), 2, True, kernel, ridge, solver, None, sample_weight
    )
    return RadiusMargin(
        ratio(found.values).value,
        Ball(radius_sq=found.values.select(-1, 1), **_fields(given, found, is_ball=True)),
        Hulls(distance_sq=found.values.select(-1, 0), **_fields(given, found, is_ball=False)),
        given.ridges,
        bool(ridge > 0),
        float(min(kernel_or_linear(kernel)._feature_dimension(x.shape[-1]), 2**53)),
    )


def _count_classes(labels: Tensor) -> int:
    try:
        return len(labels.unique())
    except RuntimeError as error:
        if not is_transformed():
            raise
        raise RuntimeError(
            "vmap cannot map over the labels of pairwise_hull_distances, since they decide the "
            "result's shape; pass x and the labels with leading dimensions instead"
        ) from error


def _solve(
    x: Tensor,
    labels: Tensor | None,
    n_classes: int,
    with_ball: bool,
    kernel: Kernel | None,
    ridge: float,
    solver: Solver | None,
    init: Any = None,
    sample_weight: Any = None,
) -> tuple[Given, Optimum]:
    init = None if init is None else as_per_row(init, "init", x).detach()
    if sample_weight is not None:
        sample_weight = as_per_row(sample_weight, "sample_weight", x)
    x, labels, init, sample_weight = broadcast(
        x, labels=labels, init=init, sample_weight=sample_weight
    )
    spec = spec_of(kernel_or_linear(kernel), x.device, x.shape[:-2])
    ridges = filled(x.shape[:-1], check_number(ridge, "ridge"), x.device)
    ridges = ridges if sample_weight is None else _divided(ridges, sample_weight.double())
    settings = to_numbers(check_solver(solver))
    given = Given(x, spec.gamma, ridges, labels, init, spec.formula, settings, n_classes, with_ball)
    return given, optimum(*given)


def _divided(ridges: Tensor, weights: Tensor) -> Tensor:
    """A weight that is not allowed gives NaN, which the operator refuses."""
    is_zero, is_allowed = weights == 0, (weights >= 0) & weights.isfinite()
    quotients = ridges / weights.masked_fill(is_zero, 1)
    return quotients.masked_fill(is_zero, math.inf).where(is_allowed, math.nan)


def _fields(given: Given, found: Optimum, is_ball: bool) -> dict[str, Any]:
    """Returns the fields that a Ball and Hulls share."""
    weights: Any
    if is_compiling() or in_forward_mode():
        # Here their derivative would be computed, or refused, though nobody may ask for them.
        copies = given._replace(x=given.x.clone(), gamma=given.gamma.clone())  # they may change
        weights = partial(_deferred_weights, copies, found, is_ball, torch.is_grad_enabled())
    else:
        weights = weights_of(given, found, is_ball, found.values.requires_grad or is_transformed())
    history = found.ball_history if is_ball else found.hulls_history
    return {
        "history": history if records_history(given.settings) else None,
        "_weights": weights,
        "_codes": None if is_ball else found.codes,
        "_report": found.report.select(-2, -1 if is_ball else 0),
        "_dtype": given.x.dtype,
    }


def _deferred_weights(given: Given, found: Optimum, is_ball: bool, was_recorded: bool) -> Tensor:
    with torch.set_grad_enabled(was_recorded and torch.is_grad_enabled()):
        return weights_of(given, found, is_ball)
