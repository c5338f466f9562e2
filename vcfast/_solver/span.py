"""Vapnik and Chapelle's spans, on stored matrices."""

import torch
from torch import Tensor

from .. import _native
from .._native import Program
from .problem import Problem
from .solution import Solution


def supports_of(weights: Tensor, slots: Tensor) -> Tensor:
    """Returns how many support vectors each candidate has in its largest pair."""
    k, in_support = weights.shape[1], weights.sign().flatten(1)
    by_pair = weights.new_zeros(len(weights), k * (k - 1) // 2)
    return (
        by_pair.scatter_add_(1, slots.view(1, -1).expand_as(in_support), in_support).amax(1).long()
    )


def spans_sq(problem: Problem, weights: Tensor, most_support: int) -> Tensor:
    """Returns each support vector's squared distance to the affine hull of its pair's others.

    The result is laid out as the weights. It is 0 for other rows, and in pairs with more support.
    """
    blank = Solution.blank(Program.HULLS, problem.classes.capacity, problem.ridges, reports=False)
    batch = problem.batch(Program.HULLS, blank._replace(weights=weights))
    out = torch.zeros_like(weights)
    _native.run("Span", batch.matrices, batch=batch, most_support=most_support, out=out)
    return out
