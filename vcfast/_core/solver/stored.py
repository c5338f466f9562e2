"""Solves a batch of programs whose Gram matrices are stored."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .. import native
from ..native import Status
from .classes import Classes
from .settings import Exact, Solver
from .solution import Solution

# In one native call the CPU, or each multiprocessor of a GPU, reads about this many matrix entries.
# That takes a few tenths of a second, and then Python can see a Ctrl-C. Counting work and not time
# keeps the bits repeatable.
_ENTRIES_PER_CALL = 400_000_000
# On a GPU even a small step takes microseconds, so a call takes no more than this many.
_MOST_STEPS_PER_CALL = 200_000
# A step of SMO has a fixed cost for each pair, as of reading this many entries.
_SMO_STEP_ENTRIES = 200
# A step of Adam has a fixed cost, as of this many more rows.
_ADAM_STEP_ROWS = 100
# Each call starts with a product of the whole matrix, which this many steps of SMO repay...
_LEAST_SMO_STEPS = 256
# ...and this many of Adam.
_LEAST_ADAM_STEPS = 4


class MatrixStack(NamedTuple):
    """Stored kernel matrices on the same rows, and the one that each candidate uses."""

    matrices: Tensor
    matrix_of: Tensor | None = None


@dataclass
class Batch:
    """`Batch` of csrc/common/program.h."""

    program: int
    matrices: Tensor
    matrix_of: Tensor | None
    classes: Classes
    ridges: Tensor
    weights: Tensor
    values: Tensor
    max_iter: int = 0
    steps: int = 0
    gaps: Tensor | None = None
    offsets: Tensor | None = None
    n_iter: Tensor | None = None
    status: Tensor | None = None
    history: Tensor | None = None
    is_second: Tensor | None = None
    """Marks the second class of an unsorted pair, for `SolveExact` in csrc/operations.h."""


def _stepper(batch: Batch, solver: Solver, init: Tensor | None) -> Callable[[bool], None]:
    """Returns a function that takes `batch.steps` steps, from the batch's weights if it is warm."""
    matrices, tol = batch.matrices, solver.tol
    if isinstance(solver, Exact):
        given = {"batch": batch, "tol": tol, "is_second": batch.is_second}
        return lambda warm: native.run("SolveExact", matrices, warm=warm, **given)
    logits, means, squares = batch.weights.new_zeros(3, *batch.weights.shape)
    if init is not None:
        logits.copy_(init.log())
    state = {"logits": logits, "means": means, "squares": squares}
    return lambda _: native.run("SolveAdam", matrices, batch=batch, lr=solver.lr, tol=tol, **state)


def solve_in_one_call(batch: Batch, solver: Solver) -> None:
    """Fills the values and the weights, without reading anything back from the device."""
    batch.steps = batch.max_iter
    _stepper(batch, solver, None)(False)


def solve_in_several_calls(
    batch: Batch,
    solution: Solution,
    solver: Solver,
    init: Tensor | None,
    is_hopeless: Callable[[Tensor], Tensor] | None,
    batch_size: int | None,
) -> Solution:
    """Solves the running programs into the solution, whose values and weights are the batch's."""
    batch.gaps, batch.offsets, batch.n_iter = solution.gaps, solution.offsets, solution.n_iter
    batch.status = status = solution.status
    candidates, tables, rows = batch.weights.shape
    candidates, entries, device = batch_size or candidates, _ENTRIES_PER_CALL, status.device
    if native.is_gpu(device):
        # Pairs do not count, since one of them may have nearly all of the work.
        entries *= min(native.multiprocessors(device), candidates)
    if isinstance(solver, Exact):
        step_entries = candidates * (
            max(tables - 1, 1) * rows + _SMO_STEP_ENTRIES * status.shape[1]
        )
        most_steps = max(entries // step_entries, _LEAST_SMO_STEPS)
    else:
        most_steps = max(entries // (candidates * (rows + _ADAM_STEP_ROWS) ** 2), _LEAST_ADAM_STEPS)
    most_steps = min(most_steps, _MOST_STEPS_PER_CALL, batch.max_iter)
    batch.steps = min(rows, most_steps) if is_hopeless else most_steps

    take_steps, warm = _stepper(batch, solver, init), init is not None
    if init is not None:
        batch.weights.copy_(init)
    history: list[Tensor] = []
    while True:
        if solver.history and status.numel() == 1:
            batch.history = batch.values.new_empty(batch.steps + 1)
            history.append(batch.history)
        take_steps(warm)
        warm = True
        if is_hopeless:
            status[is_hopeless(batch.values)[:, None] & (status == Status.RUNNING)] = Status.STOPPED
            batch.steps = min(2 * batch.steps, most_steps)
        solution = solution._replace(status=status.cpu())
        if int(solution.status.min()) != Status.RUNNING:
            break

    if not history:
        return solution
    # Each call's record starts where the last one's ended.
    recorded = torch.cat([*(part[:-1] for part in history[:-1]), history[-1]])
    return solution._replace(history=recorded[: int(solution.n_iter) + 1].clone())
