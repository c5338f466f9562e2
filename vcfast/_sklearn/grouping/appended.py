"""Finds the rows that an oversampler, such as SMOTE, put at the end of X."""

import numpy as np

from ..data.dataset import Dataset
from ..data.neighbours import nearest_rows
from ..significance import is_significant

# A run of one class is no accident if shuffled rows would give it less often than this.
_RUN_CHANCE = 1e-4
# The distances of this many rows from a run are compared with those of as many earlier rows.
_SAMPLE_ROWS = 128
# Real rows drift along a file too, so a run must be nearer by this many standard errors.
_NEARER_BY = 4


def first_appended_row(data: Dataset, class_counts: list[int]) -> int | None:
    """Returns the number in X of the row at which an oversampler's runs start, or None.

    `data` has the distinct rows, and `class_counts` include their copies. Each run is of one class.
    It makes that class exactly as large as the largest. Or else its rows lie nearer to the earlier
    rows of the class than those lie to one another, which independent rows do not.
    """
    order = data.index.argsort()
    codes, end, appended_classes = data.codes[order], len(data), set()
    largest = {code for code, count in enumerate(class_counts) if count == max(class_counts)}
    while len(other_classes := np.flatnonzero(codes[:end] != codes[end - 1])):
        start, code = other_classes[-1] + 1, codes[end - 1]
        run, earlier = order[start:end], order[:start][codes[:start] == code]
        if len(earlier) < 2 or (len(earlier) / start) ** len(run) > _RUN_CHANCE:
            break
        evens_the_counts = code in largest and len(largest) > 1
        if not (evens_the_counts or _are_nearer(data, run, earlier)):
            break
        end = start
        appended_classes.add(code)
    # An oversampler leaves one class alone. Runs of every class are a second sorted file.
    if not appended_classes or (len(largest) > 1 and largest <= appended_classes):
        return None
    return int(data.index[order[end]])


def _are_nearer(data: Dataset, run: np.ndarray, earlier: np.ndarray) -> bool:
    """Returns whether a run's rows lie nearer to the earlier rows than those lie to one another."""
    count, random = min(_SAMPLE_ROWS, len(run), len(earlier)), data.random()
    of_run, of_earlier = (
        nearest_rows(data, random.choice(rows, count, replace=False), 1, among=earlier)[0][:, 0]
        for rows in (run, earlier)
    )
    return is_significant(np.sign(of_earlier - of_run), _NEARER_BY)
