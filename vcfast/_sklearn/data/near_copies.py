"""Finds rows that are noisy copies of one another, and keeps one of each kind.

Among independent rows, the logarithm of the ratio of the distances to neighbours m + 1 and m has a
mean that falls as 1 / m, in any dimension. Copies break that with a gap after the last of them.
They matter only if they also share their labels more often than the rows beyond them do.
"""

import math
from typing import NamedTuple

import numpy as np

from .. import thresholds
from .dataset import Dataset
from .neighbours import are_clearly_less, nearest_rows
from .rows import SCORES_PER_BLOCK
from .splitter import Fold


class Copies(NamedTuple):
    radius: float
    are_regular: bool = True
    """Whether their numbers or their spread show that a program made them."""
    are_noisy: bool = True
    """Whether they differ in as many columns as other rows do, unlike those of a coarse table."""


class _Neighbours(NamedTuple):
    """Of some rows, as [row, rank]."""

    rows: np.ndarray
    distances: np.ndarray
    positions: np.ndarray
    agrees: np.ndarray


def near_copies(data: Dataset, fold: Fold | None = None) -> Copies | None:
    """Looks for copies of a fold's test rows among its training rows. Without a fold, each row is
    held out from all others."""
    train, test = fold or (np.ones(len(data)), np.arange(len(data)))
    ranks = min(thresholds.MOST_COPIES + 1, int(np.count_nonzero(train)) // 4)
    if ranks < 2 or data.recurs_by_chance:
        return None
    wanted = min(thresholds.COPY_SAMPLE_ROWS, max(thresholds.MOST_DISTANCES // len(data), 32))
    sample = test[np.linspace(0, len(test) - 1, min(wanted, len(test))).astype(int)]

    def look(rows: np.ndarray, count: int) -> _Neighbours:
        distances, nearest = nearest_rows(data, rows, min(count, ranks), train > 0)
        return _Neighbours(rows, distances, nearest, data.codes[nearest] == data.codes[rows, None])

    # Few copies leave a slight gap, which takes many rows to see, and many a wide one.
    far = look(sample[:: max(len(sample) // thresholds.TIGHT_SAMPLE_ROWS, 1)], ranks)
    if tight := _tight(data, far):
        return tight
    near = look(sample, 3 * thresholds.MOST_LOOSE_COPIES)
    return _loose(data, near) or _loose(data, far) or _of_one_spread(data, near)


def _tight(data: Dataset, near: _Neighbours) -> Copies | None:
    """Looks for a wide gap in each row's own neighbours, so their copies may differ in number."""
    (rows, ranks), codes = near.agrees.shape, data.codes[near.rows]
    distances, agrees, class_sizes = near.distances, near.agrees, np.array(data.sizes)[codes]
    gaps = thresholds.COPY_GAP * distances[:, :-1] < distances[:, 1:]
    losses = (gaps.any(1) & ~agrees[:, 0]).sum()
    # A cluster that is most of its class is just that class.
    gaps &= np.logical_and.accumulate(agrees[:, :-1], 1)
    gaps &= 2 * np.arange(2, ranks + 1) <= class_sizes[:, None]
    has_copies, beyond = gaps.any(1), ranks - 1 - gaps[:, ::-1].argmax(1)
    gains = (has_copies & ~agrees[np.arange(rows), beyond]).sum()
    least_gain = max(thresholds.LEAST_COPY_GAIN * rows, 3 * math.sqrt(gains + losses))
    if has_copies.mean() <= thresholds.MOST_GAPPED_SHARE and gains - losses <= least_gain:
        return None
    last = distances[np.arange(rows), beyond - 1][has_copies]
    radius = thresholds.COPY_SLACK * np.quantile(last, thresholds.COPY_QUANTILE)
    sampled = np.bincount(codes)
    without = np.bincount(codes, ~has_copies)[sampled >= rows / 8] / sampled[sampled >= rows / 8]
    alike = np.bincount(beyond[has_copies]).max() / has_copies.sum()
    are_regular = without.max(initial=alike) > thresholds.MADE_SHARE
    return Copies(float(radius), are_regular, _are_noisy(data, near, has_copies))


def _loose(data: Dataset, near: _Neighbours) -> Copies | None:
    """Looks for a slight gap that most rows have after the same number of neighbours."""
    (_, distances, _, agrees), class_sizes = near, np.array(data.sizes)[data.codes[near.rows]]
    gaps = np.diff(np.log(np.maximum(distances, np.finfo(float).tiny))).clip(max=1)
    most = min(gaps.shape[1] // 2 - 2, int(np.median(class_sizes)) // 2 - 1)
    # A lattice has gaps between its shells.
    if most < 1 or np.mean(gaps < 1e-6) > thresholds.MOST_TIED_SHARE:
        return None
    scaled = np.append(0, gaps.mean(0) * np.arange(1, gaps.shape[1] + 1))
    counts = np.arange(1, most + 1)
    around = np.maximum(scaled[counts - 1], sum(scaled[counts + step] for step in (1, 2, 3)) / 3)
    # A few rows with a wide gap, as between clusters, make a peak too, but an uncertain one.
    errors = np.maximum(around, counts * gaps[:, :most].std(0) / 2) / math.sqrt(len(gaps))
    for copies in counts[scaled[counts] > around + thresholds.GAP_ERRORS * errors]:
        within, beyond = np.split(~agrees[:, : 2 * copies + 2], [copies], axis=1)
        if within.mean() < thresholds.COPY_DISAGREEMENT * beyond.mean():
            # A row that has fewer copies must not set the radius.
            usual, radius = np.quantile(distances[:, copies - 1], [0.5, thresholds.COPY_QUANTILE])
            return Copies(float(min(radius, thresholds.COPY_SLACK**2 * usual)))
    return None


def _of_one_spread(data: Dataset, near: _Neighbours) -> Copies | None:
    """Looks where rows are sparse. A row's nearest neighbour is farther there, in proportion to
    its others, unless that is a copy, which is as near everywhere."""
    codes, logs = data.codes[near.rows], np.log(near.distances.clip(np.finfo(float).tiny))
    if np.median(np.array(data.sizes)[codes]) <= logs.shape[1]:  # a cluster is then a class
        return None
    large_classes = np.flatnonzero(4 * np.bincount(codes) > len(codes))
    for is_in in (codes >= 0, *(codes == own for own in large_classes)):
        by_sparsity = np.flatnonzero(is_in)[logs[is_in, -1].argsort()]
        if (third := len(by_sparsity) // 3) < thresholds.LEAST_INTERPOLATED_ROWS:
            continue
        dense, sparse = by_sparsity[:third], by_sparsity[-third:]
        first, last = np.subtract(
            *np.median(logs[np.array([sparse, dense])[..., None], [0, -1]], 1)
        )
        if first >= thresholds.COPY_GROWTH * last:
            continue
        ratios, disagrees = logs[:, 0] - logs[:, -1], ~near.agrees[sparse]
        usual = disagrees[:, disagrees.shape[1] // 2 :].mean()
        if (
            are_clearly_less(ratios[sparse], ratios[dense])
            and disagrees[:, 0].mean() < thresholds.COPY_DISAGREEMENT * usual
            and _are_noisy(data, near, sparse)
        ):
            # Copies end where neighbours begin to disagree half as often as usual.
            order = (distances := near.distances[sparse].ravel()).argsort()
            end = (disagrees.ravel()[order] - usual / 2).cumsum().argmin()
            return Copies(float(distances[order[end]]))
    return None


def _are_noisy(data: Dataset, near: _Neighbours, chosen: np.ndarray) -> bool:
    if data.is_precomputed:
        return True
    own, first, last = (
        data.rows[at[chosen]].on_host() for at in (near.rows, *near.positions[:, [0, -1]].T)
    )
    return (own != first).sum() > thresholds.NOISY_CELL_SHARE * (own != last).sum()


def apart(data: Dataset, radius: float) -> np.ndarray:
    """Marks rows of which no two lie within the radius. It does not look at labels, since then a
    row's nearest neighbours would lean to the other classes."""
    is_kept, is_covered = np.zeros((2, len(data)), bool)
    waiting = data.random().permutation(len(data))
    size = max(SCORES_PER_BLOCK // len(data), 1)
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
