"""The state of one program whose matrix is not stored, which both solvers work on."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .. import native
from ..matrix import KernelMatrix
from ..native import Program, Status
from .settings import SoftmaxAdam, Solver
from .solution import Solution, as_tables


class LargeProblem:
    """`LargeProblem` of csrc/common/working_set.h. `sizes` has an entry for each side."""

    def __init__(
        self, matrix: KernelMatrix, sizes: list[int], ridges: Tensor, solver: Solver, max_iter: int
    ) -> None:
        self.matrix, self.sizes, self.ridges, self.solver = matrix, sizes, ridges, solver
        self.first_size, self.max_iter = sizes[0], max_iter
        self.diagonal = matrix.diagonal()
        vectors = ridges.new_zeros(4, len(ridges))
        self.weights, self.products, self.gradient, self.pivot_row = vectors
        self.signs = torch.ones_like(ridges)
        self.signs[self.first_size :] = -1

        program = Program.BALL if len(sizes) == 1 else Program.HULLS
        self._solution = report = Solution.blank(program, len(sizes), ridges[None], reports=True)
        self.value = report.values.fill_(math.nan)[0, 0]
        self.gap, self.offset = report.gaps[0, 0], report.offsets[0, 0]
        self.n_iter, self.status = report.n_iter[0, 0], report.status[0, 0]
        self.history: list[Tensor] = []  # the value before each step
        self.on_progress: Callable[[str], None] = lambda _: None

    def on_rows(self, mask: Tensor) -> "LargeProblem":
        """Returns the program on rows that include the support, with a copy of the state."""
        sizes = [int(side.sum()) for side in mask.split(self.sizes)]
        matrix = self.matrix[mask.nonzero()[:, 0]]
        part = LargeProblem(matrix, sizes, self.ridges[mask], self.solver, self.max_iter)
        part.weights, part.products = self.weights[mask], self.products[mask]
        part.n_iter.copy_(self.n_iter)
        part.history, part.on_progress = self.history, self.on_progress
        return part

    def start_from(self, init: Tensor | None, cold: Tensor) -> None:
        """Sets each side's weights to those of `init`, scaled to a sum of 1. Where that cannot be
        done, it takes those of `cold` instead."""
        self.weights.copy_(cold)
        if init is None:
            return
        for side, given in zip(self.weights.split(self.sizes), init.split(self.sizes), strict=True):
            scaled = given / given.sum()
            side.copy_(scaled.where(scaled.isfinite().all(), side))

    def run(self, operation: str, **arguments: object) -> None:
        native.run(operation, self.matrix, problem=self, **arguments)

    def signed_support(self) -> tuple[Tensor, Tensor]:
        """Returns the rows that have weight, and their signed weights."""
        support = self.weights.nonzero()[:, 0]
        return support, (self.signs * self.weights)[support]

    def update_pivot(self) -> None:
        """Computes the row of K for the first side's heaviest row, which scales the round-off."""
        self.pivot_row = self.matrix.row(self.weights[: self.first_size].argmax()[None])

    def update_gap_and_status(self) -> None:
        self.run("TakeGap", tol=self.solver.tol, is_adam=isinstance(self.solver, SoftmaxAdam))

    def is_running(self) -> bool:
        return int(self.status) == Status.RUNNING

    def solution(self) -> Solution:
        weights, status = as_tables(self.weights.split(self.sizes)), self._solution.status.cpu()
        solution = self._solution._replace(weights=weights, status=status)
        if not self.solver.history:
            return solution
        return solution._replace(history=torch.cat([*self.history, self.value[None]]))
