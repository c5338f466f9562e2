"""The optimum of the ball or the hulls as an operator.

Its gradient holds the final weights fixed (Danskin's theorem), so no iteration is unrolled.
"""

from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._inputs import require_classes, require_finite, require_samples
from .._native import KernelSpec, Program, Status
from .._solvers import from_numbers, memory_of
from .._solving.kernel_rows import KernelRows
from .._solving.solve import require_solved, rows_of_pairs, solve, warn_if_stopped
from .._solving.stored import classes_from
from .kernel_gradients import fake_gradients, through_ball, through_form, through_programs
from .library import define, define_differentiable


def _sort_by_class(x: Tensor, labels: Tensor | None, n_classes: int) -> tuple[Tensor, list[int]]:
    if labels is None:
        return torch.arange(len(x), device=x.device), [len(x)]
    codes = require_classes(labels, n_classes)
    return codes.argsort(stable=True), codes.bincount().tolist()


def _starting_tables(init: Tensor, sizes: list[int]) -> Tensor:
    require_finite(init, "init")
    sides = init.double().split(sizes)
    if init.min() < 0 or any(side.sum() == 0 for side in sides):
        raise ValueError("init must be non-negative weights, with a positive sum in each class")
    return torch.block_diag(*(side / side.sum() for side in sides)).flip(0)


def _optimum(
    x: Tensor,
    gamma: Tensor,
    family: str,
    coef0: float,
    degree: int,
    labels: Tensor | None,
    n_classes: int,
    ridge: float,
    settings: list[float],
    init: Tensor | None,
    may_warn: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The ball if there are no labels. Returns the fields of one candidate's Solution, with the
    weights in x's own order of rows."""
    kernel, solver = KernelSpec(gamma, family, coef0, degree), from_numbers(settings)
    x = x.detach().contiguous()
    require_samples(x, kernel)
    order, sizes = _sort_by_class(x, labels, n_classes)
    solution = solve(
        Program.BALL if labels is None else Program.HULLS,
        KernelRows(kernel, x, order),
        sizes,
        x.new_full((len(x),), ridge, dtype=torch.float64),
        solver,
        None if init is None else _starting_tables(init[order], sizes),
    )
    require_solved(solution, x.dtype)
    if may_warn is None or may_warn:
        warn_if_stopped(solution, solver)
    weights = torch.empty_like(solution.weights[0])
    weights[:, order] = solution.weights[0]
    return (
        solution.values[0].to(x.dtype, copy=True),
        weights,
        solution.gaps[0].to(x.dtype, copy=True),
        solution.n_iter[0].clone(),
        solution.status[0] == Status.CONVERGED,
        solution.history.to(x.dtype),
    )


def _fake(x: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    *_, n_classes, _ridge, settings, _init, _warn = arguments
    slots = max(n_classes * (n_classes - 1) // 2, 1)
    recorded = from_numbers(settings).history and slots == 1
    return (
        x.new_empty(slots),
        x.new_empty(n_classes, x.shape[0], dtype=torch.float64),
        x.new_empty(slots),
        x.new_empty(slots, dtype=torch.int64),
        x.new_empty(slots, dtype=torch.bool),
        x.new_empty(torch.library.get_ctx().new_dynamic_size() if recorded else 0),
    )


def _optimum_backward(
    x: Tensor,
    gamma: Tensor,
    family: str,
    coef0: float,
    degree: int,
    labels: Tensor | None,
    weights: Tensor,
    upstream: Tensor,
    memory: int,
) -> tuple[Tensor, Tensor]:
    kernel = KernelSpec(gamma, family, coef0, degree)
    order, sizes = _sort_by_class(x, labels, len(weights))
    weights = weights[:, order]
    by_x, by_gamma = x.new_zeros(x.shape), torch.zeros_like(gamma)

    def place(rows: Tensor) -> tuple[Tensor, ...]:
        return (rows[:, None], rows) if family == "precomputed" else (rows,)

    def features(rows: Tensor) -> Tensor:
        return x[:0] if family == "precomputed" else x[rows]  # its gradient does not depend on K

    if len(sizes) > 2 and len(x) ** 2 * x.itemsize <= memory:
        classes = classes_from(sizes, x.device)
        by_gram = _native.new_matrix(x, len(x), len(x))
        _native.gram_gradient(classes, weights, upstream.double(), by_gram)
        by_x[place(order)], by_gamma = through_programs(kernel, features(order), by_gram)
        return by_x, by_gamma

    pairs = rows_of_pairs(sizes, x.device) or [([0], torch.arange(len(x), device=x.device))]
    for factor, (pair, members) in zip(upstream, pairs, strict=True):
        # A row has no weight against its own class, so the two tables do not overlap.
        u = weights[0] if labels is None else weights[pair[1], members] - weights[pair[0], members]
        support, u = order[members[u != 0]], u[u != 0].to(x.dtype)
        through = through_ball if labels is None else through_form
        part_by_x, part_by_gamma = through(kernel, features(support), u)
        by_x[place(support)] += factor * part_by_x
        by_gamma += factor * part_by_gamma
    return by_x, by_gamma


def _backward(upstream: Tensor, needed: tuple[bool, ...], x: Tensor, *rest: Any) -> Any:
    *kernel, labels, _classes, _ridge, settings, _init, _warn = rest[:-5]
    weights = rest[-5]
    memory = memory_of(from_numbers(settings))
    return _backward_operator(x, *kernel, labels, weights, upstream, memory)


_backward_operator = define(_optimum_backward, fake_gradients)
optimum = define_differentiable(_optimum, _fake, _backward)
