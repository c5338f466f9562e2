"""The kernel matrix in its dense, sparse, precomputed and factored forms."""

import torch
from torch import Tensor

from .. import native
from ..native import download, upload
from .base import Gradients, KernelMatrix
from .factored import Basis, FactoredMatrix, SpreadRows, class_ranges
from .factors import Block, Factor, LinearFactor, RowSource
from .features import FeatureMatrix, centre_of, relative_stack, squared_distances
from .gradients import form_gradient, gram_gradient
from .linear import LinearMatrix
from .precomputed import PrecomputedMatrix
from .row_sums import RowSums
from .sparse import Samples, SparseRows, take
from .spec import KernelSpec

__all__ = [
    "Basis",
    "Block",
    "Factor",
    "FactoredMatrix",
    "Gradients",
    "KernelMatrix",
    "KernelSpec",
    "LinearFactor",
    "RowSource",
    "RowSums",
    "Samples",
    "SparseRows",
    "SpreadRows",
    "centre_of",
    "class_ranges",
    "download",
    "form_gradient",
    "gram_gradient",
    "is_gpu",
    "kernel_matrix",
    "relative_stack",
    "squared_distances",
    "take",
    "upload",
]


def is_gpu(device: torch.device) -> bool:
    """Returns `native.is_gpu`, which it looks up anew so that the CUDA emulator can replace it."""
    return native.is_gpu(device)


def kernel_matrix(kernel: KernelSpec, x: Samples, index: Tensor | None = None) -> KernelMatrix:
    """Returns the matrix of the rows of x that `index` lists, or of all. It computes no entry."""
    if isinstance(x, SparseRows):
        return FeatureMatrix(kernel, x, index)
    x = x.contiguous()
    if kernel.is_precomputed:
        return PrecomputedMatrix(kernel, x, index)
    form = LinearMatrix if kernel.is_linear else FeatureMatrix
    return form(kernel, x, index, centre_of(kernel, x, x.shape[0]))
