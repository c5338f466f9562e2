"""The optimum of the ball or the hulls as an operator. Its gradient unrolls no iteration."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..inputs import require_classes, require_finite, require_gamma, require_samples
from ..matrix import Gradients, KernelSpec, kernel_matrix
from ..solver import Classes, Problem, Program, Status
from ..solver.gradient import Upstream, gradient
from ..solver.settings import from_numbers
from ..solver.solution import as_tables
from .library import define, define_differentiable, fake_gradients


class Optimum(NamedTuple):
    """One candidate's `Solution`, with the weights in x's own order of rows."""

    values: Tensor
    weights: Tensor
    gaps: Tensor
    n_iter: Tensor
    converged: Tensor
    history: Tensor


def _sorted_problem(
    kernel: KernelSpec,
    x: Tensor,
    labels: Tensor | None,
    n_classes: int,
    ridge: float,
    settings: list[float],
) -> tuple[Problem, Tensor]:
    """Returns the problem on rows sorted by class, and where in x each came from."""
    if labels is None:
        order, sizes = torch.arange(len(x), device=x.device), [len(x)]
    else:
        codes = require_classes(labels, n_classes)
        order, sizes = codes.argsort(stable=True), codes.bincount().tolist()
    classes = Classes.of_sizes(sizes, x.device)
    ridges = kernel.gamma.new_full((1, len(x)), ridge)
    matrix = kernel_matrix(kernel, x, None if (order.diff() > 0).all() else order)  # spares a copy
    return Problem(matrix, classes, ridges, from_numbers(settings)), order


def _starting_tables(init: Tensor, sizes: list[int]) -> Tensor:
    require_finite(init, "init")
    sides = init.double().split(sizes)
    if init.min() < 0 or any(side.sum() == 0 for side in sides):
        raise ValueError("init must be non-negative weights, with a positive sum in each class")
    return as_tables(side / side.sum() for side in sides)


def _optimum(
    x: Tensor,
    gamma: Tensor,
    formula: list[float],
    labels: Tensor | None,
    n_classes: int,
    ridge: float,
    settings: list[float],
    init: Tensor | None,
    may_warn: Tensor | None,
) -> Optimum:
    """Solves the hulls, or the ball if there are no labels."""
    kernel, x = KernelSpec.from_formula(gamma.detach(), formula), x.detach().contiguous()
    require_gamma(gamma)
    require_samples(x, kernel.is_precomputed)
    problem, order = _sorted_problem(kernel, x, labels, n_classes, ridge, settings)
    tables = None if init is None else _starting_tables(init[order], problem.classes.sizes())
    solution = problem.solve(Program.BALL if labels is None else Program.HULLS, tables)
    solution.require_solved(x.dtype)
    if may_warn is None or may_warn:
        solution.warn_if_stopped(problem.solver)
    return Optimum(
        solution.values[0].to(x.dtype, copy=True),
        torch.empty_like(solution.weights[0]).index_copy_(1, order, solution.weights[0]),
        solution.gaps[0].to(x.dtype, copy=True),
        solution.n_iter[0].clone(),
        (solution.status[0] == Status.CONVERGED).to(x.device),
        solution.history.to(x.dtype),
    )


def _fake(inputs: Any) -> Optimum:
    x, n_classes = inputs.x, inputs.n_classes
    programs = max(n_classes * (n_classes - 1) // 2, 1)
    recorded = from_numbers(inputs.settings).history and programs == 1
    return Optimum(
        x.new_empty(programs),
        x.new_empty(n_classes, x.shape[0], dtype=torch.float64),
        x.new_empty(programs),
        x.new_empty(programs, dtype=torch.int64),
        x.new_empty(programs, dtype=torch.bool),
        x.new_empty(torch.library.get_ctx().new_dynamic_size() if recorded else 0),
    )


def _optimum_backward(
    x: Tensor,
    gamma: Tensor,
    formula: list[float],
    labels: Tensor | None,
    settings: list[float],
    weights: Tensor,
    upstream: Tensor,
) -> Gradients:
    kernel = KernelSpec.from_formula(gamma, formula)
    problem, order = _sorted_problem(kernel, x, labels, len(weights), 0.0, settings)
    solved = Upstream(weights[None, :, order], upstream.double()[None])
    return gradient(problem, *((None, solved) if labels is None else (solved, None)))


def _backward(upstream: Tensor, needed: set[str], saved: Any) -> dict[str, Tensor]:
    return _backward_operator(**vars(saved), upstream=upstream)._asdict()


_backward_operator = define("optimum_backward", _optimum_backward, fake_gradients, waits=True)
optimum = define_differentiable("optimum", _optimum, _fake, _backward, waits=True)
