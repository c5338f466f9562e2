"""Estimates the leave-one-out error of solved candidates from their spans."""

from dataclasses import replace

import torch
from torch import Tensor

from .._native import Batch, matmul
from .._solving.stored import pairs_of
from .span import spans_sq
from .training_set import TrainingSet

# Of the sigmoid that stands in for the count of errors, in units of the margin.
_STEEPNESS = 5.0


class LeaveOneOut:
    def __init__(self, data: TrainingSet, support_limit: float) -> None:
        self.support_limit = support_limit
        self.sizes, self.shares = data.sizes, data.weights / data.weights.sum()
        first, second = pairs_of(len(data.sizes), data.x.device)
        self.own_class = data.class_of_rows()
        slots = first.new_zeros(len(data.sizes), len(data.sizes))
        slots[first, second] = slots[second, first] = torch.arange(len(first), device=first.device)
        self.slots = slots[:, self.own_class]  # the pair that each weight belongs to

    def estimate(
        self, solved: Batch, unfinished: Tensor
    ) -> tuple[list[float], list[float], list[int]]:
        """Each candidate's error rate, a smooth form of it, and its largest pair's support.

        The rates are NaN where hulls touch, values overflowed or the support is too large.
        """
        in_support = (solved.weights > 0).flatten(1).double()
        supports = torch.zeros_like(solved.values).index_add_(1, self.slots.flatten(), in_support)
        supports = supports.amax(1)
        usable = (solved.values.amin(1) > 0) & (supports <= self.support_limit)
        solved = replace(solved, weights=solved.weights * usable[:, None, None])

        # Left out, a row falls short of its margin by its multiplier times its squared span.
        shortfalls = solved.weights * spans_sq(solved)
        for candidate in (unfinished & usable).nonzero()[:, 0].tolist():
            shortfalls[candidate] += self._shortfalls_as_fitted(solved, candidate)
        shortfalls = shortfalls.mul_(2 / solved.values[:, self.slots]).amax(1)
        shortfalls.nan_to_num_(nan=2.0)  # where the factor failed: an error
        errors = torch.stack([shortfalls > 1, (_STEEPNESS * (shortfalls - 1)).sigmoid()])
        counted, smooth = (errors * self.shares).sum(2).masked_fill_(~usable, torch.nan).tolist()
        return counted, smooth, supports.long().tolist()

    def _shortfalls_as_fitted(self, solved: Batch, candidate: int) -> Tensor:
        """Short of the optimum, rows miss their margins even when they are left in: by how far
        their slope is below their side's mean."""
        assert solved.matrix_of is not None
        weights, matrix = solved.weights[candidate], solved.matrices[solved.matrix_of[candidate]]
        by_class = zip(weights.split(self.sizes, 1), matrix.split(self.sizes), strict=True)
        pulls = torch.stack([matmul(part.to(matrix.dtype), rows) for part, rows in by_class])
        rows = torch.arange(len(matrix), device=matrix.device)
        slopes = pulls[self.own_class, :, rows].T - pulls[:, self.own_class, rows]
        slopes = slopes + solved.ridges[candidate] * weights
        means = torch.stack([part.sum(1) for part in (weights * slopes).split(self.sizes, 1)], 1)
        return means[:, self.own_class] - slopes
