"""The solver's one entry: the ball or the hulls of a kernel matrix, and what follows from them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ..matrix import FactoredMatrix, KernelMatrix
from ..native import Program, Status
from . import first_solves
from .adam import solve_by_products
from .class_groups import solve_by_groups
from .classes import Classes
from .large import LargeProblem
from .primal import solve_in_primal
from .routes import EXPENSIVE_ENTRY_WORK, Route, choose_route
from .settings import Exact, Solver
from .solution import Solution
from .stored import Batch, MatrixStack, solve_in_one_call, solve_in_several_calls
from .working_set import solve_by_working_sets


@dataclass(eq=False)
class Problem:
    matrix: KernelMatrix | MatrixStack | FactoredMatrix
    """Rows are sorted by class, unless `is_second` is set. A KernelMatrix takes one candidate."""
    classes: Classes
    ridges: Tensor
    """[candidates, rows], in float64. A row whose ridge is infinite is left out: it gets no weight,
    and the result is that of the remaining rows. If a class has none, D² is infinite."""
    solver: Solver
    is_training_step: bool = False
    """A training step takes few solver steps, and if the matrix fits the budget it reports only
    values and weights, so that it never waits for a device."""
    usable_bytes: int | None = None
    """What it may hold, if that is less than the solver's `memory`."""
    is_rough: bool = False
    """A factored matrix is then solved only as well as ranking needs, with no regard to the gap."""
    folds: int = 1
    """For a factored matrix, `ridges` has this many consecutive rows for each C, one for each fold.
    A solve starts from the same fold of the previous C, since other folds saw its test rows."""
    batch_size: int | None = None
    """The candidates of the batch that this is a part of. Native calls take as many steps as they
    would for that, so that a solution's bits do not depend on how the batch was shared out."""
    is_second: Tensor | None = None
    """If a stored pair's rows are not sorted, this marks those of the second class."""
    on_progress: Callable[[str], None] = lambda _: None
    _block: Tensor | None = field(default=None, init=False)

    def solve(
        self,
        program: int,
        init: Tensor | None = None,
        is_hopeless: Callable[[Tensor], Tensor] | None = None,
        is_wanted: Tensor | None = None,
    ) -> Solution:
        """Solves the ball around all rows, or the hulls of every pair of classes.

        A side is one class of a pair, or all rows of a ball.

        Args:
            init: A warm start, laid out as the solution's weights. Each side's remaining weights
                are scaled to a sum of 1, and a side without any starts cold. The primal route and
                groups of classes ignore it.
            is_hopeless: For a stack, it is asked at growing intervals which candidates to stop
                early, given their values.
            is_wanted: Marks the pairs to solve. The others have undefined results.
        """
        if first_solves.starts_in_float32(self, program):
            return first_solves.solve_in_float32_first(self, program, init)
        if first_solves.starts_unsorted(self, program):
            return first_solves.solve_unsorted_first(self, program, init)
        return self.solve_by_route(program, init, is_hopeless, is_wanted)

    def solve_by_route(
        self,
        program: int,
        init: Tensor | None,
        is_hopeless: Callable[[Tensor], Tensor] | None = None,
        is_wanted: Tensor | None = None,
    ) -> Solution:
        route = self.route(program)
        if route is Route.STORED:
            return self._solve_stored(program, init, is_hopeless, is_wanted)
        if route is Route.PRIMAL:
            return solve_in_primal(self)
        if program == Program.HULLS and self.classes.capacity != 2:
            return solve_by_groups(self)
        return self.solve_cached(program, init, may_fill_cache=True)

    def _solve_stored(
        self,
        program: int,
        init: Tensor | None,
        is_hopeless: Callable[[Tensor], Tensor] | None,
        is_wanted: Tensor | None,
    ) -> Solution:
        reports = not self.is_training_step or is_wanted is not None
        solution = Solution.blank(program, self.classes.capacity, self.ridges, reports)
        batch = self.batch(program, solution)
        if not reports:
            solve_in_one_call(batch, self.solver)
            return solution
        if is_wanted is not None:
            solution.status[0, ~is_wanted] = Status.CONVERGED
        return solve_in_several_calls(
            batch, solution, self.solver, init, is_hopeless, self.batch_size
        )

    def solve_cached(self, program: int, init: Tensor | None, may_fill_cache: bool) -> Solution:
        """Solves one ball or pair. If entries are expensive and all fit, the cache starts full."""
        if self.ridges.isinf().any():
            return self._solve_remaining_rows(program, init, may_fill_cache)
        matrix, solver = self.single_matrix, self.solver
        fits = len(matrix) ** 2 * matrix.dtype.itemsize <= self.budget
        if may_fill_cache and fits and matrix.entry_work() >= EXPENSIVE_ENTRY_WORK:
            matrix = matrix.stored()
        max_iter = solver._iteration_cap(len(matrix), self.is_training_step, is_stored=False)
        large = LargeProblem(
            matrix, self._sizes_of_sides(program), self.ridges[0], solver, max_iter
        )
        large.on_progress = self.on_progress
        init = None if init is None else init.sum((0, 1))
        if isinstance(solver, Exact):
            solve_by_working_sets(large, init, self.budget)
        else:
            solve_by_products(large, solver, init, self.budget)
        return large.solution()

    def _sizes_of_sides(self, program: int) -> list[int]:
        return [self.ridges.shape[1]] if program == Program.BALL else self.classes.sizes()

    def _solve_remaining_rows(
        self, program: int, init: Tensor | None, may_fill_cache: bool
    ) -> Solution:
        """Solves one ball or pair on its remaining rows, so that no other entry is computed."""
        remains = ~self.ridges[0].isinf()
        sides = remains.split(self._sizes_of_sides(program))
        if not all(side.any() for side in sides):
            return self._solve_with_empty_side(program)
        rows = remains.nonzero()[:, 0]
        classes = Classes.of_sizes([int(side.sum()) for side in sides], rows.device)
        matrix, ridges = self.single_matrix[rows], self.ridges[:, rows]
        part = replace(self, matrix=matrix, classes=classes, ridges=ridges)
        solution = part.solve_cached(
            program, None if init is None else init[..., rows], may_fill_cache
        )
        weights = solution.weights.new_zeros(1, len(sides), len(remains))
        return solution._replace(weights=weights.index_copy_(2, rows, solution.weights))

    def _solve_with_empty_side(self, program: int) -> Solution:
        """Solves a program in which a side has no rows left. The result depends only on which sides
        are empty, so one row stands for each side."""
        sides = self.ridges.split(self._sizes_of_sides(program), 1)
        ridges, k = torch.cat([side.amin(1, keepdim=True) for side in sides], 1), len(sides)
        matrix = MatrixStack(ridges.new_zeros(1, k, k))
        classes = Classes.of_sizes([1] * k, ridges.device)
        solution = Problem(matrix, classes, ridges, self.solver).solve(program)
        return solution._replace(weights=ridges.new_zeros(1, k, self.ridges.shape[1]))

    def route(self, program: int) -> Route:
        if isinstance(self.matrix, MatrixStack):
            return Route.STORED
        if isinstance(self.matrix, FactoredMatrix):
            return Route.PRIMAL
        n_classes = 1 if program == Program.BALL else self.classes.capacity
        return self.route_of(len(self.matrix), n_classes)

    def is_stored_as_it_is(self, program: int) -> bool:
        """Returns whether `solve` would compute the whole matrix, in its own precision."""
        return self.route(program) is Route.STORED and not first_solves.starts_in_float32(
            self, program
        )

    def route_of(self, rows: int, n_classes: int) -> Route:
        """Returns the route that some of the matrix's rows would take."""
        may_wait = not self.is_training_step
        return choose_route(self.single_matrix, rows, n_classes, self.solver, self.budget, may_wait)

    @property
    def budget(self) -> int:
        """The bytes that a solve may hold."""
        return self.usable_bytes or int(self.solver.memory)

    @property
    def single_matrix(self) -> KernelMatrix:
        assert isinstance(self.matrix, KernelMatrix), "the others have one route each"
        return self.matrix

    @property
    def stack(self) -> MatrixStack:
        """The stored matrices. A KernelMatrix is computed at the first call, and kept."""
        if isinstance(self.matrix, MatrixStack):
            return self.matrix
        if self._block is None:
            self._block = self.single_matrix.block()
        return MatrixStack(self._block[None])

    def release_block(self) -> Tensor | None:
        """Hands over the matrix that `stack` computed, if it did, for the caller to overwrite."""
        block, self._block = self._block, None
        return None if self.single_matrix.is_stored() else block

    def batch(self, program: int, solution: Solution) -> Batch:
        matrices, matrix_of = self.stack
        return Batch(
            program,
            matrices,
            matrix_of,
            self.classes,
            self.ridges,
            solution.weights,
            solution.values,
            self.solver._iteration_cap(self.ridges.shape[1], self.is_training_step, is_stored=True),
            is_second=self.is_second,
        )
