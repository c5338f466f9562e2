"""Chooses how to solve a program, from its sizes and the memory budget."""

from enum import Enum, auto

import torch

from .. import native
from ..matrix import KernelMatrix
from .settings import Exact, Solver

# SMO on a stored matrix takes the fewest steps, but on one core or one multiprocessor, and a step
# reads two whole rows. At this size working sets are half as fast on easy problems, and three times
# as fast on hard ones. Above it they gain, and use the whole machine.
_WORKING_SET_ROWS = 8192
# Adam's step is one product. A CPU shares a stored one among its cores, but a GPU does not.
_GPU_ADAM_ROWS = 4096
# An entry of this many multiply-adds is expensive. Computing the whole matrix, which symmetry
# halves, then costs less than computing rows and blocks as they are needed.
EXPENSIVE_ENTRY_WORK = 128
# Groups of classes compute some entries twice, which costs less than fresh memory beyond this...
_GROUP_BYTES = 2**27
# ...unless the entries are expensive, and there are no more classes than this.
_FEW_CLASSES = 32
# From this many rows a float64 problem waits for memory or arithmetic, and float32 halves both.
_FLOAT32_FIRST_ROWS = 2048
# A problem of up to this many rows is solved in about the time that Python takes to route it.
_MOST_SMALL_ROWS = 256


class Route(Enum):
    STORED = auto()
    """The whole matrix is in memory, and one native call solves all pairs and candidates."""
    CACHED = auto()
    """Rows are computed as needed and kept within the budget, for one pair of classes. More classes
    are first split into groups, each of which takes this route or the stored one."""
    PRIMAL = auto()
    """The matrix has a narrow factor, on which L-BFGS minimises the squared hinge."""


def choose_route(
    matrix: KernelMatrix, rows: int, n_classes: int, solver: Solver, budget: int, may_wait: bool
) -> Route:
    """Chooses between the first two routes for some rows of a matrix. A ball counts as one class.

    Only the stored route never waits for the device, so without `may_wait` it is taken if it fits.
    """
    # A caller that may not wait writes its gradient over the matrix, so that must be its own copy.
    is_free = may_wait and rows == len(matrix) and matrix.is_stored()
    size = 0 if is_free else rows * rows * matrix.dtype.itemsize
    rows_per_pair = 2 * rows / max(n_classes, 2)
    if isinstance(solver, Exact):
        is_large = rows_per_pair > _WORKING_SET_ROWS
    else:
        is_large = rows_per_pair > _GPU_ADAM_ROWS and native.is_gpu(matrix.device)
    if n_classes > (_FEW_CLASSES if matrix.entry_work() >= EXPENSIVE_ENTRY_WORK else 2):
        is_large |= size > _GROUP_BYTES
    return Route.STORED if size <= budget and not (is_large and may_wait) else Route.CACHED


def is_small(x: torch.Tensor, solver: Solver) -> bool:
    """Returns whether `SmallOptima` suits a stack of problems on the rows x."""
    rows = x.shape[-2]
    fits = rows <= _MOST_SMALL_ROWS and rows * rows * x.element_size() <= solver.memory
    return fits and isinstance(solver, Exact) and not (solver.history or native.is_gpu(x.device))


def problems_at_once(problems: int, rows: int, like: native.Placed, solver: Solver) -> int:
    """Returns how many independent problems to store and solve together, or 0 if each should take
    the route that it would alone."""
    most_rows = _WORKING_SET_ROWS if isinstance(solver, Exact) else _GPU_ADAM_ROWS
    fitting = int(solver.memory) // (rows * rows * like.dtype.itemsize)
    if solver.history or rows > most_rows:
        return 0
    return fitting if min(problems, fitting) > 1 or rows <= _MOST_SMALL_ROWS else 0


def gains_by_float32(matrix: KernelMatrix, budget: int) -> bool:
    """Returns whether to solve a float32 copy of a ball or a pair first. From its weights there is
    seldom a step left to take in float64."""
    rows = len(matrix)
    if matrix.dtype != torch.float64 or rows < _FLOAT32_FIRST_ROWS:
        return False
    return matrix.entry_work() > 0 or 4 * rows * rows <= budget  # else the copy is the whole matrix
