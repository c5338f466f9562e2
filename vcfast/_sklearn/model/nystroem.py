"""Draws a Nyström basis, guided by a pilot: an exact fit to a few rows."""

import math
from functools import partial

import numpy as np

from ..._core.kernels import Kernel
from ..._core.solver import Budget, Exact, Hyperplanes, Problem, Program
from ..data.copies import merged
from ..data.dataset import Dataset
from .model import Model

# An exact fit to this many rows takes about a tenth of a second.
PILOT_ROWS = 4000
# The pilot only ranks rows and counts support vectors, so a rough solution serves.
_PILOT_TOL = 1e-2
# The pilot scores a pool of this many rows, not all, and the basis is drawn from those.
_POOL_ROWS = 2**16
# For a large basis the pool is this many times its size, so that there is still a choice.
_POOL_FACTOR = 8
# A row beyond the pilot's margins keeps this much of a chance, since the pilot may be wrong.
_LEAST_CHANCE = 0.01
# This share of the basis is split equally among the classes, so that rare ones get rows.
_RESERVED_SHARE = 0.25


class Pilot:
    """An exact fit to a sample, which shows what a fit to all rows would need."""

    def __init__(self, data: Dataset, kernel: Kernel, C: float, budget: Budget) -> None:
        self.data = data
        self.sample = sample = data.subset(PILOT_ROWS, favours_rare=True)
        matrix, ridges, solver = sample.matrix(kernel), sample.ridges([C]), Exact(_PILOT_TOL)
        problem = Problem(
            matrix, sample.classes_by_row, ridges, solver, usable_bytes=budget.usable()
        )
        hulls = problem.solve(Program.HULLS)
        # The model is made only when it is needed, since it copies its support vectors.
        self.model = partial(Model.of_hulls, sample, kernel, hulls)
        self.multipliers = Hyperplanes.of(hulls, sample.pair_indices).multipliers[0].cpu().numpy()
        self.overflows = not np.isfinite(self.multipliers).all()  # the final fit raises the error

    def exact_work(self) -> float:
        """Returns about how many entries a pass of the exact solver reads: each pair's rows times
        its support vectors."""
        if self.overflows:
            return math.inf
        rows, sampled = (np.add.outer(d.sizes, d.sizes) for d in (self.data, self.sample))
        # A support vector of the sample stands for rows / sampled of the pair's own.
        by_vector = (rows.astype(float) ** 2 / sampled)[:, self.sample.codes]
        return by_vector[self.multipliers > 0].sum()

    def draw(self, size: int, most_per_class: int) -> Dataset:
        """Returns a basis of `size` distinct rows. It favours rows within the pilot's margins,
        which are likely to be support vectors."""
        pool = merged(self.data.subset(max(_POOL_ROWS, _POOL_FACTOR * size), favours_rare=True))
        chances = pool.weights * (self._slacks(pool) + _LEAST_CHANCE)
        # Taking the rows with the smallest keys draws them by their chances, without replacement.
        with np.errstate(divide="ignore"):  # a row of weight 0 comes last, and is not allowed
            keys = pool.random().exponential(size=len(pool)) / chances
        rank_in_class = np.empty(len(pool), int)
        by_class_and_key = np.lexsort([keys, pool.codes])
        rank_in_class[by_class_and_key] = np.concatenate([np.arange(n) for n in pool.sizes])
        reserved = max(int(_RESERVED_SHARE * size / len(pool.sizes)), 1)
        keys[rank_in_class < reserved] = 0
        allowed = np.flatnonzero((rank_in_class < most_per_class) & (chances > 0))
        return pool.at(np.sort(allowed[keys[allowed].argsort(kind="stable")[:size]]))

    def _slacks(self, pool: Dataset) -> np.ndarray:
        """Returns each row's largest slack against another class, clipped to [0, 1]."""
        rows = np.arange(len(pool))
        if self.overflows:
            return np.ones(len(pool))
        margins = self.model().margins(pool, rows)
        margins[pool.codes, rows] = 1
        return np.clip(1 - np.nan_to_num(margins.min(0)), 0, 1)
