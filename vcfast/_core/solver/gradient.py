"""Gradients of a problem's optima. The weights are held fixed (Danskin's theorem)."""

from typing import NamedTuple

import torch
from torch import Tensor

from .. import native
from ..matrix import Gradients, KernelMatrix
from ..native import Program
from .class_groups import groups_of
from .problem import Problem
from .routes import Route


class Upstream(NamedTuple):
    """A program's weights and the derivatives with respect to its values, as in `Solution`."""

    weights: Tensor
    grad_values: Tensor
    grad_scatter: Tensor | None = None
    """As in `GramGradient`, for the hulls of a training step on a stored matrix."""


def gradient(problem: Problem, hulls: Upstream | None, ball: Upstream | None) -> Gradients:
    """Returns the gradients to all of x and to gamma. It may overwrite the stored matrix."""
    matrix = problem.single_matrix
    if hulls and problem.is_training_step and problem.route(Program.HULLS) is Route.STORED:
        whole = _through_block(problem, hulls, ball)
        if matrix.index is None:
            return whole
        total = _zeros(matrix)
        matrix.add_gradient(total, whole)
        return total

    total = _zeros(matrix)
    if ball:
        support, weights = _support(matrix, ball.weights[0, 0])
        factor = ball.grad_values[0, 0]
        support.add_gradient(total, support.diagonal_gradient(weights), factor)
        support.add_gradient(total, support.form_gradient(weights), -factor)
    if not hulls:
        return total
    for part, is_wanted, pairs, weights_at, _ in groups_of(problem):
        weights, grad_values = hulls.weights[0][weights_at], hulls.grad_values[:, pairs] * is_wanted
        if len(pairs) > 1:
            upstream = Upstream(weights[None], grad_values)
            part.single_matrix.add_gradient(total, _through_block(part, upstream, None))
        else:
            first = part.classes.sizes()[0]
            u = torch.cat([weights[1, :first], -weights[0, first:]])
            support, u = _support(part.single_matrix, u)
            support.add_gradient(total, support.form_gradient(u), grad_values[0, 0])
    return total


def _zeros(matrix: KernelMatrix) -> Gradients:
    return Gradients(torch.zeros_like(matrix.x), torch.zeros_like(matrix.kernel.gamma))


def _support(matrix: KernelMatrix, weights: Tensor) -> tuple[KernelMatrix, Tensor]:
    rows = weights.nonzero()[:, 0]
    return matrix[rows], weights[rows].to(matrix.dtype)


def _through_block(problem: Problem, hulls: Upstream, ball: Upstream | None) -> Gradients:
    matrix = problem.single_matrix
    if (out := problem.release_block()) is None:  # fresh memory is slower
        out = native.new_matrix(matrix, len(matrix), len(matrix))
    native.run(
        "GramGradient",
        out,
        classes=problem.classes,
        weights=hulls.weights,
        grad_distance_sq=hulls.grad_values,
        ball_weights=ball and ball.weights,
        grad_radius_sq=ball and ball.grad_values,
        grad_scatter=hulls.grad_scatter,
        out=out,
    )
    return matrix.gradient(out)
