"""Solves candidates that have few support vectors, in time as rows × support vectors.

Rows beyond the margin do not shape a fit. So it is solved on the likely support vectors, one
product scores the other rows, and those that violate the margin join, until none does.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..._core.matrix import KernelMatrix
from ..._core.solver import Hyperplanes, Program, Solver
from ..data.dataset import Dataset
from ..model.pairs import classes_of_pairs
from .solve import CandidateBatch, MatrixPool, Screened, Solutions, StoredFitter, WarmStart

# A round adds this many rows for each violator, by least margin, since near-violators often become
# support vectors too. A poor first solve has many violators, so the kept rows at most double.
_JOINING_PER_VIOLATOR = 2
# Every round also adds this many rows, which cost next to nothing and often spare another round.
_LEAST_JOINING = 200


@dataclass(frozen=True)
class ScreeningFitter:
    data: Dataset
    solver: Solver
    is_likely: np.ndarray
    """Marks the rows that are likely to be support vectors, with some of every class."""

    def solve(self, batch: CandidateBatch, row_weights: list[np.ndarray]) -> Iterator[Solutions]:
        for at in range(len(batch.candidates)):
            for solutions in self._solve_one(batch.at([at]), row_weights):
                yield solutions._replace(fits=[(at, number) for _, number in solutions.fits])

    def _solve_one(self, batch: CandidateBatch, row_weights: list[np.ndarray]) -> list[Solutions]:
        data, is_kept = self.data, self.is_likely.copy()
        matrix = data.matrix(batch.candidates[0].kernel)
        start = batch.warm_starts[0][Program.HULLS] if batch.warm_starts else None
        if start is not None:
            is_kept |= start.any(0).cpu().numpy()
        is_own_class = data.codes == np.arange(len(data.sizes))[:, None]
        while True:
            found = self._solve_on(np.flatnonzero(is_kept), matrix, batch, start, row_weights)
            if not all(all(solutions.are_solved) for solutions in found):
                return found  # more rows would not part hulls that overlap
            least = np.full(len(data), np.inf)
            for solutions in found:
                assert solutions.screened is not None
                start = solutions.screened.weights[-1]
                for (_, fold), own in zip(solutions.fits, solutions.screened.margins, strict=True):
                    against_others = np.where(is_own_class, np.inf, own).min(0)
                    is_new = ~is_kept & (row_weights[fold] > 0)
                    np.minimum(least, against_others, out=least, where=is_new)
            if not (violators := np.sum(least < 1 - self.solver.tol)):
                return found
            count = min(_JOINING_PER_VIOLATOR * violators, is_kept.sum()) + _LEAST_JOINING
            is_kept[least.argsort(kind="stable")[:count]] = True

    def _solve_on(
        self,
        kept: np.ndarray,
        matrix: KernelMatrix,
        batch: CandidateBatch,
        start: Tensor | None,
        row_weights: list[np.ndarray],
    ) -> list[Solutions]:
        """Solves every fold on the kept rows, and scores all rows."""
        data, part, columns = self.data, self.data.at(kept), self.data.on_device(kept)
        starts: list[WarmStart] = [] if start is None else [{Program.HULLS: start[:, columns]}]
        fitter = StoredFitter(part, self.solver, 2, len(row_weights), MatrixPool())
        alone, found = CandidateBatch(batch.candidates, starts or None, 1), []
        for solutions in fitter.solve(alone, [own[kept] for own in row_weights]):
            assert solutions.stored is not None
            hulls = solutions.stored[1]
            weights = hulls.weights.new_zeros(*hulls.weights.shape[:2], len(data))
            weights.index_copy_(2, columns, hulls.weights)
            planes = Hyperplanes.of(hulls._replace(weights=weights), data.pair_indices)
            margins = [self._margins(matrix, *plane) for plane in zip(*planes, strict=True)]
            found.append(solutions._replace(screened=Screened(part, kept, weights, margins)))
        return found

    def _margins(self, matrix: KernelMatrix, multipliers: Tensor, offsets: Tensor) -> np.ndarray:
        """Returns [class, row], from one product for each pair of classes."""
        margins = torch.zeros_like(multipliers)
        of_class = self.data.on_device(np.arange(len(self.data))).split(self.data.sizes)
        for a, b, offset in zip(*classes_of_pairs(len(of_class)), offsets, strict=True):
            first, second = of_class[a], of_class[b]
            rows = torch.cat([first, second])
            signed = torch.cat([multipliers[b, first], -multipliers[a, second]])
            scores = matrix.times(rows[signed != 0], signed[signed != 0], at=rows) + offset
            margins[b, first], margins[a, second] = scores[: len(first)], -scores[len(first) :]
        return margins.cpu().numpy()
