"""Calibrates held-out scores, and gives the log loss that is left.

If the pairs' scores were differences f_ab = g_a - g_b, a row's margins against each class would
give all of its probabilities, by a softmax. The fit assumes so. That makes it convex, and costs a
number for each class and row in place of one for each pair.
"""

from typing import NamedTuple

import numpy as np

from .. import _thresholds as thresholds
from .._model.calibration import LEAST_EXPONENT, Calibration
from .held_out import HeldOut

# The squared hinge's score estimates 2p - 1, and near p = 1/2 the logit is twice that.
_UNFITTED_SLOPE = 2.0
_FIRST_SLOPE = 3.0
_USELESS_SLOPE = 0.01  # it keeps the rows' order, and moves no probability by much
_TOLERANCE = 0.01  # a share of the log loss, which the last Newton step then cuts far down
_MOST_STEPS = 50


class Calibrated(NamedTuple):
    calibration: Calibration
    log_loss: float
    log_loss_of_guessing: float


def calibrate(held_outs: list[HeldOut], with_biases: bool = True) -> list[Calibrated]:
    """Minimises each candidate's log loss on the same rows.

    With biases, class weights play no part, so probabilities are those of the data as it was
    sampled. Without, the loss is that of a classifier that keeps its own offsets, as weighted.
    """
    data, rows, k = held_outs[0].data, held_outs[0].rows, len(held_outs[0].data.sizes)
    codes, shares = data.codes[rows], data.left_out_shares
    counts = data.can_be_left_out[rows]  # the only row of a class says nothing when it is left out
    is_fitted = counts.any() and np.ptp(codes[counts]) > 0
    counts |= not is_fitted
    n = counts.sum() if shares is None else (counts / shares[rows]).sum()
    weights = (data.sample_weights if with_biases else data.weights)[rows] * counts
    weights *= n / weights.sum()
    # As in Platt's method, smoothed targets keep the slope finite when no row is wrong.
    smoothing = 2 / (n + 2)
    targets = weights * ((1 - smoothing) * (codes == np.arange(k)[:, None]) + smoothing / k)
    priors = targets.sum(1) / n
    of_guessing = float(-priors @ np.log(priors))

    has_few = n < thresholds.FEW_ROWS_PER_CLASS * k
    penalty = thresholds.FEW_ROWS_BIAS_PENALTY if has_few else thresholds.BIAS_PENALTY
    margins = np.stack([held_out.margins(are_compared=with_biases) for held_out in held_outs])
    loss = _LogLoss(margins, targets, weights, 1e-6 if k == 2 else penalty)
    points = np.zeros((len(margins), 1 + k * with_biases))
    points[:, 0] = _FIRST_SLOPE if is_fitted else _UNFITTED_SLOPE
    points, values = _minimise(loss, points) if is_fitted else (points, loss.at(points)[0])

    def calibrated(point: np.ndarray, value: float) -> Calibrated:
        slope, biases = float(point[0]), point[1:] if with_biases else np.zeros(k)
        if not slope > 0:  # reversing scores that run the wrong way would only fit the noise
            slope, biases = _USELESS_SLOPE, np.log(priors) * with_biases
            value = n * (of_guessing if with_biases else np.log(k))
        return Calibrated(Calibration(slope, biases - biases.mean()), float(value / n), of_guessing)

    return [*map(calibrated, points, values)]


class _LogLoss:
    def __init__(
        self, margins: np.ndarray, targets: np.ndarray, weights: np.ndarray, penalty: float
    ) -> None:
        """`margins` are [candidate, class, row], and `targets` [class, row] times the weights."""
        self.margins, self.weights, self.penalty = margins, weights, penalty
        self.target_margins, self.totals = np.einsum("ckr,kr->c", margins, targets), targets.sum(1)

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns each candidate's value, gradient and Hessian, at a slope and then any biases."""
        margins, weights, slopes, biases = self.margins, self.weights, points[:, 0], points[:, 1:]
        p = margins * -slopes[:, None, None]
        if biases.size:
            p += biases[:, :, None]
        largest = p.max(1)
        p -= largest[:, None]
        sums = np.exp(np.maximum(p, LEAST_EXPONENT, out=p), out=p).sum(1)
        values = (
            np.einsum("cr,r->c", largest + np.log(sums), weights) + slopes * self.target_margins
        )
        p /= sums[:, None]
        terms = p * margins
        means = terms.sum(1)
        variances = np.einsum("ckr,ckr->cr", terms, margins) - means**2

        gradients, hessians = np.empty_like(points), np.empty((*points.shape, points.shape[1]))
        gradients[:, 0] = self.target_margins - np.einsum("cr,r->c", means, weights)
        hessians[:, 0, 0] = np.einsum("cr,r->c", variances.clip(0), weights) + 1e-9
        if biases.size:
            counts = (expected := p * weights).sum(2)
            values += ((self.penalty / 2 * biases - self.totals) * biases).sum(1)
            gradients[:, 1:] = counts - self.totals + self.penalty * biases
            mixed = np.einsum("ckr,ckr->ck", expected, means[:, None] - margins)
            hessians[:, 0, 1:] = hessians[:, 1:, 0] = mixed
            hessians[:, 1:, 1:] = (counts + self.penalty)[:, None] * np.eye(len(self.totals))
            hessians[:, 1:, 1:] -= np.einsum("car,cbr->cab", expected, p)
        return values, gradients, hessians


def _minimise(loss: _LogLoss, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Takes Newton steps, and halves one that goes uphill. Returns the points and their values."""
    steps, least, falls = np.zeros_like(points), *np.full((2, len(points)), np.inf)
    for _ in range(_MOST_STEPS):
        values, gradients, hessians = loss.at(points + steps)
        is_open = falls >= _TOLERANCE * least
        moves = is_open & (values < least)
        points[moves] += steps[moves]
        steps[is_open] /= 2
        steps[moves] = -np.linalg.solve(hessians[moves], gradients[moves, :, None])[..., 0]
        least[moves], falls[moves] = values[moves], -(steps * gradients).sum(1)[moves]
        if (is_done := falls < _TOLERANCE * least).all():
            break
    return points + steps * is_done[:, None], least - np.where(is_done, falls / 2, 0)
