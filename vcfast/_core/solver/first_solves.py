"""Cheaper solves of one ball or pair, which either finish it or hand their weights on."""

from dataclasses import replace
from typing import TYPE_CHECKING

from torch import Tensor

from ..matrix import KernelMatrix, is_gpu
from ..native import Program, Status
from .routes import Route, gains_by_float32
from .settings import Exact
from .solution import Solution

if TYPE_CHECKING:
    from .problem import Problem

# A first solve in float32 goes to this share of the tolerance, which allows for its rounding.
_FLOAT32_TOL = 0.9
# It stops after this many steps a row, since a harder problem is likely to need the digits too.
_FLOAT32_STEPS_PER_ROW = 20
# A step on unsorted classes takes 1.4 times as long, which a sorted copy repays only on a hard
# problem. A problem is easy if, after this many steps a row, its duality gap is below its value.
_PROBING_STEPS_PER_ROW = 0.5


def starts_in_float32(problem: "Problem", program: int) -> bool:
    is_able = _may_take_two_solves(problem, program)
    return is_able and gains_by_float32(problem.single_matrix, problem.budget)


def solve_in_float32_first(problem: "Problem", program: int, init: Tensor | None) -> Solution:
    matrix, tol = problem.single_matrix, _FLOAT32_TOL * problem.solver.tol
    brief = replace(_capped(problem, _FLOAT32_STEPS_PER_ROW), tol=tol)
    rough = replace(problem, matrix=matrix.in_float32(), solver=brief).solve(program, init)
    status, rest = int(rough.status), _after(problem, rough)
    if status == Status.CONVERGED:  # the few steps that are left need only a few rows
        solution = rest.solve_cached(program, rough.weights, may_fill_cache=False)
    else:  # if float32 overflowed, its weights are no start
        solution = rest.solve_by_route(program, rough.weights if status == Status.STOPPED else init)
    return solution._replace(n_iter=solution.n_iter + rough.n_iter)


def starts_unsorted(problem: "Problem", program: int) -> bool:
    # A GPU copies a matrix in less time than it takes a few steps.
    if not _may_take_two_solves(problem, program) or is_gpu(problem.ridges.device):
        return False
    is_reordered = problem.single_matrix.is_reordered()
    return is_reordered and _in_given_order(problem).route(program) is Route.STORED


def solve_unsorted_first(problem: "Problem", program: int, init: Tensor | None) -> Solution:
    """Solves a given matrix where it lies, and makes a sorted copy only for hard hulls."""
    if program == Program.BALL:
        return _solve_unsorted(problem, program, init)
    probe = replace(problem, solver=_capped(problem, _PROBING_STEPS_PER_ROW))
    first = _solve_unsorted(probe, program, init)
    rest = _after(problem, first)
    assert isinstance(rest.solver, Exact)
    if int(first.status) != Status.STOPPED or rest.solver.max_iter == 0:
        return first
    if first.gaps < first.values:
        solution = _solve_unsorted(rest, program, first.weights)
    else:
        solution = rest.solve_by_route(program, first.weights)
    return solution._replace(n_iter=solution.n_iter + first.n_iter)


def _solve_unsorted(problem: "Problem", program: int, init: Tensor | None) -> Solution:
    order = problem.single_matrix.index
    assert order is not None
    places = order.argsort()
    as_given = replace(
        _in_given_order(problem),
        ridges=problem.ridges[:, places],
        is_second=None if program == Program.BALL else places >= problem.classes.starts[1],
    )
    solution = as_given.solve_by_route(program, None if init is None else init[..., places])
    return solution._replace(weights=solution.weights[..., order])


def _in_given_order(problem: "Problem") -> "Problem":
    return replace(problem, matrix=replace(problem.single_matrix, index=None))


def _may_take_two_solves(problem: "Problem", program: int) -> bool:
    is_one_program = program == Program.BALL or problem.classes.capacity == 2
    is_able = isinstance(problem.solver, Exact) and isinstance(problem.matrix, KernelMatrix)
    return is_one_program and is_able and not (problem.solver.history or problem.is_training_step)


def _capped(problem: "Problem", steps_per_row: float) -> Exact:
    solver, rows = problem.solver, problem.ridges.shape[1]
    assert isinstance(solver, Exact)
    cap = solver._iteration_cap(rows, is_training_step=False, is_stored=True)
    return replace(solver, max_iter=min(cap, int(steps_per_row * rows)))


def _after(problem: "Problem", first: Solution) -> "Problem":
    """Returns the problem with the steps that a first solve has left."""
    solver = problem.solver
    assert isinstance(solver, Exact)
    left = None if solver.max_iter is None else solver.max_iter - int(first.n_iter)
    return replace(problem, solver=replace(solver, max_iter=left))
