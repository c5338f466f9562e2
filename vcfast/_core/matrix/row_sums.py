"""Weighted sums of a stored matrix's rows."""

from dataclasses import dataclass

from torch import Tensor

from .. import native


@dataclass(frozen=True)
class RowSums:
    """A sparse matrix in CSR form, by which `CombineRows` of csrc/operations.h multiplies."""

    rows: Tensor
    weights: Tensor
    starts: Tensor | None = None
    """Where each sum's terms start, and the last one's end. None stands for a single sum."""

    def __len__(self) -> int:
        return 1 if self.starts is None else self.starts.shape[0] - 1

    def of(self, matrix: Tensor) -> Tensor:
        """Returns [sums, columns] in float64."""
        out = self.weights.new_empty(len(self), matrix.shape[1])
        native.run("CombineRows", matrix, matrix=matrix, out=out, **vars(self))
        return out
