"""The stages of successive halving. In each, all candidates are scored on the same rows.

A stage is a number of rows, and on large data also a share of the Nyström basis. The best gamma
moves as rows are added, so the stages grow toward the final fit.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._core.solver import Exact, Solver
from ..._core.workers import Workers
from ..data.dataset import Dataset
from ..evaluation.held_out import HeldOut
from ..evaluation.hold_out import tested_rows
from ..evaluation.judge import Judge, Scoring
from ..evaluation.optimism import FEW_ROWS
from ..grouping.splitter import Fold, Splitter
from ..model import memory
from ..model.model import Candidate
from ..model.planner import BASIS_ROWS, Planner

# On up to this many rows a candidate takes milliseconds, so the first stage has no more...
_FIRST_STAGE_ROWS = 1000
# ...unless small test folds would then have fewer rows than this.
_LEAST_TESTED_ROWS = 200
# Each stage has this many times the rows of the last, which moves the best gamma by about a step.
_GROWTH = 4
# A smaller growth than this is not worth a stage.
_LEAST_GROWTH = 1.25
# The folds of a rare class take several fits for a score, so their stages must grow by more.
_LEAST_GROWTH_OF_FOLDS = 2
# A stage starts from the last one's support vectors if they are at most this share of its rows...
_MOST_SCREENED_SHARE = 0.1
# ...and it has at least this many rows. Fewer make a matrix that takes only milliseconds.
_LEAST_SCREENED_ROWS = 4096
# Candidates differ by little, so folds are added until this many rows are held out.
_ROWS_TO_COMPARE = 8000
# The shares of the basis in the last stages. A step on half of it costs a sixth as much.
_BASIS_SHARES = (0.25, 0.5, 1.0)
# With fewer basis rows a class than this, Python would take the time that a share saves.
_LEAST_BASIS_ROWS_PER_CLASS = 100
# The stage on the whole default basis has this many rows, which take about a minute.
_PRIMAL_ROWS = 2**18
# It has at least this many rows for each row of the basis, or it would favour too smooth a fit.
_LEAST_ROWS_PER_BASIS_ROW = 16


class Stage(NamedTuple):
    number: int
    data: Dataset
    n_rows: int
    """How many of the user's rows the stage holds, counting each copy of a merged row."""
    folds: list[Fold] | None
    """None stands for leave-one-out, by the span."""
    judge: Judge
    basis_share: float | None
    """None stands for exact solves."""
    is_likely_support: np.ndarray | None = None
    """Marks the last leader's support vectors, if they are so few that solves start from them."""

    @property
    def has_few_rows(self) -> bool:
        """Whether it leaves out so few rows, one by one, that a choice flatters its winner."""
        return self.folds is None and self.judge.log_loss.n < FEW_ROWS


