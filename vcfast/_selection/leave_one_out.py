"""Estimates the leave-one-out error of solved candidates from their spans."""

import torch

from .._solver import Exact, Problem, Solution, Status
from .._solver.span import shortfalls_as_fitted, spans_sq
from .training_set import TrainingSet

# Of the sigmoid that stands in for the count of errors, in units of the margin.
_STEEPNESS = 5.0


class LeaveOneOut:
    def __init__(self, data: TrainingSet, support_limit: float) -> None:
        self.support_limit = support_limit
        self.shares = data.weights / data.weights.sum()
        self.slots = data.sorted_classes().slots_of_weights()

    def estimate(
        self, problem: Problem, hulls: Solution
    ) -> tuple[list[float], list[float], list[int]]:
        """Returns each candidate's error rate, a smooth form of it, and its largest pair's support.

        The rates are NaN where hulls touch, values overflowed or the support is too large.
        """
        in_support = (hulls.weights > 0).flatten(1).double()
        supports = torch.zeros_like(hulls.values).index_add_(1, self.slots.flatten(), in_support)
        supports = supports.amax(1)
        usable = (hulls.values.amin(1) > 0) & (supports <= self.support_limit)
        hulls = hulls._replace(weights=hulls.weights * usable[:, None, None])

        # Left out, a row falls short of its margin by its multiplier times its squared span.
        most_support = int((supports * usable).max())
        shortfalls = hulls.weights * spans_sq(problem, hulls, most_support)
        unfinished = (hulls.status == Status.STOPPED).any(1) | (
            not isinstance(problem.solver, Exact)
        )
        for candidate in (unfinished & usable).nonzero()[:, 0].tolist():
            shortfalls[candidate] += shortfalls_as_fitted(problem, hulls, candidate)
        shortfalls = shortfalls.mul_(2 / hulls.values[:, self.slots]).amax(1)
        shortfalls.nan_to_num_(nan=2.0)  # where the factor failed: an error
        errors = torch.stack([shortfalls > 1, (_STEEPNESS * (shortfalls - 1)).sigmoid()])
        counted, smooth = (errors * self.shares).sum(2).masked_fill_(~usable, torch.nan).tolist()
        return counted, smooth, supports.long().tolist()
