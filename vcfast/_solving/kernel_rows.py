"""Parts of a Gram matrix in its relative form, and products with them, in interruptible pieces."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .. import _native
from .._native import KernelSpec

# Entries times features that one native call may take on: a few tenths of a second.
_WORK_PER_CALL = 10_000_000_000
_ENTRIES_PER_COPY = 2**18


def _rows_per_call(z: Tensor, columns: int = 0) -> int:
    work_per_row = z.shape[0] * (z.shape[1] + columns + 16) * z.itemsize // 4
    return max(_WORK_PER_CALL // max(work_per_row, 1), 64)


def fill_gram(kernel: KernelSpec, form: _native.Form, x: Tensor, z: Tensor, out: Tensor) -> Tensor:
    step = _rows_per_call(z)
    for part, into in zip(x.split(step), out.split(step), strict=True):
        _native.gram(kernel, form, part, z, into)
    return out


def kernel_product(kernel: KernelSpec, x: Tensor, z: Tensor, weights: Tensor) -> Tensor:
    """The relative form of K(x, z), times `weights`, in float64."""
    if kernel.family == "linear":
        # Expanding -|x - z|² / 2 needs no matrix, and is safe in float64 about a nearby origin.
        x, z, weights = x.double() - z[:1], z.double() - z[:1], weights.double()
        own = x.square().sum(1, keepdim=True) * weights.sum(0)
        return x @ (z.T @ weights) - (own + z.square().sum(1) @ weights) / 2
    parts = x.split(_rows_per_call(z, weights.shape[1]))
    return torch.cat([_native.product(kernel, part, z, weights) for part in parts])


@dataclass(frozen=True)
class KernelRows:
    """Some rows of the data, in a chosen order. For a precomputed kernel, x is the Gram matrix."""

    kernel: KernelSpec
    x: Tensor
    index: Tensor

    def __len__(self) -> int:
        return self.index.shape[0]

    def __getitem__(self, rows: Tensor) -> "KernelRows":
        return KernelRows(self.kernel, self.x, self.index[rows])

    @property
    def is_precomputed(self) -> bool:
        return self.kernel.family == "precomputed"

    def features(self) -> Tensor:
        return self.x[self.index]

    def bytes_to_store(self) -> int:
        return 0 if self._is_stored() else len(self) ** 2 * self.x.itemsize

    def _is_stored(self) -> bool:
        whole = self.is_precomputed and len(self) == len(self.x)
        return whole and bool((self.index.diff() > 0).all())

    def matrix(self, form: _native.Form = "relative", out: Tensor | None = None) -> Tensor:
        if self.is_precomputed:
            return self.x if self._is_stored() else _native.submatrix(self.x, self.index)
        x = self.features()
        out = _native.new_matrix(x, len(x), len(x)) if out is None else out
        if len(x) <= 6 * _rows_per_call(x):  # one call can use the symmetry, and is worth a wait
            return _native.gram(self.kernel, form, x, out=out)
        return fill_gram(self.kernel, form, x, x, out)

    def matrix_in_float32(self) -> Tensor:
        if self.is_precomputed:
            return _native.submatrix(self.x, self.index, torch.float32)
        return KernelRows(self.kernel, self.x.float(), self.index).matrix()

    def diagonal(self) -> Tensor:
        if self.is_precomputed:
            return self.x.diagonal()[self.index].double()
        if self.kernel.family != "polynomial":
            return self.x.new_zeros(len(self), dtype=torch.float64)
        length_sq = self.features().double().square().sum(1)
        return (self.kernel.gamma * length_sq + self.kernel.coef0) ** self.kernel.degree

    def times(self, others: "KernelRows", weights: Tensor, dtype: torch.dtype) -> Tensor:
        """K(these rows, others) times a float64 vector, with entries computed in `dtype`."""
        if not self.is_precomputed:
            x, z = self.features().to(dtype), others.features().to(dtype)
            return kernel_product(self.kernel, x, z, weights[:, None])[:, 0]
        if self.x.dtype == torch.float64 and 4 * len(others) > len(self.x):  # cheaper than copying
            spread = weights.new_zeros(len(self.x)).index_copy_(0, others.index, weights)
            return kernel_product(self.kernel, self.x, self.x, spread[:, None])[self.index, 0]
        total = weights.new_zeros(len(self.x))
        step = max(_ENTRIES_PER_COPY // len(self.x), 1)
        for rows, part in zip(others.index.split(step), weights.split(step), strict=True):
            total += part @ self.x[rows].double()  # by symmetry, rows serve for columns
        return total[self.index]
