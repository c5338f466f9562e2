"""Sparse rows as the native code takes them (csrc/common/samples.h)."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..native import upload


@dataclass(frozen=True)
class SparseRows:
    """Row i has the values from begins[i] up to ends[i], in the columns that `features` names.

    It has the few methods of a tensor that describe rows and move them.
    """

    values: Tensor
    features: Tensor
    begins: Tensor
    ends: Tensor
    columns: int

    @classmethod
    def from_csr(cls, matrix: Any) -> "SparseRows":
        """Copies a SciPy CSR matrix, whose columns may be unsorted or repeated."""
        matrix = matrix.copy()
        matrix.check_format()
        matrix.sum_duplicates()
        starts = torch.from_numpy(matrix.indptr).long()
        values, features = torch.from_numpy(matrix.data), torch.from_numpy(matrix.indices).int()
        return cls(values, features, starts[:-1], starts[1:], matrix.shape[1])

    def __len__(self) -> int:
        return len(self.begins)

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @property
    def device(self) -> torch.device:
        return self.values.device

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.features.nbytes + self.begins.nbytes

    def squared(self) -> "SparseRows":
        return replace(self, values=self.values.square())

    def to_dense(self) -> Tensor:
        """Returns the rows as a tensor. They must be stored in order, as `from_csr` leaves them."""
        rows = torch.repeat_interleave(self.ends - self.begins, output_size=len(self.values))
        zeros = self.values.new_zeros(len(self), self.columns)
        return zeros.index_put_((rows, self.features.long()), self.values)

    def to(self, device: Any, dtype: torch.dtype | None = None) -> "SparseRows":
        parts = self.values, self.features, self.begins, self.ends
        values, features, begins, ends = (upload(part, device) for part in parts)
        return SparseRows(values.to(dtype=dtype), features, begins, ends, self.columns)


Samples = Tensor | SparseRows


def take(x: Samples, rows: Tensor) -> Samples:
    """Returns some rows of x. Sparse rows share their values with it."""
    if isinstance(x, Tensor):
        return x.index_select(0, rows)  # several times as fast as x[rows]
    return replace(x, begins=x.begins[rows], ends=x.ends[rows])
