"""The factor Φ of one pair's kernel matrix K = Φ R⁻¹ Φ', a block of its rows at a time.

A classifier is then Φw + b, and w'Rw is its squared length in feature space.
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

# A block is read twice, and on a CPU the second time from the cache.
_BLOCK_VALUES, _GPU_BLOCK_VALUES = 2**21, 2**25
# Each block of sparse rows costs a pass over all columns.
_SPARSE_BLOCK_VALUES = 2**22
# Added to R's diagonal, as a share of its mean. It keeps the coefficients of basis rows
# that nearly coincide so small that their sum does not cancel in a prediction.
JITTER = {torch.float32: 1e-5, torch.float64: 1e-7}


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
    rows: Samples
    transposed: SparseRows | None = None
    """Of sparse rows, so that no sum needs to be scattered."""

    def times(self, weights: Tensor) -> Tensor:
        return _multiply(self.rows, weights)

    def weighted_sum(self, weights: Tensor) -> Tensor:
        if isinstance(self.rows, Tensor):
            rows = torch.arange(len(weights), device=weights.device)
            return RowSums(rows, weights).of(self.rows)[0]
        assert self.transposed is not None
        return _multiply(self.transposed, weights)

    def weighted_products(self, weights: Tensor) -> Tensor:
        """Returns the weighted sum of each two columns' products, in float64."""
        return products_of_rows(self.rows.to_dense().T.contiguous() * weights.sqrt())

    def weighted_squares(self, weights: Tensor) -> Tensor:
        """Returns the weighted sum of each column's squares."""
        if self.transposed is None:
            return Block(torch.as_tensor(self.rows).square()).weighted_sum(weights)
        return _multiply(self.transposed.squared(), weights)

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
    """What each weight belongs to: a row of the basis, or a column of X."""

    def __len__(self) -> int:
        return len(self.columns)

    @abstractmethod
    def block(self, rows: RowSource) -> Block: ...

    @abstractmethod
    def rows_a_block(self, rows: RowSource) -> int: ...

    def regulariser(self) -> Tensor | None:
        """Returns R on the host, or None for the identity."""
        return None

    def constrained(self, weights: Tensor) -> Tensor:
        """Projects along the last axis onto the weights that are allowed."""
        return weights


def _rows_a_block(device: torch.device, values_a_row: float) -> int:
    values = _GPU_BLOCK_VALUES if native.is_gpu(device) else _BLOCK_VALUES
    return max(int(values / values_a_row), 1)


@dataclass
class BasisFactor(Factor):
    """Φ is the kernel against the basis. Weights add up to zero, as the hulls' signed ones do."""

    kernel: KernelSpec
    basis: Samples

    def __post_init__(self) -> None:
        is_dense = isinstance(self.basis, Tensor)
        self._centre = centre_of(torch.as_tensor(self.basis), len(self)) if is_dense else None

    def block(self, rows: RowSource) -> Block:
        return Block(gram(self.kernel.relative(), rows.on_device(), self.basis, self._centre))

    def rows_a_block(self, rows: RowSource) -> int:
        return _rows_a_block(rows.device, len(self) + rows.values_a_row)

    def regulariser(self) -> Tensor:
        basis = self.basis.to(self.basis.device, torch.float64)
        centre = None if self._centre is None else self._centre.double()
        matrix = gram(self.kernel.relative(), basis, basis, centre).cpu()
        matrix -= matrix.mean(0)
        matrix -= matrix.mean(1, keepdim=True)
        # Equal rows have no spread at all, and then any jitter serves.
        matrix.diagonal().add_(JITTER[self.basis.dtype] * (float(matrix.diagonal().mean()) or 1))
        return matrix

    def constrained(self, weights: Tensor) -> Tensor:
        return weights - weights.mean(-1, keepdim=True)


class LinearFactor(Factor):
    """Φ is X itself, without the columns of sparse rows that are empty."""

    @staticmethod
    def columns_of(rows: RowSource) -> np.ndarray:
        is_used = np.full(rows.columns, not rows.is_sparse)
        is_used[0] = True
        size = _rows_a_block(torch.device("cpu"), rows.values_a_row + 1)
        for at in range(0, len(rows), size) if rows.is_sparse else []:
            is_used[rows[at : at + size].on_host().indices] = True
        return np.flatnonzero(is_used)

    def block(self, rows: RowSource) -> Block:
        if not rows.is_sparse:
            return Block(rows.on_device())
        wide = rows.on_host()
        parts = wide.data, self._places[wide.indices], wide.indptr
        matrix = type(wide)(parts, shape=(len(rows), len(self)))
        return Block(*(SparseRows.from_csr(m).to(rows.device) for m in (matrix, matrix.T.tocsr())))

    @cached_property
    def _places(self) -> np.ndarray:
        """SciPy's indexing would pass over all columns for every block."""
        return np.bincount(self.columns).cumsum(dtype=np.int32) - 1

    def rows_a_block(self, rows: RowSource) -> int:
        if rows.is_sparse:
            return max(int(_SPARSE_BLOCK_VALUES / (rows.values_a_row + 1)), 1)
        return _rows_a_block(rows.device, len(self))


def products_of_rows(rows: Tensor) -> Tensor:
    """Returns rows @ rows.T. `Gram` computes half of it, where torch would compute all."""
    dot = KernelSpec(rows.new_ones(()), native.Measure.DOT, native.Profile.IDENTITY, 0.0, 1)
    return gram(dot, rows, rows, rows.new_zeros(rows.shape[1]))
