"""Cross-validation on one shared kernel matrix, in which each fold starts from the one before."""

from dataclasses import replace
from functools import cached_property
from itertools import repeat

import numpy as np
import torch
from torch import Tensor

from ..._core.matrix import download
from ..._core.solver import Classes, Problem, Program, Solution, pairs_of, slot_of
from ..._core.solver.span import margins_of
from ..data.dataset import Dataset
from ..data.splitter import Fold
from .criterion import Batch, Outcome, StoredCriterion, solve_from, stacked
from .held_out import FoldScores

# A little of the shift stays. Then round-off cannot rank rows by their labels, under a kernel so
# narrow that scores say nothing else.
_SHIFT_REMOVED = 0.99999


class Folds(StoredCriterion):
    matrices_per_kernel = 2  # a fold's rows are copied out of the shared matrix
    reads_all_pairs = True  # for the votes
    is_limited_by_support = True

    @cached_property
    def _training_rows(self) -> list["_TrainingRows"]:
        return [_TrainingRows(fold, self.data) for fold in self.folds]

    def solve(self, problem: Problem, batch: Batch) -> list[Outcome]:
        weights, by_fold, centres = stacked(batch.starts, Program.HULLS), [], []
        usable = torch.ones_like(problem.ridges[:, 0], dtype=torch.bool)
        for fold, train in zip(self.folds, self._training_rows, strict=True):
            init = None if weights is None else train.of_weights(weights)
            hulls = solve_from(train.of_problem(problem), Program.HULLS, init)
            usable &= hulls.values.amin(1) > 0
            hulls = train.among_all(hulls, len(self.data.sizes), len(self.data))
            found = margins_of(problem, hulls)
            margins, supports = download(found.margins, found.supports.amax(1))
            if self.is_pooled:
                centres.append(self._centres(margins, fold))
            own = margins[..., fold.test], self.models_of(hulls, batch), repeat(None)
            by_fold.append([*map(FoldScores, *own, self.pair_scores(problem, hulls, fold.test))])
            weights = hulls.weights.nan_to_num(nan=0.0, posinf=1.0)
        assert weights is not None
        if centres:
            by_fold = self._with_shifts(by_fold, np.array(centres))
        return [
            Outcome(scores if is_usable else [], {Program.HULLS: start}, support=support)
            for is_usable, start, support, *scores in zip(
                usable.tolist(), weights, supports.tolist(), *by_fold, strict=True
            )
        ]

    def _centres(self, margins: np.ndarray, fold: Fold) -> np.ndarray:
        """Returns [candidate, c, a]: the mean score for a against c on all rows of the two, or NaN
        if the fold did not train on both."""
        sizes = np.array(self.data.sizes)
        sums = np.add.reduceat(margins, sizes.cumsum() - sizes, axis=2)
        sizes = np.where(np.bincount(self.data.codes, fold.train) > 0, sizes, np.nan)
        return (sums - sums.swapaxes(1, 2)) / (sizes[:, None] + sizes)

    def _with_shifts(
        self, by_fold: list[list[FoldScores]], centres: np.ndarray
    ) -> list[list[FoldScores]]:
        """Holding out one class moves all of a fold's scores against it."""
        usual = np.nansum(centres, 0) / np.isfinite(centres).sum(0).clip(1)
        shifts = _SHIFT_REMOVED * np.nan_to_num(usual - centres)
        return [
            [
                scores._replace(shifts=table[:, self.data.codes[fold.test]])
                for scores, table in zip(own, tables, strict=True)
            ]
            for fold, own, tables in zip(self.folds, by_fold, shifts, strict=True)
        ]


class _TrainingRows:
    """Those of a fold, on the device. It numbers the classes that they have afresh."""

    def __init__(self, fold: Fold, data: Dataset) -> None:
        rows = np.flatnonzero(fold.train)
        members, sizes = np.unique(data.codes[rows], return_counts=True)
        self.rows, self.times, self.members = map(data.on_device, (rows, fold.train[rows], members))
        self.classes = Classes.of_sizes(sizes.tolist(), data.device)
        self.own_class = data.on_device(np.arange(len(sizes)).repeat(sizes))

    def of_problem(self, problem: Problem) -> Problem:
        stack, ridges = problem.stack.on_rows(self.rows), problem.ridges[:, self.rows]
        return replace(problem, matrix=stack, classes=self.classes, ridges=ridges / self.times)

    def of_weights(self, weights: Tensor) -> Tensor:
        """Returns a warm start for the fold, from weights that are laid out for all rows."""
        kept, own = weights[:, self.members[:, None], self.rows], self.own_class
        totals = kept.new_zeros(*kept.shape[:2], len(self.members)).index_add_(2, own, kept)
        equal, totals = 1 / self.classes.starts.diff().double()[own], totals[..., own]
        is_rival = own != torch.arange(len(self.members), device=own.device)[:, None]
        return ((kept / totals).where(totals > 0, equal) * is_rival).contiguous()

    def among_all(self, own: Solution, n_classes: int, rows: int) -> Solution:
        """Lays the fold's hulls out for all rows. A class without rows loses every pair, by 1."""
        weights = own.weights.new_zeros(len(own.values), n_classes, rows)
        weights[:, self.members[:, None], self.rows] = own.weights
        present = weights.new_zeros(n_classes).index_fill_(0, self.members, 1)
        first, second = pairs_of(n_classes, present.device)
        offsets = (present[second] - present[first]).repeat(len(weights), 1)
        values = torch.ones_like(offsets)
        first, second = pairs_of(len(self.members), present.device)
        slots = slot_of(self.members[first], self.members[second])
        values[:, slots], offsets[:, slots] = own.values, own.offsets
        return Solution(values, weights, offsets=offsets)
