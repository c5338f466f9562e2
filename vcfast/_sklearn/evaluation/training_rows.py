"""Holds out a fitted classifier's training rows, for its calibration and `held_out_proba_`."""

import math
from dataclasses import dataclass

import joblib
import numpy as np
from torch import Tensor

from ..._core.solver import Program
from ..._core.solver.span import supports_of
from ..._core.workers import Workers
from ..data.copies import equal_rows, first_copies
from ..data.dataset import Dataset
from ..grouping.splitter import Fold, Splitter
from ..model import memory
from ..model.calibration import Calibration
from ..model.model import Candidate, Model
from ..model.planner import EXACT_ROWS, Planner
from .conformal import Conformal
from .held_out import HeldOut
from .hold_out import hold_out
from .solve import CandidateBatch, FullFitter, MatrixPool, StoredFitter

# A calibration has few parameters, so folds are refitted only until this many rows are held out.
_ROWS_TO_CALIBRATE = 2000
# This many held-out rows must lie outside the largest class, to fix the log odds to about 0.1.
_MINORITY_ROWS_TO_CALIBRATE = 100
# Spans cost the cube of a pair's support vectors. Up to this many they are quicker than one fold...
_MOST_SUPPORT_TO_CALIBRATE = 2048
# ...and up to this many quicker than all five.
_MOST_SUPPORT_FOR_ALL_ROWS = 4096
# A fit to more rows that keeps less than this share of the mean slack has learned clearly more.
_LEAST_SLACK_SHARE = 0.9


def stands_for(held_out: HeldOut, model: Model, data: Dataset) -> bool:
    """Returns whether the margins of a fit to a subset can calibrate the same candidate's model of
    all the data. They can where noise, and not the number of rows, limits the fit.

    Otherwise the subset's margins are too small, and 90% sets would cover as much as 96%. A rare
    class's out-of-fold margins never serve, since their scale grows with the number of rows.
    """
    if not held_out.is_leave_one_out:
        return False
    # A row's multiplier is C times its weight times its slack.
    whole, part = model.expansion, held_out.parts[0].model().expansion
    slack_of_part = part.multipliers.sum() / held_out.data.weights.sum()
    return bool(whole.multipliers.sum() / data.weights.sum() > _LEAST_SLACK_SHARE * slack_of_part)


@dataclass(frozen=True)
class FinalFit:
    """What it takes to fit a classifier again without some of its rows."""

    data: Dataset
    candidate: Candidate
    planner: Planner
    hull_weights: Tensor | None
    """The solution on the rows without their copies, if the fit was exact."""
    outgrew_basis: bool = False
    """Whether an exact fit replaced a Nyström basis, whose margins are then far too unsure."""

    def for_calibration(self, splitter: Splitter, workers: Workers) -> HeldOut:
        """Holds out enough rows to calibrate on."""
        rows = splitter.rows_to_hold_out(self.data)
        if not splitter.splits and (found := self._by_span(rows, _MOST_SUPPORT_TO_CALIBRATE)):
            return found
        minority_share = 1 - max(rows.sizes) / len(rows)
        enough = max(_ROWS_TO_CALIBRATE, _MINORITY_ROWS_TO_CALIBRATE / minority_share)
        return self._by_folds(rows, splitter.folds(rows, int(enough)), workers)

    def for_unknown_rows(self, splitter: Splitter, is_known: np.ndarray) -> HeldOut | None:
        """Holds out the folds that test a row which is not marked, or returns None if none does."""
        rows = splitter.rows_to_hold_out(self.data)
        folds = splitter.folds(rows, len(rows))
        if not (folds := [fold for fold in folds if not is_known[rows.index[fold.test]].all()]):
            return None
        by_span = None if splitter.splits else self._by_span(rows, _MOST_SUPPORT_FOR_ALL_ROWS)
        return by_span or self._by_folds(rows, folds, Workers(None))

    def _by_span(self, rows: Dataset, most_support: int) -> HeldOut | None:
        """Returns leave-one-out margins, or None if those would be slow or misleading."""
        weights, solver, budget = self.hull_weights, self.planner.solver, self.planner.budget
        if weights is None or weights.shape[1] != len(rows) or rows.has_rare_rows():
            return None
        if memory.most_stored_rows(rows, budget) < len(rows):
            return None
        if supports_of(weights[None], rows.pair_indices) > most_support:
            return None
        budget.require_free(2 * memory.matrix_bytes(rows), len(rows), "Lower Exact(memory=...).")
        batch = CandidateBatch([self.candidate], [{Program.HULLS: weights}], 1)
        return hold_out(StoredFitter(rows, solver, 2, 1, MatrixPool()), batch, None)[0].held_out

    def _by_folds(self, rows: Dataset, folds: list[Fold], workers: Workers) -> HeldOut:
        fitter = FullFitter(rows, self.planner, workers)
        held_out = hold_out(fitter, CandidateBatch([self.candidate], None, 1), folds)[0].held_out
        assert held_out is not None, "a full fit raises if it fails"
        return held_out


