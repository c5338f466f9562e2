"""How optimal weights move with the problem: a linear system on the rows that have weight."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from .. import native
from ..native import Program, Status
from .classes import Classes
from .problem import Problem
from .settings import Exact
from .solution import Solution
from .stack import signed
from .stored import MatrixStack

# The gap at which the rows that have weight are taken to be known.
_SUPPORT_TOL = 1e-8
# A Newton step finds the optimum if the support is right, and a few steps of SMO then bring in any
# row that it lacks. After so many turns SMO goes on alone.
_NEWTON_TURNS, _SMO_STEPS_PER_TURN = 4, 16
# A smaller pivot is round-off in float64.
LEAST_PIVOT_SHARE = 1e-11
# Gradients within this share of each other tie.
_TIE = 1e-12


def refined(problem: Problem, program: int, weights: Tensor) -> Tensor:
    """Solves further from nearly optimal weights, since derivatives jump with the support."""
    solver = Exact(_SUPPORT_TOL, memory=problem.budget)
    for _ in range(_NEWTON_TURNS if weights.shape[1] <= 2 else 0):
        right = _gradient(problem, weights).expand_as(weights)
        moves, pivot_shares = solve_on_support(problem, program, weights > 0, right)
        if program == Program.HULLS:
            moves[:, 0].neg_()  # the first table has the second class's weights
        is_sound = (pivot_shares >= LEAST_PIVOT_SHARE)[:, None, None]
        brief = replace(problem, solver=replace(solver, max_iter=_SMO_STEPS_PER_TURN))
        solution = brief.solve(program, weights.sub(moves).relu_().where(is_sound, weights))
        weights = solution.weights
        if int(solution.status.max()) == Status.CONVERGED:
            return weights
    return replace(problem, solver=solver).solve(program, weights).weights


def possible_support(problem: Problem, weights: Tensor) -> Tensor:
    """Marks the rows that have weight. Without a ridge it adds those that could have some at no
    cost, such as their copies, so that weights that are not unique make a singular system."""
    if weights.shape[1] > 2 or problem.ridges.all():
        return weights > 0
    gradient, may_tie = _gradient(problem, weights), (problem.ridges == 0).unsqueeze(1)
    if weights.shape[1] == 2:
        positions = torch.arange(weights.shape[2], device=weights.device)
        is_first = positions < problem.classes.starts[..., 1].view(-1, 1, 1)
        gradient, may_tie = (
            torch.cat([-gradient, gradient], 1),
            may_tie & torch.cat([~is_first, is_first], 1),
        )
    level = gradient.where(weights > 0, -math.inf).amax(2, keepdim=True)
    return (weights > 0) | (may_tie & (gradient <= level + _TIE * level.abs()))


def solve_on_support(
    problem: Problem, program: int, in_support: Tensor, right: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns `SolveOnSupport`'s `out`, and each candidate's least pivot share.

    `in_support` and `right` are laid out as the weights.
    """
    shape, rows = in_support.shape, None
    if not isinstance(problem.matrix, MatrixStack):  # only the support's entries are computed
        rows = in_support[0].any(0).nonzero()[:, 0]
        classes = Classes(
            torch.searchsorted(rows, problem.classes.starts), problem.classes.n_classes
        )
        matrix, ridges = problem.single_matrix[rows], problem.ridges[:, rows]
        problem = replace(problem, matrix=matrix, classes=classes, ridges=ridges)
        in_support, right = in_support[..., rows], right[..., rows]
    pivot_shares = right.new_ones(shape[0], max(math.comb(shape[1], 2), 1))
    batch = problem.batch(program, Solution(pivot_shares, in_support.double().contiguous()))
    most = right.shape[2]
    if native.is_gpu(right.device):  # it sets memory aside for so many rows of every pair
        largest_class = problem.classes.starts.diff().max()
        most = int(torch.minimum(in_support.any(1).sum(1).max(), 2 * largest_class))
    out = torch.zeros_like(batch.weights)
    arguments = {"right": right.contiguous(), "out": out, "pivot_shares": pivot_shares}
    native.run("SolveOnSupport", batch.matrices, batch=batch, most_support=most, **arguments)
    if rows is not None:
        out = out.new_zeros(shape).index_copy_(2, rows, out)
    return out, pivot_shares.amin(1)


def _gradient(problem: Problem, weights: Tensor) -> Tensor:
    """Returns half the gradient of a ball's or a pair's objective by the signed weights. It is
    undefined for rows that are left out."""
    u, ridges = signed(weights), problem.ridges.unsqueeze(1)
    if isinstance(problem.matrix, MatrixStack):
        products = u @ problem.matrix.matrices
        diagonal = problem.matrix.matrices.diagonal(dim1=1, dim2=2).unsqueeze(1)
    else:
        rows = u[0, 0].nonzero()[:, 0]
        products = problem.single_matrix.times(rows, u[0, 0, rows])[None, None]
        diagonal = problem.single_matrix.diagonal()
    gradient = products.addcmul_(ridges, u)
    return gradient if weights.shape[1] == 2 else gradient.sub_(diagonal + ridges, alpha=0.5)