@dataclass(frozen=True)
class Plan:
    """The rows and the settings of a search, and the stages that they lead to."""

    data: Dataset
    splitter: Splitter
    scoring: Scoring
    by_ratio: bool
    """Whether the criterion is 4R²/D², and not a score of held-out rows."""
    is_exhaustive: bool
    """Whether to try every candidate, on as many rows as that allows."""
    solver: Solver
    max_support: float
    planner: Planner
    workers: Workers

    @property
    def _weighs_every_class(self) -> bool:
        """Whether the metric may hinge on any one class, however small."""
        return self.scoring.metric not in (None, "accuracy")

    @cached_property
    def _favours_rare(self) -> bool:
        """Whether subsets keep more of a rare class's rows, since the choice rests on those."""
        return self._weighs_every_class or (self.data.has_rare_rows() and not self.by_ratio)

    @cached_property
    def uses_span(self) -> bool:
        needs_folds = self.splitter.splits or self.data.has_rare_rows(self._weighs_every_class)
        return not (self.by_ratio or needs_folds)

    def first_stage(self) -> Stage:
        """Returns the first stage. Its rows are the most that memory allows, divided by _GROWTH
        until they are few enough, so that later stages can end on that limit."""
        data = self.data
        worst_case_rows = self._most_rows(data.largest_pair / len(data))
        if self.is_exhaustive:
            return self._stage(0, worst_case_rows)
        rows = limit = self._most_rows(0)
        while rows > (most := min(_FIRST_STAGE_ROWS, worst_case_rows)):
            rows = -(-rows // _GROWTH)
        tested = sum(len(test) for _, test in self.splitter.splits)
        for_the_folds = _LEAST_TESTED_ROWS * len(data) // tested if tested else 0
        return self._stage(0, min(max(rows, most // 2, for_the_folds), limit))

    def may_end_on_basis(self, leader: Candidate) -> bool:
        return self.planner.may_be_primal(self.data, leader.kernel, leader.C)

    def next_stage(
        self, stage: Stage, leader: Candidate, support: int | None, held_out: HeldOut | None
    ) -> Stage | None:
        """Returns the stage after this one, or None if the search is over.

        `support` is the leader's in this stage, or None if every candidate failed in it.
        """
        data, (columns, kernel, C) = self.data, leader
        if stage.basis_share:
            return self._stage_on_basis(stage)
        if not self.by_ratio and self.planner.is_primal(data.mapped(columns), kernel, C):
            return self._stage_on_basis(stage)
        if self.is_exhaustive or support is None or (rows := len(stage.data)) == len(data):
            return None
        limit = self._most_rows(support / rows)
        if limit < min(_LEAST_GROWTH * rows, len(data)):
            return None
        if stage.folds and not self.splitter.splits and limit < _LEAST_GROWTH_OF_FOLDS * rows:
            return None
        rows *= _GROWTH
        stage = self._stage(stage.number + 1, limit if limit < _LEAST_GROWTH * rows else rows)
        return stage._replace(is_likely_support=self._likely_support(stage.data, held_out))

    def _likely_support(self, data: Dataset, last: HeldOut | None) -> np.ndarray | None:
        # Splits may be many, and each would need its own products.
        # A GPU fills a whole matrix in less time than it would wait between rounds.
        is_able = isinstance(self.solver, Exact) and not (self.splitter.splits or data.is_on_gpu)
        if last is None or not is_able or len(data) < _LEAST_SCREENED_ROWS:
            return None
        support = last.parts[0].model().expansion.support
        if len(support) > _MOST_SCREENED_SHARE * len(data):
            return None
        return np.isin(data.index, [*support, *data.subset(0).index])

    def _most_rows(self, support_share: float) -> int:
        """Returns the most rows for an exact stage, if `support_share` of them become support
        vectors in one pair. With a share of 0, splits or the ratio, only memory limits them."""
        stored = memory.most_stored_rows(self.data, self.planner.budget)
        if stored < len(self.data.sizes):
            raise MemoryError(
                f"the solver's budget is too small to search on one row for each of "
                f"{len(self.data.sizes)} classes; raise Exact(memory=...)"
            )
        if self.by_ratio or self.splitter.splits or not support_share:
            return stored
        return int(min(stored, self.max_support / support_share))

    def _stage_on_basis(self, last: Stage) -> Stage | None:
        size, classes = self.planner.basis_size(self.data), len(self.data.sizes)
        least = min(_LEAST_BASIS_ROWS_PER_CLASS * classes / size, 1)
        shares = [
            share for share in _BASIS_SHARES if share >= least and share > (last.basis_share or 0)
        ]
        rows = max(_PRIMAL_ROWS * min(BASIS_ROWS / size, 1), _LEAST_ROWS_PER_BASIS_ROW * size)
        return self._stage(last.number + 1, int(shares[0] * rows), shares[0]) if shares else None

    def _stage(self, number: int, rows: int, basis_share: float | None = None) -> Stage:
        data = self.data.subset(rows, self._favours_rare)
        has_folds = basis_share or not (self.uses_span or self.by_ratio)
        folds = self.splitter.folds(data, _ROWS_TO_COMPARE) if has_folds else None
        judge = Judge(self.scoring, data, tested_rows(data, folds))
        n_rows = len(data) if data.copies is None else int(data.copies.sum())
        return Stage(number, data, n_rows, folds, judge, basis_share)
