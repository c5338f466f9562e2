"""Calibrates held-out margins, and gives the log loss that is left.

If the pairs' scores were differences f_ab = g_a - g_b, a row's margins against each class would
give all of its probabilities, by a softmax. The fit assumes so. That makes it convex, and it needs
a number for each class and row, and not one for each pair.
"""

from typing import NamedTuple

import numpy as np
import torch

from ..._core import native
from ..data.dataset import Dataset
from ..model.calibration import Calibration
from ..significance import LIKELY, is_significant
from .held_out import HeldOut

# The squared hinge's score estimates 2p - 1, and near p = 1/2 the logit is twice that.
_UNFITTED_SLOPE = 2.0
# Fitted slopes lie around this, so Newton's method starts here.
_FIRST_SLOPE = 3.0
# Useless scores get this slope, which keeps the rows' order and moves no probability by much.
_USELESS_SLOPE = 0.01
# With several classes, this penalty keeps a few unlucky rows from moving a rare class's bias far.
_BIAS_PENALTY = 2.0
# Under this many rows a class cannot show a bias at all...
_FEW_ROWS_PER_CLASS = 3
# ...so this penalty then holds the biases near zero.
_FEW_ROWS_BIAS_PENALTY = 100.0


class Calibrated(NamedTuple):
    calibration: Calibration
    log_loss: float


class LogLoss:
    """The log loss of some held-out rows.

    With biases, class weights play no part, so probabilities are those of the data as it was
    sampled. Without, it is the weighted loss of a classifier that keeps its own offsets.
    """

    def __init__(self, data: Dataset, rows: np.ndarray, with_biases: bool) -> None:
        codes, shares, k = data.codes[rows], data.left_out_shares, len(data.sizes)
        is_counted = data.can_be_left_out[
            rows
        ]  # the only row of a class says nothing when left out
        self.with_biases = with_biases
        self.fits_slope = bool(is_counted.any() and np.ptp(codes[is_counted]) > 0)
        if not self.fits_slope:
            is_counted = np.ones_like(is_counted)
        self.n = n = float(
            is_counted.sum() if shares is None else (is_counted / shares[rows]).sum()
        )
        weights = (data.sample_weights if with_biases else data.weights)[rows] * is_counted
        self.weights = weights * (n / weights.sum())
        # As in Platt's method, smoothed targets keep the slope finite when no row is wrong.
        smoothing, is_own = 2 / (n + 2), codes == np.arange(k)[:, None]
        self.targets = self.weights * ((1 - smoothing) * is_own + smoothing / k)
        self.log_priors = np.log(priors := self.targets.sum(1) / n)
        self.loss_of_guessing = float(-priors @ self.log_priors)
        penalty = _FEW_ROWS_BIAS_PENALTY if n < _FEW_ROWS_PER_CLASS * k else _BIAS_PENALTY
        self.penalty = penalty if k > 2 else 1e-6  # which only keeps Newton's method definite

    def minimise(self, held_outs: list[HeldOut]) -> list[Calibrated]:
        """Fits a slope, and perhaps biases, to each candidate's margins."""
        margins = [
            each.comparable_margins if self.with_biases else each.margins for each in held_outs
        ]
        n_biases = len(self.targets) if self.with_biases else 0
        points, losses = np.zeros((len(margins), 1 + n_biases)), np.empty(len(margins))
        points[:, 0] = _FIRST_SLOPE if self.fits_slope else _UNFITTED_SLOPE
        native.run_on_host(
            "Calibrate",
            torch.float64,
            margins=np.array(margins, order="C"),
            targets=self.targets,
            weights=self.weights,
            penalty=self.penalty,
            is_fitted=self.fits_slope,
            points=points,
            losses=losses,
        )
        return [*map(self._calibrated, points, (losses / self.n).tolist())]

    def by_row(self, held_out: HeldOut, calibration: Calibration) -> np.ndarray:
        """Returns each row's weighted share of the loss."""
        margins = held_out.comparable_margins if self.with_biases else held_out.margins
        logits = calibration.biases[:, None] - calibration.slope * margins
        return -(self.targets * (logits - np.logaddexp.reduce(logits))).sum(0)

    def _calibrated(self, point: np.ndarray, loss: float) -> Calibrated:
        k = len(self.targets)
        slope, biases = float(point[0]), point[1:] if self.with_biases else np.zeros(k)
        if not slope > 0:  # reversing scores that run the wrong way would only fit the noise
            slope, biases = _USELESS_SLOPE, self.log_priors if self.with_biases else biases
            loss = self.loss_of_guessing if self.with_biases else float(np.log(k))
        return Calibrated(Calibration(slope, biases - biases.sum() / k), loss)


def calibrate(held_out: HeldOut) -> Calibration:
    log_loss = LogLoss(held_out.data, held_out.rows, with_biases=True)
    return log_loss.minimise([held_out])[0].calibration


def beats_guessing(held_out: HeldOut | None, groups: np.ndarray) -> bool:
    """Returns whether the calibrated margins predict the groups better than the priors do."""
    if held_out is None:
        return False
    data, rows, codes = held_out.data, held_out.rows, held_out.codes
    log_loss = LogLoss(data, rows, with_biases=True)
    logs = held_out.log_probabilities(log_loss.minimise([held_out])[0].calibration)
    gains = logs[np.arange(len(rows)), codes] - log_loss.log_priors[codes]
    return is_significant(np.bincount(groups[data.index[rows]], gains), LIKELY)
