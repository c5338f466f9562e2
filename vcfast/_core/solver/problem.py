"""The solver's one entry: the ball or the hulls of a kernel matrix, and what follows from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ..matrix import FactoredMatrix, KernelMatrix
from ..native import Program, Status
from .adam import solve_by_products
from .classes import Classes
from .groups import solve_by_groups
from .large import LargeProblem
from .primal import solve_in_primal
from .routes import Route, choose_route
from .settings import Exact, Solver
from .solution import Solution
from .stored import Batch, MatrixStack, solve_in_one_call, solve_in_stages
from .working_set import solve_by_working_sets

_FLOAT32_TOL = 0.9  # of the solver's, which leaves room for the rounding
_FLOAT32_STEPS_PER_ROW = 20  # a problem that needs more is likely to need the digits too


@dataclass(eq=False)
class Problem:
    matrix: KernelMatrix | MatrixStack | FactoredMatrix
    """Its rows are sorted by class. The first kind cannot have several candidates."""
    classes: Classes
    ridges: Tensor
    """[candidates, rows], in float64. A row whose ridge is infinite is left out: it gets no weight,
    and the result is that of the remaining rows. If a class has none, D² is infinite."""
    solver: Solver
    is_training_step: bool = False
    """A training step takes few solver steps, and if the matrix fits the budget it reports only
    values and weights, so that it never waits for a device."""
    may_round: bool = True
    is_rough: bool = False
    """A factored matrix is then solved only as well as ranking needs, with no regard to the gap."""
    folds: int = 1
    """Of a factored matrix's candidates, each starts from the one so many before it. A start from
    another fold would have seen the rows that are held out."""
    batch_size: int | None = None
    """The candidates of the batch that this is a part of. Native calls take as many steps as they
    would for that, so that a solution's bits do not depend on how the batch was shared out."""
    on_progress: Callable[[str], None] = lambda _: None

    def solve(
        self,
        program: int,
        init: Tensor | None = None,
        is_hopeless: Callable[[Tensor], Tensor] | None = None,
        is_wanted: Tensor | None = None,
    ) -> Solution:
        """Solves the ball around all rows, or the hulls of every pair of classes.

        `init` is laid out as the solution's weights. Its weights on the remaining rows are scaled
        to a sum of 1, and a side without any starts cold. For a stack, `is_hopeless(values)` is
        asked at growing intervals which candidates to stop early. Slots that `is_wanted` leaves
        out may hold anything.
        """
        route, k = self.route(program), self.classes.capacity
        if route is Route.STORED:
            reports = not self.is_training_step or is_wanted is not None
            solution = Solution.blank(program, k, self.ridges, reports)
            batch = self.batch(program, solution)
            if not reports:
                solve_in_one_call(batch, self.solver)
                return solution
            if is_wanted is not None:
                solution.status[0, ~is_wanted] = Status.CONVERGED
            return solve_in_stages(batch, solution, self.solver, init, is_hopeless, self.batch_size)
        if route is Route.PRIMAL:
            assert isinstance(self.matrix, FactoredMatrix)
            assert isinstance(self.solver, Exact)
            return solve_in_primal(
                self.matrix, self.ridges, self.solver, self.is_rough, self.folds, self.on_progress
            )
        if route is Route.CLASS_GROUPS:
            return solve_by_groups(self)
        if self.ridges.isinf().any():
            return self._solve_remaining_rows(program, init)
        if route is Route.FLOAT32_FIRST:
            return self._solve_in_float32_first(program, init)
        return self._solve_large(route, program, init)

    def _sizes_of_sides(self, program: int) -> list[int]:
        return [self.ridges.shape[1]] if program == Program.BALL else self.classes.sizes()

    def _solve_remaining_rows(self, program: int, init: Tensor | None) -> Solution:
        """Solves one ball or pair on its remaining rows, so that no other entry is computed."""
        remains = ~self.ridges[0].isinf()
        sides = remains.split(self._sizes_of_sides(program))
        if not all(side.any() for side in sides):
            return self._solve_with_empty_side(program)
        rows = remains.nonzero()[:, 0]
        classes = Classes.of_sizes([int(side.sum()) for side in sides], rows.device)
        matrix, ridges = self.single_matrix[rows], self.ridges[:, rows]
        part = replace(self, matrix=matrix, classes=classes, ridges=ridges)
        solution = part.solve(program, None if init is None else init[..., rows])
        weights = solution.weights.new_zeros(1, len(sides), len(remains))
        return solution._replace(weights=weights.index_copy_(2, rows, solution.weights))

    def _solve_with_empty_side(self, program: int) -> Solution:
        """The result depends only on which sides are empty, so one row stands for each side."""
        sides = self.ridges.split(self._sizes_of_sides(program), 1)
        ridges, k = torch.cat([side.amin(1, keepdim=True) for side in sides], 1), len(sides)
        matrix = MatrixStack(ridges.new_zeros(1, k, k))
        classes = Classes.of_sizes([1] * k, ridges.device)
        solution = Problem(matrix, classes, ridges, self.solver).solve(program)
        return solution._replace(weights=ridges.new_zeros(1, k, self.ridges.shape[1]))

    def _solve_in_float32_first(self, program: int, init: Tensor | None) -> Solution:
        solver, matrix = self.solver, self.single_matrix
        assert isinstance(solver, Exact)
        cap = solver._iteration_cap(len(matrix), is_training_step=False, is_stored=True)
        most = min(cap, _FLOAT32_STEPS_PER_ROW * len(matrix))
        brief = replace(solver, tol=_FLOAT32_TOL * solver.tol, max_iter=most)
        rough = replace(self, matrix=matrix.in_float32(), solver=brief).solve(program, init)
        status, taken = int(rough.status), int(rough.n_iter)
        left = None if solver.max_iter is None else solver.max_iter - taken
        rest = replace(self, solver=replace(solver, max_iter=left), may_round=False)
        if status == Status.CONVERGED:  # so there is no call for a second stored matrix
            solution = rest._solve_large(Route.WORKING_SETS, program, rough.weights)
        else:  # if float32 overflowed, its weights are no start
            solution = rest.solve(program, rough.weights if status == Status.STOPPED else init)
        return solution._replace(n_iter=solution.n_iter + taken)

    def _solve_large(self, route: Route, program: int, init: Tensor | None) -> Solution:
        matrix = self.single_matrix
        sizes = self._sizes_of_sides(program)
        matrix = matrix.stored() if route is Route.WORKING_SETS_ON_STORED else matrix
        max_iter = self.solver._iteration_cap(len(matrix), self.is_training_step, is_stored=False)
        large = LargeProblem(matrix, sizes, self.ridges[0], self.solver, max_iter)
        large.on_progress = self.on_progress
        init = None if init is None else init.sum((0, 1))
        if isinstance(self.solver, Exact):
            solve_by_working_sets(large, init)
        else:
            solve_by_products(large, self.solver, init)
        return large.solution()

    def route(self, program: int) -> Route:
        if isinstance(self.matrix, MatrixStack):
            return Route.STORED
        if isinstance(self.matrix, FactoredMatrix):
            return Route.PRIMAL
        n_classes = 1 if program == Program.BALL else self.classes.capacity
        route = self.route_of(len(self.matrix), n_classes)
        has_no_pair = program == Program.HULLS and n_classes < 2  # so there are no groups either
        return Route.CLASS_GROUPS if has_no_pair and route is not Route.STORED else route

    def route_of(self, rows: int, n_classes: int) -> Route:
        may_wait = not self.is_training_step
        return choose_route(
            self.single_matrix, rows, n_classes, self.solver, may_wait, self.may_round
        )

    @property
    def single_matrix(self) -> KernelMatrix:
        assert isinstance(self.matrix, KernelMatrix), "the others have one route each"
        return self.matrix

    @cached_property
    def stack(self) -> MatrixStack:
        if isinstance(self.matrix, MatrixStack):
            return self.matrix
        return MatrixStack(self.single_matrix.block()[None])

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
        )
