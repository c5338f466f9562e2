"""What a fit or a stage of the search needs of memory.

Decisions go by the solver's budget alone, so that they do not depend on what is free. That only
limits what is kept to save time, or else refuses the work.
"""

import math
from dataclasses import replace

import torch

from ..._core.memory import MACHINE_BYTES, free_bytes
from ..._core.solver import Exact, Solver
from ..._core.solver.settings import LEAST_MEMORY
from .. import thresholds
from ..data.dataset import Dataset

_WEIGHT_BYTES = 48  # for each pair and column: the model, its indices, and their copies
# Tables of a number for each class and row: in an exact fit, for each candidate of a search's batch
# with its warm starts, and in the rest of a search.
_FIT_TABLES, _CANDIDATE_TABLES, _SEARCH_TABLES = 5, 14, 14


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


def batch_size(data: Dataset, solver: Solver, matrices: int) -> int:
    """Returns how many candidates' tables fit half of the budget that so many matrices leave."""
    spare = (solver._budget - matrices * matrix_bytes(data) - search_bytes(data, 0)) // 2
    most = thresholds.GPU_BATCH if data.is_on_gpu else thresholds.CPU_BATCH
    return min(max(spare // (_CANDIDATE_TABLES * _table_bytes(data)), 1), most)


def weight_vector_bytes(data: Dataset) -> float:
    return _WEIGHT_BYTES * (len(data.sizes) - 1) * sum(data.used_columns)


def matrix_bytes(data: Dataset) -> int:
    return len(data) ** 2 * data.dtype.itemsize


def most_stored_rows(data: Dataset, solver: Solver, matrices: int) -> int:
    """Returns on how many of the rows so many kernel matrices fit the budget, beside the tables."""
    budget = solver._budget
    budget -= budget // 8 * (len(data) > thresholds.EXACT_ROWS)  # for what each of many rows needs
    entry, half_row = matrices * data.dtype.itemsize, search_bytes(data, 1) // len(data) // 2
    return min((math.isqrt(half_row**2 + entry * budget) - half_row) // entry, len(data))


def _free_and_whole(data: Dataset) -> tuple[int, int]:
    """Returns the bytes of the device that the matrices will be on."""
    if data.device.type != "cuda":
        return free_bytes(), MACHINE_BYTES
    free, whole = torch.cuda.mem_get_info(data.device)
    cached = torch.cuda.memory_reserved(data.device) - torch.cuda.memory_allocated(data.device)
    return free + cached, whole


def within_free_memory(solver: Solver, data: Dataset) -> Solver:
    usable = max(int(thresholds.USABLE_SHARE * _free_and_whole(data)[0]), LEAST_MEMORY)
    if isinstance(solver, Exact) and usable < solver.memory:
        return replace(solver, memory=usable)
    return solver


def require_free(needed: float, data: Dataset, remedy: str) -> None:
    free, whole = _free_and_whole(data)
    if needed > free:
        owner = "card" if data.device.type == "cuda" else "machine or container"
        raise MemoryError(
            f"this fit to {len(data):,} rows needs {needed / 2**20:,.0f} MiB more memory, and "
            f"{max(free, 0) / 2**20:,.0f} are free of the {whole / 2**20:,.0f} that this {owner} "
            f"has. {remedy}"
        )
