"""Fits one candidate to all rows."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from ..._core.kernels import Kernel
from ..._core.solver import Problem, Program, Solution, pairs_of
from ..._core.workers import Workers
from ..data.copies import merged
from ..data.dataset import Dataset
from .memory import within_free_memory
from .model import Model
from .planner import Planner
from .primal import Primal


class Fit(NamedTuple):
    model: Model
    weights: Tensor | None = None
    """For a fit to all rows in the dual, the hulls', which are a warm start."""
    outgrew_basis: bool = False


def fit_model(
    data: Dataset,
    kernel: Kernel,
    C: float,
    planner: Planner,
    workers: Workers,
    on_progress: Callable[[str], None] = lambda _: None,
) -> Fit:
    solver = within_free_memory(planner.solver, data)
    if planner.may_be_primal(data, kernel, C):  # the distinct rows may be few enough for the dual
        data = merged(data)
    if outgrew_basis := planner.is_primal(data, kernel, C):  # if it gets past this block
        primal = Primal(data, planner.basis(data, kernel, C), kernel, workers)
        problem = primal.problem(kernel, C * data.weights[None], solver, on_progress=on_progress)
        model = primal.model(kernel, _solve(problem, data, kernel, C))
        if (rows := planner.rows_beyond_basis(data, model)) is None:
            return Fit(model)
        del primal, problem  # their blocks have the budget
        if len(rows) < len(data):
            exact = Planner(None, planner.solver)
            model = fit_model(rows, kernel, C, exact, workers, on_progress).model
            return Fit(
                replace(model, expansion=replace(model.expansion, is_exact=False)), None, True
            )
    matrix, ridges = data.matrix(kernel), data.ridges([C])
    problem = Problem(matrix, data.classes_by_row, ridges, solver, on_progress=on_progress)
    hulls = _solve(problem, data, kernel, C)
    return Fit(Model.of_hulls(data, kernel, hulls), hulls.weights[0], outgrew_basis)


def _solve(problem: Problem, data: Dataset, kernel: Kernel, C: float) -> Solution:
    hulls = problem.solve(Program.HULLS)
    hulls.require_solved(data.dtype)
    if hulls.values.min() > 0:
        hulls.warn_if_stopped(problem.solver)
        return hulls
    pair = int(hulls.values.argmin())
    a, b = data.classes[[int(side[pair]) for side in pairs_of(len(data.sizes))]].tolist()
    remedy = (
        "no hyperplane separates them; use a finite C"
        if math.isinf(C)
        else f"1/C is lost in {data.dtype} round-off; scale the features, or lower C"
    )
    raise ValueError(f"the hulls of classes {a!r} and {b!r} overlap under {kernel}: {remedy}")
