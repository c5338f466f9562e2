"""Estimates the bytes that a fit or a stage of the search needs."""

import math

from ..._core.solver import Budget
from ..data.dataset import Dataset

# A weight vector takes this many bytes for each pair and column, with its indices and copies.
_WEIGHT_BYTES = 48
# An exact fit holds this many tables of a number for each class and row.
_FIT_TABLES = 5
# Each candidate of a batch holds this many, with its warm starts.
_CANDIDATE_TABLES = 14
# The rest of a search holds this many.
_SEARCH_TABLES = 14
# A search stores at least the distances and one kernel matrix.
_LEAST_MATRICES = 2
# A batch has enough candidates to fill the cores, and few enough that each has a warm start nearby.
_CPU_BATCH = 16
# A GPU has more multiprocessors to fill.
_GPU_BATCH = 64
# With more rows than this, an eighth of the budget is set aside for the arrays over all rows.
_MANY_ROWS = 40_000


def copy_bytes(data: Dataset) -> float:
    rows = data.rows
    value_bytes = data.dtype.itemsize + 4 * rows.is_sparse
    return 0 if data.is_precomputed else len(rows) * rows.values_a_row * value_bytes


def exact_fit_bytes(data: Dataset) -> float:
    """Returns what comes on top of the budget."""
    return copy_bytes(data) + _FIT_TABLES * _table_bytes(data)


def _table_bytes(data: Dataset) -> int:
    return 8 * len(data.sizes) * len(data)


def search_bytes(data: Dataset, candidates: int) -> int:
    """Returns what a search needs beside its matrices, with so many candidates in a batch."""
    return (_SEARCH_TABLES + _CANDIDATE_TABLES * candidates) * _table_bytes(data)


def batch_size(data: Dataset, budget: Budget, stores: bool) -> int:
    """Returns how many candidates' tables fit in half of what any stored matrices leave."""
    matrices = _LEAST_MATRICES * matrix_bytes(data) if stores else 0
    spare = (budget.limit - matrices - search_bytes(data, 0)) // 2
    most = _GPU_BATCH if data.is_on_gpu else _CPU_BATCH
    return min(max(spare // (_CANDIDATE_TABLES * _table_bytes(data)), 1), most)


def jobs_and_matrices(
    data: Dataset, budget: Budget, most_jobs: int, maps: int, batch: int
) -> tuple[int, int]:
    """Returns how many jobs may run at once, and how many matrices each may hold for a map."""
    size, remedy = matrix_bytes(data), "A smaller Exact(memory=...) searches on fewer rows."
    if (usable := budget.usable()) < _LEAST_MATRICES * size:
        budget.require_free(_LEAST_MATRICES * size, len(data), remedy)
    spare = usable - search_bytes(data, batch)
    matrices, others_distances = max(spare // size, _LEAST_MATRICES), maps - 1
    jobs = max(min(most_jobs, matrices // (_LEAST_MATRICES + others_distances)), 1)
    return jobs, matrices // jobs - others_distances


def weight_vector_bytes(data: Dataset) -> float:
    return _WEIGHT_BYTES * (len(data.sizes) - 1) * sum(data.used_columns)


def matrix_bytes(data: Dataset) -> int:
    return len(data) ** 2 * data.dtype.itemsize


def most_stored_rows(data: Dataset, budget: Budget) -> int:
    """Returns the most rows on which a search's matrices and tables fit the budget."""
    limit = budget.limit * 7 // 8 if len(data) > _MANY_ROWS else budget.limit
    # The positive root of entry × rows² + 2 half_row × rows = limit.
    entry, half_row = _LEAST_MATRICES * data.dtype.itemsize, search_bytes(data, 1) // len(data) // 2
    return min((math.isqrt(half_row**2 + entry * limit) - half_row) // entry, len(data))
