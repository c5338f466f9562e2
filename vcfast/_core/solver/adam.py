"""The paper's solver (csrc/common/softmax_adam.h) on a matrix that is not stored.

A step is then one product with the whole matrix, beside which this loop is free.
"""

import torch
from torch import Tensor

from .large import LargeProblem
from .row_cache import RowCache
from .settings import SoftmaxAdam


def solve_by_products(
    problem: LargeProblem, solver: SoftmaxAdam, init: Tensor | None, budget: int
) -> None:
    sizes, cache = problem.sizes, RowCache(problem.matrix, budget)
    problem.start_from(init, cold=torch.ones_like(problem.weights))
    logits = problem.weights.log()
    rows = torch.arange(len(logits), device=logits.device)
    adam = torch.optim.Adam([logits], lr=solver.lr)
    while True:
        problem.weights = torch.cat([side.softmax(0) for side in logits.split(sizes)])
        problem.products = cache.times(rows, problem.signs * problem.weights)
        problem.update_pivot()
        problem.update_gap_and_status()
        if not problem.is_running():
            return
        if solver.history:
            problem.history.append(problem.value[None].clone())
        gradient = problem.gradient if len(sizes) == 2 else _ball_gradient(problem)
        sides = zip(problem.weights.split(sizes), gradient.split(sizes), strict=True)
        logits.grad = torch.cat([2 * w * (part - (w * part).sum()) for w, part in sides])
        adam.step()
        problem.n_iter += 1


def _ball_gradient(problem: LargeProblem) -> Tensor:
    """Returns half the gradient of the squared distance from the centre to the farthest row."""
    slack = 2 * torch.finfo(problem.matrix.dtype).eps * problem.value  # as tie_threshold
    farthest = (problem.gradient <= problem.gradient.min() + slack).int().argmax()[None]
    to_farthest = problem.matrix.row(farthest)
    gradient = problem.products + problem.ridges * problem.weights - to_farthest
    gradient[farthest] -= problem.ridges[farthest]
    return gradient
