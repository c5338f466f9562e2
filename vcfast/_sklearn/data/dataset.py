"""Validated training data, sorted by class as the solvers need it."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..._core.kernels import Kernel, Linear, Precomputed, spec_of
from ..._core.matrix import (
    KernelMatrix,
    LinearFactor,
    Samples,
    class_ranges,
    is_gpu,
    kernel_matrix,
    squared_distances,
    take,
    upload,
)
from ..._core.solver import Classes
from .. import thresholds
from .rows import Rows


@dataclass(frozen=True)
class Dataset:
    rows: Rows
    """The rows in use, sorted by class. The weights follow this order."""
    index: np.ndarray
    """The user's number for each."""
    y: np.ndarray
    """The labels of all of the user's rows."""
    sample_weights: np.ndarray
    weights: np.ndarray
    """Sample weights times class weights."""
    sizes: list[int]
    classes: np.ndarray
    names: tuple[str, ...] | None
    """Of the columns."""
    gram: Tensor | None
    """X on the device, if it is a precomputed matrix."""
    seed: int
    """Of every draw."""
    left_out_shares: np.ndarray | None = None
    """The share of its weight that a row loses when it is left out. None stands for all of it."""
    is_merged: bool = False
    recurs_by_chance: bool = False
    """Whether equal rows were merged that are no copies of one another."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def device(self) -> torch.device:
        return self.rows.device

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32 if self.rows.dtype is np.float32 else torch.float64

    @property
    def is_precomputed(self) -> bool:
        return self.gram is not None

    @property
    def is_on_gpu(self) -> bool:
        return is_gpu(self.device)

    def on_device(self, values: Any) -> Tensor:
        return upload(np.asarray(values), self.device)

    def matrix(self, kernel: Kernel) -> KernelMatrix:
        spec = spec_of(kernel, self.device)
        if self.gram is None:
            return kernel_matrix(spec, self.rows_for(kernel).on_device())
        is_whole = len(self) == len(self.gram) and (np.diff(self.index) > 0).all()  # spares a copy
        return kernel_matrix(spec, self.gram, None if is_whole else self.on_device(self.index))

    def rows_for(self, kernel: Kernel) -> Rows:
        return self.rows.centred() if needs_centring(self.rows.X, kernel) else self.rows

    def ridges(self, Cs: list[float]) -> Tensor:
        with np.errstate(over="ignore", divide="ignore"):
            return self.on_device(1 / np.outer(Cs, self.weights))

    @cached_property
    def classes_by_row(self) -> Classes:
        return Classes.of_sizes(self.sizes, self.device)

    @cached_property
    def codes(self) -> np.ndarray:
        """Each row's class, counted from 0."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    @cached_property
    def used_columns(self) -> list[int]:
        """How many each class has values in."""
        return [len(LinearFactor.columns_of(self.rows[own])) for own in class_ranges(self.sizes)]

    @cached_property
    def own_class(self) -> Tensor:
        return self.on_device(self.codes)

    @cached_property
    def slots(self) -> Tensor:
        return self.classes_by_row.slots_of_weights(self.own_class)

    @cached_property
    def can_be_left_out(self) -> np.ndarray:
        """Marks the rows whose class would still have weight."""
        has_others, shares = np.array(self.sizes)[self.codes] > 1, self.left_out_shares
        return has_others if shares is None else has_others | (shares < 1)

    @property
    def can_hold_out(self) -> bool:
        """Is False if so many classes have a single row that the others cannot speak for them."""
        usable = self.can_be_left_out
        return usable.mean() >= thresholds.LEAST_HELD_OUT_SHARE and np.ptp(self.codes[usable]) > 0

    def misleads_the_span(self, favours_rare: bool = False) -> bool:
        """A rare row's neighbours are support vectors only for its sake. The span keeps them when
        it leaves, and they hold its score above those of the other rows."""
        largest = max(self.sizes)
        others = min(self.sizes) if favours_rare else len(self) - largest
        return others < thresholds.RARE_SHARE * largest and self.can_hold_out

    @property
    def class_weights(self) -> np.ndarray:
        firsts = np.cumsum([0, *self.sizes[:-1]])
        return self.weights[firsts] / self.sample_weights[firsts]

    @property
    def largest_pair(self) -> int:
        return sum(sorted(self.sizes)[-2:])

    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def mapped(self, column_map: Any) -> "Dataset":
        """Returns the same rows as seen through a `ColumnMap`, or as given for None."""
        if column_map is self.rows.column_map:
            return self
        rows = replace(self.rows, column_map=column_map, origin=None)
        return replace(self, rows=rows if self.rows.origin is None else rows.centred())

    def in_float32(self) -> "Dataset":
        """Centres the rows and rounds them, unless their units lie outside that range."""
        rows, (least, most) = self.rows.centred(), thresholds.FLOAT32_FEATURES
        fits = least < max(abs(X).max() for _, X in rows.blocks()) < most
        return replace(self, rows=replace(rows, dtype=np.float32 if fits else np.float64))

    def usual_weight(self) -> float:
        """Returns the weight of an ordinary row, in whatever unit the user's weights are."""
        weights, shares = self.sample_weights, self.left_out_shares
        single = weights if shares is None else weights * shares
        order = single.argsort()
        # A median by weight passes over rows that have next to none, and the cap over a huge few.
        masses = np.minimum(single[order], single[order[int(0.9 * (len(order) - 1))]]).cumsum()
        half = 0.499999 * masses[-1]  # round-off must not decide an even split
        median = single[order[np.searchsorted(masses, half)]]
        return float(f"{median * self.weights.sum() / weights.sum():.12g}")

    def distances_sq(self, positions: np.ndarray) -> Tensor:
        """Returns the squared distances from some rows to all."""
        if (features := self._few_features) is not None:
            return squared_distances(take(features, self.on_device(positions)), features)
        if not self.is_precomputed:
            rows = self.rows_for(Linear())
            some = rows[positions].on_device()
            out = torch.empty(len(positions), len(self), dtype=self.dtype, device=self.device)
            for part in rows.parts():
                out[:, part] = squared_distances(some, rows[part].on_device())
            return out
        matrix, at = self.matrix(Precomputed()), self.on_device(positions)
        diagonal = matrix.diagonal()
        return (matrix.rows(at).mul_(-2) + diagonal).add_(diagonal[at, None])

    @cached_property
    def _few_features(self) -> Samples | None:
        """The rows on the device, unless they are too many to copy."""
        are_few = not self.is_precomputed and len([*self.rows.parts()]) == 1
        return self.rows_for(Linear()).on_device() if are_few else None

    def subset(self, rows: int, favours_rare: bool = False) -> "Dataset":
        """Returns about `rows` rows, whose classes keep their shares of the weight. Subsets are
        nested."""
        if rows >= len(self):
            return self
        due = np.array(self.sizes) * rows / len(self)
        favoured = favours_rare * thresholds.RARE_CLASS_SHARE * rows / len(due)
        least = max(thresholds.LEAST_CLASS_ROWS, favoured)
        sizes = np.minimum(np.maximum(due, least), self.sizes).astype(int)
        if favours_rare:  # the largest class makes room
            sizes[due.argmax()] -= np.clip(sizes.sum() - rows, 0, sizes.max() // 2)
        random = self.random()
        parts = [
            end - size + random.permutation(size)[:wanted]
            for size, end, wanted in zip(self.sizes, accumulate(self.sizes), sizes, strict=True)
        ]
        return self.at(np.concatenate(parts), np.repeat(due / sizes, sizes))

    def spread_out(self) -> np.ndarray:
        """Returns the positions of a few rows that stand for all."""
        fitting = int(thresholds.SAMPLE_VALUES * self.rows.X.shape[0] / (self.rows.X.size + 1))
        count = min(max(fitting, thresholds.LEAST_SAMPLE_ROWS), thresholds.SAMPLE_ROWS, len(self))
        return (2 * np.arange(count) + 1) * len(self) // (2 * count)

    def at(self, kept: np.ndarray, factors: np.ndarray | float = 1.0) -> "Dataset":
        """Returns the rows at some positions, which are sorted by class, with scaled weights."""
        return replace(
            self,
            rows=self.rows[kept],
            index=self.index[kept],
            sample_weights=self.sample_weights[kept] * factors,
            weights=self.weights[kept] * factors,
            sizes=np.bincount(self.codes[kept]).tolist(),
            left_out_shares=None if self.left_out_shares is None else self.left_out_shares[kept],
        )


def needs_centring(X: Any, kernel: Kernel) -> bool:
    """Sparse rows are measured from the origin, which is slow if a column such as a year is far."""
    return sparse.issparse(X) and kernel._ignores_shifts
