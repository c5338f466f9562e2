"""Gives a search its stages, in each of which candidates are judged on the same held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ..._core.solver import Solver
from ..._core.workers import Workers
from .. import thresholds
from ..columns.proposals import Proposal
from ..data.dataset import Dataset
from ..data.splitter import Fold, Splitter
from ..model import memory
from ..model.model import Candidate
from ..model.planner import Planner
from ..model.primal import Primal
from .criterion import Batch, Criterion, Outcome, StoredCriterion
from .folds import Folds
from .held_out import HeldOut, Part, parts_of
from .metrics import Metric, Result
from .primal import PrimalFolds


class Stage(NamedTuple):
    data: Dataset
    folds: list[Fold]
    metric: Metric
    basis_share: float | None
    """Of the Nyström basis. None stands for exact solves."""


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

    @property
    def _matrices(self) -> int:
        return 1 + self.criterion.matrices_per_kernel  # with the distances

    def stage(self, rows: int, basis_share: float | None = None) -> Stage:
        data = self.data.subset(rows, self.favours_rare)
        if self.criterion is Folds or basis_share:
            folds = self.splitter.folds(data, thresholds.ROWS_TO_COMPARE)
        else:
            folds = [leave_one_out(data)]
        return Stage(data, folds, self.metric(data, folds), basis_share)

    def most_rows(self, support_share: float) -> int:
        """Returns how many an exact stage may have, if this share are a pair's support vectors."""
        stored = memory.most_stored_rows(self.data, self.solver, self._matrices)
        share = support_share * (self.criterion.is_limited_by_support and not self.splitter.splits)
        return int(min(stored, self.max_support / share)) if share else stored

    def trial(self, stage: Stage, proposal: Proposal, start: Candidate) -> "Trial":
        """Prepares to judge candidates that differ from `start` only in gamma and C."""
        cross_fits = proposal.cross_fits or ((proposal.columns, np.ones(len(self.data.y), bool)),)
        criteria: list[Criterion] = []
        parts, basis, jobs = [], None, 1
        spare: list[Any] = []
        size = memory.batch_size(
            stage.data, self.solver, 0 if stage.basis_share else self._matrices
        )
        if stage.basis_share:
            mapped = self.data.mapped(start.columns)
            basis = self.planner.basis(mapped, start.kernel, start.C, stage.basis_share)
        for columns, counts in cross_fits:
            data, judged = stage.data.mapped(columns), counts[stage.data.index]
            own = parts_of(stage.folds, judged)
            parts += [part for part in own if len(part.places)]
            folds = [fold for fold, part in zip(stage.folds, own, strict=True) if len(part.places)]
            if folds and stage.basis_share:
                primal = Primal(data, basis, start.kernel, self.workers)
                criteria.append(
                    PrimalFolds(primal, folds, memory.within_free_memory(self.solver, data))
                )
            elif folds:
                jobs, room = self._jobs_and_room(data, len(cross_fits), size)
                limits = self.solver, self.max_support, room
                criteria.append(criterion := self.criterion(data, folds, judged, *limits))
                criterion.spare = spare
                criterion.is_pooled = any(fold.tests_one_class(data) for fold in stage.folds)
                criterion.reads_all_pairs |= stage.metric.scorer is not None
        return Trial(stage, criteria, parts, self.workers, jobs, size)

    def _jobs_and_room(self, data: Dataset, maps: int, batch: int) -> tuple[int, int]:
        """Returns how many jobs may run at once, and the matrices that each may hold for a map."""
        least, size = self._matrices, memory.matrix_bytes(data)
        memory.require_free(
            least * size, data, "A smaller Exact(memory=...) searches on fewer rows."
        )
        room = memory.within_free_memory(self.solver, data)._budget - memory.search_bytes(
            data, batch
        )
        matrices = max(room // size, least)
        most = 1 if data.is_on_gpu else self.workers.count  # jobs would split a GPU's launches
        jobs = max(min(most, matrices // (least + maps - 1)), 1)
        return jobs, matrices // jobs - (maps - 1)


@dataclass
class Trial:
    """Solves and judges candidates of one family and column map in one stage."""

    stage: Stage
    criteria: list[Criterion]
    """One for each map of a cross-fit."""
    parts: list[Part]
    """Of all their folds."""
    workers: Workers
    jobs: int
    batch_size: int

    @cached_property
    def _placed(self) -> Any:
        return self.workers.place(self.criteria)

    def solve(self, batch: Batch) -> list[Outcome]:
        if (jobs := min(self.jobs, batch.size)) == 1:
            return _solve(self.criteria, batch)
        calls = [(self._placed, batch.at(own)) for own in np.array_split(range(batch.size), jobs)]
        return [*chain(*self.workers.map(_solve, calls))]

    def judge(self, outcomes: Sequence[Outcome]) -> list[Result]:
        data, _, metric, _ = self.stage
        held_outs = [HeldOut(data, metric.rows, self.parts, o.scores) for o in outcomes if o.scores]
        judged = iter(metric.judge(held_outs))
        return [
            (next(judged) if scores else Result(-value, value, value))._replace(
                rows=len(data), support=support, is_dropped=is_dropped
            )
            for scores, _, value, support, is_dropped in outcomes
        ]


def _solve(criteria: list[Criterion], batch: Batch) -> list[Outcome]:
    """Joins the criteria's folds. Each starts from the solutions of the one before."""
    outcomes = criteria[0].run(batch)
    for criterion in criteria[1:]:
        more = criterion.run(batch._replace(starts=[outcome.start for outcome in outcomes]))
        outcomes = [*map(_join, outcomes, more)]
    return outcomes


def _join(first: Outcome, second: Outcome) -> Outcome:
    scores = first.scores + second.scores if first.scores and second.scores else []
    return max(second, first, key=lambda outcome: outcome.support)._replace(scores=scores)


def leave_one_out(data: Dataset) -> Fold:
    """The span tests every row, each as if it alone had not been trained on."""
    return Fold(np.ones(len(data)), np.arange(len(data)))
