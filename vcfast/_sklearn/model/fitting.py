"""Fits one candidate to all rows."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from ..._core.kernels import Kernel
from ..._core.solver import Problem, Program, Solution, pairs_of
from ..._core.workers import Workers
from ..data.dataset import Dataset
from .model import Model
from .planner import Planner
from .primal import Primal


class Fit(NamedTuple):
    model: Model
    hull_weights: Tensor | None = None
    """The hulls' weights, if the fit was exact and to all rows."""
    outgrew_basis: bool = False
    """Whether a Nyström basis proved too small, so that an exact fit replaced it."""


def fit_model(
    data: Dataset,
    kernel: Kernel,
    C: float,
    planner: Planner,
    workers: Workers,
    on_progress: Callable[[str], None] = lambda _: None,
) -> Fit:
    """Fits exactly or in the primal, and again exactly if a Nyström basis proves too small."""
    is_primal = planner.is_primal(data, kernel, C)
    if is_primal:
        model = _fit_in_primal(data, kernel, C, planner, workers, on_progress)
        if (rows := planner.rows_beyond_basis(data, model)) is None:
            return Fit(model)
    else:
        rows = data
    matrix, ridges = rows.matrix(kernel), rows.ridges([C])
    problem = Problem(
        matrix,
        rows.classes_by_row,
        ridges,
        planner.solver_for(rows),
        usable_bytes=planner.budget.usable(),
        on_progress=on_progress,
    )
    model = Model.of_hulls(rows, kernel, hulls := _solve(problem, rows, kernel, C))
    if len(rows) < len(data):
        return Fit(replace(model, expansion=replace(model.expansion, is_exact=False)), None, True)
    return Fit(model, hulls.weights[0], outgrew_basis=is_primal)


def _fit_in_primal(
    data: Dataset,
    kernel: Kernel,
    C: float,
    planner: Planner,
    workers: Workers,
    on_progress: Callable[[str], None],
) -> Model:
    primal = Primal(data, planner.basis(data, kernel, C), kernel, workers)
    problem = primal.problem(
        kernel,
        C * data.weights[None],
        planner.solver,
        usable_bytes=planner.budget.usable(),
        on_progress=on_progress,
    )
    return primal.model(kernel, _solve(problem, data, kernel, C))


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
