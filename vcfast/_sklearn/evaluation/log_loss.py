"""Calibrates held-out scores, and gives the log loss that is left.

If the pairs' scores were differences f_ab = g_a - g_b, a row's margins against each class would
give all of its probabilities, by a softmax. The fit assumes so. That makes it convex, and costs a
number for each class and row in place of one for each pair.
"""

from typing import NamedTuple

import numpy as np
import torch

from ..._core import native
from .. import thresholds
from ..data.dataset import Dataset
from ..model.calibration import Calibration
from .held_out import HeldOut

# The squared hinge's score estimates 2p - 1, and near p = 1/2 the logit is twice that.
_UNFITTED_SLOPE = 2.0
_FIRST_SLOPE = 3.0
_USELESS_SLOPE = 0.01  # it keeps the rows' order, and moves no probability by much


class Calibrated(NamedTuple):
    calibration: Calibration
    log_loss: float
    log_loss_of_guessing: float


class LogLoss:
    """That of some held-out rows.

    With biases, class weights play no part, so probabilities are those of the data as it was
    sampled. Without, the loss is that of a classifier that keeps its own offsets, as weighted.
    """

    def __init__(self, data: Dataset, rows: np.ndarray, with_biases: bool) -> None:
        codes, shares, k = data.codes[rows], data.left_out_shares, len(data.sizes)
        counts = data.can_be_left_out[rows]  # the only row of a class says nothing when left out
        self.with_biases, self.is_fitted = with_biases, counts.any() and np.ptp(codes[counts]) > 0
        counts |= not self.is_fitted
        self.n = n = float(counts.sum() if shares is None else (counts / shares[rows]).sum())
        weights = (data.sample_weights if with_biases else data.weights)[rows] * counts
        self.weights = weights * (n / weights.sum())
        # As in Platt's method, smoothed targets keep the slope finite when no row is wrong.
        smoothing, is_own = 2 / (n + 2), codes == np.arange(k)[:, None]
        self.targets = self.weights * ((1 - smoothing) * is_own + smoothing / k)
        self.log_priors = np.log(priors := self.targets.sum(1) / n)
        self.of_guessing = float(-priors @ self.log_priors)
        has_few = n < thresholds.FEW_ROWS_PER_CLASS * k
        penalty = thresholds.FEW_ROWS_BIAS_PENALTY if has_few else thresholds.BIAS_PENALTY
        self.penalty = 1e-6 if k == 2 else penalty

    def minimise(self, held_outs: list[HeldOut]) -> list[Calibrated]:
        points = np.zeros((len(held_outs), 1 + len(self.targets) * self.with_biases))
        points[:, 0] = _FIRST_SLOPE if self.is_fitted else _UNFITTED_SLOPE
        native.run_on_host(
            "Calibrate",
            torch.float64,
            margins=np.array([each.margins(are_compared=self.with_biases) for each in held_outs]),
            targets=self.targets,
            weights=self.weights,
            penalty=self.penalty,
            is_fitted=bool(self.is_fitted),
            points=points,
            losses=(losses := np.empty(len(points))),
        )
        return [*map(self._calibrated, points, (losses / self.n).tolist())]

    def _calibrated(self, point: np.ndarray, loss: float) -> Calibrated:
        k = len(self.targets)
        slope, biases = float(point[0]), point[1:] if self.with_biases else np.zeros(k)
        if not slope > 0:  # reversing scores that run the wrong way would only fit the noise
            slope, biases = _USELESS_SLOPE, self.log_priors * self.with_biases
            loss = self.of_guessing if self.with_biases else float(np.log(k))
        return Calibrated(Calibration(slope, biases - biases.sum() / k), loss, self.of_guessing)


def calibrate(held_out: HeldOut) -> Calibrated:
    return LogLoss(held_out.data, held_out.rows, with_biases=True).minimise([held_out])[0]
