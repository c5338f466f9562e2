"""Judges held-out scores: by their log loss, by accuracy, or by one of scikit-learn's scorers."""

import math
from typing import Any, NamedTuple

import numpy as np

from .. import thresholds
from ..data.dataset import Dataset
from ..data.rows import VALUES_PER_BLOCK
from ..data.splitter import Fold
from ..model.calibration import Calibration
from .held_out import HeldOut
from .log_loss import Calibrated, LogLoss, calibrate
from .scorers import Scorer


class Result(NamedTuple):
    """How one candidate did in one stage of a search."""

    score: float
    """In the metric's units. Higher is better."""
    criterion: float
    """What ranks it. Lower is better."""
    loss: float
    """What a search follows. It falls with the criterion, but has no plateaus."""
    standard_error: float = 0.0
    """Of the loss."""
    is_weak: bool = False
    is_informative: bool = True
    rows: int = 0
    support: int = 0
    is_dropped: bool = False
    held_out: HeldOut | None = None


class Metric:
    """`scoring` on the test rows of some folds. Without one, the score is the accuracy, and the log
    loss ranks."""

    def __init__(
        self, scoring: Any, X: Any, y: Any, data: Dataset, folds: list[Fold], is_calibrated: bool
    ) -> None:
        """`is_calibrated` says that the classifier will predict the likeliest class."""
        self.scoring, self.data, self.is_calibrated = scoring, data, is_calibrated
        self.rows = np.concatenate([fold.test for fold in folds])
        self.log_loss = LogLoss(data, self.rows, with_biases=is_calibrated)
        weights = data.weights if scoring is None else data.sample_weights
        by_fold = [weights[fold.test] / weights[fold.test].sum() for fold in folds]
        self.shares = np.concatenate(by_fold) / len(folds)
        self.scorer = None if scoring in (None, "accuracy") else Scorer(scoring, X, y, data, folds)
        guessing = np.bincount(data.codes[self.rows], self.shares).max()
        # The scores of perfect answers and of guessing put any metric on the log loss's scale.
        ends: tuple[float, float] = (1, guessing) if self.scorer is None else self.scorer.ends
        self.best, self.guessing = ends

    def judge(self, held_outs: list[HeldOut]) -> list[Result]:
        size = max(VALUES_PER_BLOCK // (len(self.rows) * len(self.data.sizes)), 1)
        blocks = (held_outs[at : at + size] for at in range(0, len(held_outs), size))
        calibrated = (each for block in blocks for each in self.log_loss.minimise(block))
        return [*map(self._result, held_outs, calibrated)]

    def error_rate(self, held_out: HeldOut, calibration: Calibration | None) -> float:
        # Equal counts must tie, whatever the order of the sum.
        return round(float((held_out.errors(calibration) * self.shares).sum()), 12)

    def _result(self, held_out: HeldOut, calibrated: Calibrated) -> Result:
        calibration, loss, loss_of_guessing = calibrated
        deciding = calibration if self.is_calibrated else None
        if self.scorer is None:
            criterion = self.error_rate(held_out, deciding)
            score = 1 - criterion
        else:
            criterion = -(score := self.scorer.score(held_out, deciding))
        if not math.isfinite(score + loss):
            return Result(-math.inf, math.inf, math.inf)
        if self.scoring is None:
            criterion = loss
        else:
            shortfall = self.best - score if math.isfinite(self.best) else -score
            if 0 < (spread := abs(self.best - self.guessing)) < math.inf:
                shortfall = min(shortfall / spread, 1)  # below guessing, differences are noise
            shortfall *= loss_of_guessing
            loss = shortfall + thresholds.LOG_LOSS_SHARE * (loss - shortfall)
        standard_error = math.sqrt(abs(loss) / len(self.data))
        is_weak = loss >= thresholds.WEAK_SHARE * loss_of_guessing
        gain = (loss_of_guessing - loss) * len(self.rows)
        is_informative = not is_weak or gain > thresholds.INFORMATIVE_GAIN
        return Result(
            score, criterion, loss, standard_error, is_weak, is_informative, held_out=held_out
        )

    def gains_by_offsets(self, held_out: HeldOut) -> bool:
        """Returns whether the metric left the classifier's offsets unjudged, as a ranking does, and
        those of a calibration predict clearly better."""
        if self.scorer is None or self.scorer.reads_labels:
            return False
        own, moved = (held_out.errors(c) for c in (None, calibrate(held_out).calibration))
        gains = self.data.weights[self.rows] * (own.astype(float) - moved)
        return bool(gains.sum() > thresholds.OFFSET_GAIN * math.sqrt(np.square(gains).sum()))
