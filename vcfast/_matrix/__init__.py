"""The kernel matrix in its dense, sparse and precomputed forms."""

from torch import Tensor

from .base import Gradients, KernelMatrix
from .features import FeatureMatrix, LinearMatrix, centre_of
from .precomputed import PrecomputedMatrix
from .sparse import Samples, SparseRows
from .spec import KernelSpec

__all__ = ["Gradients", "KernelMatrix", "KernelSpec", "Samples", "SparseRows", "kernel_matrix"]


def kernel_matrix(kernel: KernelSpec, x: Samples, index: Tensor | None = None) -> KernelMatrix:
    """Returns the matrix of the rows of x that `index` lists, or of all. It computes no entry."""
    if isinstance(x, SparseRows):
        return FeatureMatrix(kernel, x, index)
    x = x.contiguous()
    if kernel.is_precomputed:
        return PrecomputedMatrix(kernel, x, index)
    return (LinearMatrix if kernel.is_linear else FeatureMatrix)(
        kernel, x, index, centre_of(x, x.shape[0])
    )
