"""Solves the ball, or the hulls of every pair of classes, within the solver's memory budget."""

import warnings
from itertools import accumulate

import torch
from torch import Tensor

from .._native import Program, Status
from .._solvers import Exact, SoftmaxAdam, Solver, iteration_cap, memory_of
from .kernel_rows import KernelRows
from .stored import Solution, classes_from, pairs_of, solve_stored
from .unstored import UnstoredProgram
from .unstored_adam import solve_by_products
from .working_set import solve_by_working_sets

_ONE_BLOCK_ROWS = 4096
_FLOAT32_FIRST_ROWS = 2048  # from here on a float64 matrix outgrows a processor's cache
_FLOAT32_STEPS_PER_ROW = 20  # a problem that needs more is likely to need the digits too


def solve(
    program: int,
    rows: KernelRows,
    sizes: list[int],
    ridges: Tensor,
    solver: Solver,
    init: Tensor | None = None,
) -> Solution:
    """`rows` are sorted into classes of `sizes`; `init` is the weights of one ball or pair."""
    # A GPU gives one stored problem to one multiprocessor, but a product to all of them.
    spread = isinstance(solver, SoftmaxAdam) and ridges.is_cuda and max(sizes) > _ONE_BLOCK_ROWS
    if rows.bytes_to_store() <= memory_of(solver) and not spread:
        if isinstance(solver, Exact) and _gains_from_float32(rows, sizes, solver):
            return _solve_in_float32_first(program, rows, sizes, ridges, solver, init)
        classes = classes_from(sizes, ridges.device)
        return solve_stored(program, rows.matrix(), classes, ridges[None], solver, init=init)
    if program == Program.HULLS and len(sizes) > 2:
        return _solve_pair_by_pair(rows, sizes, ridges, solver)
    unstored = UnstoredProgram(rows, [len(rows)] if program == Program.BALL else sizes, ridges)
    init = None if init is None else init.sum(0)
    if isinstance(solver, Exact):
        return solve_by_working_sets(unstored, solver, init)
    return solve_by_products(unstored, solver, init)


def _gains_from_float32(rows: KernelRows, sizes: list[int], solver: Exact) -> bool:
    """Steps on one large matrix wait for memory, and a float32 copy halves that."""
    is_large = rows.x.dtype == torch.float64 and len(rows) >= _FLOAT32_FIRST_ROWS
    return (
        is_large and len(sizes) <= 2 and 4 * len(rows) ** 2 <= solver.memory and not solver.history
    )


def _solve_in_float32_first(
    program: int,
    rows: KernelRows,
    sizes: list[int],
    ridges: Tensor,
    solver: Exact,
    init: Tensor | None,
) -> Solution:
    """The weights are judged in float64, and are a warm start if they fall short."""
    classes, cap = classes_from(sizes, ridges.device), iteration_cap(solver, len(rows))
    brief = Exact(solver.tol, min(cap, _FLOAT32_STEPS_PER_ROW * len(rows)))
    rough = solve_stored(program, rows.matrix_in_float32(), classes, ridges[None], brief, init=init)
    if int(rough.status) <= Status.STOPPED:
        init = rough.weights[0]
        judged = UnstoredProgram(rows, sizes, ridges).judge(init.sum(0), solver.tol)
        if int(judged.status) == Status.CONVERGED:
            return judged._replace(n_iter=rough.n_iter)
    rest = Exact(solver.tol, cap - int(rough.n_iter))
    solution = solve_stored(program, rows.matrix(), classes, ridges[None], rest, init=init)
    return solution._replace(n_iter=solution.n_iter + rough.n_iter)


def rows_of_pairs(sizes: list[int], device: torch.device) -> list[tuple[list[int], Tensor]]:
    """For each slot, its two classes and their rows."""
    ends = accumulate(sizes)
    members = [
        torch.arange(end - n, end, device=device) for n, end in zip(sizes, ends, strict=True)
    ]
    pairs = torch.stack(pairs_of(len(sizes)), 1).tolist()
    return [([a, b], torch.cat([members[a], members[b]])) for a, b in pairs]


def _solve_pair_by_pair(
    rows: KernelRows, sizes: list[int], ridges: Tensor, solver: Solver
) -> Solution:
    weights = ridges.new_zeros(len(sizes), len(rows))
    reports = []
    for pair, members in rows_of_pairs(sizes, ridges.device):
        place = members.new_tensor(pair)[:, None], members
        pair_sizes = [sizes[c] for c in pair]
        part = solve(Program.HULLS, rows[members], pair_sizes, ridges[members], solver)
        weights[place] += part.weights[0]
        reports.append((part.values, part.gaps, part.n_iter, part.status))
    values, gaps, n_iter, status = (torch.cat(field, 1) for field in zip(*reports, strict=True))
    return Solution(values, weights[None], gaps, n_iter, status, ridges.new_empty(0))


def require_definite(solution: Solution) -> None:
    if int(solution.status.max()) == Status.INDEFINITE:
        raise ValueError(
            "the Gram matrix must be positive semi-definite, but the solver found a negative "
            "squared distance in it"
        )


def require_solved(solution: Solution, dtype: torch.dtype) -> None:
    require_definite(solution)
    if int(solution.status.max()) == Status.NOT_FINITE:
        raise ValueError(f"the kernel's values on the data overflow {dtype}; scale the data down")


def warn_if_stopped(solution: Solution, solver: Solver) -> None:
    """SoftmaxAdam is meant to stop after its steps, so only Exact warns."""
    stopped = solution.status == Status.STOPPED
    if not (isinstance(solver, Exact) and stopped.any()):
        return
    from sklearn.exceptions import ConvergenceWarning  # VCLoss must not load scikit-learn

    worst = solution.gaps.masked_fill(~stopped, -1).argmax()
    n_iter, value, gap = (
        field.flatten()[worst].item() for field in (solution.n_iter, solution.values, solution.gaps)
    )
    warnings.warn(
        f"the solver did not converge in {n_iter} steps: the optimum is within {gap:.3g} of "
        f"{value:.6g}. Put the features on comparable scales, ease the problem with a larger ridge "
        "(a smaller C), or raise max_iter.",
        ConvergenceWarning,
        stacklevel=2,
    )
