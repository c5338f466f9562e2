"""Problems in the primal, on a Nyström basis or on the columns, and the models that solve them."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import sparse

from ..._core.kernels import Kernel, spec_of
from ..._core.matrix import Basis, FactoredMatrix, SpreadRows
from ..._core.solver import Problem, Solution, Solver
from ..._core.workers import Workers
from ..data.dataset import Dataset
from ..data.rows import dense
from .model import Model


class Primal:
    """Sends the rows to the workers once, for any number of problems on them."""

    def __init__(
        self, data: Dataset, basis: Dataset | None, like: Kernel, workers: Workers
    ) -> None:
        self.data, self.basis, self._device_basis = data, basis, None
        self.rows = data.rows.centred() if basis is None else data.rows_for(like)
        self._spread = SpreadRows(self.rows, data.sizes, workers)
        if basis is not None:
            basis_rows = replace(self.rows, index=basis.index).on_device()
            self._device_basis = Basis(basis_rows, basis.sizes)

    def problem(self, kernel: Kernel, costs: np.ndarray, solver: Solver, **options: Any) -> Problem:
        """Returns the problem for `costs` [candidates, rows], which are C times the rows' weights.
        A cost of 0 leaves a row out."""
        matrix = FactoredMatrix(spec_of(kernel, self.data.device), self._spread, self._device_basis)
        ridges = 1 / torch.from_numpy(costs)
        return Problem(matrix, self.data.classes_by_row, ridges, solver, **options)

    def model(self, kernel: Kernel, hulls: Solution, candidate: int = 0) -> Model:
        """Returns the classifier of one candidate of a solution."""
        sums, offsets = hulls.sums[candidate], hulls.offsets[candidate].numpy()
        k = len(self.data.sizes)
        assert sums.starts is not None
        parts = sums.weights.numpy(), sums.rows.numpy(), sums.starts.numpy()
        width = self.rows.columns if self.basis is None else len(self.basis)
        weights = sparse.csr_array(parts, shape=(len(sums), width))
        if self.basis is None:
            offsets = offsets - weights @ dense(self.rows.origin)[0]
            normals = weights if self.rows.is_sparse else weights.toarray()
            return Model.of(self.data, kernel, np.zeros((k, 0)), offsets, normals=normals)
        # A basis's weights are laid out as the exact solver's multipliers, but have either sign.
        weights = weights.tocoo()
        second, first = (side[weights.row] for side in np.tril_indices(k, -1))
        is_first = self.basis.codes[weights.col] == first
        other_class, signs = np.where(is_first, second, first), np.where(is_first, 1, -1)
        multipliers = np.zeros((k, width))
        multipliers[other_class, weights.col] = signs * weights.data
        basis = self.basis.mapped(self.rows.column_map)
        return Model.of(basis, kernel, multipliers, offsets, is_exact=False)
