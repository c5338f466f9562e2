"""Products with a kernel matrix, some of whose rows are kept."""

import copy

import torch
from torch import Tensor

from .. import native
from ..matrix import KernelMatrix, RowSums

_ENTRIES_PER_COPY = 2**19
# Each call reads all of x, which costs as much as dozens of rows. So once this share of the rows is
# kept, and all fit, the others are computed at once.
_FILL_SHARE = 0.7
# Entries of less work are kept only once a problem has needed this many passes over the matrix. For
# an easy one, the fresh memory would cost more than it saves.
_CHEAP_WORK, _CHEAP_PASSES = 32, 6
# Rounding costs an exact pass. It begins once the rows that found no room have cost this share of
# one, if the ridge is so much times the root of the rows: ten times the norm of the errors.
_OVERFLOW_SHARE, _LEAST_RIDGE = 0.5, 6 * native.ROUNDED_STEP
_SCRATCH_SHARE = 32  # one row in so many is where rows wait to be rounded


class RowCache:
    """Keeps the first rows that come, and evicts none. The solvers sweep through the support
    vectors in cycles, in which the least recently used row is the next to be needed. If it
    overflows, it may round its entries to 16 bits, which makes room for twice the rows.

    Finding a row means reading its number, so a GPU keeps none, and computes them all.
    """

    def __init__(self, matrix: KernelMatrix, budget: int, ridges: Tensor | None = None) -> None:
        """A caller that gives the ridges takes care of the `error`."""
        self.may_read, n = not native.is_gpu(matrix.device), len(matrix)
        # An eighth of the budget is left for the copies of x that products make.
        entries = min(budget * 7 // 8 // matrix.dtype.itemsize, n**2)
        entries *= self.may_read and matrix.entry_work() > 0
        self.storage = torch.empty(entries, dtype=matrix.dtype, device=matrix.device)
        self.rows_to_wait = _CHEAP_PASSES * n * (matrix.entry_work() < _CHEAP_WORK)
        is_able = matrix.kernel.is_decay and matrix.dtype == torch.float32
        is_able &= entries >= _SCRATCH_SHARE * n
        self.may_round = is_able and ridges is not None and ridges.min() > _LEAST_RIDGE * n**0.5
        self._start(matrix, matrix.dtype)

    def _start(self, matrix: KernelMatrix, dtype: torch.dtype) -> None:
        self.matrix, self.used, self.overflow = matrix, 0, 0
        self._lay_out(dtype)
        self.slots = torch.full((len(matrix),), -1, device=matrix.device)
        self.rounded_weights = self.slots.new_zeros(len(matrix) + 1, dtype=torch.float64)
        """The sum of those that went through each rounded row, and last the norm of those of rows
        that are gone. An exact product sets it to zero."""

    def _lay_out(self, dtype: torch.dtype) -> None:
        n, self.is_rounded = len(self.matrix), dtype == torch.int16
        end = len(self.storage) - self.is_rounded * len(self.storage) // _SCRATCH_SHARE
        self.table, self.scratch = (
            part[: min(len(part) // n, n) * n].view(-1, n)
            for part in (self.storage[:end].view(dtype), self.storage[end:])
        )

    @property
    def is_full(self) -> bool:
        """Whether some rows must be computed each time."""
        return self.rows_to_wait > 0 or self.used == len(self.table) < len(self.matrix)

    def error(self) -> float:
        """Returns about the most that rounding has added to the gap, which has twice the spread of
        the products on each side."""
        return (
            4 * native.ROUNDED_STEP * float(self.rounded_weights.norm()) if self.is_rounded else 0
        )

    def hand_over(self, part: KernelMatrix, mask: Tensor) -> "RowCache":
        """Returns a cache for the masked rows and columns, in the same memory. This one is left
        empty, and must wait until the other is done."""
        other = copy.copy(self)
        other._start(part, self.table.dtype)
        # What went through the rows that are left out stays in the products.
        left_out = self.rounded_weights[:-1][~mask].norm().hypot(self.rounded_weights[-1])
        other.rounded_weights = torch.cat([self.rounded_weights[:-1][mask], left_out[None]])
        slots, rows = self.slots[mask].sort()
        slots, rows, columns = slots[slots >= 0], rows[slots >= 0], mask.nonzero()[:, 0]
        other.used = len(rows)
        other.slots[rows] = torch.arange(len(rows), device=rows.device)
        # Each row moves towards the start, so none is overwritten before it is read.
        step = _ENTRIES_PER_COPY // len(mask) + 1
        for at in range(0, len(rows), step):
            moved = self.table.index_select(0, slots[at : at + step])
            torch.gather(
                moved, 1, columns.expand(len(moved), -1), out=other.table[at : at + len(moved)]
            )
        self._start(self.matrix, self.matrix.dtype)
        return other

    def times(self, rows: Tensor, weights: Tensor) -> Tensor:
        """Returns K[:, rows] @ weights in float64."""
        # A GPU cannot drop the zeros without a wait, but its product passes over a run of them.
        moved = weights.nonzero()[:, 0] if self.may_read else (weights == 0).argsort(stable=True)
        rows, weights = rows[moved], weights[moved]
        self.rows_to_wait -= len(rows)
        if not len(self.table) or self.rows_to_wait > 0:
            return self.matrix.times(rows, weights)

        if self.may_round and not self.is_rounded and self.overflow > _OVERFLOW_SHARE * self.used:
            self._round()
        self._keep(rows[self.slots[rows] < 0][: len(self.table) - self.used])
        slots = self.slots[rows]
        kept = slots >= 0
        sums = RowSums(slots[kept], weights[kept])
        if self.is_rounded:
            out = weights.new_empty(len(self.matrix))
            native.run("CombineRounded", self.matrix, matrix=self.table, out=out, **vars(sums))
            self.rounded_weights.index_add_(0, rows[kept], sums.weights)
        else:
            out = sums.of(self.table)[0]
        self.overflow += (missing := len(rows) - len(sums.rows))
        return out.add_(self.matrix.times(rows[~kept], weights[~kept])) if missing else out

    def _keep(self, new: Tensor) -> None:
        if not len(new):
            return
        if len(self.table) == len(self.matrix) and self.used > _FILL_SHARE * len(self.table):
            new = (self.slots < 0).nonzero()[:, 0]
        for rows in new.split(len(self.scratch) or len(new)):
            out = self.table[self.used : self.used + len(rows)]
            entries = self.matrix.rows(rows, self.scratch[: len(rows)] if self.is_rounded else out)
            if self.is_rounded:
                native.run("RoundEntries", entries, matrix=entries, out=out)
            self.slots[rows] = torch.arange(self.used, self.used + len(rows), device=rows.device)
            self.used += len(rows)

    def _round(self) -> None:
        """In place: each run of rows goes where the run before it was."""
        exact = self.table[: self.used]
        self._lay_out(torch.int16)
        for power in range(self.used.bit_length() + 1):
            run = slice(2**power // 2, min(2**power, self.used))
            entries = exact[run] if power else exact[run].clone()
            native.run("RoundEntries", entries, matrix=entries, out=self.table[run])
