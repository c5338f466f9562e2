"""Caches rows of the kernel matrix within a budget of bytes."""

import copy

import torch
from torch import Tensor

from .. import native
from ..matrix import KernelMatrix, RowSums
from .routes import EXPENSIVE_ENTRY_WORK

# Rows move within the cache through a copy of this many entries, which stays in the CPU's cache.
_ENTRIES_PER_COPY = 2**19
# Computing any rows reads all of x, which costs as much as dozens of them. So once this share of
# the rows is cached, and all fit, the others are computed at once.
_FILL_SHARE = 0.7
# Fresh memory costs as much as computing a cheap entry several times, and most solves need each
# only about four times. So cheap entries are cached only after this many passes over the matrix.
_CHEAP_PASSES = 6


class RowCache:
    """Keeps the first rows that come, and evicts none. The solvers sweep through the support
    vectors in cycles, in which the least recently used row is the next to be needed.

    Finding a row means reading its number, which a GPU would wait for. So there none are kept.
    """

    def __init__(self, matrix: KernelMatrix, budget: int) -> None:
        self.is_on_host, n = not native.is_gpu(matrix.device), len(matrix)
        # An eighth of the budget is left for the copies of x that products make.
        fitting = min(budget * 7 // 8 // matrix.dtype.itemsize, n**2)
        entries = fitting if self.is_on_host and matrix.entry_work() > 0 else 0
        self._storage = torch.empty(entries, dtype=matrix.dtype, device=matrix.device)
        is_cheap = matrix.entry_work() < EXPENSIVE_ENTRY_WORK
        self._rows_before_caching = _CHEAP_PASSES * n if is_cheap else 0
        self._clear_for(matrix)

    def _clear_for(self, matrix: KernelMatrix) -> None:
        self._matrix, self._used, self._recomputed = matrix, 0, 0
        self._cache_rows = torch.full((len(matrix),), -1, device=matrix.device)
        """Where each row of the matrix is in the table, or -1."""
        self._lay_out()

    def _lay_out(self) -> None:
        self._table = self._as_rows(self._storage)

    def _as_rows(self, entries: Tensor) -> Tensor:
        n = len(self._matrix)
        return entries[: min(len(entries) // n, n) * n].view(-1, n)

    @property
    def recomputes_rows(self) -> bool:
        """Whether some rows must be computed each time."""
        return self._rows_before_caching > 0 or self._used == len(self._table) < len(self._matrix)

    def hand_over(self, part: KernelMatrix, mask: Tensor) -> "RowCache":
        """Returns a cache for the masked rows and columns, in the same memory. This one is left
        empty, and must not be used until the other is done."""
        other = copy.copy(self)
        other._clear_for(part)
        sources, rows = self._cache_rows[mask].sort()
        sources, rows, columns = sources[sources >= 0], rows[sources >= 0], mask.nonzero()[:, 0]
        other._used = len(rows)
        other._cache_rows[rows] = torch.arange(len(rows), device=rows.device)
        # Each row moves towards the start, so none is overwritten before it is read.
        step = _ENTRIES_PER_COPY // len(mask) + 1
        for at in range(0, len(rows), step):
            moved = self._table.index_select(0, sources[at : at + step])
            out = other._table[at : at + len(moved)]
            torch.gather(moved, 1, columns.expand(len(moved), -1), out=out)
        self._clear_for(self._matrix)
        return other

    def times(self, rows: Tensor, weights: Tensor) -> Tensor:
        """Returns K[:, rows] @ weights in float64."""
        # A GPU cannot drop the zeros without a wait, but its product skips a run of them.
        order = weights.nonzero()[:, 0] if self.is_on_host else (weights == 0).argsort(stable=True)
        rows, weights = rows[order], weights[order]
        self._rows_before_caching -= len(rows)
        if not len(self._table) or self._rows_before_caching > 0:
            return self._matrix.times(rows, weights)

        self._make_room()
        self._add(rows[self._cache_rows[rows] < 0][: len(self._table) - self._used])
        is_cached = self._cache_rows[rows] >= 0
        out = self._combine(rows[is_cached], weights[is_cached])
        if len(missing := rows[~is_cached]):
            self._recomputed += len(missing)
            out += self._matrix.times(missing, weights[~is_cached])
        return out

    def _make_room(self) -> None:
        """Lets a subclass enlarge the table before rows are added."""

    def _combine(self, rows: Tensor, weights: Tensor) -> Tensor:
        """Returns the weighted sum of cached rows."""
        return RowSums(self._cache_rows[rows], weights).of(self._table)[0]

    def _compute(self, rows: Tensor, out: Tensor) -> None:
        self._matrix.rows(rows, out)

    def _add(self, rows: Tensor) -> None:
        if not len(rows):
            return
        if len(self._table) == len(self._matrix) and self._used > _FILL_SHARE * len(self._table):
            rows = (self._cache_rows < 0).nonzero()[:, 0]
        start, self._used = self._used, self._used + len(rows)
        self._compute(rows, self._table[start : self._used])
        self._cache_rows[rows] = torch.arange(start, self._used, device=rows.device)
