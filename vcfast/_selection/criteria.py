"""The two criteria, each of which solves and scores a batch of stored problems."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .._solver import Exact, Problem, Program, Solution, Status
from .leave_one_out import LeaveOneOut
from .training_set import TrainingSet

# A search limits its rows so that good candidates have about `max_support` support vectors in a
# pair of classes. A candidate with this many times more is dropped.
_SUPPORT_SLACK = 1.5

Start = dict[int, Tensor]
"""Solved weights by program, from which a neighbouring candidate can start."""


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


def _solve(
    problem: Problem,
    program: int,
    starts: list[Start] | None,
    is_hopeless: Callable[[Tensor], Tensor] | None = None,
) -> Solution:
    init = None
    if starts and isinstance(problem.solver, Exact):  # the paper's solver always starts equal
        init = torch.stack([start[program] for start in starts])
    solution = problem.solve(program, init, is_hopeless)
    solution.require_definite()  # a candidate that overflows merely loses
    return solution


class SpanCriterion:
    def __init__(self, data: TrainingSet, max_support: float) -> None:
        self.rows = len(data)
        self.leave_one_out = LeaveOneOut(data, _SUPPORT_SLACK * max_support)

    def score(
        self, problem: Problem, starts: list[Start] | None, to_beat: float
    ) -> list[tuple[Score, Start]]:
        """An unfinished solve does not bound the span, so `to_beat` goes unused."""
        hulls = _solve(problem, Program.HULLS, starts)
        estimates = zip(*self.leave_one_out.estimate(problem, hulls), strict=True)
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


class RatioCriterion:
    def score(
        self, problem: Problem, starts: list[Start] | None, to_beat: float
    ) -> list[tuple[Score, Start]]:
        ball = _solve(problem, Program.BALL, starts)
        rows, is_exact = problem.ridges.shape[1], isinstance(problem.solver, Exact)

        def ratios(distances_sq: Tensor) -> Tensor:
            apart = (distances_sq > 0) & ball.values.isfinite()
            return torch.where(apart, 4 * ball.values / distances_sq, math.inf).mean(1)

        # Until it converges the exact solver's D² is too large, so the ratio can only rise.
        may_drop = is_exact and to_beat < math.inf
        is_hopeless = (lambda distances_sq: ratios(distances_sq) > to_beat) if may_drop else None
        hulls = _solve(problem, Program.HULLS, starts, is_hopeless)
        unfinished = (hulls.status == Status.STOPPED).any(1) & is_exact
        dropped = unfinished & (ratios(hulls.values) > to_beat)
        # A candidate that ran out of steps must not win on a value that it has not proved.
        criteria = ratios(hulls.values - hulls.gaps * (unfinished & ~dropped)[:, None]).tolist()
        return [
            (
                Score(criterion, criterion, rows, 0, is_dropped),
                {Program.HULLS: hulls.weights[i], Program.BALL: ball.weights[i]},
            )
            for i, (criterion, is_dropped) in enumerate(
                zip(criteria, dropped.tolist(), strict=True)
            )
        ]
