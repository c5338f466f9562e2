"""The linear kernel in its relative form, -|x - z|² / 2."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from .. import native
from .base import Gradients
from .features import FeatureMatrix
from .row_sums import RowSums
from .sparse import Samples

_ENTRIES_AT_ONCE = 2**19


class SparseLinearMatrix(FeatureMatrix):
    def sums_for_new_rows(
        self, sums: RowSums, may_cancel: bool = False
    ) -> Callable[[Samples], Tensor]:
        return _sums_in_float64(self, sums)


class LinearMatrix(FeatureMatrix):
    """Dense rows, whose products need no entry.

    They are measured from a row that has much weight. That changes only the round-off, which from
    the origin or from an outlier could be all there is.
    """

    _moments: Tensor | None = None

    def entry_work(self) -> float:
        return 0

    def row(self, position: Tensor) -> Tensor:
        self._moments = _moments_about(self.features[position], self.features)
        return self._moments[:, -2].contiguous()

    def times(self, rows: Tensor, weights: Tensor, at: Tensor | None = None) -> Tensor:
        if self._moments is None:
            self._moments = _moments_about(self.features[rows[_heaviest(weights)]], self.features)
        moments = self._moments if at is None else self._moments[at]
        sums = weights @ self._moments[rows]
        return moments @ torch.cat([sums[:-2], sums[-2:].flip(0)])

    def sums_for_new_rows(
        self, sums: RowSums, may_cancel: bool = False
    ) -> Callable[[Samples], Tensor]:
        if len(sums) > len(self):  # their normals would take more memory than the rows
            return _sums_in_float64(self, sums)
        origin = self.features[sums.rows[_heaviest(sums.weights)]].double()
        x = self.features - origin
        normals = sums.of(x)
        # Each constant is measured from one of its own rows, which may lie far from the others'.
        starts = sums.starts
        assert starts is not None
        terms = torch.arange(len(sums.rows), device=self.device)
        anchors = sums.rows[starts[:-1].clamp_max(len(terms) - 1)]  # any serves an empty sum
        of_terms, size = (
            anchors.repeat_interleave(starts.diff()),
            _ENTRIES_AT_ONCE // x.shape[1] + 1,
        )
        distances_sq = torch.cat(
            [(x[sums.rows[t]] - x[of_terms[t]]).square_().sum(1, True) for t in terms.split(size)]
        )
        constants = replace(sums, rows=terms).of(distances_sq / -2)
        constants -= (normals * x[anchors]).sum(1, keepdim=True)
        return lambda new: constants.addmm(normals, (cast(Tensor, new) - origin).T)

    def gradient(self, coefficients: Tensor) -> Gradients:
        x = self.features
        grad_x = x.new_empty(x.shape)
        native.run("LinearGradient", x, x=x, coefficients=coefficients, grad_x=grad_x)
        return Gradients(grad_x, torch.zeros_like(self.kernel.gamma))

    def form_gradient(self, u: Tensor) -> Gradients:
        x = self.features - self.features[_heaviest(u)]
        grad_x = 2 * u[:, None] * (native.matmul(u[None], x) - u.sum() * x)
        return Gradients(grad_x, torch.zeros_like(self.kernel.gamma))


def _sums_in_float64(matrix: FeatureMatrix, sums: RowSums) -> Callable[[Samples], Tensor]:
    """A long row's squared length must cancel within each sum, which needs the digits."""
    precise = FeatureMatrix(matrix.kernel, matrix.features.to(matrix.device, torch.float64), None)
    take_sums = precise.sums_for_new_rows(sums)
    return lambda new: take_sums(new.to(matrix.device, torch.float64))


def _heaviest(weights: Tensor) -> Tensor | slice:
    return weights.abs().argmax(0, keepdim=True) if weights.shape[0] else slice(0)


def _moments_about(origin: Tensor, rows: Tensor) -> Tensor:
    """Returns the columns x, -|x|² / 2 and 1, in float64."""
    x = rows.double() - origin
    half_sq = x.square().sum(1, keepdim=True) / 2
    return torch.cat([x, -half_sq, torch.ones_like(half_sq)], 1)
