"""Chooses how to solve a program, from its sizes and the budget."""

from enum import Enum, auto

import torch

from .. import native
from ..matrix import KernelMatrix
from .settings import Exact, Solver

# SMO on a stored matrix takes the fewest steps, but on one core or one multiprocessor, and a step
# reads two whole rows. At this size working sets are half as fast on easy problems, and three times
# as fast on hard ones. Above it they gain, and use the whole machine.
_WORKING_SET_ROWS = 8192
# From this many multiply-adds an entry, the working sets' blocks cost more than the whole matrix,
# which symmetry halves.
_DEAR_ENTRY_WORK = 128
# Each group of classes computes the entries within its classes again. If those are cheap, or few
# since the classes are many, that costs less than getting more fresh memory than this.
_GROUP_BYTES, _MANY_CLASSES = 2**27, 32
# From here on a float64 problem waits for memory or arithmetic, and a float32 copy halves both. Its
# weights are then the start in float64, where there is seldom a step left to take.
_FLOAT32_FIRST_ROWS = 2048
# Adam's step is one product. A CPU shares a stored one among its cores, but a GPU does not.
_GPU_ADAM_ROWS = 4096


class Route(Enum):
    STORED = auto()
    CLASS_GROUPS = auto()
    FLOAT32_FIRST = auto()
    WORKING_SETS = auto()
    WORKING_SETS_ON_STORED = auto()
    ADAM_BY_PRODUCTS = auto()
    PRIMAL = auto()


def choose_route(
    matrix: KernelMatrix, rows: int, n_classes: int, solver: Solver, may_wait: bool, may_round: bool
) -> Route:
    """Chooses for some rows of a matrix. The ball counts as one class.

    Every route but the first waits for the device now and then. `may_round` allows a float32 pass.
    """
    # A caller that may not wait writes its gradient over the block, so that must be its own.
    is_free = may_wait and rows == len(matrix) and matrix.is_stored()
    size = 0 if is_free else rows * rows * matrix.dtype.itemsize
    fits, is_dear = size <= solver._budget, matrix.entry_work() >= _DEAR_ENTRY_WORK
    problem_rows, is_exact = 2 * rows / max(n_classes, 2), isinstance(solver, Exact)
    if is_exact:
        is_large = problem_rows > _WORKING_SET_ROWS
    else:
        is_large = problem_rows > _GPU_ADAM_ROWS and native.is_gpu(matrix.device)
    if is_exact and may_wait and may_round and n_classes <= 2 and matrix.dtype == torch.float64:
        has_room = matrix.entry_work() > 0 or 4 * rows * rows <= solver._budget
        if rows >= _FLOAT32_FIRST_ROWS and has_room and not solver.history:
            return Route.FLOAT32_FIRST
    if n_classes > (_MANY_CLASSES if is_dear else 2):
        is_large |= size > _GROUP_BYTES
    if fits and not (is_large and may_wait):
        return Route.STORED
    if n_classes > 2:
        return Route.CLASS_GROUPS
    if not is_exact:
        return Route.ADAM_BY_PRODUCTS
    return Route.WORKING_SETS_ON_STORED if fits and is_dear else Route.WORKING_SETS
