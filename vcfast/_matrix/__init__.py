"""The kernel matrix in its dense, sparse and precomputed forms."""

from torch import Tensor

from .base import Gradients, KernelMatrix
from .features import FeatureMatrix, centre_of
from .linear import LinearMatrix, SparseLinearMatrix
from .precomputed import PrecomputedMatrix
from .row_sums import RowSums
from .sparse import Samples, SparseRows
from .spec import KernelSpec

__all__ = [
    "Gradients",
    "KernelMatrix",
    "KernelSpec",
    "RowSums",
    "Samples",
    "SparseRows",
    "kernel_matrix",
    "unless_in_order",
]


def kernel_matrix(kernel: KernelSpec, x: Samples, index: Tensor | None = None) -> KernelMatrix:
    """Returns the matrix of the rows of x that `index` lists, or of all. It computes no entry."""
    if isinstance(x, SparseRows):
        return (SparseLinearMatrix if kernel.is_linear else FeatureMatrix)(kernel, x, index)
    x = x.contiguous()
    if kernel.is_precomputed:
        return PrecomputedMatrix(kernel, x, index)
    return (LinearMatrix if kernel.is_linear else FeatureMatrix)(
        kernel, x, index, centre_of(x, x.shape[0])
    )


def unless_in_order(index: Tensor, rows: int) -> Tensor | None:
    """Returns None for an index of all rows as they stand, which spares a copy. It reads values."""
    return None if len(index) == rows and bool((index.diff() > 0).all()) else index
