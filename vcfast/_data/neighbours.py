"""What rows' nearest neighbours say about the data."""

import math

import numpy as np

from .. import _thresholds as thresholds
from .dataset import Dataset
from .splitter import Fold


def noise_share(data: Dataset) -> float:
    """Returns the share of rows whose nearest neighbour is of another class."""
    sample = data.subset(thresholds.NOISE_ROWS)
    distances_sq = sample.distances_sq(np.arange(len(sample)))
    nearest = distances_sq.fill_diagonal_(math.inf).argmin(1)
    return (sample.own_class[nearest] != sample.own_class).double().mean().item()


def rows_nearly_repeat(data: Dataset, fold: Fold | None, is_thorough: bool) -> bool:
    """Returns whether a fold's test rows have near copies among its training rows. Without a fold,
    each row is held out from all others."""
    train, test = fold or (np.ones(len(data)), np.arange(len(data)))
    wanted, cluster = thresholds.THOROUGH_LOOK if is_thorough else thresholds.QUICK_LOOK
    ranks = min(cluster + 1, int(np.count_nonzero(train)) // 4)
    if ranks < 2:
        return False
    wanted = min(wanted, len(test), max(thresholds.MOST_DISTANCES // len(data), 16))
    sample = test[np.linspace(0, len(test) - 1, wanted).astype(int)]
    distances_sq = data.distances_sq(sample).masked_fill_(data.on_device(train == 0), math.inf)
    distances_sq.scatter_(1, data.on_device(sample)[:, None], math.inf)
    nearest = distances_sq.topk(ranks, largest=False)
    own, theirs = data.codes[sample], data.codes[nearest.indices.cpu().numpy()]
    class_sizes = np.array(data.sizes)[own]
    return _have_near_copies(nearest.values.cpu().numpy(), theirs == own[:, None], class_sizes)


def _have_near_copies(
    distances_sq: np.ndarray, agrees: np.ndarray, class_sizes: np.ndarray
) -> bool:
    """The first two have a row for each sampled row, and its neighbours from the nearest on."""
    rows, ranks = agrees.shape
    gaps = thresholds.COPY_GAP**2 * distances_sq[:, :-1] < distances_sq[:, 1:]
    losses = (gaps.any(1) & ~agrees[:, 0]).sum()
    # Near copies share their label, and a cluster that is most of its class is just that class.
    gaps &= np.logical_and.accumulate(agrees[:, :-1], 1)
    gaps &= 2 * np.arange(2, ranks + 1) <= class_sizes[:, None]
    has_copies, beyond = gaps.any(1), ranks - 1 - gaps[:, ::-1].argmax(1)
    gains = (has_copies & ~agrees[np.arange(rows), beyond]).sum()
    least_gain = max(thresholds.LEAST_COPY_GAIN * rows, 3 * math.sqrt(gains + losses))
    return bool(has_copies.mean() > thresholds.MOST_GAPPED_SHARE or gains - losses > least_gain)
