"""Automatic relevance determination (ARD): learns a scale for each column, by the evidence of a
Gaussian process on the classes' codes. csrc/cpu/learn_scales.cpp takes the steps.

The margin grows with any column that helps to memorise, but the evidence falls with such a column.
"""

import math
from dataclasses import replace

import numpy as np
import torch

from ..._core import native
from ..._core.kernels import Kernel, Laplacian
from ..data.dataset import Dataset
from ..data.rows import DISTANCE_SAMPLE_ROWS, dense

# The noise starts at about a fifth of the codes' variance, which suits most tables.
_FIRST_LOG_NOISE = -1.5
# There is a step for this many rows, which makes two passes over them.
_ROWS_PER_STEP = 64
# Fewer steps than this would hardly move the scales...
_LEAST_STEPS = 12
# ...and more than this have stopped gaining.
_MOST_STEPS = 150


def learn_scales(samples: list[Dataset], family: Kernel) -> np.ndarray:
    """Returns a factor for each sample and column. They leave the mean distance as it is."""
    data, power = samples[0], 1 if isinstance(family, Laplacian) else 2
    rows = data.rows.centred()
    X = np.vstack([dense(replace(rows, index=own.index).on_host()) for own in samples])
    columns = data.rows.column_map
    owners = np.arange(X.shape[1]) if columns is None else columns._owners
    some = X[:: len(X) // DISTANCE_SAMPLE_ROWS + 1].astype(float)
    differences = abs(some - np.roll(some, len(some) // 2 + 1, 0))
    spreads = np.bincount(owners, (differences**power).mean(0))

    codes = np.concatenate([own.codes for own in samples])
    weights = np.concatenate([own.sample_weights for own in samples])
    # Rows are drawn with chances halfway to equal classes, so that a batch has the rare ones too.
    chances = weights / np.bincount(codes, weights)[codes] ** 0.5
    shares = np.bincount(codes, chances) / chances.sum()
    # The logarithms of the columns' weights, and of the overall gamma, the signal and the noise.
    logs = np.zeros((len(samples), len(spreads) + 3))
    logs[:, -1], steps = _FIRST_LOG_NOISE, 8 + len(X) // len(samples) // _ROWS_PER_STEP
    native.run_on_host(
        "LearnScales",
        torch.float32,
        measure=native.Measure.MANHATTAN if power == 1 else native.Measure.SQUARED_DISTANCE,
        x=(X / (spreads.sum() ** (1 / power) or 1)).astype(np.float32, order="C"),
        owners=owners,
        codes=codes,
        chances=chances,
        unit=math.sqrt(1 - np.square(shares).sum()) or 1,
        starts=np.cumsum([0, *map(len, samples)]),
        steps=min(max(steps, _LEAST_STEPS), _MOST_STEPS),
        seed=data.seed,
        logs=logs,
        gradients=np.empty_like(logs),
    )
    factors = np.exp(logs[:, :-3])
    if spreads.any():
        factors *= spreads.sum() / (factors * spreads).sum(1, keepdims=True)
    return factors ** (1 / power)
