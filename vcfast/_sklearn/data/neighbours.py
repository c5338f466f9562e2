"""Nearest neighbours among the training rows."""

import math

import numpy as np
import torch

from ..._core import native
from .dataset import Dataset
from .rows import SCORES_PER_BLOCK


def nearest_rows(
    data: Dataset, rows: np.ndarray, count: int, among: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distances to each row's nearest other rows, and their positions: [row, rank].

    Only the positions `among` count as neighbours, or by default all.
    """
    size, blocks = max(2 * SCORES_PER_BLOCK // len(data), 1), []
    is_excluded = None if among is None else np.bincount(among, minlength=len(data)) == 0
    for block in np.split(rows, range(size, len(rows), size)):
        distances_sq = data.distances_sq(block).cpu().numpy()
        distances_sq[np.arange(len(block)), block] = math.inf
        if is_excluded is not None:
            np.copyto(distances_sq, math.inf, where=is_excluded)
        blocks.append(least_of(distances_sq, count))
    least, positions = map(np.concatenate, zip(*blocks, strict=True))
    return np.sqrt(least.clip(0)), positions


def least_of(distances_sq: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's least entries in rising order, and their columns."""
    least, columns = (np.empty((len(distances_sq), count), kind) for kind in (float, np.int64))
    entries = torch.from_numpy(distances_sq)
    native.run_on_host("Nearest", entries.dtype, distances_sq=entries, least=least, columns=columns)
    return least, columns


def differ_in_one_column(data: Dataset, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Marks the rows that differ from their other row in at most one column."""
    own, theirs = (data.rows[at].on_host() for at in (rows, others))
    return (own != theirs).sum(1) < 2


def neighbouring_classes(data: Dataset, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the classes of half of a sample of rows, and those of their nearest neighbours."""
    sample = data.subset(rows)
    some = np.arange(0, len(sample), 2 * max(len(sample) // rows, 1))  # many classes enlarge it
    return sample.codes[some], sample.codes[nearest_rows(sample, some, 1)[1][:, 0]]
