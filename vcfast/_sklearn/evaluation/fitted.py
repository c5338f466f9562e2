"""Held-out scores for a classifier that was fitted without a search."""

import math
from dataclasses import replace

import numpy as np
from torch import Tensor

from ..._core.solver import Exact, Program
from ..._core.solver.span import supports_of
from ..._core.workers import Workers
from .. import thresholds
from ..data.dataset import Dataset
from ..data.splitter import Fold, Splitter
from ..model import memory
from ..model.fitting import fit_model
from ..model.model import Candidate
from ..model.planner import Planner
from .criterion import Batch
from .evaluator import leave_one_out
from .held_out import FoldScores, HeldOut
from .span import Span


def hold_out(
    data: Dataset, candidate: Candidate, weights: Tensor | None, planner: Planner, workers: Workers
) -> HeldOut:
    """Takes the spans of a fit's `weights` where those are cheap, and else refits on some folds."""
    if found := by_spans(data, weights, candidate, planner, thresholds.MAX_SUPPORT):
        return found
    factor = 1 / thresholds.RARE_SHARE if data.misleads_the_span() else 1  # few rows tell anything
    folds = Splitter().folds(data, int(factor * thresholds.ROWS_TO_CALIBRATE))
    return by_refits(data, folds, candidate, planner, workers)


def by_spans(
    data: Dataset, weights: Tensor | None, candidate: Candidate, planner: Planner, most_support: int
) -> HeldOut | None:
    if weights is None or memory.most_stored_rows(data, planner.solver, 2) < len(data):
        return None
    if data.misleads_the_span() or supports_of(weights[None], data.slots) > most_support:
        return None
    memory.require_free(2 * memory.matrix_bytes(data), data, "Lower Exact(memory=...).")
    fold = leave_one_out(data)
    span = Span(data, [fold], fold.train > 0, planner.solver, math.inf, room=1)
    (outcome,) = span.run(Batch([candidate], [{Program.HULLS: weights}], None, 1))
    return HeldOut.of_folds(data, [fold], outcome.scores)


def by_refits(
    data: Dataset, folds: list[Fold], candidate: Candidate, planner: Planner, workers: Workers
) -> HeldOut:
    if isinstance(solver := planner.solver, Exact):
        planner = Planner(
            planner.max_basis, replace(solver, tol=max(solver.tol, thresholds.RANKING_TOL))
        )

    def refitted(fold: Fold) -> FoldScores:
        is_missing = np.bincount(data.codes, fold.train) == 0  # a model must know every class
        train = np.where(is_missing[data.codes], thresholds.MISSING_CLASS_WEIGHT, fold.train)
        rows = data.at(np.flatnonzero(train), train[train > 0])
        model = fit_model(rows, candidate.kernel, candidate.C, planner, workers).model
        return FoldScores(model.margins(data, fold.test), lambda: model)

    return HeldOut.of_folds(data, folds, [*map(refitted, folds)])
