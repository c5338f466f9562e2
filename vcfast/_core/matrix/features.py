"""Kernel matrices whose entries are computed from dense or sparse rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .. import native
from ..native import Measure, Profile
from .base import Gradients, KernelMatrix
from .precomputed import PrecomputedMatrix
from .row_sums import RowSums
from .sparse import Samples, SparseRows, take
from .spec import KernelSpec

_LEAST_PRODUCT_WORK = 2**25  # multiply-adds; fewer would not repay finding the centre
_CUBLAS_COLUMNS, _CUBLAS_ROWS = 128, 256  # where the product outweighs a second pass
_PROFILE_WORK, _SPARSE_VALUE_WORK = 16, 8  # in dense multiply-adds
_CENTRE_ROWS = 256  # the centre affects only how many entries need their differences
_DIAGONAL_BLOCK_ROWS = 128


def centre_of(x: Tensor, other_rows: int) -> Tensor | None:
    """Returns the origin for the product form (csrc/common/samples.h), if that pays."""
    if x.shape[1] < native.WIDE_COLUMNS or x.numel() * other_rows < _LEAST_PRODUCT_WORK:
        return None
    sample = x[:: len(x) // _CENTRE_ROWS + 1]
    # Columns that are mostly zero lie near their mean already, and their zeros cost nothing.
    return sample.mean(0) * (4 * sample.count_nonzero(0) > len(sample))


def gram(
    kernel: KernelSpec,
    x: Samples,
    z: Samples,
    centre: Tensor | None,
    out: Tensor | None = None,
    unneeded: Tensor | None = None,
) -> Tensor:
    out = native.new_matrix(x, len(x), len(z)) if out is None else out
    has_products = centre is not None and _multiply_by_cublas(kernel, x, z, centre, out)
    hints = {"has_products": has_products, "unneeded": unneeded}
    native.run("Gram", out, kernel=kernel, x=x, z=z, centre=centre, out=out, **hints)
    return out


def squared_distances(x: Samples, z: Samples) -> Tensor:
    one = torch.ones((), dtype=torch.float64, device=x.device)
    kernel = KernelSpec(one, Measure.SQUARED_DISTANCE, Profile.IDENTITY, 0.0, 1)
    return gram(kernel, x, z, centre_of(z, len(x)) if isinstance(z, Tensor) else None)


def _multiply_by_cublas(kernel: KernelSpec, x: Any, z: Any, centre: Tensor, out: Tensor) -> bool:
    """Returns whether it did. cuBLAS is faster than we are, but leaves a second pass to take, and
    gains nothing from symmetry."""
    is_wide = x is not z and len(centre) >= _CUBLAS_COLUMNS and min(out.shape) >= _CUBLAS_ROWS
    is_able = native.is_gpu(out.device) and not native.rounds_products(out)
    if not (is_wide and is_able and kernel.measure == Measure.SQUARED_DISTANCE):
        return False
    torch.mm(x - centre, (z - centre).T, out=out)
    return True


def gram_gradient(
    kernel: KernelSpec, x: Tensor, z: Tensor, coefficients: Tensor, add_transpose: bool = False
) -> Gradients:
    """Differentiates sum(coefficients * k(x, z)) with z fixed, giving gamma's share by row.

    The coefficients are read through their strides, so an expanded or transposed view is no copy.
    """
    grad_gamma = x.new_zeros(len(x), dtype=torch.float64)
    coefficients = coefficients.to(x.dtype).resolve_neg()
    if kernel.is_linear:
        both = coefficients + coefficients.T if add_transpose else coefficients
        return Gradients(native.matmul(both, z), grad_gamma)
    grad_x = x.new_empty(x.shape)
    native.run(
        "Gradient",
        x,
        kernel=kernel,
        x=x.contiguous(),
        z=z.contiguous(),
        coefficients=coefficients,
        add_transpose=add_transpose,
        grad_x=grad_x,
        grad_gamma=grad_gamma,
    )
    return Gradients(grad_x, grad_gamma)


@dataclass(eq=False)
class FeatureMatrix(KernelMatrix):
    centre: Tensor | None = None
    """It is the same for all parts of a matrix, so an entry has the same bits in each, unless
    cuBLAS takes some."""

    @cached_property
    def features(self) -> Any:
        return self.x if self.index is None else take(self.x, self.index)

    def entry_work(self) -> float:
        if isinstance(self.x, SparseRows):
            return _PROFILE_WORK + _SPARSE_VALUE_WORK * len(self.x.values) / len(self.x)
        return _PROFILE_WORK + self.x.shape[1]

    def stored(self) -> KernelMatrix:
        return PrecomputedMatrix(self.kernel, self.block(), None)

    def in_float32(self) -> KernelMatrix:
        x = self.features.to(self.device, torch.float32)
        return type(self)(
            self.kernel, x, None, None if self.centre is None else self.centre.float()
        )

    def rows(self, rows: Tensor, out: Tensor | None = None) -> Tensor:
        return gram(
            self._relative_kernel, take(self.features, rows), self.features, self.centre, out
        )

    def diagonal(self) -> Tensor:
        if self._relative_kernel.measure != Measure.DOT:
            return self.kernel.gamma.new_zeros(len(self))
        parts = torch.arange(len(self), device=self.device).split(_DIAGONAL_BLOCK_ROWS)
        return torch.cat([self[part].block().diagonal().clone() for part in parts]).double()

    def block(self, out: Tensor | None = None, unneeded: Tensor | None = None) -> Tensor:
        """`unneeded` is as in `Gram`."""
        return gram(self._relative_kernel, self.features, self.features, self.centre, out, unneeded)

    def measures(self) -> Tensor:
        kernel = self._relative_kernel._replace(profile=Profile.IDENTITY)
        return gram(kernel, self.features, self.features, self.centre)

    def blocks_at(self, gammas: Tensor, measures: Tensor, out: Tensor) -> Tensor:
        kernel = self._relative_kernel._replace(gamma=gammas)
        native.run("ApplyProfile", out, kernel=kernel, measures=measures, out=out)
        return out

    def times(self, rows: Tensor, weights: Tensor, at: Tensor | None = None) -> Tensor:
        x, z = self.features if at is None else take(self.features, at), take(self.features, rows)
        return self._multiply("PreciseProduct", x, z, weights.contiguous())

    def sums_for_new_rows(
        self, sums: RowSums, may_cancel: bool = False
    ) -> Callable[[Samples], Tensor]:
        if len(sums) > 1 or may_cancel:
            return lambda new: sums.of(self._against(new))
        weights = sums.weights.new_zeros(len(self)).index_add_(0, sums.rows, sums.weights)
        weights = weights.to(self.dtype)
        return lambda new: self._multiply("Product", new, self.features, weights)[None]

    @cached_property
    def _relative_kernel(self) -> KernelSpec:
        return self.kernel.relative()

    def rows_of_new(self, new: Samples) -> Tensor:
        """Returns K(new rows, these rows)."""
        if isinstance(new, SparseRows):  # the second operand is laid out afresh in each call
            return self._against(new).T.contiguous()
        return gram(self._relative_kernel, new, self.features, self.centre)

    def _against(self, new: Samples) -> Tensor:
        # Vector lanes run along the second operand, and one row would leave them empty.
        if isinstance(new, Tensor) and new.shape[0] == 1:
            return self.rows_of_new(new).view(-1, 1)
        return gram(self._relative_kernel, self.features, new, self.centre)

    def _multiply(self, name: str, x: Samples, z: Samples, weights: Tensor) -> Tensor:
        kernel, out = self._relative_kernel, self.kernel.gamma.new_empty(len(x))
        native.run(name, x, kernel=kernel, x=x, z=z, centre=self.centre, weights=weights, out=out)
        return out

    def gradient(self, coefficients: Tensor) -> Gradients:
        by_row = gram_gradient(self.kernel, self.features, self.features, coefficients)
        return Gradients(by_row.x.mul_(2), by_row.gamma.sum())

    def form_gradient(self, u: Tensor) -> Gradients:
        by_row = gram_gradient(self.kernel, self.features, self.features, u.expand(len(u), -1))
        return Gradients(by_row.x.mul_(2 * u[:, None]), (by_row.gamma * u).sum())

    def diagonal_gradient(self, weights: Tensor) -> Gradients:
        x = self.features
        if self._relative_kernel.measure != Measure.DOT:
            return Gradients(torch.zeros_like(x), torch.zeros_like(self.kernel.gamma))
        # k(x, x) is the kernel of the two numbers |x|² and 1.
        length_sq = x.double().square().sum(1, keepdim=True)
        by_row = gram_gradient(self.kernel, length_sq, length_sq.new_ones(1, 1), weights[:, None])
        return Gradients((2 * by_row.x * x).to(x.dtype), by_row.gamma.sum())
