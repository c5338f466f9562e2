"""Leaves out of a search the rows that were made from others, which would flatter its scores."""

from dataclasses import replace
from typing import Any

import numpy as np

from .dataset import Dataset
from .interpolated import originals
from .near_copies import apart, near_copies


def independent_rows(data: Dataset, columns: Any) -> tuple[Dataset, bool]:
    """Returns one row for each source, or the same data. Each class keeps its weight. Also returns
    whether near copies were left in. Distances are taken under the column map `columns`."""

    def measured(data: Dataset) -> Dataset:
        return replace(data, rows=replace(data.rows, dtype=np.float64)).mapped(columns)

    # Other interpolated rows can hide a row's own segment, so what is left is looked at again.
    while (is_original := originals(measured(data))) is not None:
        if len(fewer := _only(data, is_original)) == len(data):
            break
        data = fewer
    if (copies := near_copies(data.mapped(columns))) and copies.are_made:
        return _only(data, apart(data.mapped(columns), copies.radius)), False
    return data, copies is not None


def _only(data: Dataset, is_kept: np.ndarray) -> Dataset:
    counts = np.bincount(data.codes, is_kept)
    is_kept = is_kept | (counts < 2)[data.codes]  # else nothing of that class could be held out
    factors = np.bincount(data.codes, data.weights) / np.bincount(
        data.codes, data.weights * is_kept
    )
    return data.at(np.flatnonzero(is_kept), factors[data.codes[is_kept]])
