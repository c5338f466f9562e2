"""The fitted classifier: the one thing that predicts, is exported and is stored."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..._core.kernels import Kernel, Precomputed
from ..._core.matrix import download
from ..._core.solver import Hyperplanes, Solution
from ..columns.column_map import ColumnMap
from ..data.dataset import Dataset
from ..data.rows import SCORES_PER_BLOCK, for_the_kernel, working_type
from .calibration import Calibration
from .expansion import Expansion
from .pairs import Pairs, winners
from .predictor import KernelPredictor, LinearPredictor


class Candidate(NamedTuple):
    """All that a search chooses."""

    columns: ColumnMap | None
    kernel: Kernel
    C: float


class Sample(NamedTuple):
    """A few training rows, as the model scores them."""

    rows: Any
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Model:
    classes: np.ndarray
    n_features: int
    """Of the rows that it scores, which for a table are its slots."""
    columns: ColumnMap | None
    kernel: Kernel
    expansion: Expansion
    calibration: Calibration | None = None
    decides_by_votes: bool = True
    """Or else it predicts the class that is likeliest after the class weights."""
    fills: np.ndarray | None = None
    """What stands in a gap among plain numbers. Without these, a gap is an error."""
    sample: Sample | None = None
    cache: dict[Any, Any] = field(default_factory=dict, init=False)
    """What is derived from the rest, to predict or to explain."""

    @classmethod
    def of(
        cls,
        data: Dataset,
        kernel: Kernel,
        multipliers: np.ndarray,
        offsets: np.ndarray,
        **form: Any,
    ) -> "Model":
        """Takes multipliers for all rows of `data` and offsets by pair, as the solver has them."""
        k, X = len(data.sizes), data.rows.X
        support, table = np.flatnonzero(multipliers.any(0)), np.zeros((k, k))
        table[np.tril_indices(k, -1)] = offsets
        vectors = (X[:, :0] if data.is_precomputed else X)[data.rows.index[support]]
        expansion = Expansion(
            data.index[support],
            for_the_kernel(vectors, None, None, working_type(X)),
            np.bincount(data.codes[support], minlength=k),
            multipliers.take(support, 1),
            table.T - table,
            **form,
        )
        return cls(data.classes, X.shape[1], data.rows.column_map, kernel, expansion)

    @classmethod
    def of_hulls(
        cls, data: Dataset, kernel: Kernel, hulls: Solution, candidate: int = 0
    ) -> "Model":
        own = slice(candidate, candidate + 1)
        solved = Solution(hulls.values[own], hulls.weights[own], offsets=hulls.offsets[own])
        planes = download(*Hyperplanes.of(solved, data.slots))
        return cls.of(data, kernel, *(part[0] for part in planes))

    def calibrated(self, calibration: Calibration, class_weights: np.ndarray) -> "Model":
        """Moves the biases into the offsets, so that a score's sign tells the likelier class."""
        offsets = self.expansion.offsets + calibration.offsets(class_weights)
        biases = np.log(class_weights).mean() - np.log(class_weights)
        return replace(
            self,
            expansion=replace(self.expansion, offsets=offsets),
            calibration=replace(calibration, biases=biases),
            decides_by_votes=False,
        )

    @property
    def reads_tables(self) -> bool:
        return self.columns is not None and self.columns.encodings is not None

    @property
    def width(self) -> int:
        """Is how many features the kernel sees."""
        return self.n_features if self.columns is None else self.columns._width

    @cached_property
    def mapped_expansion(self) -> Expansion:
        """The expansion with its vectors as the kernel sees them, in float64."""
        vectors = for_the_kernel(self.expansion.vectors, self.columns, None, np.float64)
        return replace(self.expansion, vectors=vectors)

    def scores(
        self, X: Any, device: Any, index: np.ndarray | None = None
    ) -> Iterator[tuple[slice, Pairs, Tensor]]:
        """Scores the rows of X that `index` lists, or all. Yields one block of them after another,
        as [pairs, rows]."""
        predictor = self._predictor(working_type(X), device)
        size = predictor.pairs.rows_per_block(self._values_per_row(predictor, X))
        for at in range(0, X.shape[0] if index is None else len(index), size):
            block = slice(at, at + size)
            rows = X[index[block]] if index is not None else X if size >= X.shape[0] else X[block]
            yield block, predictor.pairs, predictor(rows)

    def winners(self, X: Any, device: Any) -> np.ndarray:
        """Returns the place of each row's predicted class."""
        predictor = self._predictor(working_type(X), device)
        if not (predictor.scores_single_pairs and self.decides_by_votes):
            return winners(self.decisions(X, device))
        blocks = (X[block] for block in self._blocks(predictor, X, X.shape[0]))
        found = np.concatenate([*map(predictor.outright_winners, blocks)])
        if (is_open := found < 0).any():
            found[is_open] = winners(self.decisions(X[is_open], device))
        return found

    def decisions(self, X: Any, device: Any) -> np.ndarray:
        return self._by_row(X, device, self._decide)

    def log_probabilities(self, X: Any, device: Any) -> np.ndarray:
        assert self.calibration is not None
        return self._by_row(X, device, self.calibration.log_probabilities)

    def _decide(self, pairs: Pairs, scores: Tensor) -> np.ndarray:
        if self.decides_by_votes or len(pairs) == 1 or self.calibration is None:
            return pairs.decisions(scores)
        return self.calibration.log_probabilities(pairs, scores) - self.calibration.biases

    def _by_row(self, X: Any, device: Any, finish: Callable[[Pairs, Tensor], Any]) -> np.ndarray:
        found = np.concatenate(
            [finish(pairs, scores) for _, pairs, scores in self.scores(X, device)]
        )
        if not np.isfinite(found).all():
            raise ValueError("the kernel's values on X overflow; scale X down")
        return found

    def _blocks(self, predictor: Any, X: Any, rows: int) -> Iterator[slice]:
        size = max(SCORES_PER_BLOCK // self._values_per_row(predictor, X), 1)
        return (slice(at, at + size) for at in range(0, rows, size))

    def _values_per_row(self, predictor: Any, X: Any) -> int:
        return predictor.values_per_row(X) + self.width * self.reads_tables

    def _predictor(self, dtype: type, device: Any) -> Any:
        if (dtype, device) not in self.cache:
            expansion, is_precomputed = self.expansion, isinstance(self.kernel, Precomputed)
            expansion.check(len(self.classes), 0 if is_precomputed else self.n_features, self.width)
            self.cache[dtype, device] = (
                KernelPredictor(expansion, self.columns, self.kernel, dtype, device)
                if expansion.normals is None
                else LinearPredictor(expansion, self.columns)
            )
        return self.cache[dtype, device]

    def margins(self, data: Dataset, positions: np.ndarray) -> np.ndarray:
        """Returns [c, row]: the score for the own class of some of the rows against class c."""
        X, index, codes = data.rows.X, data.rows.index[positions], data.codes[positions]
        if (predictor := self._predictor(working_type(X), data.device)).scores_single_pairs:
            parts = self._blocks(predictor, X, len(index))
            return np.hstack([predictor.margins(X[index[part]], codes[part]) for part in parts])
        blocks = self.scores_of(data, positions)
        return np.hstack([pairs.margins(scores, codes[block]) for block, pairs, scores in blocks])

    def scores_of(
        self, data: Dataset, positions: np.ndarray
    ) -> Iterator[tuple[slice, Pairs, Tensor]]:
        return self.scores(data.rows.X, data.device, data.rows.index[positions])
