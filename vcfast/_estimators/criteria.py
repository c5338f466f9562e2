"""The two criteria, each of which solves and scores a batch of stored problems."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .._native import Batch, Program, Status
from .._solvers import Exact, Solver
from .._solving.solve import require_definite
from .._solving.stored import Solution, classes_from, solve_stored
from .leave_one_out import LeaveOneOut
from .training_set import TrainingSet

# A search limits its rows so that good candidates have about `max_support` support vectors in a
# pair of classes. A candidate with this many times more is dropped.
_SUPPORT_SLACK = 1.5

Start = dict[int, Tensor]
"""Solved weights by program, from which a neighbouring candidate can start."""


class Problems(NamedTuple):
    """The last three have an entry for each candidate."""

    matrices: Tensor
    matrix_of: Tensor
    ridges: Tensor
    starts: list[Start] | None


@dataclass(frozen=True)
class Score:
    criterion: float
    smooth: float
    """Falls and rises with the criterion, but has no plateaus; searches follow it."""
    rows: int
    largest_support: int
    dropped: bool = False
    noise: float = 0.0
    """A walk does not move for a gain smaller than this."""

    @property
    def key(self) -> tuple[int, float, float]:
        """The least is the best. Scores on fewer rows rank after all those on more."""
        return -self.rows, self.criterion, self.smooth


class _Criterion:
    def __init__(self, data: TrainingSet, solver: Solver) -> None:
        self.rows, self.classes = len(data), classes_from(data.sizes, data.x.device)
        self.solver, self.is_exact = solver, isinstance(solver, Exact)

    def solve(
        self,
        program: int,
        problems: Problems,
        is_hopeless: Callable[[Tensor], Tensor] | None = None,
    ) -> Solution:
        init = None
        if problems.starts and self.is_exact:  # the paper's solver always starts equal
            init = torch.stack([start[program] for start in problems.starts])
        solution = solve_stored(
            program,
            problems.matrices,
            self.classes,
            problems.ridges,
            self.solver,
            matrix_of=problems.matrix_of,
            init=init,
            is_hopeless=is_hopeless,
        )
        require_definite(solution)  # a candidate that overflows merely loses
        return solution


class SpanCriterion(_Criterion):
    def __init__(self, data: TrainingSet, solver: Solver, max_support: float) -> None:
        super().__init__(data, solver)
        self.leave_one_out = LeaveOneOut(data, _SUPPORT_SLACK * max_support)

    def score(self, problems: Problems, to_beat: float) -> list[tuple[Score, Start]]:
        """An unfinished solve does not bound the span, so `to_beat` goes unused."""
        hulls = self.solve(Program.HULLS, problems)
        matrices, matrix_of, ridges, _ = problems
        solved = Batch(Program.HULLS, matrices, ridges, self.classes, hulls.weights, hulls.values)
        solved.matrix_of = matrix_of
        unfinished = (hulls.status == Status.STOPPED).any(1) | (not self.is_exact)
        estimates = zip(*self.leave_one_out.estimate(solved, unfinished), strict=True)
        return [
            (self._as_score(*estimate), {Program.HULLS: weights})
            for estimate, weights in zip(estimates, hulls.weights, strict=True)
        ]

    def _as_score(self, count: float, soft_count: float, support: int) -> Score:
        if math.isnan(count):
            dropped = support > self.leave_one_out.support_limit
            return Score(math.inf, math.inf, self.rows, support, dropped)
        smooth = (count + soft_count) / 2
        standard_error = math.sqrt(smooth / self.rows)
        # Rounding lets equal counts tie, whatever the order of the sum.
        return Score(round(count, 12), smooth, self.rows, support, noise=standard_error / 20)


class RatioCriterion(_Criterion):
    def score(self, problems: Problems, to_beat: float) -> list[tuple[Score, Start]]:
        ball = self.solve(Program.BALL, problems)

        def ratios(distances_sq: Tensor) -> Tensor:
            apart = (distances_sq > 0) & ball.values.isfinite()
            return torch.where(apart, 4 * ball.values / distances_sq, math.inf).mean(1)

        # Until it converges the exact solver's D² is too large, so the ratio can only rise.
        may_drop = self.is_exact and to_beat < math.inf
        is_hopeless = (lambda distances_sq: ratios(distances_sq) > to_beat) if may_drop else None
        hulls = self.solve(Program.HULLS, problems, is_hopeless)
        unfinished = (hulls.status == Status.STOPPED).any(1) & self.is_exact
        dropped = unfinished & (ratios(hulls.values) > to_beat)
        # A candidate that ran out of steps must not win on a value that it has not proved.
        criteria = ratios(hulls.values - hulls.gaps * (unfinished & ~dropped)[:, None]).tolist()
        return [
            (
                Score(criterion, criterion, self.rows, 0, is_dropped),
                {Program.HULLS: hulls.weights[i], Program.BALL: ball.weights[i]},
            )
            for i, (criterion, is_dropped) in enumerate(
                zip(criteria, dropped.tolist(), strict=True)
            )
        ]
