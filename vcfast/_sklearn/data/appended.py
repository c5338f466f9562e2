"""Finds rows that an oversampler put at the end, one class after another.

Whatever made them, they lie nearer to the earlier rows of their class than those lie to each other,
which independent rows do not. This sees what rounding or categories hide from the geometry.
"""

import numpy as np

from .. import thresholds
from .dataset import Dataset
from .neighbours import are_clearly_less, nearest_rows


def before_appended(data: Dataset) -> np.ndarray | None:
    """Marks the rows that were there before, or returns None if all were."""
    order, end = data.index.argsort(), len(data)
    codes = data.codes[order]
    while len(others := np.flatnonzero(codes[:end] != codes[end - 1])):
        start = others[-1] + 1
        earlier = order[:start][codes[:start] == codes[start]]
        is_run = (len(earlier) / start) ** (end - start) < thresholds.RUN_CHANCE
        if not (is_run and len(earlier) > 1 and _are_nearer(data, order[start:end], earlier)):
            break
        end = start
    return None if end == len(data) else data.index < data.index[order[end]]


def _are_nearer(data: Dataset, later: np.ndarray, earlier: np.ndarray) -> bool:
    """Compares their distances to the nearest earlier row."""
    allowed = np.bincount(earlier, minlength=len(data)) > 0
    of_later, of_earlier = (
        nearest_rows(data, rows[:: len(rows) // thresholds.TIGHT_SAMPLE_ROWS + 1], 1, allowed)[0]
        for rows in (later, earlier)
    )
    return are_clearly_less(of_later[:, 0], of_earlier[:, 0])
