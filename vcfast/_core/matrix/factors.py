"""The factor Φ of one pair's kernel matrix K = Φ R⁻¹ Φ', a block of its rows at a time.

A classifier is then Φw + b, and w'Rw is its squared norm in feature space. `PrimalBatch` in
csrc/operations.h defines Φ and R.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from .. import native
from .features import centre_of, gram
from .row_sums import RowSums
from .sparse import Samples, SparseRows
from .spec import KernelSpec

# A pass reads a block twice, and one of this many values is still in the CPU's cache by then.
_BLOCK_VALUES = 2**21
# A GPU needs larger blocks, to hide the time of a launch.
_GPU_BLOCK_VALUES = 2**25
# Sparse blocks are larger too, since each costs a pass over all columns.
_SPARSE_BLOCK_VALUES = 2**22


class RowSource(Protocol):
    """Rows on the host, which are fetched when they are needed."""

    @property
    def device(self) -> torch.device: ...
    @property
    def is_sparse(self) -> bool: ...
    @property
    def columns(self) -> int: ...
    @property
    def values_a_row(self) -> float: ...
    def __len__(self) -> int: ...
    def __getitem__(self, positions: Any) -> "RowSource": ...
    def on_host(self) -> Any: ...
    def on_device(self) -> Samples: ...


class Block(NamedTuple):
    """Some rows of Φ, on the device. Its methods return float64."""

    rows: Samples
    transposed: SparseRows | None = None
    """Sparse rows are also kept by column, so that no sum needs to be scattered."""

    def times(self, weights: Tensor) -> Tensor:
        """Returns Φw."""
        return _multiply(self.rows, weights)

    def weighted_sum(self, row_weights: Tensor) -> Tensor:
        """Returns the weighted sum of the rows."""
        if self.transposed is not None:
            return _multiply(self.transposed, row_weights)
        rows = torch.arange(len(row_weights), device=row_weights.device)
        return RowSums(rows, row_weights).of(self.rows.to_dense())[0]

    def weighted_products(self, row_weights: Tensor) -> Tensor:
        """Returns Φ' diag(row_weights) Φ. `Gram` computes half of it, where torch computes all."""
        columns = self.rows.to_dense().T.contiguous() * row_weights.sqrt()
        dot = KernelSpec(columns.new_ones(()), native.Measure.DOT, native.Profile.IDENTITY, 0.0, 1)
        return gram(dot, columns, columns, centre=columns.new_zeros(len(row_weights)))

    def weighted_squares(self, row_weights: Tensor) -> Tensor:
        """Returns the diagonal of `weighted_products`."""
        if self.transposed is not None:
            return _multiply(self.transposed.squared(), row_weights)
        return Block(self.rows.to_dense().square()).weighted_sum(row_weights)

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + (0 if self.transposed is None else self.transposed.nbytes)


def _multiply(rows: Samples, weights: Tensor) -> Tensor:
    out = weights.new_empty(len(rows))
    native.run("MultiplyRows", rows, x=rows, weights=weights, out=out)
    return out


@dataclass
class Factor(ABC):
    columns: np.ndarray
    """What each weight multiplies: a row of the basis, or a column of X."""

    def __len__(self) -> int:
        return len(self.columns)

    @abstractmethod
    def block(self, rows: RowSource) -> Block: ...

    @abstractmethod
    def rows_per_block(self, rows: RowSource) -> int: ...

    def basis_gram(self) -> Tensor:
        """Returns the Gram matrix of the basis, in float64 on the host."""
        raise NotImplementedError("this factor has no basis")


def _rows_per_block(device: torch.device, values_per_row: float) -> int:
    values = _GPU_BLOCK_VALUES if native.is_gpu(device) else _BLOCK_VALUES
    return max(int(values / values_per_row), 1)


@dataclass
class BasisFactor(Factor):
    """Φ holds the kernel's values against the pair's rows of a Nyström basis."""

    kernel: KernelSpec
    basis: Samples

    def __post_init__(self) -> None:
        kernel, basis = self.kernel.relative(), self.basis
        self._centre = centre_of(kernel, basis, len(self)) if isinstance(basis, Tensor) else None

    def block(self, rows: RowSource) -> Block:
        return Block(gram(self.kernel.relative(), rows.on_device(), self.basis, self._centre))

    def rows_per_block(self, rows: RowSource) -> int:
        return _rows_per_block(rows.device, len(self) + rows.values_a_row)

    def basis_gram(self) -> Tensor:
        basis = self.basis.to(self.basis.device, torch.float64)
        centre = None if self._centre is None else self._centre.double()
        return gram(self.kernel.relative(), basis, basis, centre).cpu()


class LinearFactor(Factor):
    """Φ is X itself, without the columns in which the pair's sparse rows are all empty."""

    @staticmethod
    def columns_of(rows: RowSource) -> np.ndarray:
        """Returns the columns that the rows use, and at least one."""
        if not rows.is_sparse:
            return np.arange(rows.columns)
        is_used = np.zeros(rows.columns, bool)
        is_used[0] = True
        size = _rows_per_block(torch.device("cpu"), rows.values_a_row + 1)
        for at in range(0, len(rows), size):
            is_used[rows[at : at + size].on_host().indices] = True
        return np.flatnonzero(is_used)

    def block(self, rows: RowSource) -> Block:
        if not rows.is_sparse:
            return Block(rows.on_device())
        wide = rows.on_host()
        parts = wide.data, self._index_of_column[wide.indices], wide.indptr
        matrix = type(wide)(parts, shape=(len(rows), len(self)))
        return Block(*(SparseRows.from_csr(m).to(rows.device) for m in (matrix, matrix.T.tocsr())))

    @cached_property
    def _index_of_column(self) -> np.ndarray:
        """Maps X's columns to Φ's. SciPy's indexing would pass over all columns for every block."""
        return np.bincount(self.columns).cumsum(dtype=np.int32) - 1

    def rows_per_block(self, rows: RowSource) -> int:
        if rows.is_sparse:
            return max(int(_SPARSE_BLOCK_VALUES / (rows.values_a_row + 1)), 1)
        return _rows_per_block(rows.device, len(self))
