"""Kernel matrices whose entries are computed from dense or sparse rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .. import native
from ..native import Measure, Profile
from .base import Gradients, KernelMatrix
from .gradients import form_gradient, gram_gradient
from .precomputed import PrecomputedMatrix
from .sparse import Samples, SparseRows, take
from .spec import KernelSpec

# With fewer multiply-adds than this, a matrix would not repay finding a centre.
_LEAST_CENTRED_WORK = 2**25
# From so many columns on, cuBLAS's faster product outweighs the second pass that it needs.
_CUBLAS_COLUMNS = 128
# With fewer rows on either side, cuBLAS would not repay the centred copies of its operands.
_CUBLAS_ROWS = 256
# Taking the profile of one entry, such as its exponential, costs about so many multiply-adds.
_PROFILE_WORK = 16
# A sparse row's stored value needs a look-up, and costs about so many dense multiply-adds.
_SPARSE_VALUE_WORK = 8
# A small sample gives a good centre: a poor one only sends more entries to the slower differences.
_CENTRE_ROWS = 256
# A value that most of a column has is the median of even a few rows.
_MEDIAN_ROWS = 64
# Manhattan distances pass over the values that equal the medians, if at most this share differ.
_MOST_UNCOMMON_SHARE = 0.3
# The diagonal is read from square blocks, and small ones waste few entries.
_DIAGONAL_BLOCK_ROWS = 128


def centre_of(kernel: KernelSpec, x: Tensor, other_rows: int) -> Tensor | None:
    """Returns a point to measure rows from (`Operands` in csrc/operations.h), or None if
    differences are as quick for a matrix of x against so many other rows."""
    rows, columns = x.shape[-2:]
    if columns < native.WIDE_COLUMNS or rows * columns * other_rows < _LEAST_CENTRED_WORK:
        return None
    if kernel.measure == Measure.MANHATTAN:
        return None if native.is_gpu(x.device) else _common_values(x)
    sample = x[..., :: rows // _CENTRE_ROWS + 1, :]
    # A column that is mostly zero is not centred, since the native code skips its zeros.
    is_mostly_zero = 4 * sample.count_nonzero(-2) <= sample.shape[-2]
    return sample.mean(-2).masked_fill(is_mostly_zero, 0)


def _common_values(x: Tensor) -> Tensor | None:
    """Returns the columns' medians, if enough of the values equal them."""
    sample = x[..., :: x.shape[-2] // _MEDIAN_ROWS + 1, :]
    medians = sample.median(-2, keepdim=True).values
    pays = (sample != medians).sum() <= _MOST_UNCOMMON_SHARE * sample.numel()
    return medians.squeeze(-2) if pays else None


def gram(
    kernel: KernelSpec,
    x: Samples,
    z: Samples,
    centre: Tensor | None,
    out: Tensor | None = None,
    unneeded: Tensor | None = None,
) -> Tensor:
    """Returns the matrix of k(x_i, z_j). `Gram` in csrc/operations.h describes the arguments."""
    out = native.new_matrix(x, len(x), len(z)) if out is None else out
    has_products = centre is not None and _multiply_by_cublas(kernel, x, z, centre, out)
    hints = {"has_products": has_products, "unneeded": unneeded}
    native.run("Gram", out, kernel=kernel, x=x, z=z, centre=centre, out=out, **hints)
    return out


def gram_stack(kernel: KernelSpec, x: Tensor, z: Tensor, centres: Tensor | None) -> Tensor:
    """Returns `gram` for each problem of a stack, from one native call."""
    out = native.new_matrix(x, *x.shape[:2], z.shape[1])
    native.run("Gram", out, kernel=kernel, x=x, z=z, centre=centres, out=out)
    return out


def relative_stack(kernel: KernelSpec, x: Tensor) -> Tensor:
    """Returns the matrices of a stack of problems, in the relative form. Precomputed ones are x."""
    if kernel.is_precomputed:
        return x
    return gram_stack(kernel.relative(), x, x, centre_of(kernel, x, x.shape[1]))


def squared_distances(x: Samples, z: Samples) -> Tensor:
    """Returns the matrix of |x_i - z_j|²."""
    one = torch.ones((), dtype=torch.float64, device=x.device)
    kernel = KernelSpec(one, Measure.SQUARED_DISTANCE, Profile.IDENTITY, 0.0, 1)
    return gram(kernel, x, z, centre_of(kernel, z, len(x)) if isinstance(z, Tensor) else None)


def _multiply_by_cublas(kernel: KernelSpec, x: Any, z: Any, centre: Tensor, out: Tensor) -> bool:
    """Writes the centred rows' products to `out` if cuBLAS is the quicker way, and returns whether
    it did. `Gram` must then finish them in a second pass, and gains nothing from symmetry."""
    is_wide = x is not z and len(centre) >= _CUBLAS_COLUMNS and min(out.shape) >= _CUBLAS_ROWS
    is_able = native.is_gpu(out.device) and not native.rounds_products(out)
    if not (is_wide and is_able and kernel.measure == Measure.SQUARED_DISTANCE):
        return False
    torch.mm(x - centre, (z - centre).T, out=out)
    return True


@dataclass(eq=False)
class FeatureMatrix(KernelMatrix):
    centre: Tensor | None = None
    """The point that rows are measured from. All parts of a matrix share it, so an entry has the
    same bits in each, unless cuBLAS computes some."""

    @cached_property
    def features(self) -> Any:
        """The rows in use."""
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
        """Returns the whole of K, but for any entries that `unneeded` lists as in `Gram`."""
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

    def new_rows(self, new: Samples, prefer_transposed: bool = False) -> Tensor:
        # `Gram` repacks its second operand into vector lanes in each call. That is expensive for
        # many sparse rows, and one dense row would leave the lanes empty.
        if isinstance(new, SparseRows) or (prefer_transposed and new.shape[0] > 1):
            return gram(self._relative_kernel, self.features, new, self.centre).T
        return gram(self._relative_kernel, new, self.features, self.centre)

    def new_rows_times(self, new: Samples, weights: Tensor) -> Tensor:
        """Returns K(new rows, these rows) @ weights, without storing K. The weights have the rows'
        dtype, and so do the terms."""
        return self._multiply("Product", new, self.features, weights)

    @cached_property
    def _relative_kernel(self) -> KernelSpec:
        return self.kernel.relative()

    def _multiply(self, name: str, x: Samples, z: Samples, weights: Tensor) -> Tensor:
        kernel, out = self._relative_kernel, self.kernel.gamma.new_empty(len(x))
        native.run(name, x, kernel=kernel, x=x, z=z, centre=self.centre, weights=weights, out=out)
        return out

    def gradient(self, coefficients: Tensor) -> Gradients:
        by_row = gram_gradient(self.kernel, self.features, self.features, coefficients)
        return Gradients(by_row.x.mul_(2), by_row.gamma.sum())

    def form_gradient(self, u: Tensor) -> Gradients:
        return form_gradient(self.kernel, self.features, u)

    def diagonal_gradient(self, weights: Tensor) -> Gradients:
        x = self.features
        if self._relative_kernel.measure != Measure.DOT:
            return Gradients(torch.zeros_like(x), torch.zeros_like(self.kernel.gamma))
        # k(x, x) is the kernel of the two numbers |x|² and 1.
        length_sq = x.double().square().sum(1, keepdim=True)
        by_row = gram_gradient(self.kernel, length_sq, length_sq.new_ones(1, 1), weights[:, None])
        return Gradients((2 * by_row.x * x).to(x.dtype), by_row.gamma.sum())
