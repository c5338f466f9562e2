"""The linear kernel in its relative form, -|x - z|² / 2."""

import torch
from torch import Tensor

from .. import _native
from .base import Gradients
from .features import FeatureMatrix
from .sparse import Samples


class SparseLinearMatrix(FeatureMatrix):
    def product(self, new: Samples, weights: Tensor) -> Tensor:
        # A long row's squared length must cancel between two classes' sums, which needs float64.
        new, own = (rows.to(self.device, torch.float64) for rows in (new, self.features))
        return FeatureMatrix(self.kernel, own, None).product(new, weights)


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
        return _combine(moments, weights @ self._moments[rows])

    def product(self, new: Samples, weights: Tensor) -> Tensor:
        assert isinstance(new, Tensor)
        origin = self.features[_heaviest(weights.sum(1))]
        sums = _moments_about(origin, self.features).T @ weights
        return _combine(_moments_about(origin, new), sums)

    def gradient(self, coefficients: Tensor) -> Gradients:
        x = self.features - self.features[_heaviest(coefficients.diagonal())]
        return Gradients(
            _native.matmul(coefficients, x).mul_(2), torch.zeros_like(self.kernel.gamma)
        )

    def form_gradient(self, u: Tensor) -> Gradients:
        x = self.features - self.features[_heaviest(u)]
        grad_x = 2 * u[:, None] * (_native.matmul(u[None], x) - u.sum() * x)
        return Gradients(grad_x, torch.zeros_like(self.kernel.gamma))


def _heaviest(weights: Tensor) -> Tensor | slice:
    return weights.abs().argmax(0, keepdim=True) if weights.shape[0] else slice(0)


def _moments_about(origin: Tensor, rows: Tensor) -> Tensor:
    """Returns the columns x, -|x|² / 2 and 1, in float64."""
    x = rows.double() - origin
    half_sq = x.square().sum(1, keepdim=True) / 2
    return torch.cat([x, -half_sq, torch.ones_like(half_sq)], 1)


def _combine(moments: Tensor, sums: Tensor) -> Tensor:
    return moments @ torch.cat([sums[:-2], sums[-2:].flip(0)])
