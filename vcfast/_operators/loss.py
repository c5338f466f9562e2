"""VCLoss as one operator: group by label, one Gram matrix, all pairs, and the gradient.

The gradient is found in the same pass, while the matrix is at hand, so that nothing larger than
the embeddings is kept for the backward pass. Nothing here waits for a CUDA device.
"""

from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._inputs import require_gamma
from .._native import Classes, Grouping, KernelSpec, Program
from .._solvers import from_numbers
from .._solving.stored import solve_in_one_call
from .kernel_gradients import through_programs
from .library import define_differentiable


def _trim(grouping: Grouping) -> Grouping:
    """Drops the room that was left for classes and rows that turned out not to be there."""
    order, (starts, size), rows, lengths = grouping
    starts = starts[: int(size) + 1]
    return Grouping(order, Classes(starts, size), rows[: int(starts[-1])], lengths)


def _loss(
    x: Tensor,
    gamma: Tensor,
    family: str,
    coef0: float,
    degree: int,
    labels: Tensor,
    seed: Tensor | None,
    max_classes: int,
    ignore_index: int,
    normalize: bool,
    is_ratio: bool,
    ridge: float,
    settings: list[float],
    with_gradient: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The loss, and its gradients to x and gamma. `max_classes` counts only beside a seed."""
    kernel, solver = KernelSpec(gamma, family, coef0, degree), from_numbers(settings)
    n = x.shape[0]
    if n == 0:
        return (
            x.new_zeros(()),
            x.new_zeros(x.shape if with_gradient else 0),
            torch.zeros_like(gamma),
        )

    precomputed = family == "precomputed"
    capacity = n if seed is None else min(max_classes, n)
    grouping = _native.group_rows(x, labels, ignore_index, capacity, seed, normalize)
    if _native.reads_are_free(x.device):
        require_gamma(kernel)
        grouping = _trim(grouping)
    rows, classes = grouping.rows, grouping.classes
    kept = grouping.order[: rows.shape[0]] if precomputed else None
    matrix = _native.gram(kernel, "relative", rows) if kept is None else _native.submatrix(x, kept)

    ridges = gamma.new_full((1, rows.shape[0]), ridge)
    distances_sq, weights = solve_in_one_call(Program.HULLS, matrix, classes, ridges, solver)
    radius_sq = ball_weights = None
    if is_ratio:
        radius_sq, ball_weights = solve_in_one_call(Program.BALL, matrix, classes, ridges, solver)
    loss = _native.loss_value(grouping, distances_sq, radius_sq)
    if not with_gradient:
        return loss, x.new_empty(0), torch.zeros_like(gamma)

    by_gram = _native.gram_gradient(classes, weights, distances_sq, matrix, ball_weights, radius_sq)
    by_rows, by_gamma = through_programs(kernel, rows, by_gram)
    if kept is None:
        return loss, _native.ungroup_gradient(grouping, by_rows, normalize), by_gamma
    return loss, x.new_zeros(x.shape).index_put_((kept[:, None], kept), by_rows), by_gamma


def _fake(x: Tensor, gamma: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    with_gradient = rest[-1]
    return x.new_empty(()), x.new_empty(x.shape if with_gradient else 0), torch.empty_like(gamma)


def _backward(upstream: Tensor, needed: tuple[bool, ...], *saved: Any) -> tuple[Tensor | None, ...]:
    by_x, by_gamma = saved[-2:]
    return upstream * by_x if needed[0] else None, upstream * by_gamma if needed[1] else None


fused_loss = define_differentiable(_loss, _fake, _backward)
