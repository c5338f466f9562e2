"""Automatic relevance determination (ARD): learns a scale for each column, by the evidence of a
Gaussian process on the classes' codes.

The margin grows with any column that helps to memorise, but the evidence charges for that.
"""

import math

import numpy as np
import torch
from torch import Tensor

from .._data.dataset import Dataset
from .._data.rows import dense
from .._functions.kernels import Kernel, Laplacian, spec_of
from .._matrix import kernel_matrix

_BATCH_ROWS, _SCATTERED_STEPS, _PASSES = 128, 8, 2
_LEAST_STEPS, _MOST_STEPS = 12, 150
_RATE = 2.0  # the learning rate, times the root of the steps
_PRIOR_SPREAD = 2.0  # of a weight's logarithm
_FIRST_NOISE, _LEAST_NOISE = -1.5, 1e-3  # a logarithm, and a share of the signal
_MOMENTUM, _SMOOTHING = 0.7, 0.9


def learn_scales(data: Dataset, family: Kernel, random: np.random.Generator) -> np.ndarray:
    """Returns factors for the columns, which leave the mean distance as it is."""
    X = torch.from_numpy(dense(data.rows.centred().on_host())).double()
    power, columns = 1 if isinstance(family, Laplacian) else 2, data.rows.column_map
    owners = torch.arange(X.shape[1]) if columns is None else torch.from_numpy(columns._owners)
    count = int(owners.max()) + 1
    spreads = (X - X.roll(len(X) // 2 + 1, 0)).abs().pow(power).mean(0)
    spreads = spreads.new_zeros(count).index_add_(0, owners, spreads)
    X = (X / (float(spreads.sum()) ** (1 / power) or 1)).float()
    codes = torch.from_numpy(data.codes)
    # Halfway to equal classes, so that a batch has the rare ones.
    chances = data.sample_weights / np.bincount(data.codes, data.sample_weights)[data.codes] ** 0.5
    shares = np.bincount(data.codes, chances) / chances.sum()
    unit = math.sqrt(1 - np.square(shares).sum()) or 1
    steps = min(max(_SCATTERED_STEPS + _PASSES * len(X) // _BATCH_ROWS, _LEAST_STEPS), _MOST_STEPS)

    # The logarithms of the columns' weights, and of the overall gamma, the signal and the noise.
    logs = X.new_zeros(count + 3)
    logs[-1], mean, mean_square = _FIRST_NOISE, torch.zeros_like(logs), torch.zeros_like(logs)
    for step in range(1, steps + 1):
        turns = torch.from_numpy(random.exponential(size=len(X)) / chances)
        # Scattered rows suit the scales to a fit on as few, which drops the weaker columns. A
        # neighbourhood is as dense as the data.
        if step > _SCATTERED_STEPS:
            turns = (X - X[turns.argmin()]).abs_().pow_(power) @ logs[owners].exp()
        batch = turns.topk(min(_BATCH_ROWS, len(X)), largest=False).indices
        x = X[batch] * ((logs[owners] + logs[-3]) / power).exp()
        targets = torch.nn.functional.one_hot(codes[batch].unique(return_inverse=True)[1]).float()
        targets = (targets - targets.mean(0)) / unit
        gradient = (
            _evidence_gradient(x, targets, family, *logs[-2:].exp().tolist()) * len(X) / len(x)
        )
        by_column = gradient.new_zeros(count).index_add_(0, owners, gradient[:-3])
        gradient = torch.cat([by_column, gradient[-3:]])
        gradient[:-2] /= power
        gradient[:-3] += logs[:-3] / _PRIOR_SPREAD**2
        # Adam, at a rate that falls to zero over the second half.
        mean.lerp_(gradient, 1 - _MOMENTUM)
        mean_square.lerp_(gradient.square(), 1 - _SMOOTHING)
        size = mean_square / (1 - _SMOOTHING**step)
        size[:-3] = size[:-3].lerp(size[:-3].mean(), 0.5)  # a column that hardly matters moves less
        rate = _RATE / steps**0.5 * min(2 * (steps + 1 - step) / steps, 1) / (1 - _MOMENTUM**step)
        logs -= rate * (mean / size.sqrt()).nan_to_num_(0, 0, 0)
    weights = logs[:-3].double().exp()
    weights *= float(spreads.sum()) / float(weights @ spreads or 1) or 1
    return weights.pow(1 / power).numpy()


def _evidence_gradient(
    x: Tensor, targets: Tensor, family: Kernel, signal: float, noise: float
) -> Tensor:
    """Differentiates minus the log evidence by the logarithms of the columns' scales, of one for
    all of them, of the signal and of the noise."""
    matrix = kernel_matrix(spec_of(family, x.device), x)
    values = matrix.block().add_(1).mul_(signal)
    noisy = values.clone()
    noisy.diagonal().add_(noise + _LEAST_NOISE * signal)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky_ex(noisy).L).T
    solved = inverse @ targets
    by_entry = inverse.addmm_(solved, solved.T, alpha=-1)
    # The classes are not independent draws, so they count as the root of their number.
    by_entry *= max(targets.shape[1] - 1, 1) ** 0.5 / 2
    by_column = (matrix.gradient(by_entry).x * x).sum(0) * signal
    rest = by_column.sum(), (by_entry * values).sum(), by_entry.diagonal().sum() * noise
    return torch.cat([by_column, torch.stack(rest)])
