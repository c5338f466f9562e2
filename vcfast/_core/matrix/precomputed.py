"""A kernel matrix that the user has computed."""

from typing import Any, cast

import torch
from torch import Tensor

from .. import native
from .base import Gradients, KernelMatrix
from .row_sums import RowSums
from .sparse import Samples


class PrecomputedMatrix(KernelMatrix):
    """x is the Gram matrix of all rows. It is never written to."""

    def is_stored(self) -> bool:
        return self.index is None

    def is_reordered(self) -> bool:
        every_row = torch.arange(len(self.x), device=self.device)
        return self.index is not None and torch.equal(self.index.sort().values, every_row)

    def diagonal(self) -> Tensor:
        return self.x.diagonal()[self._in_use].double().contiguous()

    def block(self) -> Tensor:
        if self.is_stored():
            return self.x
        out = native.new_matrix(self, len(self), len(self))
        native.run("Submatrix", out, matrix=self.x, rows=self.index, out=out, narrow_out=None)
        return out

    def in_float32(self) -> KernelMatrix:
        rows = self._in_x(torch.arange(len(self), device=self.device))
        out = native.new_matrix(self.x.new_empty(0, dtype=torch.float32), len(self), len(self))
        native.run("Submatrix", self, matrix=self.x, rows=rows, narrow_out=out)
        return PrecomputedMatrix(self.kernel, out, None)

    def measures(self) -> Tensor:
        return self.block()

    def blocks_at(self, gammas: Tensor, measures: Tensor, out: Tensor) -> Tensor:
        return measures[None] if len(gammas) == 1 else out.copy_(measures)

    def rows(self, rows: Tensor, out: Tensor | None = None) -> Tensor:
        chosen = self.x.index_select(0, self._in_x(rows))[:, self._in_use]
        return chosen if out is None else out.copy_(chosen)

    def times(self, rows: Tensor, weights: Tensor, at: Tensor | None = None) -> Tensor:
        out = RowSums(self._in_x(rows), weights).of(self.x)[0]  # K is symmetric
        return out[self._in_use if at is None else self._in_x(at)]

    def new_rows(self, new: Samples, prefer_transposed: bool = False) -> Tensor:
        values = cast(Tensor, new)  # against all rows of x
        return values.T[self._in_use].T if prefer_transposed else values[:, self._in_use]

    def gradient(self, coefficients: Tensor) -> Gradients:
        return Gradients(coefficients, torch.zeros_like(self.kernel.gamma))

    def form_gradient(self, u: Tensor) -> Gradients:
        return self.gradient(torch.outer(u, u))

    def diagonal_gradient(self, weights: Tensor) -> Gradients:
        return self.gradient(weights.diag())

    def _part_of_x(self) -> Any:
        return slice(None) if self.index is None else (self.index[:, None], self.index)
