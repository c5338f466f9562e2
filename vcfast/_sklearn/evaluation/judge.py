"""Judges held-out margins: by their log loss, by accuracy, or by one of scikit-learn's scorers."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..data.dataset import Dataset
from ..data.rows import VALUES_PER_BLOCK
from .held_out import HeldOut
from .log_loss import Calibrated, LogLoss, calibrate
from .scorers import Scorer

# A named metric has plateaus, so the search follows a blend with this share of the log loss.
_LOG_LOSS_SHARE = 0.25
# A candidate with this share of the loss of guessing may have missed structure at another scale.
_WEAK_SHARE = 0.9
# A weak candidate can still steer other grids if it gains this log likelihood on all its rows.
_INFORMATIVE_GAIN = 8
# Held-out offsets can cost a refit, so they must promise at least this much more accuracy.
_LEAST_OFFSET_GAIN = 0.005


class Scoring(NamedTuple):
    """The metric that the user asked for."""

    metric: Any
    """A name or a scorer. With None the log loss ranks, and the score is the accuracy."""
    X: Any
    y: Any
    """These two are as the user gave them, for a scorer."""
    is_calibrated: bool
    """Whether the classifier will predict the likeliest class."""


class Score(NamedTuple):
    score: float
    """In the metric's units. Higher is better."""
    criterion: float
    """What ranks candidates, with lower better: by default the log loss, and else the error rate,
    minus the scorer's value, or 4R²/D²."""
    loss: float
    """What the search descends: the criterion, or with a metric its blend with the log loss."""
    standard_error: float = 0.0
    """About the standard error of the loss, had all of the stage's rows been held out."""
    is_weak: bool = False
    """Whether it is little better than guessing."""
    is_informative: bool = True
    """Whether its gamma and C say where to look under another column map."""


class Judge:
    """Scores margins on the test rows of some folds."""

    def __init__(self, scoring: Scoring, data: Dataset, tests: list[np.ndarray]) -> None:
        self.scoring, self.data, self.rows = scoring, data, np.concatenate(tests)
        self.log_loss = LogLoss(data, self.rows, with_biases=scoring.is_calibrated)
        weights = data.weights if scoring.metric is None else data.sample_weights
        self.shares = np.concatenate([weights[t] / weights[t].sum() for t in tests]) / len(tests)
        # The scores of perfect answers and of guessing put any metric on the log loss's scale.
        self.scorer, self.perfect = None, 1.0
        self.guessing = np.bincount(data.codes[self.rows], self.shares).max()
        if scoring.metric not in (None, "accuracy"):
            self.scorer = Scorer(scoring.metric, scoring.X, scoring.y, data, tests)
            self.perfect, self.guessing = self.scorer.perfect, self.scorer.guessing

    def __call__(self, held_outs: list[HeldOut]) -> list[Score]:
        size = max(VALUES_PER_BLOCK // (len(self.rows) * len(self.data.sizes)), 1)
        blocks = (held_outs[at : at + size] for at in range(0, len(held_outs), size))
        calibrated = (each for block in blocks for each in self.log_loss.minimise(block))
        return [*map(self._score, held_outs, calibrated)]

    def _score(self, held_out: HeldOut, calibrated: Calibrated) -> Score:
        deciding = calibrated.calibration if self.scoring.is_calibrated else None
        if self.scorer is None:
            # Rounding makes equal counts tie, whatever the order of the sum.
            criterion = round(float((held_out.errors(deciding) * self.shares).sum()), 12)
            score = 1 - criterion
        else:
            score = self.scorer.score(held_out, deciding)
            criterion = -score
        loss, loss_of_guessing = calibrated.log_loss, self.log_loss.loss_of_guessing
        if not math.isfinite(score + loss):
            return Score(-math.inf, math.inf, math.inf)
        if self.scoring.metric is None:
            criterion = loss
        else:
            loss += (1 - _LOG_LOSS_SHARE) * (self._as_log_loss(score) - loss)
        is_weak = loss >= _WEAK_SHARE * loss_of_guessing
        is_informative = (
            not is_weak or (loss_of_guessing - loss) * len(self.rows) > _INFORMATIVE_GAIN
        )
        standard_error = math.sqrt(abs(loss) / len(self.data))
        return Score(score, criterion, loss, standard_error, is_weak, is_informative)

    def on_resamples(
        self, held_outs: list[HeldOut], choosing: np.ndarray, scoring: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns criteria and scores, each [candidate, resample]. They count the rows as often as
        `choosing` and `scoring` say, which are [resample, row]."""
        criteria, scores = [], []
        weights = np.vstack([choosing, scoring]) * self.shares
        for held_out, (calibration, _) in zip(
            held_outs, self.log_loss.minimise(held_outs), strict=True
        ):
            deciding = calibration if self.scoring.is_calibrated else None
            with np.errstate(invalid="ignore", divide="ignore"):
                if self.scorer:
                    found = self.scorer.under_weights(held_out, deciding, weights)
                else:
                    found = weights @ ~held_out.errors(deciding) / weights.sum(1)
            scores.append(found[len(choosing) :])
            if self.scoring.metric is None:
                criteria.append(choosing @ self.log_loss.by_row(held_out, calibration))
            else:
                criteria.append(-found[: len(choosing)])
        return np.array(criteria), np.array(scores)

    def _as_log_loss(self, score: float) -> float:
        """Maps a perfect score to 0, and that of guessing to the log loss of guessing."""
        deficit = self.perfect - score if math.isfinite(self.perfect) else -score
        if 0 < (spread := abs(self.perfect - self.guessing)) < math.inf:
            deficit = min(deficit / spread, 1)  # below guessing, differences are noise
        return deficit * self.log_loss.loss_of_guessing

    def prefers_held_out_offsets(self, held_out: HeldOut) -> bool:
        """Returns whether the metric ignores the classifier's offsets, as a ranking does, and those
        of a calibration predict better."""
        if self.scorer is None or self.scorer.reads_labels:
            return False
        # On few rows a count of errors would miss a gain of ten points. Probabilities vary less.
        chances = np.exp(held_out.log_probabilities(calibrate(held_out))) * self.data.class_weights
        chances /= chances.sum(1, keepdims=True)
        gains = chances.max(1) - chances[np.arange(len(chances)), held_out.labels(None)]
        return bool(np.average(gains, weights=self.data.weights[self.rows]) > _LEAST_OFFSET_GAIN)
