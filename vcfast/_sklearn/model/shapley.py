"""Exact Shapley values of a pair's score, in the user's columns.

An absent column is drawn from the training rows, independently of the others. docs/method.md has
the formula.
"""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..._core import native
from ..._core.kernels import Gaussian, Laplacian, Linear, spec_of
from ..._core.matrix import FeatureMatrix, RowSums, upload
from .. import thresholds
from ..data.rows import VALUES_PER_BLOCK, dense, for_the_kernel
from .expansion import pair_tables
from .model import Model

_FIRST_NODES = 4
_MOST_NODES = 256  # for rows whose round-off keeps them from adding up


def explainer_of(model: Model, device: Any) -> "LinearExplainer | ProductExplainer":
    if not isinstance(model.kernel, Gaussian | Laplacian | Linear):
        raise ValueError(
            f"Shapley values need the Gaussian, Laplacian or linear kernel, not {model.kernel}"
        )
    if model.sample is None:
        raise ValueError("this model was stored by a release that kept no rows to compare with")
    if (key := ("explainer", device)) not in model.cache:
        is_linear = model.kernel == Linear()
        model.cache[key] = LinearExplainer(model) if is_linear else ProductExplainer(model, device)
    return model.cache[key]


class _Explainer:
    bases: np.ndarray
    """[a, b] is the mean score for a against b."""

    def __init__(self, model: Model) -> None:
        assert model.sample is not None
        self.columns = model.columns
        self.width = self.values_per_row = model.width
        self.owners = np.arange(self.width) if model.columns is None else model.columns._owners
        self.background = self._mapped(model.sample.rows)
        self.shares = model.sample.weights / model.sample.weights.sum()

    def __call__(self, X: Any, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns [row, column] and the base values, of the scores for the classes `pairs[:, 0]`
        against `pairs[:, 1]`."""
        size = max(VALUES_PER_BLOCK // self.values_per_row, 1)
        blocks = (slice(at, at + size) for at in range(0, len(pairs), size))
        values = [self._values(dense(self._mapped(X[own])), pairs[own]) for own in blocks]
        return np.vstack(values), self.bases[tuple(pairs.T)]

    def _mapped(self, X: Any) -> Any:
        X = sparse.csr_array(X) if sparse.issparse(X) else X
        return for_the_kernel(X, self.columns, None, np.float64)

    def _values(self, X: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class LinearExplainer(_Explainer):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        expansion = model.mapped_expansion
        self.mean, self.normals = self.shares @ self.background, expansion.linear_normals()
        self.numbers, self.signs = pair_tables(len(model.classes))
        self.bases = self.signs * expansion.linear_scores_at(self.mean)[self.numbers]
        self.by_column = sparse.csr_array(
            (np.ones(self.width), (np.arange(self.width), self.owners))
        )

    def _values(self, X: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        normals = dense(self.normals[self.numbers[tuple(pairs.T)]])
        return (normals * (X - self.mean)) @ self.by_column * self.signs[tuple(pairs.T)][:, None]


class ProductExplainer(_Explainer):
    def __init__(self, model: Model, device: Any) -> None:
        super().__init__(model)
        expansion = model.mapped_expansion
        self.device = torch.empty(
            0, device="cpu" if device is None else device
        ).device  # which card
        if (values := len(expansion.support) * self.width) > thresholds.MOST_EXPLAINED_VALUES:
            raise MemoryError(
                f"explaining this kernel takes a number for each support vector and column, "
                f"{values:,} in all, and the limit is {thresholds.MOST_EXPLAINED_VALUES:,}. The "
                "'linear' kernel has none."
            )
        self.kernel, self.expansion = spec_of(model.kernel, self.device), expansion
        self.order, starts = self.owners.argsort(), np.cumsum([0, *np.bincount(self.owners)])
        vectors, background = (
            dense(X)[:, self.order] for X in (expansion.vectors, self.background)
        )
        by_column = (np.split(X, starts[1:-1], 1) for X in (vectors, background))
        absent = torch.cat([*map(self._mean_factors, *by_column)]).clamp_min_(0)
        self.matrix = FeatureMatrix(self.kernel, self._on_device(vectors), None)
        self.values_per_row = self.width + len(vectors)
        self.tables = {
            "feature_starts": self._on_device(starts),
            "starts": self._on_device(np.cumsum([0, *expansion.sizes])),
            "vectors": self._on_device(vectors.T),
            "absent": absent,
            "multipliers": self._on_device(expansion.multipliers.astype(float)),
        }
        terms = expansion.multipliers * (absent.prod(0).cpu().numpy() - 1)  # the relative form
        sums = np.add.reduceat(terms, expansion.sizes.cumsum() - expansion.sizes, axis=1)
        self.bases = sums.T - sums + expansion.offsets

    def _on_device(self, array: np.ndarray) -> Tensor:
        return upload(np.array(array, order="C"), self.device)

    def _mean_factors(self, vectors: np.ndarray, background: np.ndarray) -> Tensor:
        """Returns [1, support vectors], for the features of one column."""
        matrix = FeatureMatrix(self.kernel, self._on_device(background), None)
        sums = RowSums(torch.arange(len(matrix), device=self.device), self._on_device(self.shares))
        return 1 + matrix.sums_for_new_rows(sums)(self._on_device(vectors))

    def _values(self, X: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """The integrand is a polynomial, for which half as many nodes as columns are exact. Far
        fewer do for most rows, which shows in that their values add up."""
        X, columns, nodes = X[:, self.order], len(self.tables["absent"]), _FIRST_NODES
        values, rows = np.empty((len(X), columns)), np.arange(len(X))
        totals = self._scores(X, pairs) - self.bases[tuple(pairs.T)]
        while len(rows):
            values[rows] = self._integrate(X[rows], pairs[rows], min(nodes, (columns + 1) // 2))
            is_off = abs(values[rows].sum(1) - totals[rows]) > thresholds.EXPLAINED_ERROR
            rows = rows[is_off & (2 * nodes < min(columns, 2 * _MOST_NODES))]
            nodes *= 2
        return values

    def _scores(self, X: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        expansion, (own, rival) = self.expansion, pairs.T
        values = self.matrix.rows_of_new(self._on_device(X)).cpu().numpy()
        signed = expansion.multipliers[rival] * (expansion.codes == own[:, None])
        signed -= expansion.multipliers[own] * (expansion.codes == rival[:, None])
        return np.einsum("ij,ij->i", values, signed) + expansion.offsets[own, rival]

    def _integrate(self, X: np.ndarray, pairs: np.ndarray, nodes: int) -> np.ndarray:
        places, weights = np.polynomial.legendre.leggauss(nodes)
        x, most = self._on_device(X), native.MOST_SHAPLEY_NODES
        parts = x.new_empty(-(-nodes // most), len(x), len(self.tables["absent"]))
        for at, out in zip(range(0, nodes, most), parts, strict=True):
            native.run(
                "Shapley",
                x,
                kernel=self.kernel,
                x=x,
                pairs=self._on_device(pairs.ravel()),
                places=self._on_device((places[at : at + most] + 1) / 2),
                weights=self._on_device(weights[at : at + most] / 2),
                out=out,
                **self.tables,
            )
        return parts.sum(0).cpu().numpy()
