"""Exact Shapley values of a pair's score, in the user's columns.

An absent column is drawn from the training rows, independently of the others. docs/method.md has
the formula.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..._core import native
from ..._core.kernels import Gaussian, Laplacian, Linear, spec_of
from ..._core.matrix import FeatureMatrix, upload
from ..data.rows import VALUES_PER_BLOCK, dense, for_the_kernel
from .linear import normals_of, scores_at
from .model import Model
from .pairs import pair_lookup
from .predictor import pair_scores

# Explaining a product kernel keeps two doubles for each support vector and column: 1 GiB.
_MOST_EXPLAINED_VALUES = 2**26
# A row's quadrature is refined until its Shapley values add up to its score within this.
_SUM_TOLERANCE = 1e-8
# The CPU takes so many quadrature nodes at once, so fewer would save no time.
_FIRST_NODES = 4
# This ends the refinement of a row whose round-off keeps its values from adding up.
_MOST_NODES = 256


def explainer_of(model: Model, device: Any) -> "Explainer":
    """Returns the model's explainer, which it builds once for each device."""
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


class Explainer(ABC):
    mean_scores: np.ndarray
    """Each pair's score when every column is absent."""

    def __init__(self, model: Model) -> None:
        assert model.sample is not None
        self.columns = model.columns
        self.width = self.values_per_row = model.width
        self.owners = np.arange(self.width) if model.columns is None else model.columns._owners
        self.background = self._mapped(model.sample.rows)
        self.shares = model.sample.weights / model.sample.weights.sum()
        self.pair_indices, self.signs = pair_lookup(len(model.classes))

    def __call__(self, X: Any, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the Shapley values, [rows, columns], and the base values. They explain each row's
        score for class pairs[row, 0] against class pairs[row, 1]."""
        size = max(VALUES_PER_BLOCK // self.values_per_row, 1)
        blocks = (slice(start, start + size) for start in range(0, len(pairs), size))
        values = [self._values(X[block], pairs[block]) for block in blocks]
        return np.vstack(values), self._base_values(pairs)

    def _base_values(self, pairs: np.ndarray) -> np.ndarray:
        own, rival = pairs.T
        return self.signs[own, rival] * self.mean_scores[self.pair_indices[own, rival]]

    def _mapped(self, X: Any) -> Any:
        """Returns rows as the kernel sees them, in float64."""
        X = sparse.csr_array(X) if sparse.issparse(X) else X
        return for_the_kernel(X, self.columns, None, np.float64)

    @abstractmethod
    def _values(self, X: Any, pairs: np.ndarray) -> np.ndarray:
        """Returns the Shapley values of one block of rows."""


class LinearExplainer(Explainer):
    """A feature's value is its weight times its difference from the mean."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.mean, self.normals = self.shares @ self.background, normals_of(model.mapped_expansion)
        self.mean_scores = scores_at(self.mean, model.mapped_expansion, self.normals)
        self.features_to_columns = sparse.csr_array(
            (np.ones(self.width), (np.arange(self.width), self.owners))
        )

    def _values(self, X: Any, pairs: np.ndarray) -> np.ndarray:
        own, rival = pairs.T
        normals = dense(self.normals[self.pair_indices[own, rival]])
        by_feature = normals * (dense(self._mapped(X)) - self.mean)
        return by_feature @ self.features_to_columns * self.signs[own, rival, None]


class ProductExplainer(Explainer):
    """For a kernel that is a product over the columns. It drives `Shapley` of csrc/operations.h."""

    def __init__(self, model: Model, device: Any) -> None:
        super().__init__(model)
        expansion = model.mapped_expansion
        if (needed := len(expansion.support) * self.width) > _MOST_EXPLAINED_VALUES:
            raise MemoryError(
                f"explaining this kernel takes a number for each support vector and column, "
                f"{needed:,} in all, and the limit is {_MOST_EXPLAINED_VALUES:,}. The "
                "'linear' kernel has no such limit."
            )
        self.predictor = model.predictor(np.float64, device)
        # A tensor's device names the card, which "cuda" alone does not.
        self.device = torch.empty(0, device="cpu" if device is None else device).device
        self.kernel = spec_of(model.kernel, self.device)
        self.values_per_row = self.width + len(expansion.support)

        self.feature_order = self.owners.argsort()  # which keeps each column's features together
        feature_starts = np.cumsum([0, *np.bincount(self.owners)])
        vectors = dense(expansion.vectors)[:, self.feature_order]
        background = dense(self.background)[:, self.feature_order]
        by_column = (np.split(rows, feature_starts[1:-1], 1) for rows in (vectors, background))
        absent = torch.stack([*map(self._mean_factors, *by_column)]).clamp_min_(0)
        class_starts = self._on_device(expansion.class_starts)
        multipliers = self._on_device(expansion.multipliers.astype(float))
        self.n_columns = len(absent)
        self.arguments = {
            "feature_starts": self._on_device(feature_starts),
            "starts": class_starts,
            "vectors": self._on_device(vectors.T),
            "absent": absent,
            "multipliers": multipliers,
        }
        mean_kernel_values = absent.prod(0, keepdim=True) - 1  # in the relative form
        offsets = self._on_device(expansion.offsets.astype(float))
        mean_scores = pair_scores(mean_kernel_values, class_starts, multipliers, offsets)
        self.mean_scores = mean_scores[0].cpu().numpy()

    def _on_device(self, array: np.ndarray) -> Tensor:
        return upload(np.array(array, order="C"), self.device)

    def _mean_factors(self, vectors: np.ndarray, background: np.ndarray) -> Tensor:
        """Returns each support vector's mean kernel value against the background, on the features
        of one column."""
        matrix = FeatureMatrix(self.kernel, self._on_device(background), None)
        return 1 + matrix.new_rows_times(self._on_device(vectors), self._on_device(self.shares))

    def _values(self, X: Any, pairs: np.ndarray) -> np.ndarray:
        """The integrand is a polynomial, so half as many nodes as columns are exact. Most rows need
        far fewer, so the nodes double until a row's values add up to its score."""
        scores = self.predictor.scores_against(X, pairs[:, 0], pairs[:, 1:])[:, 0]
        totals = scores - self._base_values(pairs)
        features = dense(self._mapped(X))[:, self.feature_order]
        values, rows = np.empty((len(pairs), self.n_columns)), np.arange(len(pairs))
        nodes, exact_nodes = _FIRST_NODES, (self.n_columns + 1) // 2
        while True:
            values[rows] = self._integrate(features[rows], pairs[rows], min(nodes, exact_nodes))
            rows = rows[abs(values[rows].sum(1) - totals[rows]) > _SUM_TOLERANCE]
            if len(rows) == 0 or nodes >= min(exact_nodes, _MOST_NODES):
                return values
            nodes *= 2

    def _integrate(self, features: np.ndarray, pairs: np.ndarray, nodes: int) -> np.ndarray:
        """Returns the Shapley values by Gauss-Legendre quadrature."""
        abscissas, weights = np.polynomial.legendre.leggauss(nodes)
        abscissas, weights = (abscissas + 1) / 2, weights / 2  # from (-1, 1) to (0, 1)
        x, step = self._on_device(features), native.MOST_SHAPLEY_NODES
        starts = range(0, nodes, step)
        parts = x.new_empty(len(starts), len(x), self.n_columns)
        for start, out in zip(starts, parts, strict=True):
            native.run(
                "Shapley",
                x,
                kernel=self.kernel,
                x=x,
                pairs=self._on_device(pairs.ravel()),
                abscissas=self._on_device(abscissas[start : start + step]),
                weights=self._on_device(weights[start : start + step]),
                out=out,
                **self.arguments,
            )
        return parts.sum(0).cpu().numpy()