@dataclass(frozen=True)
class TrainingRows:
    """What a fit with probabilities keeps of its rows, to hold them out later."""

    fit: FinalFit
    splitter: Splitter
    model: Model
    calibration: Calibration
    """The calibration of held-out margins, whose offsets have not been moved."""
    checksum: str | None = None
    """Of X, if that was too large to copy, and so still belongs to the user."""

    @property
    def can_be_stored(self) -> bool:
        return self.checksum is None and len(self.fit.data) <= EXACT_ROWS

    def scored(self, held_out: HeldOut, is_chosen: bool) -> tuple[Conformal, np.ndarray]:
        """Returns the thresholds of prediction sets, and the probabilities as [the user's rows,
        classes], with NaN for the rows that were not held out."""
        data, splitter, rows = self.fit.data, self.splitter, held_out.data.index[held_out.rows]
        probabilities = np.exp(held_out.log_probabilities(self.calibration))
        groups = None if math.isinf(splitter.n_groups) else splitter.groups[rows]
        conformal = Conformal.of(held_out, probabilities, self._fitted(rows), groups, is_chosen)
        found = np.full((len(data.y), len(data.sizes)), np.nan)
        found[rows[::-1]] = probabilities[::-1]  # of several folds, the first counts
        return conformal, found

    def needs_fits(self, found: np.ndarray) -> bool:
        return bool(np.isnan(found[self.splitter.rows_to_hold_out(self.fit.data).index, 0]).any())

    def completed(self, found: np.ndarray) -> np.ndarray:
        """Fills in the rows that have NaN. A row that the fit left out gets the model's own."""
        data, splitter, found = self.fit.data, self.splitter, found.copy()
        if self.checksum and self.checksum != joblib.hash(data.rows.X):
            raise RuntimeError("X was changed after the fit, so its rows cannot be held out now")

        def hold_out_more(splitter: Splitter) -> None:
            is_known = ~np.isnan(found[:, 0])
            if more := self.fit.for_unknown_rows(splitter, is_known):
                rows, first = np.unique(more.data.index[more.rows], return_index=True)
                logs, is_new = more.log_probabilities(self.calibration), ~is_known[rows]
                found[rows[is_new]] = np.exp(logs[first[is_new]])

        hold_out_more(splitter)
        if splitter.is_users and self.needs_fits(found):
            hold_out_more(splitter.testing_every_row(data))
        is_copy = np.isnan(found[data.index, 0])
        originals = data.index[first_copies(data, equal_rows(data))]
        found[data.index[is_copy]] = found[originals[is_copy]]
        if len(rest := np.flatnonzero(np.isnan(found[:, 0]))):
            found[rest] = self._fitted(rest)
        return found

    def _fitted(self, rows: np.ndarray) -> np.ndarray:
        data, calibration = self.fit.data, self.model.calibration
        assert calibration is not None
        blocks = self.model.scores(data.rows.X, data.device, rows)
        return np.exp(np.concatenate([calibration.log_probabilities(own) for _, own in blocks]))
