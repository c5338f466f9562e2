"""The one array that says which rows belong together."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ..columns.proposals import comparable
from ..data.copies import equal_rows, first_copies
from ..data.dataset import Dataset
from .appended import first_appended_row
from .interpolated import interpolated_rows
from .near_copies import Neighbours, clusters_within
from .recurring import distinct_rows

NO_GROUP = -1
"""The label of a row that no fit trains on or tests: its weight is 0, or an oversampler made it.
Such a row has two sources, so grouping it with both would join most of its class."""


class Copies(Enum):
    """What the data shows of rows that repeat."""

    BY_CHANCE = auto()
    """Equal rows are independent occurrences, as in a table of a few coarse columns."""
    EXACT_OR_NONE = auto()
    """Any copies are exact."""
    PERHAPS_LOOSE = auto()
    """Small clusters may be noisy copies. They bring a warning, and no groups."""
    TIGHT = auto()
    """Noisy copies were proved, and form groups."""


class Groups(NamedTuple):
    labels: np.ndarray
    """A group for each of the user's rows, or NO_GROUP."""
    copies: Copies = Copies.EXACT_OR_NONE
    n_oversampled: int = 0

    @classmethod
    def of_equal_rows(cls, data: Dataset) -> "Groups":
        labels = np.full(len(data.y), NO_GROUP)
        labels[data.index] = equal_rows(data)
        return cls(labels)

    @classmethod
    def found_in(cls, data: Dataset) -> "Groups":
        """Returns the groups that the data proves: exact copies, tight copies, and an oversampler's
        rows. Distances come from the columns alone, before any label has shaped them."""
        labels, n_rows = cls.of_equal_rows(data).labels, len(data)
        distinct = _comparable_rows(data, labels)
        if (start := first_appended_row(distinct, data.sizes)) is not None:
            labels[start:] = NO_GROUP
            data = data.at(np.flatnonzero(data.index < start))
            distinct = _comparable_rows(data, labels)
        originals = data.index[first_copies(data, labels[data.index])]

        if (is_interpolated := interpolated_rows(distinct)).any():
            labels[distinct.index[is_interpolated]] = NO_GROUP
            distinct = distinct.at(np.flatnonzero(~is_interpolated))

        copies = Copies.BY_CHANCE if distinct.recurs_by_chance else Copies.EXACT_OR_NONE
        if not distinct.recurs_by_chance:
            neighbours = Neighbours.sampled(distinct)
            if radius := neighbours.radius_of_tight_copies():
                labels[distinct.index], copies = clusters_within(distinct, radius), Copies.TIGHT
            elif neighbours.suggest_loose_copies():
                copies = Copies.PERHAPS_LOOSE
        labels[data.index] = labels[originals]
        return cls(labels, copies, n_rows - int((labels != NO_GROUP).sum()))


def _comparable_rows(data: Dataset, labels: np.ndarray) -> Dataset:
    """Returns the distinct rows, scaled so that no column swamps the others' distances."""
    distinct = distinct_rows(data, labels[data.index])
    return distinct.mapped(comparable(distinct))
