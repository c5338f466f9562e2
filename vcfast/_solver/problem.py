"""The solver's one entry: the ball or the hulls of a kernel matrix, and what follows from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from .._matrix import KernelMatrix
from .._native import Program, Status
from .adam import solve_by_products
from .classes import Classes, pairs_of
from .large import LargeProblem
from .routes import Route, choose_route, class_groups
from .settings import Exact, Solver
from .solution import Solution
from .stored import Batch, MatrixStack, solve_in_one_call, solve_in_stages
from .working_set import solve_by_working_sets

_FLOAT32_TOL = 0.9  # of the solver's, which leaves room for the rounding
_FLOAT32_STEPS_PER_ROW = 20  # a problem that needs more is likely to need the digits too


class Group(NamedTuple):
    """Some pairs of classes as a problem of their own, and its place in the whole."""

    problem: "Problem"
    is_wanted: Tensor
    """For each of the group's slots. The others belong to other groups."""
    slots: Tensor
    weights_at: tuple[Tensor, Tensor]


@dataclass(eq=False)
class Problem:
    matrix: KernelMatrix | MatrixStack
    """Its rows are sorted by class. Only a stack can have several candidates."""
    classes: Classes
    ridges: Tensor
    """[candidates, rows], in float64."""
    solver: Solver
    is_training_step: bool = False
    """A training step takes few solver steps, and if the matrix fits the budget it reports only
    values and weights, so that it never waits for a device."""

    def solve(
        self,
        program: int,
        init: Tensor | None = None,
        is_hopeless: Callable[[Tensor], Tensor] | None = None,
    ) -> Solution:
        """Solves the ball around all rows, or the hulls of every pair of classes.

        `init` is laid out as the solution's weights. For a stack, `is_hopeless(values)` is asked at
        growing intervals which candidates to stop early.
        """
        route, k = self.route(program), self.classes.capacity
        if route is Route.STORED:
            solution = Solution.blank(program, k, self.ridges, reports=not self.is_training_step)
            batch = self.batch(program, solution)
            if not self.is_training_step:
                return solve_in_stages(batch, solution, self.solver, init, is_hopeless)
            solve_in_one_call(batch, self.solver)
            return solution
        if route is Route.CLASS_GROUPS:
            return self._solve_by_groups()
        return self._solve_large(route, program, init)

    def _solve_large(self, route: Route, program: int, init: Tensor | None) -> Solution:
        assert isinstance(self.matrix, KernelMatrix)
        sizes = [len(self.matrix)] if program == Program.BALL else self.classes.sizes()
        matrix = self.matrix.stored() if route is Route.WORKING_SETS_ON_STORED else self.matrix
        max_iter = self.solver._iteration_cap(len(matrix), self.is_training_step, is_stored=False)
        large = LargeProblem(matrix, sizes, self.ridges[0], self.solver, max_iter)
        if route is Route.FLOAT32_FIRST:
            brief = Exact(
                _FLOAT32_TOL * self.solver.tol,
                min(max_iter, _FLOAT32_STEPS_PER_ROW * len(matrix)),
                memory=self.solver._budget,
            )
            rough = replace(self, matrix=matrix.in_float32(), solver=brief).solve(program, init)
            if int(rough.status) <= Status.STOPPED:  # it may have overflowed
                init = rough.weights
                large.n_iter += rough.n_iter[0, 0]
        init = None if init is None else init.sum((0, 1))
        if isinstance(self.solver, Exact):
            solve_by_working_sets(large, init)
        else:
            solve_by_products(large, self.solver, init)
        return large.solution()

    def route(self, program: int) -> Route:
        if isinstance(self.matrix, MatrixStack):
            return Route.STORED
        n_classes = 1 if program == Program.BALL else self.classes.capacity
        route = self._route_of(len(self.matrix), n_classes)
        has_no_pair = program == Program.HULLS and n_classes < 2  # so there are no groups either
        return Route.CLASS_GROUPS if has_no_pair and route is not Route.STORED else route

    def _route_of(self, rows: int, n_classes: int) -> Route:
        assert isinstance(self.matrix, KernelMatrix)
        return choose_route(self.matrix, rows, n_classes, self.solver, not self.is_training_step)

    @cached_property
    def stack(self) -> MatrixStack:
        matrix = self.matrix
        return matrix if isinstance(matrix, MatrixStack) else MatrixStack(matrix.block()[None])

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

    def groups(self) -> Iterator[Group]:
        """Yields each pair of classes once, in groups that fit the budget or are a single pair."""
        assert isinstance(self.matrix, KernelMatrix)
        sizes, starts, device = (
            self.classes.sizes(),
            self.classes.starts.tolist(),
            self.ridges.device,
        )
        for low, high in class_groups(sizes, self._route_of):
            ranges = [low] if low == high else [low, high]
            members = [c for classes in ranges for c in classes]
            rows = torch.cat(
                [torch.arange(starts[r.start], starts[r.stop], device=device) for r in ranges]
            )
            classes = Classes.of_sizes([sizes[c] for c in members], device)
            part = replace(
                self, matrix=self.matrix[rows], classes=classes, ridges=self.ridges[:, rows]
            )
            numbers = rows.new_tensor(members)
            first, second = (numbers[side] for side in pairs_of(len(members), device))
            is_wanted = (first < low.stop) & (second >= high.start)
            yield Group(
                part, is_wanted, second * (second - 1) // 2 + first, (numbers[:, None], rows)
            )

    def _solve_by_groups(self) -> Solution:
        whole = Solution.blank(Program.HULLS, self.classes.capacity, self.ridges, reports=True)
        for group in self.groups():
            part = group.problem._solve_slots(group.is_wanted)
            for name in ("values", "gaps", "offsets", "n_iter", "status"):
                results = getattr(part, name)[0, group.is_wanted]
                getattr(whole, name)[0, group.slots[group.is_wanted]] = results
            has_weights = group.is_wanted[group.problem.classes.slots_of_weights()]
            earlier = whole.weights[0][group.weights_at]
            whole.weights[0][group.weights_at] = part.weights[0].where(has_weights, earlier)
        return whole

    def _solve_slots(self, is_wanted: Tensor) -> Solution:
        if self.route(Program.HULLS) is not Route.STORED:  # so it is a single pair
            return self.solve(Program.HULLS)
        solution = Solution.blank(Program.HULLS, self.classes.capacity, self.ridges, reports=True)
        solution.status[0, ~is_wanted] = Status.CONVERGED
        return solve_in_stages(
            self.batch(Program.HULLS, solution), solution, self.solver, None, None
        )
