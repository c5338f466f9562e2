"""Finds rows that are noisy copies of one another, and keeps one of each kind.

Among independent rows, the logarithm of the ratio of the distances to neighbours m + 1 and m has a
mean that falls as 1 / m, in any dimension. Copies break that with a gap after the last of them.
They matter only if they also share their labels more often than the rows beyond them do.
"""

import math

import numpy as np

from .. import _thresholds as thresholds
from .dataset import Dataset
from .neighbours import nearest_rows
from .splitter import Fold


def copy_radius(data: Dataset, fold: Fold | None = None) -> float:
    """Returns how far a fold's test rows lie from their copies among its training rows, or 0 if
    they have none. Without a fold, each row is held out from all others."""
    train, test = fold or (np.ones(len(data)), np.arange(len(data)))
    ranks = min(thresholds.MOST_COPIES + 1, int(np.count_nonzero(train)) // 4)
    if ranks < 2 or data.recurs_by_chance:
        return 0
    wanted = min(thresholds.COPY_SAMPLE_ROWS, max(thresholds.MOST_DISTANCES // len(data), 32))
    sample = test[np.linspace(0, len(test) - 1, min(wanted, len(test))).astype(int)]
    few = min(ranks, 3 * thresholds.MOST_LOOSE_COPIES)
    distances, nearest = nearest_rows(data, sample, few, train > 0)
    loose = _loose_radius(distances, data.codes[nearest] == data.codes[sample, None])
    sample = sample[:: max(len(sample) // thresholds.TIGHT_SAMPLE_ROWS, 1)]
    distances, nearest = nearest_rows(data, sample, ranks, train > 0)
    own = data.codes[sample]
    agrees = data.codes[nearest] == own[:, None]
    return _tight_radius(distances, agrees, np.array(data.sizes)[own]) or loose


def _tight_radius(distances: np.ndarray, agrees: np.ndarray, class_sizes: np.ndarray) -> float:
    """Looks for a wide gap in each row's own neighbours, so their copies may differ in number."""
    rows, ranks = agrees.shape
    gaps = thresholds.COPY_GAP * distances[:, :-1] < distances[:, 1:]
    losses = (gaps.any(1) & ~agrees[:, 0]).sum()
    # A cluster that is most of its class is just that class.
    gaps &= np.logical_and.accumulate(agrees[:, :-1], 1)
    gaps &= 2 * np.arange(2, ranks + 1) <= class_sizes[:, None]
    has_copies, beyond = gaps.any(1), ranks - 1 - gaps[:, ::-1].argmax(1)
    gains = (has_copies & ~agrees[np.arange(rows), beyond]).sum()
    least_gain = max(thresholds.LEAST_COPY_GAIN * rows, 3 * math.sqrt(gains + losses))
    if has_copies.mean() <= thresholds.MOST_GAPPED_SHARE and gains - losses <= least_gain:
        return 0
    last = distances[np.arange(rows), beyond - 1][has_copies]
    return float(math.sqrt(thresholds.COPY_GAP) * np.quantile(last, thresholds.COPY_QUANTILE))


def _loose_radius(distances: np.ndarray, agrees: np.ndarray) -> float:
    """Looks for a slight gap that most rows have after the same number of neighbours."""
    logs = np.log(np.maximum(distances, np.finfo(float).tiny))
    gaps = np.diff(logs).clip(max=1)
    if np.mean(gaps < 1e-6) > thresholds.MOST_TIED_SHARE:  # a lattice has gaps between its shells
        return 0
    scaled = np.append(0, gaps.mean(0) * np.arange(1, gaps.shape[1] + 1))
    least_peak = 1 + thresholds.GAP_ERRORS / math.sqrt(len(gaps))
    for copies in range(1, min(thresholds.MOST_LOOSE_COPIES, len(scaled) - 4) + 1):
        around = max(scaled[copies - 1], scaled[copies + 1 : copies + 4].mean())
        within, beyond = np.split(~agrees[:, : 2 * copies + 2], [copies], axis=1)
        is_purer = within.mean() < thresholds.COPY_DISAGREEMENT * beyond.mean()
        if scaled[copies] > least_peak * around and is_purer:
            return float(np.quantile(distances[:, copies - 1], thresholds.COPY_QUANTILE))
    return 0


def apart(data: Dataset, radius: float) -> np.ndarray:
    """Marks rows of which no two lie within the radius. It does not look at labels, since then a
    row's nearest neighbours would lean to the other classes."""
    is_kept, is_covered = np.zeros((2, len(data)), bool)
    waiting = data.random().permutation(len(data))
    size = max(thresholds.SCORES_PER_BLOCK // len(data), 1)
    while len(waiting) and is_kept.sum() < most_examined(data):
        block = waiting[:size]
        are_near = (data.distances_sq(block) <= radius**2).cpu().numpy()
        for row, is_near in zip(block, are_near, strict=True):
            if not is_covered[row]:
                is_kept[row] = True
                is_covered |= is_near
        waiting = waiting[size:][~is_covered[waiting[size:]]]
    return is_kept


def most_examined(data: Dataset) -> int:
    """Returns how many rows may each be measured against all."""
    return max(thresholds.MOST_SOURCE_DISTANCES // len(data), thresholds.MAX_SUPPORT)
