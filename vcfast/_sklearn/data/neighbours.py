"""What rows' nearest neighbours say about the data."""

import math

import numpy as np
import torch

from ..._core import native
from .. import thresholds
from .dataset import Dataset


def nearest_rows(
    data: Dataset, sample: np.ndarray, count: int, allowed: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distances and the positions of some rows' nearest others, among the allowed."""
    size, blocks = max(thresholds.MOST_DISTANCES // 4 // len(data), 1), []
    for block in np.split(sample, range(size, len(sample), size)):
        found = data.distances_sq(block).cpu().numpy()
        found[np.arange(len(block)), block] = math.inf
        if allowed is not None and not allowed.all():
            np.copyto(found, math.inf, where=~allowed)
        blocks.append(least_of(found, count))
    distances_sq, positions = map(np.concatenate, zip(*blocks, strict=True))
    return np.sqrt(distances_sq.clip(0)), positions


def least_of(distances_sq: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's least entries in rising order, and their columns."""
    least, columns = (np.empty((len(distances_sq), count), kind) for kind in (float, np.int64))
    entries = torch.from_numpy(distances_sq)
    native.run_on_host("Nearest", entries.dtype, distances_sq=entries, least=least, columns=columns)
    return least, columns


def are_clearly_less(these: np.ndarray, those: np.ndarray) -> bool:
    """Compares two samples by the test of Mann and Whitney."""
    error = math.sqrt((1 / len(these) + 1 / len(those)) / 12)
    return float(np.mean(these[:, None] < those)) > 0.5 + thresholds.NEARER_ERRORS * error


def neighbouring_classes(data: Dataset, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the classes of half of a sample, and those of their nearest neighbours."""
    sample = data.subset(rows)
    some = np.arange(0, len(sample), 2 * max(len(sample) // rows, 1))  # many classes enlarge it
    return sample.codes[some], sample.codes[nearest_rows(sample, some, 1)[1][:, 0]]
