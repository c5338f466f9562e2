"""How optimal weights move with the problem: a linear system on the rows that have weight."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from .. import native
from .classes import Classes
from .problem import Problem
from .solution import Solution
from .stack import signed
from .stored import MatrixStack

# Gradients within this share of each other tie.
_TIE = 1e-12


def solve_on_support(
    problem: Problem, program: int, start: Tensor, right: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns `SolveOnSupport`'s `out`, the weights, and each candidate's least pivot share.

    The derivative jumps as a row gains or loses its weight. So the problem is first solved again,
    from the weights `start`, to its own tolerance. `right` is laid out as the weights.
    """
    solution = problem.solve(program, start)
    in_support = solution.weights > 0
    if start.shape[1] <= 2 and not problem.ridges.all():
        in_support |= _ties(problem, solution.weights)
    rows = None
    if not isinstance(problem.matrix, MatrixStack):  # only the support's entries are computed
        rows = in_support[0].any(0).nonzero()[:, 0]
        classes = Classes(
            torch.searchsorted(rows, problem.classes.starts), problem.classes.n_classes
        )
        matrix, ridges = problem.single_matrix[rows], problem.ridges[:, rows]
        problem = replace(problem, matrix=matrix, classes=classes, ridges=ridges)
        in_support, right = in_support[..., rows], right[..., rows]
    batch = problem.batch(program, Solution(solution.values, in_support.double().contiguous()))
    out, pivot_shares = torch.zeros_like(batch.weights), torch.ones_like(batch.values)
    native.run(
        "SolveOnSupport",
        batch.matrices,
        batch=batch,
        most_support=int(in_support.any(1).sum(1).max()),
        right=right.contiguous(),
        out=out,
        pivot_shares=pivot_shares,
    )
    if rows is not None:
        out = torch.zeros_like(start).index_copy_(2, rows, out)
    return out, solution.weights, pivot_shares.amin(1)


def _ties(problem: Problem, weights: Tensor) -> Tensor:
    """Marks the rows that could have weight at no cost, such as copies of those that have. Where
    there is a ridge it marks none."""
    u = signed(weights)
    if isinstance(problem.matrix, MatrixStack):
        products = u @ problem.matrix.matrices
        diagonal = problem.matrix.matrices.diagonal(dim1=1, dim2=2).unsqueeze(1)
    else:
        rows = u[0, 0].nonzero()[:, 0]
        products = problem.single_matrix.times(rows, u[0, 0, rows])[None, None]
        diagonal = problem.single_matrix.diagonal()
    may_tie = (problem.ridges == 0).unsqueeze(1)
    if weights.shape[1] == 1:
        gradient = products - diagonal / 2
    else:
        gradient, positions = (
            torch.cat([-products, products], 1),
            torch.arange(u.shape[2], device=u.device),
        )
        is_first = positions < problem.classes.starts[..., 1].view(-1, 1, 1)
        may_tie = may_tie & torch.cat([~is_first, is_first], 1)
    level = gradient.where(weights > 0, -math.inf).amax(2, keepdim=True)
    return may_tie & (gradient <= level + _TIE * level.abs())
