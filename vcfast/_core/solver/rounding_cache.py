"""A row cache that rounds its entries to 16 bits when it overflows, and so holds twice the rows.

Rounding adds an error to the products, which the solver removes by one exact pass near its end, as
in iterative refinement.
"""

import torch
from torch import Tensor

from .. import native
from ..matrix import KernelMatrix, RowSums
from .row_cache import RowCache

# The exact pass has a cost, so rounding waits until this share of the cache has been recomputed.
_OVERFLOW_SHARE = 0.5
# Each ridge must be this times the root of the rows: ten times the norm of the rounding errors.
_LEAST_RIDGE = 6 * native.ROUNDED_STEP
# One row in this many is set aside, as a buffer in which new rows wait to be rounded.
_ROWS_PER_BUFFER_ROW = 32
# The duality gap has twice the spread of the products on each of two sides.
_GAP_PER_ERROR = 4


class RoundingCache(RowCache):
    def __init__(self, matrix: KernelMatrix, budget: int, ridges: Tensor) -> None:
        self._is_rounded = False
        super().__init__(matrix, budget)
        n = len(matrix)
        # `RoundEntries` takes entries in [-1, 0], as the Gaussian and Laplacian kernels have.
        is_able = matrix.kernel.is_decay and matrix.dtype == torch.float32
        has_buffer = len(self._storage) >= _ROWS_PER_BUFFER_ROW * n
        self._may_round = is_able and has_buffer and ridges.min() > _LEAST_RIDGE * n**0.5

    def gap_error(self) -> float:
        """Returns about the most that rounding has added to the duality gap."""
        if not self._is_rounded:
            return 0
        norm = float(self._rounded_weights.norm().hypot(self._dropped_norm))
        return _GAP_PER_ERROR * native.ROUNDED_STEP * norm

    def forget_error(self) -> None:
        """Notes that the caller has computed the products exactly."""
        self._rounded_weights.zero_()
        self._dropped_norm.zero_()

    def hand_over(self, part: KernelMatrix, mask: Tensor) -> "RoundingCache":
        weights, dropped_norm = self._rounded_weights, self._dropped_norm
        other = super().hand_over(part, mask)
        assert isinstance(other, RoundingCache)
        other._rounded_weights = weights[mask]
        other._dropped_norm = weights[~mask].norm().hypot(dropped_norm)
        self._is_rounded = False  # this cache is empty, and starts again with exact rows
        self._lay_out()
        return other

    def _clear_for(self, matrix: KernelMatrix) -> None:
        super()._clear_for(matrix)
        self._rounded_weights = self._cache_rows.new_zeros(len(matrix), dtype=torch.float64)
        """For each row, the sum of the weights by which its rounded entries were multiplied."""
        self._dropped_norm = self._rounded_weights.new_zeros(())
        """The norm of those sums for the rows that shrinking has dropped, whose errors remain."""

    def _lay_out(self) -> None:
        if not self._is_rounded:
            return super()._lay_out()
        end = len(self._storage) - len(self._storage) // _ROWS_PER_BUFFER_ROW
        self._table = self._as_rows(self._storage[:end].view(torch.int16))
        self._buffer = self._as_rows(self._storage[end:])

    def _make_room(self) -> None:
        if self._is_rounded or not self._may_round:
            return
        if self._recomputed <= _OVERFLOW_SHARE * self._used:
            return
        exact, self._is_rounded = self._table[: self._used], True
        self._lay_out()
        # Rounded rows are half as long, so rows n to 2n fit where rows n/2 to n were.
        for power in range(self._used.bit_length() + 1):
            rows = slice(2**power // 2, min(2**power, self._used))
            _round(exact[rows] if power else exact[rows].clone(), self._table[rows])

    def _compute(self, rows: Tensor, out: Tensor) -> None:
        if not self._is_rounded:
            return super()._compute(rows, out)
        size = len(self._buffer)
        for some, own_out in zip(rows.split(size), out.split(size), strict=True):
            _round(self._matrix.rows(some, self._buffer[: len(some)]), own_out)

    def _combine(self, rows: Tensor, weights: Tensor) -> Tensor:
        if not self._is_rounded:
            return super()._combine(rows, weights)
        out, sums = weights.new_empty(len(self._matrix)), RowSums(self._cache_rows[rows], weights)
        native.run("CombineRounded", self._matrix, matrix=self._table, out=out, **vars(sums))
        self._rounded_weights.index_add_(0, rows, weights)
        return out


def _round(entries: Tensor, out: Tensor) -> None:
    native.run("RoundEntries", entries, matrix=entries, out=out)
