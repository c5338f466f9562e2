"""Scores batches of one grid's candidates in one stage, spread over the jobs."""

from functools import cached_property, reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ..data.dataset import Dataset
from ..evaluation.hold_out import Outcome, hold_out
from ..evaluation.judge import Score
from ..evaluation.ratio import ratios
from ..evaluation.screening import ScreeningFitter
from ..evaluation.solve import CandidateBatch, Fitter, MatrixPool, PrimalFitter, StoredFitter
from ..grouping.splitter import Fold
from ..model import memory
from ..model.model import Candidate
from ..model.primal import Primal
from .grid import Grid
from .stages import Plan, Stage

# Stages are sized for `max_support`, so a candidate is dropped only at this many times as much.
_SUPPORT_ALLOWANCE = 1.5


class _Task(NamedTuple):
    """What a job needs to solve a batch."""

    fitters: list[tuple[Any, np.ndarray | None]]
    """A fitter for each cross-fitted column map, and the rows that it scores, or None for all."""
    folds: list[Fold] | None
    most_support: float
    needs_all_pairs: bool
    by_ratio: bool

    def run(self, batch: CandidateBatch, to_beat: float | None) -> list[Outcome]:
        if self.by_ratio:
            return ratios(self.fitters[0][0], batch, to_beat)
        by_map, limits = [], (self.most_support, self.needs_all_pairs)
        for fitter, is_scored in self.fitters:
            by_map.append(hold_out(fitter, batch, self.folds, is_scored, *limits))
            batch = batch._replace(warm_starts=[outcome.warm_start for outcome in by_map[-1]])
        return [reduce(_joined, outcomes) for outcomes in zip(*by_map, strict=True)]


class GridEvaluator:
    def __init__(
        self, plan: Plan, stage: Stage, grid: Grid, basis_for: Candidate, pool: MatrixPool
    ) -> None:
        """`basis_for` is the candidate for which a stage on a Nyström basis draws its basis."""
        self.stage, self._workers, self._jobs = stage, plan.workers, 1
        budget = plan.planner.budget
        self.batch_size = memory.batch_size(stage.data, budget, stores=not stage.basis_share)
        maps = _mapped_rows(stage, grid)
        fitters: list[Fitter]
        if stage.basis_share:
            mapped = plan.data.mapped(basis_for.columns)
            basis = plan.planner.basis(mapped, basis_for.kernel, basis_for.C, stage.basis_share)
            usable = budget.usable()
            fitters = [
                PrimalFitter(
                    data, Primal(data, basis, basis_for.kernel, plan.workers), plan.solver, usable
                )
                for data, _ in maps
            ]
        elif stage.is_likely_support is not None:
            fitters = [
                ScreeningFitter(data, plan.solver, stage.is_likely_support) for data, _ in maps
            ]
        else:
            most_jobs = 1 if stage.data.is_on_gpu else plan.workers.count  # a GPU is one queue
            self._jobs, matrices = memory.jobs_and_matrices(
                maps[0][0], budget, most_jobs, len(maps), self.batch_size
            )
            fitters = [
                StoredFitter(data, plan.solver, matrices, self.batch_size, pool) for data, _ in maps
            ]
        self._task = _Task(
            [(fitter, is_scored) for fitter, (_, is_scored) in zip(fitters, maps, strict=True)],
            stage.folds,
            _SUPPORT_ALLOWANCE * plan.max_support,
            stage.judge.scorer is not None,
            plan.by_ratio,
        )

    @cached_property
    def _task_at_workers(self) -> Any:
        return self._workers.place(self._task)

    def score(self, batch: CandidateBatch, to_beat: float | None) -> list[tuple[Outcome, Score]]:
        """Returns each candidate's outcome and score. Under the ratio, a candidate that is sure to
        exceed `to_beat` may be dropped."""
        if (jobs := min(self._jobs, batch.full_size)) == 1:
            outcomes = self._task.run(batch, to_beat)
        else:
            shares = np.array_split(range(batch.full_size), jobs)
            calls = [(self._task_at_workers, batch.at([*own]), to_beat) for own in shares]
            outcomes = [*chain(*self._workers.map(_Task.run, calls))]
        scores = iter(self.stage.judge([each.held_out for each in outcomes if each.held_out]))
        return [
            (each, next(scores) if each.held_out else Score(-each.ratio, each.ratio, each.ratio))
            for each in outcomes
        ]


def _mapped_rows(stage: Stage, grid: Grid) -> list[tuple[Dataset, np.ndarray | None]]:
    """Returns the stage's rows under each of a grid's maps, and which of them that map scores."""
    data, proposal = stage.data, grid.proposal
    # On the many rows of a stage with a basis, learned scales flatter too little to matter.
    if not proposal.cross_fits or stage.basis_share:
        return [(data.mapped(proposal.columns), None)]
    masks = ((columns, mask[data.index]) for columns, mask in proposal.cross_fits)
    return [(data.mapped(columns), mask) for columns, mask in masks if mask[stage.judge.rows].any()]


def _joined(first: Outcome, second: Outcome) -> Outcome:
    held_out = (
        first.held_out.joined(second.held_out) if first.held_out and second.held_out else None
    )
    return max(second, first, key=lambda outcome: outcome.support)._replace(held_out=held_out)
