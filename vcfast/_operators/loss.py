"""VCLoss as one operator: group by label, one Gram matrix, all pairs, and the gradient.

The gradient is found in the same pass, while the matrix is at hand, so that nothing larger than
the embeddings is kept for the backward pass. Within the budget nothing here waits for a device.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._inputs import require_gamma
from .._matrix import KernelSpec, kernel_matrix
from .._solver import Problem, Program
from .._solver.gradient import Upstream, gradient
from .._solver.settings import from_numbers
from .grouping import Grouping
from .library import define_differentiable


class _Loss(NamedTuple):
    value: Tensor
    grad_x: Tensor
    grad_gamma: Tensor


def _zeros(x: Tensor, gamma: Tensor, with_gradient: bool) -> _Loss:
    grad_x = x.new_zeros(x.shape if with_gradient else 0)
    return _Loss(x.new_zeros(()), grad_x, torch.zeros_like(gamma))


def _loss(
    x: Tensor,
    gamma: Tensor,
    formula: list[float],
    labels: Tensor,
    seed: Tensor | None,
    max_classes: int,
    ignore_index: int,
    normalize: bool,
    is_ratio: bool,
    ridge: float,
    settings: list[float],
    with_gradient: bool,
) -> _Loss:
    """`max_classes` counts only beside a seed."""
    kernel, solver, n = KernelSpec.from_formula(gamma, formula), from_numbers(settings), x.shape[0]
    if n == 0:
        return _zeros(x, gamma, with_gradient)

    capacity = n if seed is None else min(max_classes, n)
    grouping = Grouping(x, labels, ignore_index, capacity, seed, normalize)
    if _native.reads_are_free(x.device) or n * n * x.itemsize > solver._budget:
        require_gamma(gamma)
        grouping.trim()
    rows, classes = grouping.rows, grouping.classes
    if kernel.is_precomputed:
        matrix = kernel_matrix(kernel, x, grouping.order[: rows.shape[0]])
    else:
        matrix = kernel_matrix(kernel, rows)

    ridges = gamma.new_full((1, rows.shape[0]), ridge)
    problem = Problem(matrix, classes, ridges, solver, is_training_step=True)
    hulls = problem.solve(Program.HULLS)
    ball = problem.solve(Program.BALL) if is_ratio else None
    loss = x.new_empty(())
    _native.run(  # replaces each value by the loss's derivative with respect to it
        "LossValue",
        loss,
        classes=classes,
        lengths=grouping.lengths,
        distances_sq=hulls.values,
        radius_sq=ball and ball.values,
        loss=loss,
    )
    if not with_gradient:
        return _Loss(loss, x.new_empty(0), torch.zeros_like(gamma))

    of_ball = None if ball is None else Upstream(ball.weights, ball.values)
    found = gradient(problem, Upstream(hulls.weights, hulls.values), of_ball)
    grad_x = found.x if kernel.is_precomputed else grouping.ungroup_gradient(found.x)
    return _Loss(loss, grad_x, found.gamma)


def _fake(inputs: Any) -> _Loss:
    return _zeros(inputs.x, inputs.gamma, inputs.with_gradient)


def _backward(upstream: Tensor, needed: set[str], saved: Any) -> dict[str, Tensor]:
    found = {"x": saved.grad_x, "gamma": saved.grad_gamma}
    return {name: upstream * found[name] for name in needed}


fused_loss = define_differentiable(_loss, _fake, _backward)
