"""What rows' nearest neighbours say about the data."""

import math

import numpy as np

from .. import _thresholds as thresholds
from .dataset import Dataset


def nearest_rows(
    data: Dataset, sample: np.ndarray, count: int, allowed: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distances and the positions of some rows' nearest others, among the allowed."""
    size, distances_sq, positions = max(thresholds.MOST_DISTANCES // 4 // len(data), 1), [], []
    for block in np.split(sample, range(size, len(sample), size)):
        found = data.distances_sq(block).scatter_(1, data.on_device(block)[:, None], math.inf)
        if allowed is not None and not allowed.all():
            found.masked_fill_(data.on_device(~allowed), math.inf)
        nearest = found.topk(count, largest=False)
        distances_sq.append(nearest.values.cpu().numpy())
        positions.append(nearest.indices.cpu().numpy())
    return np.sqrt(np.concatenate(distances_sq, dtype=float).clip(0)), np.concatenate(positions)


def neighbouring_classes(data: Dataset, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the classes of some rows, and those of their nearest neighbours."""
    sample = data.subset(rows)
    some = np.arange(0, len(sample), max(len(sample) // rows, 1))  # many classes make it larger
    return sample.codes[some], sample.codes[nearest_rows(sample, some, 1)[1][:, 0]]
