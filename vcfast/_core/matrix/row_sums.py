"""Weighted sums of a stored matrix's rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .. import native


@dataclass(frozen=True)
class RowSums:
    """`CombineRows` of csrc/operations.h, which is a sparse matrix in CSR form."""

    rows: Tensor
    weights: Tensor
    starts: Tensor | None = None
    """Where each sum's terms start, and the last one's end. None stands for a single sum."""

    @classmethod
    def of_terms(cls, sums: Tensor, rows: Tensor, weights: Tensor, count: int) -> "RowSums":
        """Collects terms in any order, each of which names one of `count` sums."""
        order, starts = sums.argsort(stable=True), (sums + 1).bincount(minlength=count + 1)
        return cls(rows[order], weights[order], starts.cumsum(0))

    def __len__(self) -> int:
        return 1 if self.starts is None else self.starts.shape[0] - 1

    def to(self, device: torch.device) -> "RowSums":
        starts = None if self.starts is None else native.upload(self.starts, device)
        return RowSums(
            native.upload(self.rows, device), native.upload(self.weights, device), starts
        )

    def of(self, matrix: Tensor) -> Tensor:
        """Returns a row in float64 for each sum."""
        out = self.weights.new_empty(len(self), matrix.shape[1])
        native.run("CombineRows", matrix, matrix=matrix, out=out, **vars(self))
        return out
