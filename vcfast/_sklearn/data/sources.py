"""Leaves out of a search the rows that were made from others, which would flatter its scores."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .appended import before_appended
from .dataset import Dataset
from .interpolated import originals
from .near_copies import apart, near_copies


class Sources(NamedTuple):
    data: Dataset
    """One row for each source, or the same data. Each class keeps its weight."""
    may_recur: bool
    """Whether there are near copies that may be natural clusters, from which new rows come too."""


def sources_of(data: Dataset, columns: Any) -> Sources:
    """Takes distances under the column map `columns`."""
    data = without_oversampled(data, columns)
    if (copies := near_copies(mapped := data.mapped(columns))) is None:
        return Sources(data, False)
    if copies.are_regular or copies.are_noisy:
        data = _only(data, apart(mapped, copies.radius))
    return Sources(data, not copies.are_regular)


def without_oversampled(data: Dataset, columns: Any) -> Dataset:
    if (is_earlier := before_appended(data.mapped(columns))) is not None:
        data = _only(data, is_earlier)
    # Other interpolated rows can hide a row's own segment, so what is left is looked at again.
    while True:
        precise = replace(data, rows=replace(data.rows, dtype=np.float64)).mapped(columns)
        if (is_original := originals(precise)) is None:
            return data
        if len(fewer := _only(data, is_original)) == len(data):
            return data
        data = fewer


def _only(data: Dataset, is_kept: np.ndarray) -> Dataset:
    counts = np.bincount(data.codes, is_kept)
    is_kept = is_kept | (counts < 2)[data.codes]  # else nothing of that class could be held out
    factors = np.bincount(data.codes, data.weights) / np.bincount(
        data.codes, data.weights * is_kept
    )
    return data.at(np.flatnonzero(is_kept), factors[data.codes[is_kept]])
