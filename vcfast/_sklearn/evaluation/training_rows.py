"""Every training row's held-out probabilities, and the scores that prediction sets need."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..._core.workers import Workers
from .. import thresholds
from ..data.copies import merged, representatives
from ..data.dataset import Dataset
from ..data.splitter import Fold, Splitter
from ..model.calibration import Calibration
from ..model.model import Candidate, Model
from ..model.planner import Planner
from .fitted import by_refits, by_spans
from .held_out import HeldOut

_SLACK = 1 - 1e-5  # for the round-off of float32


class ChangedRowsError(RuntimeError):
    pass


class Conformal(NamedTuple):
    """Held-out rows, from the highest probability of the true class down."""

    probabilities: np.ndarray
    shares: np.ndarray
    """Of the weight, up to and with each row. What they lack of 1 stands for a new row or group."""
    reliability: np.ndarray
    """[2, bins]: the mean probability of the second of two classes, or else of the likeliest class,
    and how often that came true."""

    @classmethod
    def of(
        cls, held_out: HeldOut, probabilities: np.ndarray, fitted: np.ndarray, groups: int | None
    ) -> "Conformal":
        data, rows = held_out.data, held_out.rows
        # New rows that equal these get the fitted probability, and must not all just miss the set.
        of_truth = np.minimum(probabilities, fitted * _SLACK)[np.arange(len(rows)), held_out.codes]
        order, weights = (-of_truth).argsort(), data.sample_weights[rows]
        distinct = np.unique(rows)
        single = data.sample_weights * (1 if data.left_out_shares is None else data.left_out_shares)
        own = data.sample_weights[distinct]
        draws = min(own.sum() ** 2 / (own * single[distinct]).sum(), groups or np.inf)
        shares = weights[order].cumsum() / weights.sum() * draws / (draws + 1)
        return cls(of_truth[order], shares, _reliability(probabilities, held_out.codes, weights))

    def least_probability(self, coverage: float) -> float:
        at = self.shares.searchsorted(coverage - 1e-12)
        return self.probabilities[at] if at < len(self.shares) else 0.0


def _reliability(probabilities: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    asked = probabilities.argmax(1) if probabilities.shape[1] > 2 else np.ones_like(codes)
    both = np.stack([probabilities[np.arange(len(codes)), asked], codes == asked])
    count = min(len(codes) // thresholds.LEAST_BIN_ROWS + 1, thresholds.MOST_BINS)
    bins = np.array_split(both[0].argsort(), count)
    return np.stack([np.average(both[:, own], 1, weights[own]) for own in bins], 1)


@dataclass(frozen=True)
class TrainingRows:
    """What a fit leaves for later. It refers to the user's X, and copies none of it."""

    data: Dataset
    splitter: Splitter
    model: Model
    C: float
    planner: Planner
    weights: Tensor | None
    """The hulls', on the rows without their copies."""
    held_out: HeldOut
    calibration: Calibration
    """Of the held-out scores, whose offsets are still the margins'."""

    @property
    def is_small(self) -> bool:
        return len(self.data) <= thresholds.EXACT_ROWS

    def conformal(self) -> Conformal:
        held_out, probabilities = self.held_out, self._of_calibration_rows
        rows = self.data.rows.X[held_out.data.rows.index[held_out.rows]]
        fitted = np.exp(self.model.log_probabilities(rows, self.data.device))
        return Conformal.of(held_out, probabilities, fitted, self.splitter.groups)

    def probabilities(self) -> np.ndarray:
        """Returns [the user's rows, classes]."""
        data = self.data
        found = np.full((len(data.y), len(data.sizes)), np.nan)

        def take(held_out: HeldOut) -> None:
            own = self._of_calibration_rows if held_out is self.held_out else self._of(held_out)
            rows, first = np.unique(held_out.data.index[held_out.rows], return_index=True)
            is_new = np.isnan(found[rows, 0])
            found[rows[is_new]] = own[first[is_new]]
            if held_out.data.is_merged:
                is_copy = np.isnan(found[data.index, 0])
                found[data.index[is_copy]] = found[representatives(data)[is_copy]]

        def missing(folds: list[Fold], rows: Dataset) -> list[Fold]:
            return [fold for fold in folds if np.isnan(found[rows.index[fold.test], 0]).any()]

        take(self.held_out)
        fit = Candidate(self.model.columns, self.model.kernel, self.C), self.planner
        if self.splitter.splits and (folds := missing(self.splitter.folds(data, len(data)), data)):
            take(by_refits(data, folds, *fit, Workers(None)))
        if np.isnan(found[data.index, 0]).any():
            distinct = merged(data)
            folds = missing(Splitter().folds(distinct, len(distinct)), distinct)
            spans = by_spans(distinct, self.weights, *fit, thresholds.MOST_ASKED_SUPPORT)
            take(spans or by_refits(distinct, folds, *fit, Workers(None)))
        if (unweighted := np.isnan(found[:, 0])).any():
            rows = data.rows.X[unweighted]
            found[unweighted] = np.exp(self.model.log_probabilities(rows, data.device))
        return found

    @cached_property
    def _of_calibration_rows(self) -> np.ndarray:
        return self._of(self.held_out)

    def _of(self, held_out: HeldOut) -> np.ndarray:
        sample, rows = self.model.sample, self.data.rows
        if sample and (rows.X[rows.index[self.data.spread_out()]] != sample.rows).sum():
            raise ChangedRowsError(
                "X was changed after the fit, so its rows cannot be held out now"
            )
        return np.exp(held_out.log_probabilities(self.calibration))
