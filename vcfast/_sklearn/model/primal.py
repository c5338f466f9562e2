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
from .expansion import from_slots
from .model import Model


class Primal:
    """Sends the rows to the workers once, for any number of problems on them."""

    def __init__(
        self, data: Dataset, basis: Dataset | None, like: Kernel, workers: Workers
    ) -> None:
        self.data, self.basis, self._on_device = data, basis, None
        self.rows = data.rows.centred() if basis is None else data.rows_for(like)
        self._spread = SpreadRows(self.rows, data.sizes, workers)
        if basis is not None:
            self._on_device = Basis(replace(self.rows, index=basis.index).on_device(), basis.sizes)

    def problem(self, kernel: Kernel, costs: np.ndarray, solver: Solver, **options: Any) -> Problem:
        """`costs` is [candidates, rows]: C times the weights. A row without any takes no part."""
        matrix = FactoredMatrix(spec_of(kernel, self.data.device), self._spread, self._on_device)
        ridges = 1 / torch.from_numpy(costs)
        return Problem(matrix, self.data.classes_by_row, ridges, solver, **options)

    def model(self, kernel: Kernel, hulls: Solution, candidate: int = 0) -> Model:
        sums, offsets, k = (
            hulls.sums[candidate],
            hulls.offsets[candidate].numpy(),
            len(self.data.sizes),
        )
        assert sums.starts is not None
        parts = sums.weights.numpy(), sums.rows.numpy(), sums.starts.numpy()
        width = self.rows.columns if self.basis is None else len(self.basis)
        weights = sparse.csr_array(parts, shape=(len(sums), width))
        if self.basis is None:
            offsets = offsets - weights @ dense(self.rows.origin)[0]
            normals = from_slots(weights if self.rows.is_sparse else weights.toarray(), k)
            return Model.of(self.data, kernel, np.zeros((k, 0)), offsets, normals=normals)
        # A basis's weights are laid out as the exact solver's multipliers, but have either sign.
        weights = weights.tocoo()
        second, first = (side[weights.row] for side in np.tril_indices(k, -1))
        is_first, table = self.basis.codes[weights.col] == first, np.zeros((k, width))
        table[np.where(is_first, second, first), weights.col] = weights.data * (2 * is_first - 1)
        basis = self.basis.mapped(self.rows.column_map)
        return Model.of(basis, kernel, table, offsets, is_exact=False)
