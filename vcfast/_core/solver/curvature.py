"""The inverse of the squared hinge's Hessian, as a sample of the rows estimates it."""

import numpy as np
import torch
from torch import Tensor

from ..matrix import Factor, RowSource, products_of_rows, upload

WIDEST_LINEAR = 2048  # beyond this, only the diagonal is estimated
# So many rows for each weight give the Hessian to about a third, in every direction.
_ROWS_A_WEIGHT = 8
_FREE_WORK = 2**31  # multiply-adds; narrow factors get this much, which may be all rows
_ROWS_AT_ONCE = 2048
_USUAL_COLUMNS = 0.99  # a few may be numbers in large units, beside words
_DAMPING = 1e-13  # of the largest entry, which outweighs the round-off of the sums


class Curvature:
    """It is that of the rows that fell short of their margins when it was made."""

    def __init__(
        self,
        factor: Factor,
        regulariser: Tensor | None,
        rows: RowSource,
        costs: Tensor,
        is_short: Tensor,
    ) -> None:
        self.factor, self.regulariser, self.is_short = factor, regulariser, is_short
        self.is_full = regulariser is not None or len(factor) <= WIDEST_LINEAR
        width, counted = len(factor), (costs * is_short).numpy()
        wanted = max(_ROWS_A_WEIGHT * width, _FREE_WORK // width**2) if self.is_full else len(rows)
        sample, weights = _in_proportion(counted, wanted)
        self.work = len(sample) * width**2 / 2 + width**3 / 3 if self.is_full else 0
        self.total = max(float(weights.sum()), 1e-300)
        self.mean, self.scatter = self._moments(rows[sample], torch.from_numpy(weights))
        if regulariser is not None and len(sample) < np.count_nonzero(counted):
            # A basis row that lies apart has few rows near it, and the sample may have none.
            self.scatter += (
                np.median(weights) * products_of_rows(upload(regulariser, rows.device)).cpu()
            )
        self.rescale(costs)

    def _moments(self, rows: RowSource, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the weighted mean of Φ's rows, and their scatter about it or its diagonal."""
        weights, width = upload(weights, rows.device), len(self.factor)
        sums, scatter = weights.new_zeros(width), weights.new_zeros([width] * (1 + self.is_full))
        size = _ROWS_AT_ONCE if self.is_full else self.factor.rows_a_block(rows)
        for at in range(0, len(rows), size):
            block, own = self.factor.block(rows[at : at + size]), weights[at : at + size]
            sums += block.weighted_sum(own)
            if self.is_full:
                scatter += block.weighted_products(own)
            else:
                scatter += block.weighted_squares(own)
        mean, scatter, constrained = sums.cpu() / self.total, scatter.cpu(), self.factor.constrained
        if self.is_full:
            scatter.addr_(mean, mean, alpha=-self.total)
            return constrained(mean), constrained(constrained(scatter).T).T
        return mean, (scatter - self.total * mean.square()).relu_()

    def rescale(self, costs: Tensor) -> None:
        """Other candidates and folds have nearly the same curvature, up to a factor."""
        self._total = float(costs[self.is_short].sum()) or float(costs.max())
        self._inverse = None  # frees the old one first
        hessian = self.scatter * (self._total / self.total)
        if not self.is_full:
            # Where rows cost much, few shape each direction, and a diagonal overstates the rest.
            usual = hessian.clamp_max(np.quantile(hessian.numpy(), _USUAL_COLUMNS))
            by_row = usual.sum() / max(int(self.is_short.sum()), 1)
            self._inverse = 1 / (1 + hessian / (1 + by_row))
            return
        if self.regulariser is None:
            hessian.diagonal().add_(1)
        else:
            hessian += self.regulariser
        hessian.diagonal().add_(
            _DAMPING * (hessian.diagonal() + self._total * self.mean.square()) * len(hessian) ** 0.5
        )
        self._inverse = torch.linalg.cholesky_ex(hessian, upper=True).L

    def solve(self, gradient: Tensor) -> Tensor:
        """Measuring rows from their mean parts the constant, which comes last, from the rest."""
        assert self._inverse is not None
        rest = gradient[:-1] - gradient[-1] * self.mean
        rest = solve_by_factor(self._inverse, rest) if self.is_full else self._inverse * rest
        rest = self.factor.constrained(rest)
        return torch.cat([rest, (gradient[-1] / self._total - self.mean @ rest)[None]])


def solve_by_factor(upper: Tensor, vector: Tensor) -> Tensor:
    """`cholesky_solve` would copy the factor."""
    half = torch.linalg.solve_triangular(upper.T, vector[:, None], upper=False)
    return torch.linalg.solve_triangular(upper, half, upper=True)[:, 0]


def _in_proportion(costs: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns about `count` positions, and weights under which they stand for all."""
    positions = np.flatnonzero(costs)
    if len(positions) <= count:
        return positions, costs[positions]
    chances = np.minimum(costs[positions] * count / costs.sum(), 1)
    is_drawn = np.random.default_rng(0).random(len(positions)) < chances
    return positions[is_drawn], costs[positions[is_drawn]] / chances[is_drawn]
