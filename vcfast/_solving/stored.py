"""Solves a batch of programs on stored Gram matrices, whose rows are sorted by class."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._native import Batch, Classes, Program, Status
from .._solvers import Exact, Solver, iteration_cap

# One native call reads about this many matrix entries, in a few tenths of a second, and then
# returns so that Python can see a Ctrl-C. Counting work and not time keeps the bits repeatable.
_ENTRIES_PER_CALL = 400_000_000
_MOST_STEPS_PER_CALL = 200_000  # for a GPU, where even a small step takes microseconds


class Solution(NamedTuple):
    """All in float64, with a leading axis of candidates.

    The hulls have a slot for each pair of classes, in the order (0, 1), (0, 2), (1, 2), (0, 3)...,
    and `weights[., c, i]` is row i's weight against class c. The ball has one slot and one table.
    """

    values: Tensor
    weights: Tensor
    gaps: Tensor
    n_iter: Tensor
    status: Tensor
    history: Tensor


def classes_from(sizes: list[int], device: torch.device) -> Classes:
    starts = torch.tensor([0, *sizes], device=device).cumsum(0)
    return Classes(starts, torch.tensor(len(sizes), device=device))


def pairs_of(n_classes: int, device: torch.device | None = None) -> tuple[Tensor, Tensor]:
    """The first and the second class of each slot."""
    second, first = torch.tril_indices(n_classes, n_classes, -1, device=device)
    return first, second


def _new_batch(program: int, matrices: Tensor, classes: Classes, ridges: Tensor) -> Batch:
    candidates, rows = ridges.shape
    k = classes.capacity
    tables, slots = (1, 1) if program == Program.BALL else (k, k * (k - 1) // 2)
    weights = ridges.new_empty(candidates, tables, rows)
    values = ridges.new_empty(candidates, slots)
    return Batch(program, matrices.contiguous(), ridges.contiguous(), classes, weights, values)


def solve_in_one_call(
    program: int, matrix: Tensor, classes: Classes, ridges: Tensor, solver: Solver
) -> tuple[Tensor, Tensor]:
    """Values and weights, without reading anything back from the device."""
    batch = _new_batch(program, matrix, classes, ridges)
    rows = ridges.shape[1]
    batch.max_iter = batch.steps = iteration_cap(solver, max(rows, 1))
    if isinstance(solver, Exact):
        if solver.max_iter is None:
            # A training step must not stall on one hard pair; its last weights serve as well.
            batch.max_iter = batch.steps = 2000 + 20 * rows
        _native.solve_exact(batch, solver.tol, warm=False)
    else:
        _native.solve_adam(batch, solver.lr, solver.tol, ridges.new_zeros(3, *batch.weights.shape))
    return batch.values, batch.weights


def solve_stored(
    program: int,
    matrices: Tensor,
    classes: Classes,
    ridges: Tensor,
    solver: Solver,
    *,
    matrix_of: Tensor | None = None,
    init: Tensor | None = None,
    piece_gap: float = 0.0,
    linear: Tensor | None = None,
    is_hopeless: Callable[[Tensor], Tensor] | None = None,
) -> Solution:
    """`ridges` is [candidates, rows], and `init` is laid out as the solution's weights.

    `is_hopeless(values)` is asked at growing intervals which candidates to stop early.
    """
    batch = _new_batch(program, matrices, classes, ridges)
    batch.matrix_of = matrix_of
    batch.gaps = gaps = torch.empty_like(batch.values)
    batch.n_iter = n_iter = torch.zeros_like(batch.values, dtype=torch.int64)
    batch.status = status = torch.zeros_like(batch.values, dtype=torch.int32)
    candidates, tables, rows = batch.weights.shape
    batch.max_iter = iteration_cap(solver, rows)
    if init is None:
        batch.weights.zero_()
    else:
        batch.weights.copy_(init)

    take_steps: Callable[[bool], None]
    if isinstance(solver, Exact):
        step_entries = candidates * max(tables - 1, 1) * rows + 200 * status.numel()
        batch.steps = max(_ENTRIES_PER_CALL // step_entries, 256)

        def take_steps(warm: bool) -> None:
            _native.solve_exact(batch, solver.tol, warm, piece_gap, linear)
    else:
        batch.steps = max(_ENTRIES_PER_CALL // (candidates * (rows + 100) ** 2), 4)
        state = ridges.new_zeros(3, candidates, tables, rows)
        if init is not None:
            state[0] = init.log()

        def take_steps(warm: bool) -> None:
            _native.solve_adam(batch, solver.lr, solver.tol, state)

    most_steps = min(batch.steps, _MOST_STEPS_PER_CALL, batch.max_iter)
    batch.steps = min(rows, most_steps) if is_hopeless else most_steps
    history: list[Tensor] = []
    warm = init is not None
    while True:
        if solver.history and status.numel() == 1:
            batch.history = ridges.new_empty(batch.steps + 1)
            history.append(batch.history)
        take_steps(warm)
        warm = True
        if is_hopeless:
            status[is_hopeless(batch.values)[:, None] & (status == Status.RUNNING)] = Status.STOPPED
            batch.steps = min(2 * batch.steps, most_steps)
        if int(status.min()) != Status.RUNNING:
            break

    recorded = ridges.new_empty(0)
    if history:  # each call's record starts where the last one's ended
        recorded = torch.cat([*(part[:-1] for part in history[:-1]), history[-1]])
        recorded = recorded[: int(n_iter) + 1].clone()
    return Solution(batch.values, batch.weights, gaps, n_iter, status, recorded)
