"""The fitted classifier: the one thing that predicts, is exported and is stored."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from ..._core.inputs import check_supported
from ..._core.kernels import Kernel, Linear, Precomputed
from ..._core.matrix import download
from ..._core.solver import Hyperplanes, Solution
from ..columns.column_map import ColumnMap, map_of_model
from ..columns.drift import DriftCheck
from ..data.dataset import Dataset
from ..data.rows import SCORES_PER_BLOCK, for_the_kernel, working_type
from . import pairs
from .calibration import Calibration
from .expansion import Expansion
from .linear import LinearPredictor
from .predictor import Predictor

# From so many classes on, a knockout scores fewer pairs than the vote does.
_KNOCKOUT_CLASSES = 5
# With a multiple of so many rows in a block, `Gram` and `Predict` leave no vector lane empty.
_BLOCK_STEP = 64
# So many rows fill one vector, and so take no longer than a single row.
_LEAST_BLOCK_ROWS = 4


class Candidate(NamedTuple):
    """One setting of everything that a search chooses."""

    columns: ColumnMap | None
    kernel: Kernel
    C: float


class Sample(NamedTuple):
    """A few training rows and their weights, which explanations compare a row with."""

    rows: Any
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Model:
    classes: np.ndarray
    n_features: int
    """The columns of the rows that it scores. For a table, those are the encoded columns."""
    columns: ColumnMap
    kernel: Kernel
    expansion: Expansion
    calibration: Calibration | None = None
    decides_by_votes: bool = True
    """If False, it predicts the class whose weighted probability is highest."""
    sample: Sample | None = None
    cache: dict[Any, Any] = field(default_factory=dict, init=False)
    """Predictors and explainers, which are built when they are first needed."""

    @classmethod
    def of(
        cls,
        data: Dataset,
        kernel: Kernel,
        multipliers: np.ndarray,
        offsets: np.ndarray,
        **form: Any,
    ) -> "Model":
        """Returns the model that keeps those rows of `data` that have a nonzero multiplier.

        The multipliers are [classes, rows] and the offsets [pairs], as the solver has them. `form`
        holds other fields of the `Expansion`.
        """
        X, support = data.rows.X, np.flatnonzero(multipliers.any(0))
        vectors = (X[:, :0] if data.is_precomputed else X)[data.rows.index[support]]
        expansion = Expansion(
            data.index[support],
            for_the_kernel(vectors, None, None, working_type(X)),
            np.bincount(data.codes[support], minlength=len(data.sizes)),
            multipliers.take(support, 1),
            np.array(offsets),
            **form,
        )
        columns = data.rows.column_map or map_of_model(None, X.shape[1])
        return cls(data.classes, X.shape[1], columns, kernel, expansion)

    @classmethod
    def of_hulls(
        cls, data: Dataset, kernel: Kernel, hulls: Solution, candidate: int = 0
    ) -> "Model":
        """Returns the model of one candidate, of those whose hulls were solved together."""
        own = slice(candidate, candidate + 1)
        solved = Solution(hulls.values[own], hulls.weights[own], offsets=hulls.offsets[own])
        planes = download(*Hyperplanes.of(solved, data.pair_indices))
        return cls.of(data, kernel, *(part[0] for part in planes))

    def calibrated(self, calibration: Calibration, class_weights: np.ndarray) -> "Model":
        """Returns the model with probabilities. The calibration's biases move into the offsets, so
        that a score's sign tells the likelier class."""
        shifts = calibration.offsets(class_weights)[pairs.classes_of_pairs(len(self.classes))]
        offsets = self.expansion.offsets + shifts
        biases = np.log(class_weights).mean() - np.log(class_weights)
        return replace(
            self,
            expansion=replace(self.expansion, offsets=offsets),
            calibration=replace(calibration, biases=biases),
            decides_by_votes=False,
        )

    @property
    def width(self) -> int:
        """How many features the kernel sees."""
        return self.columns._width

    @cached_property
    def drift_check(self) -> DriftCheck | None:
        """What compares new rows with the training rows, if those were dense and some are kept."""
        if self.sample is None or sparse.issparse(self.sample.rows):
            return None
        self.expansion.check(len(self.classes), self.n_features, self.width)
        return DriftCheck(self.columns, self.sample.rows, self.expansion.vectors)

    @cached_property
    def mapped_expansion(self) -> Expansion:
        """The expansion with its vectors as the kernel sees them, in float64."""
        vectors = for_the_kernel(self.expansion.vectors, self.columns, None, np.float64)
        return replace(self.expansion, vectors=vectors)

    def scores(
        self, X: Any, device: Any, index: np.ndarray | None = None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yields the scores, [rows, pairs], of one block of rows after another. They are the rows
        of X that `index` lists, or all."""
        predictor = self.predictor(working_type(X), device)
        for block, rows in self._blocks(X, index, predictor, for_all_pairs=True):
            yield block, predictor.scores(rows)

    def scores_of(self, data: Dataset, positions: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yields `scores` for some rows of a data set."""
        return self.scores(data.rows.X, data.device, data.rows.index[positions])

    def margins(self, data: Dataset, positions: np.ndarray) -> np.ndarray:
        """Returns [c, row] for some rows of a data set: the score for a row's own class against
        class c, or 0 against itself."""
        X, index, codes = data.rows.X, data.rows.index[positions], data.codes[positions]
        predictor = self.predictor(working_type(X), data.device)
        margins = np.empty((len(self.classes), len(codes)))
        for block, rows in self._blocks(X, index, predictor, for_all_pairs=False):
            rivals = np.tile(np.arange(len(self.classes)), (rows.shape[0], 1))
            margins[:, block] = predictor.scores_against(rows, codes[block], rivals).T
        return margins

    def winners(self, X: Any, device: Any) -> np.ndarray:
        """Returns the index of each row's predicted class."""
        predictor = self.predictor(working_type(X), device)
        is_large_vote = self.decides_by_votes and len(self.classes) >= _KNOCKOUT_CLASSES
        if not (is_large_vote and isinstance(predictor, Predictor)):
            return pairs.winners(self.decisions(X, device))
        blocks = self._blocks(X, None, predictor, for_all_pairs=False)
        found = np.concatenate([predictor.outright_winners(rows) for _, rows in blocks])
        if (is_undecided := found < 0).any():
            found[is_undecided] = pairs.winners(self.decisions(X[is_undecided], device))
        return found

    def decisions(self, X: Any, device: Any) -> np.ndarray:
        """Returns the values of `decision_function`."""
        if self.decides_by_votes or len(self.classes) == 2 or self.calibration is None:
            return self._from_scores(X, device, pairs.decisions)
        return self.log_probabilities(X, device) - self.calibration.biases

    def log_probabilities(self, X: Any, device: Any) -> np.ndarray:
        """Returns [rows, classes]. The model must be calibrated."""
        assert self.calibration is not None
        return self._from_scores(X, device, self.calibration.log_probabilities)

    def predictor(self, dtype: type, device: Any) -> Predictor | LinearPredictor:
        """Returns what scores blocks of rows of that type."""
        if (dtype, device) not in self.cache:
            self.cache[dtype, device] = self._new_predictor(dtype, device)
        return self.cache[dtype, device]

    def _new_predictor(self, row_type: type, device: Any) -> Predictor | LinearPredictor:
        expansion, is_precomputed = self.expansion, isinstance(self.kernel, Precomputed)
        expansion.check(len(self.classes), 0 if is_precomputed else self.n_features, self.width)
        if expansion.normals is not None:
            return LinearPredictor(expansion, self.columns)
        device = torch.device("cpu" if device is None else device)
        check_supported(device, "this estimator")
        dtype = np.promote_types(row_type, expansion.vectors.dtype)
        is_dense_linear = self.kernel == Linear() and not sparse.issparse(expansion.vectors)
        normals_are_fewer = len(expansion.offsets) <= len(expansion.support)
        if is_dense_linear and normals_are_fewer:
            # The multipliers were solved for the vectors as they were rounded.
            vectors = for_the_kernel(expansion.vectors, self.columns, None, dtype).astype(float)
            return LinearPredictor(replace(expansion, vectors=vectors), self.columns)
        return Predictor(expansion, self.columns, self.kernel, dtype, device)

    def _from_scores(
        self, X: Any, device: Any, finish: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        found = np.concatenate([finish(scores) for _, scores in self.scores(X, device)])
        if not np.isfinite(found).all():
            raise ValueError("the kernel's values on X overflow; scale X down")
        return found

    def _blocks(
        self,
        X: Any,
        index: np.ndarray | None,
        predictor: Predictor | LinearPredictor,
        for_all_pairs: bool,
    ) -> Iterator[tuple[slice, Any]]:
        """Yields the rows that `index` lists, or all, in blocks that bound the memory."""
        added_by_one_hot = self.width - self.n_features
        values = predictor.values_per_row(X, for_all_pairs) + added_by_one_hot
        size = max(SCORES_PER_BLOCK // values, _LEAST_BLOCK_ROWS)
        if for_all_pairs and size > _BLOCK_STEP:
            size -= size % _BLOCK_STEP
        if index is None and X.shape[0] <= size:  # slicing would copy a sparse X
            yield slice(0, X.shape[0]), X
            return
        for start in range(0, X.shape[0] if index is None else len(index), size):
            block = slice(start, start + size)
            yield block, X[block if index is None else index[block]]
