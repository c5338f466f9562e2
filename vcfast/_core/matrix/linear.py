"""The linear kernel in its relative form, -|x - z|² / 2."""

import torch
from torch import Tensor

from .. import native
from .base import Gradients
from .features import FeatureMatrix


class LinearMatrix(FeatureMatrix):
    """The matrix of dense rows, whose products with a vector need none of its entries.

    Rows are measured from one that has much weight. That changes no result, but from the origin or
    from an outlier the round-off could swamp it.
    """

    _moments: Tensor | None = None
    """`_moments_about` the row that products are measured from."""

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
        # -|x - z|² / 2 is the dot product of (x, -|x|² / 2, 1) and (z, 1, -|z|² / 2).
        return moments @ torch.cat([sums[:-2], sums[-2:].flip(0)])

    def gradient(self, coefficients: Tensor) -> Gradients:
        x = self.features
        grad_x = x.new_empty(x.shape)
        native.run("LinearGradient", x, x=x, coefficients=coefficients, grad_x=grad_x)
        return Gradients(grad_x, torch.zeros_like(self.kernel.gamma))


def _heaviest(weights: Tensor) -> Tensor | slice:
    """Returns an index that selects the weight of greatest magnitude, if there is any."""
    return weights.abs().argmax(0, keepdim=True) if weights.shape[0] else slice(0)


def _moments_about(origin: Tensor, rows: Tensor) -> Tensor:
    """Returns the columns x, -|x|² / 2 and 1, in float64."""
    x = rows.double() - origin
    half_sq = x.square().sum(1, keepdim=True) / 2
    return torch.cat([x, -half_sq, torch.ones_like(half_sq)], 1)
