"""VCLoss as one operator: group by label, one Gram matrix, all pairs, and the gradient.

The gradient is found in the same pass, while the matrix is at hand, so that nothing larger than
the embeddings is kept for the backward pass. Within the budget nothing here waits for a device.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import native
from ..inputs import require_gamma
from ..matrix import KernelSpec, kernel_matrix
from ..native import LossObjective
from ..solver import Problem, Program, Solver
from ..solver.gradient import Upstream, gradient
from ..solver.routes import Route
from ..solver.settings import from_numbers
from .grouping import Grouping
from .library import define_differentiable
from .scatter import add_scatter_term

OBJECTIVES = {member.name.lower(): int(member) for member in LossObjective}


class Options(NamedTuple):
    """VCLoss's options. An operator takes them, and then the solver's, as a list of numbers."""

    objective: int
    temperature: float
    ridge: float
    ridge_per_class_row: float
    normalize: bool
    max_classes: int
    """The most classes to use from a batch. It is ignored without a seed."""

    @property
    def with_scatter(self) -> bool:
        """Whether to add the scatter term, which with the class ridge cancels the batch size."""
        return self.ridge_per_class_row > 0


@lru_cache
def _unpacked(*numbers: float) -> tuple[Options, Any]:
    objective, temperature, ridge, per_row, normalize, max_classes, *settings = numbers
    options = Options(
        int(objective), temperature, ridge, per_row, bool(normalize), int(max_classes)
    )
    return options, from_numbers(settings)


class _Loss(NamedTuple):
    value: Tensor
    grad_x: Tensor
    grad_gamma: Tensor


class _LinearLoss(NamedTuple):
    value: Tensor
    grad_x: Tensor


def fits_budget(x: Tensor, solver: Solver) -> bool:
    return x.shape[0] ** 2 * x.element_size() <= solver.memory


def _zeros(x: Tensor, with_gradient: bool) -> _LinearLoss:
    return _LinearLoss(x.new_zeros(()), x.new_zeros(x.shape if with_gradient else 0))


def _linear_loss(
    x: Tensor,
    labels: Tensor,
    seed: Tensor | None,
    ignore_index: int,
    numbers: list[float],
    with_gradient: bool,
) -> _LinearLoss:
    """The usual case, in one native call: the linear kernel, `Exact`, and a matrix that fits."""
    (options, solver), n = _unpacked(*numbers), x.shape[0]
    x = x.contiguous()
    loss, grad_x = x.new_empty(()), torch.empty_like(x) if with_gradient else None
    native.run(
        "LossStep",
        x,
        x=x,
        labels=labels.contiguous(),
        ignore_index=ignore_index,
        seed=seed,
        capacity=n if seed is None else min(options.max_classes, n),
        normalize=options.normalize,
        ridge=options.ridge,
        ridge_per_class_row=options.ridge_per_class_row,
        objective=options.objective,
        temperature=options.temperature,
        with_scatter=options.with_scatter,
        tol=solver.tol,
        max_iter=solver._iteration_cap(n, is_training_step=True, is_stored=True),
        loss=loss,
        grad_x=grad_x,
    )
    return _LinearLoss(loss, x.new_empty(0) if grad_x is None else grad_x)


def _loss(
    x: Tensor,
    gamma: Tensor,
    formula: list[float],
    labels: Tensor,
    seed: Tensor | None,
    ignore_index: int,
    numbers: list[float],
    with_gradient: bool,
) -> _Loss:
    kernel, (options, solver), n = (
        KernelSpec.from_formula(gamma, formula),
        _unpacked(*numbers),
        x.shape[0],
    )
    if n == 0:
        return _Loss(*_zeros(x, with_gradient), torch.zeros_like(gamma))

    capacity = n if seed is None else min(options.max_classes, n)
    ridges = options.ridge, options.ridge_per_class_row
    grouping = Grouping(x, labels, ignore_index, capacity, seed, options.normalize, *ridges)
    if not native.is_gpu(x.device) or not fits_budget(x, solver):
        require_gamma(gamma)
        grouping.trim()
    rows, classes = grouping.rows, grouping.classes
    if kernel.is_precomputed:
        matrix = kernel_matrix(kernel, x, grouping.order[: rows.shape[0]])
    else:
        matrix = kernel_matrix(kernel, rows)

    problem = Problem(matrix, classes, grouping.ridges, solver, is_training_step=True)
    hulls = problem.solve(Program.HULLS)
    ball = problem.solve(Program.BALL) if options.objective == LossObjective.RATIO else None
    loss, grad_scatter = x.new_empty(()), None
    if options.with_scatter and problem.route(Program.HULLS) is Route.STORED:
        grad_scatter = hulls.values.new_empty(())
    native.run(  # replaces each value by the loss's derivative with respect to it
        "LossValue",
        loss,
        objective=options.objective,
        temperature=options.temperature,
        classes=classes,
        lengths=grouping.lengths,
        distances_sq=hulls.values,
        radius_sq=ball and ball.values,
        loss=loss,
        grad_scatter=grad_scatter,
        matrix=None if grad_scatter is None else problem.stack.matrices[0],
    )
    found = None
    if with_gradient:
        of_ball = None if ball is None else Upstream(ball.weights, ball.values)
        found = gradient(problem, Upstream(hulls.weights, hulls.values, grad_scatter), of_ball)
    if options.with_scatter and grad_scatter is None:
        add_scatter_term(matrix, classes.sizes(), options.temperature, loss, found)
    if found is None:
        return _Loss(loss, x.new_empty(0), torch.zeros_like(gamma))
    grad_x = found.x if kernel.is_precomputed else grouping.ungroup_gradient(found.x)
    return _Loss(loss, grad_x, found.gamma)


def _fake_linear(inputs: Any) -> _LinearLoss:
    return _zeros(inputs.x, inputs.with_gradient)


def _fake(inputs: Any) -> _Loss:
    return _Loss(*_fake_linear(inputs), torch.zeros_like(inputs.gamma))


def _backward(upstream: Tensor, needed: set[str], saved: Any) -> dict[str, Tensor]:
    return {name: upstream * getattr(saved, f"grad_{name}") for name in needed}


linear_loss = define_differentiable(
    "linear_loss", _linear_loss, _fake_linear, _backward, waits=False
)
kernel_loss = define_differentiable("loss", _loss, _fake, _backward, waits=False)
large_loss = define_differentiable("large_loss", _loss, _fake, _backward, waits=True)
