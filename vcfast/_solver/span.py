"""How far each row would fall short of its margin if it were left out, on stored matrices."""

import torch
from torch import Tensor

from .. import _native
from .._native import Program
from .problem import Problem
from .solution import Solution


def spans_sq(problem: Problem, hulls: Solution, most_support: int) -> Tensor:
    """Returns each support vector's squared distance to the affine hull of its pair's others.

    The result is laid out as the weights. It is 0 for other rows, and in pairs with more support.
    """
    out, batch = torch.zeros_like(hulls.weights), problem.batch(Program.HULLS, hulls)
    _native.run("Span", batch.matrices, batch=batch, most_support=most_support, out=out)
    return out


def shortfalls_as_fitted(problem: Problem, hulls: Solution, candidate: int) -> Tensor:
    """Returns how far each row's gradient is below its side's mean, laid out as the weights.

    Short of the optimum, rows miss their margins by this even when they are left in.
    """
    matrices, matrix_of = problem.stack
    weights = hulls.weights[candidate]
    matrix = matrices[0 if matrix_of is None else matrix_of[candidate]]
    sizes, own_class = problem.classes.sizes(), problem.classes.of_rows()
    by_class = zip(weights.split(sizes, 1), matrix.split(sizes), strict=True)
    products = torch.stack([_native.matmul(w.to(matrix.dtype), rows) for w, rows in by_class])
    rows = torch.arange(len(matrix), device=matrix.device)
    gradient = products[own_class, :, rows].T - products[:, own_class, rows]
    gradient = gradient + problem.ridges[candidate] * weights
    means = torch.stack([side.sum(1) for side in (weights * gradient).split(sizes, 1)], 1)
    return means[:, own_class] - gradient
