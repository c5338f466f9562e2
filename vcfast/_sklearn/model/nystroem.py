"""Draws a Nyström basis, guided by a pilot: an exact fit to a few rows."""

import math
from functools import partial

import numpy as np

from ..._core.kernels import Kernel
from ..._core.solver import Exact, Hyperplanes, Problem, Program
from .. import thresholds
from ..data.copies import merged
from ..data.dataset import Dataset
from .memory import within_free_memory
from .model import Model


class Pilot:
    def __init__(self, data: Dataset, kernel: Kernel, C: float, budget: int) -> None:
        self.data = data
        self.sample = sample = data.subset(thresholds.PILOT_ROWS, favours_rare=True)
        solver = within_free_memory(Exact(thresholds.RANKING_TOL, memory=budget), data)
        problem = Problem(sample.matrix(kernel), sample.classes_by_row, sample.ridges([C]), solver)
        hulls = problem.solve(Program.HULLS)
        self.model = partial(Model.of_hulls, sample, kernel, hulls)  # a model would copy its rows
        self.multipliers = Hyperplanes.of(hulls, sample.slots).multipliers[0].cpu().numpy()
        self.overflows = not np.isfinite(self.multipliers).all()  # the fit itself will say so

    def exact_work(self) -> float:
        """Returns about how many entries a pass of the exact solver reads: each pair's rows times
        its support vectors."""
        if self.overflows:
            return math.inf
        rows, sampled = (np.add.outer(d.sizes, d.sizes) for d in (self.data, self.sample))
        by_vector = (rows.astype(float) ** 2 / sampled)[:, self.sample.codes]
        return by_vector[self.multipliers > 0].sum()

    def draw(self, size: int, most_per_class: int) -> Dataset:
        """Favours rows that the pilot leaves within its margins, as support vectors are."""
        pool_rows = max(thresholds.POOL_ROWS, thresholds.POOL_FACTOR * size)
        pool = merged(self.data.subset(pool_rows, favours_rare=True))
        chances = pool.weights * (self._shortfalls(pool) + thresholds.LEAST_CHANCE)
        turns = pool.random().exponential(size=len(pool)) / chances
        ranks = np.empty(len(pool), int)
        ranks[np.lexsort([turns, pool.codes])] = np.concatenate([*map(np.arange, pool.sizes)])
        turns[ranks < max(int(thresholds.RARE_CLASS_SHARE * size / len(pool.sizes)), 1)] = 0
        allowed = np.flatnonzero(ranks < most_per_class)
        return pool.at(np.sort(allowed[turns[allowed].argsort(kind="stable")[:size]]))

    def _shortfalls(self, pool: Dataset) -> np.ndarray:
        rows = np.arange(len(pool))
        if self.overflows:
            return np.ones(len(pool))
        margins = self.model().margins(pool, rows)
        margins[pool.codes, rows] = 1
        return np.clip(1 - np.nan_to_num(margins.min(0)), 0, 1)
