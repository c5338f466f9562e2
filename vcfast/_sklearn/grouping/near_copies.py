"""Finds rows that are noisy copies of one another, as jittering or augmentation makes them.

Among independent rows, doubling a radius at least doubles the neighbours within it. So a row has as
many between one radius and two as it has within one. Tight copies are proved by a small radius at
which most rows have fewer. Loose copies look like natural clusters, so they can only be suspected.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..data.dataset import Dataset
from ..data.neighbours import differ_in_one_column, nearest_rows
from ..data.rows import SCORES_PER_BLOCK
from ..significance import is_significant

# This many rows give the share that have copies to about five points.
_SAMPLE_ROWS = 96
# A row with more copies than this counts as a natural cluster.
_MOST_COPIES = 200
# Tight copies lie within this share of the usual distance: noise of about a tenth of a deviation.
_TIGHT_SHARE = 0.15
# At least this share of the rows must have copies. Clean tables reach a fifth.
_LEAST_COPIED_SHARE = 0.3
# The radius is widened by this factor, for copies that lie a little further than the sample's.
_RADIUS_ALLOWANCE = 1.2
# Copies share their class. If under this share do, memorising them gains little.
_LEAST_AGREEMENT = 0.9
# Loose copies are suspected for up to this many a row, beyond which their mark fades.
_MOST_LOOSE_COPIES = 12
# The jump in distance after the last loose copy is this many times what other ranks predict.
_LOOSE_JUMP = 3


class Neighbours(NamedTuple):
    """The nearest neighbours of a sample of the rows. The arrays are [row, rank]."""

    distances: np.ndarray
    share_class: np.ndarray
    class_sizes: np.ndarray
    """The size of each row's class."""
    differs_in_one_column: np.ndarray
    """Whether a row differs from its nearest in just one column. Noise would change more."""
    usual_distance: float
    """The median distance between two rows."""

    @classmethod
    def sampled(cls, data: Dataset) -> "Neighbours":
        rows = np.sort(data.random().choice(len(data), min(_SAMPLE_ROWS, len(data)), replace=False))
        usual = float(np.sqrt(np.median(data.distances_sq(rows, rows).cpu().numpy().clip(0))))
        distances, nearest = nearest_rows(data, rows, min(2 * _MOST_LOOSE_COPIES, len(data) - 1))
        # Long lists are slow to find, so they are sought only if many rows fill the short ones.
        if np.mean(distances[:, -1] <= 2 * _TIGHT_SHARE * usual) >= _LEAST_COPIED_SHARE:
            distances, nearest = nearest_rows(data, rows, min(_MOST_COPIES + 1, len(data) - 1))
        codes = data.codes[rows]
        share_class = data.codes[nearest] == codes[:, None]
        in_one_column = differ_in_one_column(data, rows, nearest[:, 0])
        return cls(distances, share_class, np.array(data.sizes)[codes], in_one_column, usual)

    def radius_of_tight_copies(self) -> float | None:
        """Returns a distance that parts tight copies from other rows, or None if there are none."""
        distances, largest = self.distances, _TIGHT_SHARE * self.usual_distance
        near = np.sort(distances[distances <= 2 * largest])
        # A row with more neighbours than its list holds would seem to have none further out.
        most = min(largest, np.median(distances[:, -1]) / 2)
        if len(radii := near[(near > 0) & (near <= most)]) == 0:
            return None
        # Take the radius with the most neighbours within it, less those just beyond it.
        excesses = 2 * near.searchsorted(radii, "right") - near.searchsorted(2 * radii, "right")
        radius = radii[excesses.argmax()]
        is_near = distances <= radius
        within = is_near.sum(1)
        beyond = (distances <= 2 * radius).sum(1) - within
        # A cluster that fills the list, or is most of its class, is a natural one.
        is_small = (distances[:, -1] > 2 * radius) & (2 * (within + 1) <= self.class_sizes)
        has_copies = (within > 2 * beyond) & is_small & ~self.differs_in_one_column
        copied_rows = has_copies.sum() - np.sum(beyond > 2 * within)  # chance gives both as often
        are_many = copied_rows >= _LEAST_COPIED_SHARE * max(len(distances), _SAMPLE_ROWS // 2)
        share_labels = self.share_class[is_near].mean() >= _LEAST_AGREEMENT
        return _RADIUS_ALLOWANCE * float(radius) if are_many and share_labels else None

    def suggest_loose_copies(self) -> bool:
        """Returns whether most rows' distances jump after the same number of neighbours, and those
        share the row's class more often than the next ones do."""
        distances = self.distances[:, : 2 * _MOST_LOOSE_COPIES]
        ranks = np.arange(1, distances.shape[1])
        # Among independent rows, the jump after neighbour m falls as 1 / m, in any dimension.
        jumps = ranks * np.median(np.diff(np.log(distances.clip(np.finfo(float).tiny))), 0)
        most = min(len(ranks) // 2, int(np.median(self.class_sizes)) // 2 - 1)
        # On a lattice most distances tie, or most neighbours differ in one column.
        if most < 1 or not np.median(jumps) > 0 or self.differs_in_one_column.mean() > 0.5:
            return False
        copies = 1 + jumps[:most].argmax()
        within, beyond = np.split(self.share_class[:, : 2 * copies], 2, axis=1)
        is_jump = jumps[copies - 1] > _LOOSE_JUMP * np.delete(jumps, copies - 1).mean()
        return is_jump and is_significant(within.mean(1) - beyond.mean(1))


def clusters_within(data: Dataset, radius: float) -> np.ndarray:
    """Returns a label for each row, which rows within the radius of one another share."""
    # Rows within the radius also differ by less than it in their distance to any third row. So in
    # the order of that distance, a row need only be compared with those shortly before it.
    from_first = data.distances_sq(np.array([0]))[0].clamp_min(0).sqrt().cpu().numpy()
    order, n = from_first.argsort(), len(data)
    window_starts = from_first[order].searchsorted(from_first[order] - radius)
    size = max(SCORES_PER_BLOCK // (np.max(np.arange(n) - window_starts) + 2048), 1)
    first_near = np.empty(n, int)
    for start in range(0, n, size):
        block, window = order[start : start + size], order[window_starts[start] : start + size]
        is_near = data.distances_sq(block, window) <= radius**2
        first_near[block] = window[is_near.byte().argmax(1).cpu().numpy()]
    links = sparse.csr_array((np.ones(n, bool), (np.arange(n), first_near)), shape=(n, n))
    return connected_components(links, directed=False)[1]
