"""Finds equal rows, and merges them into one row with their summed weight."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse

from .dataset import Dataset

# A precomputed matrix is compared in blocks of this many rows, to bound the memory.
_GRAM_BLOCK_ROWS = 256


def equal_rows(data: Dataset) -> np.ndarray:
    """Returns a label from 0 for each row, which equal rows share whatever their classes are.

    Features are labelled in the order of their hashes: a shuffle that ignores the file's order.
    """
    if data.is_precomputed:
        keys = _first_equal_in_gram(data)
    else:
        unmapped = replace(data.rows, column_map=None, origin=None, dtype=np.float64)
        keys = np.concatenate([_hashes(block) for _, block in unmapped.blocks()])
    return np.unique(keys, return_inverse=True)[1]


def first_copies(data: Dataset, equal: np.ndarray) -> np.ndarray:
    """Returns for each row the position of the first one with its class and its `equal` label."""
    keys = equal * len(data.sizes) + data.codes
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[inverse]


def merged(data: Dataset, equal: np.ndarray | None = None) -> Dataset:
    """Returns the data with one row for equal rows of one class, which gives the same fit.

    `equal` is the result of `equal_rows`, if the caller has it.
    """
    equal = equal_rows(data) if equal is None else equal
    if np.bincount(equal).max() == 1:
        return data
    kept, merged_into = np.unique(first_copies(data, equal), return_inverse=True)
    return replace(
        data.at(kept),
        copies=np.bincount(merged_into),
        sample_weights=np.bincount(merged_into, data.sample_weights),
        weights=np.bincount(merged_into, data.weights),
    )


def _hashes(X: Any) -> np.ndarray:
    """Returns 64 bits for each row, under which a million rows collide once in 30 million tables.

    A zero adds nothing, so dense and sparse rows get the same hash.
    """
    is_sparse = sparse.issparse(X)
    values = np.add(X.data if is_sparse else X, 0.0, dtype=np.float64)  # turns -0 into 0
    columns = (X.indices if is_sparse else np.arange(X.shape[1])).astype(np.uint64)
    terms = _mixed(values.view(np.uint64))
    terms *= _mixed(columns + 1) | 1
    if not is_sparse:
        return _mixed(terms).sum(1)
    return np.diff(np.append(np.uint64(0), _mixed(terms).cumsum())[X.indptr])


def _mixed(bits: np.ndarray) -> np.ndarray:
    """Spreads each bit over the others, in place."""
    bits ^= bits >> 32
    bits *= 0x9E3779B97F4A7C15  # 2⁶⁴ divided by the golden ratio
    bits ^= bits >> 29
    return bits


def _first_equal_in_gram(data: Dataset) -> np.ndarray:
    """Returns for each row of a precomputed matrix the first that equals it up to round-off."""
    blocks = np.split(np.arange(len(data)), range(_GRAM_BLOCK_ROWS, len(data), _GRAM_BLOCK_ROWS))
    round_off = 8 * np.finfo(data.rows.dtype).eps * abs(data.rows.X.diagonal()[data.index])
    equal = (data.distances_sq(rows) <= data.on_device(round_off[rows, None]) for rows in blocks)
    return torch.cat([block.byte().argmax(1) for block in equal]).cpu().numpy()
