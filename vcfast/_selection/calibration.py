"""Probabilities from the pairs' scores f: p_a ∝ 1 / Σ_b exp(-(slope f_ab + bias_a - bias_b))."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .pairs import Pairs
from .training_set import TrainingSet

_MOST_SCORES = 2**24  # beyond this, a share of the rows is enough for so few parameters
_LEAST_ROWS = 64
# The squared hinge's score estimates 2p - 1, and near p = 1/2 the logit is twice that.
_UNFITTED_SLOPE = 2.0
_FIRST_SLOPE = 3.5
# With several classes, a few unlucky rows must not move a class's bias far. If there are too few
# rows to tell at all, the biases stay near zero.
_PENALTY, _FEW_ROWS_PENALTY, _FEW_ROWS_A_CLASS = 2.0, 100.0, 3
_TOLERANCE = 1e-3  # of the mean log loss, before the last Newton step
_MOST_STEPS = 50


class Calibration(NamedTuple):
    slope: float
    biases: np.ndarray

    def log_probabilities(self, pairs: Pairs, scores: Tensor) -> np.ndarray:
        """Returns [row, class]."""
        logs = _log_shares(self.slope, scores.new_tensor(self.biases), pairs.table(scores))[0]
        return logs.T.cpu().numpy()


def _log_shares(slope: float, biases: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the log probabilities, and the log of each term's share in the sum over b."""
    terms = torch.add(biases[:, None], table, alpha=-slope).log_softmax(1)
    return terms.diagonal().T.double().log_softmax(0), terms


def rows_to_calibrate_on(data: TrainingSet, rows: Tensor) -> Tensor:
    """Returns a mask over `rows`. The only row of a class says nothing when it is left out."""
    usable = data.can_be_left_out()[rows]
    stride = math.ceil(len(rows) / max(_MOST_SCORES // len(data.sizes) ** 2, _LEAST_ROWS))
    return usable & (usable.cumsum(0) % stride == 0)


def calibrate(
    data: TrainingSet, rows: Tensor, scores: Iterable[Tensor], pairs: Pairs
) -> Calibration:
    """Minimises the log loss of some rows' held-out scores, which come in blocks.

    Class weights play no part, so the probabilities are those of the data as it was sampled.
    """
    k = pairs.n_classes
    if len(data.own_class[rows].unique()) < 2:
        return Calibration(_UNFITTED_SLOPE, np.zeros(k))
    table = torch.cat([pairs.table(block.float()) for block in scores], 2)
    n = len(rows) if data.left_out_shares is None else float((1 / data.left_out_shares[rows]).sum())
    weights = data.sample_weights[rows]
    weights = weights * (n / weights.sum())
    # As in Platt's method, smoothed targets keep the slope finite when no row is wrong.
    smoothing = 2 / (n + 2)
    targets = weights.new_full((k, len(rows)), smoothing / k)
    targets.scatter_(0, data.own_class[rows][None], 1 - smoothing + smoothing / k).mul_(weights)
    penalty = 1e-6 if k == 2 else _PENALTY if n >= _FEW_ROWS_A_CLASS * k else _FEW_ROWS_PENALTY

    slope, *biases = _minimise(_LogLoss(table, targets, weights, penalty), _TOLERANCE * n)
    if slope <= 0:  # the scores are useless, and reversing them would only fit the noise
        slope, biases = 0.0, targets.sum(1).log().tolist()
    return Calibration(float(slope), np.array(biases) - np.mean(biases))


class _LogLoss(NamedTuple):
    table: Tensor
    targets: Tensor
    weights: Tensor
    penalty: float

    def at(self, point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Returns the value, gradient and curvature at a slope followed by the biases.

        The curvature is that of scores f_ab = g_a - g_b, which costs k² a row in place of k³.
        """
        log_p, terms = _log_shares(point[0], self.table.new_tensor(point[1:]), self.table)
        shares, p = terms.exp_(), log_p.exp()
        expected = p * self.weights
        residuals = expected - self.targets
        by_slope = (shares * self.table).sum(1).double()
        by_slope -= (p * by_slope).sum(0)
        through_rivals = shares.mul_(residuals.float()[:, None]).sum((0, 2))
        by_class = [self.targets * log_p, residuals, residuals * by_slope]
        by_class += [expected, expected * by_slope, expected * by_slope.square()]
        fit, by_bias, slope_part, mass, mixed, spread = torch.stack(by_class).sum(2).cpu().numpy()

        biases = point[1:]
        gradient = np.append(
            slope_part.sum(), by_bias - through_rivals.cpu().numpy() + self.penalty * biases
        )
        curvature = np.diag(np.append(spread.sum() + 1e-9, mass + self.penalty))
        curvature[1:, 1:] -= (expected @ p.T).cpu().numpy()
        curvature[0, 1:] = curvature[1:, 0] = mixed
        return self.penalty * biases @ biases / 2 - fit.sum(), gradient, curvature


def _minimise(loss: _LogLoss, tolerance: float) -> np.ndarray:
    """Takes Newton steps, and halves one that goes uphill."""
    point = np.append(_FIRST_SLOPE, np.zeros(len(loss.table)))
    step, least = np.zeros_like(point), math.inf
    for _ in range(_MOST_STEPS):
        value, gradient, curvature = loss.at(point + step)
        if not value < least:
            step /= 2
            continue
        point, least, step = point + step, value, -np.linalg.solve(curvature, gradient)
        if -step @ gradient < min(tolerance, value / 100):
            return point + step
    return point
