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
from .rows import Rows

# A subset keeps this many rows of even the rarest class, so that some can be held out.
_LEAST_CLASS_ROWS = 5
# A subset that favours rare classes gives each this share of what equal classes would have.
_FAVOURED_CLASS_SHARE = 0.25
# Rows are rare if they are under this share of the largest class. The span flatters such rows.
RARE_SHARE = 0.1
# If a smaller share of the rows can be left out, their scores do not speak for the rest.
_LEAST_HELD_OUT_SHARE = 0.75
# Squared distances and gamma stay within float32's range if the features' size lies within this.
FLOAT32_FEATURES = 1e-10, 1e12
# A model keeps this many rows to explain by, which gives a column's mean to 4% of its spread.
_BACKGROUND_ROWS = 512
# It keeps fewer wide rows, so that they have at most this many values...
_BACKGROUND_VALUES = 2**17
# ...but never fewer rows than this.
_LEAST_BACKGROUND_ROWS = 64


@dataclass(frozen=True)
class Dataset:
    rows: Rows
    """The rows in use, sorted by class. The weights follow this order."""
    index: np.ndarray
    """Each row's number in the user's X."""
    y: np.ndarray
    """The labels of all of the user's rows."""
    sample_weights: np.ndarray
    weights: np.ndarray
    """Sample weights times class weights."""
    sizes: list[int]
    """How many rows each class has."""
    classes: np.ndarray
    names: tuple[str, ...] | None
    """The names of the columns."""
    gram: Tensor | None
    """X on the device, if it is a precomputed matrix."""
    seed: int
    """The seed of every random draw."""
    owns_rows: bool = True
    """Whether X is a copy, which the user cannot change."""
    copies: np.ndarray | None = None
    """How many of the user's rows were merged into each. None stands for one."""
    left_out_shares: np.ndarray | None = None
    """The share of its weight that a row loses when it is left out. None stands for all of it."""
    recurs_by_chance: bool = False
    """Whether the equal rows that were merged are independent occurrences, and not copies."""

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

    def ridges(self, Cs: list[float], factors: np.ndarray | float = 1.0) -> Tensor:
        """Returns [C, row]: 1 / (C × weight × factor), which is infinite for a row of weight 0."""
        weights = self.weights * factors
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            ridges = np.where(weights > 0, 1 / (np.array(Cs)[:, None] * weights), np.inf)
        return self.on_device(ridges)

    @cached_property
    def classes_by_row(self) -> Classes:
        return Classes.of_sizes(self.sizes, self.device)

    @cached_property
    def codes(self) -> np.ndarray:
        """Each row's class, counted from 0."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    @cached_property
    def used_columns(self) -> list[int]:
        """How many columns each class has values in."""
        return [len(LinearFactor.columns_of(self.rows[own])) for own in class_ranges(self.sizes)]

    @cached_property
    def own_class(self) -> Tensor:
        return self.on_device(self.codes)

    @cached_property
    def pair_indices(self) -> Tensor:
        return self.classes_by_row.pair_indices(self.own_class)

    @cached_property
    def can_be_left_out(self) -> np.ndarray:
        """Marks the rows whose class would still have weight without them."""
        has_others, shares = np.array(self.sizes)[self.codes] > 1, self.left_out_shares
        return has_others if shares is None else has_others | (shares < 1)

    @property
    def can_hold_out(self) -> bool:
        """Whether enough rows can be left out to score a model, which a class of one row cannot."""
        usable = self.can_be_left_out
        return usable.mean() >= _LEAST_HELD_OUT_SHARE and np.ptp(self.codes[usable]) > 0

    def has_rare_rows(self, in_any_class: bool = False) -> bool:
        """Returns whether all rows outside the largest class are rare, or those of any one class.

        A rare row's neighbours are support vectors only for its sake. The span keeps them when the
        row is left out, and they hold its score too high, so such data needs folds.
        """
        largest = max(self.sizes)
        others = min(self.sizes) if in_any_class else len(self) - largest
        return others < RARE_SHARE * largest and self.can_hold_out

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
        """Returns the rows centred, and rounded to float32 if their units allow that."""
        rows, (least, most) = self.rows.centred(), FLOAT32_FEATURES
        fits = least < max(abs(X).max() for _, X in rows.blocks()) < most
        return replace(self, rows=replace(rows, dtype=np.float32 if fits else np.float64))

    def usual_weight(self) -> float:
        """Returns the weight of an ordinary row, in whatever unit the user's weights are."""
        weights, shares = self.sample_weights, self.left_out_shares
        single = weights if shares is None else weights * shares
        order = single.argsort()
        # A weighted median ignores rows with next to no weight, and the cap ignores a huge few.
        masses = np.minimum(single[order], single[order[int(0.9 * (len(order) - 1))]]).cumsum()
        half = 0.499999 * masses[-1]  # round-off must not decide an even split
        median = single[order[np.searchsorted(masses, half)]]
        return float(f"{median * self.weights.sum() / weights.sum():.12g}")

    def distances_sq(self, positions: np.ndarray, among: np.ndarray | None = None) -> Tensor:
        """Returns the squared distances from the rows at `positions` to those `among`, or all."""
        columns = slice(None) if among is None else self.on_device(among)
        if self.is_precomputed:
            matrix, at = self.matrix(Precomputed()), self.on_device(positions)
            diagonal = matrix.diagonal()
            return (matrix.rows(at).mul_(-2) + diagonal).add_(diagonal[at, None])[:, columns]
        if (features := self._few_features) is not None:
            others = features if isinstance(columns, slice) else take(features, columns)
            return squared_distances(take(features, self.on_device(positions)), others)
        rows = self.rows_for(Linear())
        some, rows = rows[positions].on_device(), rows if among is None else rows[among]
        out = torch.empty(len(positions), len(rows), dtype=self.dtype, device=self.device)
        for part in rows.parts():
            out[:, part] = squared_distances(some, rows[part].on_device())
        return out

    @cached_property
    def _few_features(self) -> Samples | None:
        """The rows on the device, unless they are too many to copy."""
        are_few = not self.is_precomputed and len([*self.rows.parts()]) == 1
        return self.rows_for(Linear()).on_device() if are_few else None

    def subset(self, rows: int, favours_rare: bool = False) -> "Dataset":
        """Returns about `rows` rows, whose classes keep their shares of the weight.

        A larger subset contains the smaller ones.
        """
        if rows >= len(self):
            return self
        due = np.array(self.sizes) * rows / len(self)
        favoured = _FAVOURED_CLASS_SHARE * rows / len(due) if favours_rare else 0
        least = max(_LEAST_CLASS_ROWS, favoured)
        sizes = np.minimum(np.maximum(due, least), self.sizes).astype(int)
        if favours_rare:  # at the cost of the largest class
            sizes[due.argmax()] -= np.clip(sizes.sum() - rows, 0, sizes.max() // 2)
        random = self.random()
        parts = [
            end - size + random.permutation(size)[:wanted]
            for size, end, wanted in zip(self.sizes, accumulate(self.sizes), sizes, strict=True)
        ]
        return self.at(np.concatenate(parts), np.repeat(due / sizes, sizes))

    def background_rows(self) -> np.ndarray:
        """Returns the positions of evenly spaced rows, against which predictions are explained."""
        fitting = int(_BACKGROUND_VALUES * self.rows.X.shape[0] / (self.rows.X.size + 1))
        count = min(max(fitting, _LEAST_BACKGROUND_ROWS), _BACKGROUND_ROWS, len(self))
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
            copies=None if self.copies is None else self.copies[kept],
            left_out_shares=None if self.left_out_shares is None else self.left_out_shares[kept],
        )


def needs_centring(X: Any, kernel: Kernel) -> bool:
    """Returns whether to centre X. Distances between sparse rows are slow to compute precisely if a
    column, such as a year, lies far from zero."""
    return sparse.issparse(X) and kernel._ignores_shifts
