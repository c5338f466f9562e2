"""Cross-validation on one shared kernel matrix, in which each fold starts from the one before."""

from dataclasses import replace
from itertools import repeat

import numpy as np
import torch

from ..._core.matrix import download
from ..._core.solver import Problem, Program
from ..._core.solver.span import margins_of
from ..data.splitter import Fold
from .criterion import Batch, Outcome, StoredCriterion, solve_from, stacked
from .held_out import FoldScores

# A little of the shift stays. Then round-off cannot rank rows by their labels, under a kernel so
# narrow that scores say nothing else.
_SHIFT_REMOVED = 0.99999


class Folds(StoredCriterion):
    reads_all_pairs = True  # for the votes
    is_limited_by_support = True

    def solve(self, problem: Problem, batch: Batch) -> list[Outcome]:
        weights, by_fold, centres = stacked(batch.starts, Program.HULLS), [], []
        usable = torch.ones_like(problem.ridges[:, 0], dtype=torch.bool)
        for fold in self.folds:
            times = self.data.on_device(fold.train)
            ridges = (problem.ridges / times).where(times > 0, torch.inf)
            hulls = solve_from(replace(problem, ridges=ridges), Program.HULLS, weights)
            usable &= hulls.values.amin(1) > 0
            found = margins_of(problem, hulls)
            margins, supports = download(found.margins, found.supports.amax(1))
            if self.is_pooled:
                centres.append(self._centres(margins, fold))
            own = margins[..., fold.test], self.models_of(hulls, batch), repeat(None)
            by_fold.append([*map(FoldScores, *own, self.pair_scores(problem, hulls, fold.test))])
            weights = hulls.weights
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
