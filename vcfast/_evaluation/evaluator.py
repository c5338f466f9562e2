"""Gives a search its stages, in each of which candidates are judged on the same held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from .. import _thresholds as thresholds
from .._columns.proposals import Proposal
from .._data.dataset import Dataset
from .._data.splitter import Fold, Splitter
from .._model import memory
from .._model.model import Candidate
from .._model.planner import Planner
from .._model.primal import Primal
from .._solver import Solver
from .._workers import Workers
from .criterion import Batch, Criterion, Outcome, StoredCriterion
from .held_out import HeldOut
from .metrics import Metric, Result
from .primal import PrimalFolds


class Stage(NamedTuple):
    data: Dataset
    folds: list[Fold]
    metric: Metric
    basis_share: float | None
    """Of the Nyström basis. None stands for exact solves."""


class _View(NamedTuple):
    """A criterion under one column map, and for each of its folds the test rows that count."""

    criterion: Criterion
    counted: list[np.ndarray]
    places: list[np.ndarray]
    """Theirs among the stage's held-out rows."""


@dataclass(frozen=True)
class Evaluator:
    data: Dataset
    criterion: type[StoredCriterion]
    splitter: Splitter
    metric: Callable[[Dataset, list[Fold]], Metric]
    favours_rare: bool
    """Whether subsets keep more rows of rare classes."""
    solver: Solver
    max_support: float
    planner: Planner
    workers: Workers

    def stage(self, rows: int, basis_share: float | None = None) -> Stage:
        data = self.data.subset(rows, self.favours_rare)
        if self.splitter.splits or basis_share:
            folds = self.splitter.folds(data, thresholds.ROWS_TO_COMPARE)
        else:
            folds = [leave_one_out(data)]
        return Stage(data, folds, self.metric(data, folds), basis_share)

    def most_rows(self, support_share: float) -> int:
        """Returns how many an exact stage may have, if this share are a pair's support vectors."""
        matrices = 1 + self.criterion.matrices_per_kernel  # with the distances
        stored = memory.most_stored_rows(self.data, self.solver, matrices)
        share = support_share * self.criterion.is_limited_by_support
        return int(min(stored, self.max_support / share)) if share else stored

    def trial(self, stage: Stage, proposal: Proposal, start: Candidate) -> "Trial":
        """Prepares to judge candidates that differ from `start` only in gamma and C."""
        everyone = np.ones(len(self.data.y), bool)
        cross_fits = proposal.cross_fits or ((proposal.columns, everyone),)
        firsts = np.cumsum([0, *(len(fold.test) for fold in stage.folds)])
        basis = stage.basis_share and self.planner.basis(
            self.data.mapped(start.columns), start.kernel, start.C, stage.basis_share
        )
        views, jobs = [], 1
        for columns, mask in cross_fits:
            data = stage.data.mapped(columns)
            counted = [np.flatnonzero(mask[data.index[fold.test]]) for fold in stage.folds]
            if not (used := [at for at, own in enumerate(counted) if len(own)]):
                continue
            folds = [stage.folds[at] for at in used]
            criterion: Criterion
            if stage.basis_share:
                primal = Primal(data, basis or None, start.kernel, self.workers)
                criterion = PrimalFolds(primal, folds, memory.within_free_memory(self.solver))
            else:
                jobs, room = self._jobs_and_room(data, len(cross_fits))
                criterion = self.criterion(data, folds, self.solver, self.max_support, room)
            views.append(
                _View(
                    criterion,
                    [counted[at] for at in used],
                    [firsts[at] + counted[at] for at in used],
                )
            )
        return Trial(stage, views, self.workers, jobs)

    def _jobs_and_room(self, data: Dataset, views: int) -> tuple[int, int]:
        """Returns how many jobs may run at once, and the matrices that a view may hold in one."""
        least, size = 1 + self.criterion.matrices_per_kernel, memory.matrix_bytes(data)
        memory.require_free(
            least * size, data, "A smaller Exact(memory=...) searches on fewer rows."
        )
        matrices = memory.within_free_memory(self.solver)._budget // size
        most = 1 if data.is_on_gpu else self.workers.count  # jobs would split a GPU's launches
        jobs = max(min(most, matrices // (least + views - 1)), 1)
        return jobs, matrices // jobs - (views - 1)


class Trial:
    """Solves and judges candidates of one family and column map in one stage."""

    def __init__(self, stage: Stage, views: list[_View], workers: Workers, jobs: int) -> None:
        self.stage, self.criterion = stage, views[0].criterion
        self._views, self._workers, self._jobs = views, workers, jobs
        self._placed = workers.place(views) if jobs > 1 else None

    def solve(self, batch: Batch) -> list[Outcome]:
        if self._jobs == 1 or len(batch.candidates) == 1:
            return _solve(self._views, batch)
        shares = np.array_split(
            range(len(batch.candidates)), min(self._jobs, len(batch.candidates))
        )
        return [*chain(*self._workers.map(_solve, [(self._placed, batch.at(s)) for s in shares]))]

    def judge(self, outcomes: Sequence[Outcome]) -> list[Result]:
        data, _, metric, _ = self.stage
        places = [own for view in self._views for own in view.places]
        held_outs = [
            HeldOut(data, metric.rows, [*zip(places, outcome.parts, strict=True)])
            for outcome in outcomes
            if outcome.parts
        ]
        judged = iter(metric.judge(held_outs))
        return [
            (next(judged) if parts else Result(-value, value, value))._replace(
                rows=len(data), support=support, is_dropped=is_dropped
            )
            for parts, _, value, support, is_dropped in outcomes
        ]


def _solve(views: list[_View], batch: Batch) -> list[Outcome]:
    """Joins the views' held-out rows. Each view starts from the solutions of the one before."""
    joined: list[Outcome] = []
    for criterion, counted, _ in views:
        outcomes = [
            own._replace(
                parts=[part.on(kept) for part, kept in zip(own.parts, counted, strict=False)]
            )
            for own in criterion.run(batch)
        ]
        batch = batch._replace(starts=[outcome.start for outcome in outcomes])
        joined = [*map(_join, joined, outcomes)] if joined else outcomes
    return joined


def _join(first: Outcome, second: Outcome) -> Outcome:
    parts = first.parts + second.parts if first.parts and second.parts else []
    return max(second, first, key=lambda outcome: outcome.support)._replace(parts=parts)


def leave_one_out(data: Dataset) -> Fold:
    """The span tests every row, each as if it alone had not been trained on."""
    return Fold(np.ones(len(data)), np.arange(len(data)))
