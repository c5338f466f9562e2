"""Decides a fit's form: exact in the dual, or in the primal on a Nyström basis or the columns."""

import math
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import torch

from ..._core.kernels import Kernel, Linear
from ..._core.solver import Budget, Exact, Solver, check_solver
from ..._core.solver.budget import USABLE_SHARE
from ..._core.solver.primal_memory import bytes_needed
from ..data.dataset import Dataset
from ..data.neighbours import nearest_rows
from ..significance import is_significant
from . import memory
from .model import Model
from .nystroem import Pilot

# An exact fit to this many rows takes seconds, even if all are support vectors. A larger fit is as
# quick if its rows times its support vectors are under the square of this.
EXACT_ROWS = 40_000
# Pairs of classes with up to this many rows are solved many at a time, faster than on any basis.
EXACT_PAIR_ROWS = 8192
# An exact fit to this many rows takes minutes, which is affordable where a basis will not do.
AFFORDABLE_ROWS = 200_000
# The basis for two classes, which fits a million rows in about a minute. More classes get more.
BASIS_ROWS = 2000
# Building the Hessians costs about as much as this many extra training rows per basis row.
_HESSIAN_ROWS = 35
# An exact fit copies X, which may take this share of the budget.
_COPY_SHARE = 0.25
# A basis is compared with nearest neighbours on this many rows, which show a gain of a few points.
_VOTED_ROWS = 1000
# They look for neighbours among this many, which takes under a second.
_NEIGHBOUR_ROWS = 2**16
# A vote of this many neighbours outlasts some wrong labels.
_VOTING_NEIGHBOURS = 5
# A relative duality gap of this moves a held-out count by a row or so, in a third of the steps.
RANKING_TOL = 1e-2
# From this many rows on, the default solver stops at RANKING_TOL. Smaller fits take milliseconds.
_LEAST_ROUGH_ROWS = 5000

_REMEDY = "A small max_basis needs the least."


@dataclass
class Planner:
    max_basis: Any
    solver: Solver
    budget: Budget
    is_default_solver: bool = False
    _pilots: dict[Any, Pilot] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, max_basis: Any, solver: Solver | None, device: torch.device) -> "Planner":
        """Returns the planner for an estimator's parameters, where None is the default solver."""
        checked = check_solver(solver)
        return cls(max_basis, checked, Budget(int(checked.memory), device), solver is None)

    def __post_init__(self) -> None:
        is_count = isinstance(self.max_basis, Integral) and not isinstance(self.max_basis, bool)
        if not (self.max_basis >= 2 if is_count else self.max_basis in (None, "auto")):
            raise ValueError(
                f"max_basis must be 'auto', None or a number of rows from 2, not {self.max_basis!r}"
            )

    def solver_for(self, data: Dataset) -> Solver:
        """Returns the solver for an exact fit to these rows."""
        is_rough = self.is_default_solver and len(data) >= _LEAST_ROUGH_ROWS
        return Exact(RANKING_TOL) if is_rough else self.solver

    def basis_size(self, data: Dataset) -> int:
        if self.max_basis == "auto":
            return round(BASIS_ROWS * math.sqrt(len(data.sizes) / 2))
        return int(self.max_basis)

    def _most_per_class(self, data: Dataset) -> int:
        """Returns the most basis rows of one class, so that it cannot widen all of its pairs."""
        return round(self.basis_size(data) / math.sqrt(len(data.sizes) / 2))

    def _has_weight_vector(self, kernel: Kernel) -> bool:
        return self.max_basis == "auto" and kernel == Linear()

    def may_be_primal(self, data: Dataset, kernel: Kernel, C: float) -> bool:
        """Returns whether the sizes allow a fit in the primal. Raises if no fit can be done."""
        if not self._is_large(data, C):
            self.budget.require_free(memory.exact_fit_bytes(data), len(data), _REMEDY)
            return False
        if has_weight_vector := self._has_weight_vector(kernel):
            width = min(sum(sorted(data.used_columns)[-2:]), data.rows.columns)
            self.budget.of_host().require_free(memory.weight_vector_bytes(data), len(data), _REMEDY)
        else:
            largest = (min(size, self._most_per_class(data)) for size in sorted(data.sizes)[-2:])
            width = min(self.basis_size(data), sum(largest))
        needed = bytes_needed(len(data), width, not has_weight_vector)
        if needed <= self.budget.limit:
            # The passes run on the device, and the Hessians are kept and factored on the host.
            for budget in dict.fromkeys([self.budget, self.budget.of_host()]):
                budget.require_free(needed / USABLE_SHARE, len(data), _REMEDY)
            return True
        if self.max_basis == "auto" and len(data) <= AFFORDABLE_ROWS:
            return False
        is_in_reach = bytes_needed(len(data), 0, False) < self.budget.limit
        raise MemoryError(
            f"a fit to {len(data):,} rows with {width:,} weights for a pair of classes needs "
            f"{needed / 2**20:,.0f} MiB, and the solver's budget is "
            f"{self.budget.limit / 2**20:,.0f} MiB. Raise Exact(memory=...), or "
            + ("lower max_basis." if is_in_reach else "set max_basis=None.")
        )

    def _is_large(self, data: Dataset, C: float) -> bool:
        is_able = isinstance(self.solver, Exact) and math.inf > C and not data.is_precomputed
        if self.max_basis == "auto":
            has_large_pair = data.largest_pair > EXACT_PAIR_ROWS
            return is_able and len(data) > EXACT_ROWS and has_large_pair
        if self.max_basis is None or len(data) <= self.max_basis:
            return False
        if not is_able:
            raise ValueError(
                "a bounded basis needs the Exact solver, a finite C, and features in place of a "
                "precomputed kernel; set max_basis=None"
            )
        if self.max_basis < len(data.sizes):
            raise ValueError(
                f"max_basis={self.max_basis} is under a row for each of {len(data.sizes)} classes"
            )
        return True

    def is_primal(self, data: Dataset, kernel: Kernel, C: float) -> bool:
        """Returns whether the fit will be in the primal, which may take a pilot fit to tell."""
        if not self.may_be_primal(data, kernel, C):
            return False
        is_too_large_to_copy = memory.copy_bytes(data) > _COPY_SHARE * self.budget.limit
        if self.max_basis != "auto" or self._has_weight_vector(kernel) or is_too_large_to_copy:
            return True
        affordable = max(EXACT_ROWS**2, self._basis_work(data))
        return self._pilot(data, kernel, C).exact_work() > affordable

    def _basis_work(self, data: Dataset) -> float:
        """Returns the work of a fit on a basis, in the unit of `Pilot.exact_work`."""
        sizes = np.array(data.sizes)
        kept = np.minimum(sizes * self.basis_size(data) / len(data), self._most_per_class(data))
        rows, widths = (np.add.outer(each, each) for each in (sizes, kept))
        return np.triu(widths * (rows + _HESSIAN_ROWS * widths), 1).sum()

    def rows_beyond_basis(self, data: Dataset, model: Model) -> Dataset | None:
        """Returns the rows for an exact fit if the model's basis is too small, or else None.

        It is too small for the boundary's detail if nearest neighbours predict better than it does.
        """
        if self.max_basis != "auto" or model.expansion.is_exact:
            return None
        pool = data.subset(_NEIGHBOUR_ROWS)
        rows = np.sort(pool.random().permutation(len(pool))[:_VOTED_ROWS])
        is_wrong = model.margins(pool, rows).min(0) < 0
        nearest = nearest_rows(pool, rows, _VOTING_NEIGHBOURS)[1]
        agrees = pool.codes[nearest] == pool.codes[rows, None]
        for is_right in (agrees[:, 0], agrees.mean(1) > 0.5):
            gains = pool.weights[rows] * (is_right * 1.0 - ~is_wrong)
            if is_significant(gains):
                fitting = _COPY_SHARE * self.budget.limit / memory.copy_bytes(data)
                return data.subset(min(AFFORDABLE_ROWS, int(fitting * len(data))))
        return None

    def basis(self, data: Dataset, kernel: Kernel, C: float, share: float = 1) -> Dataset | None:
        """Draws a share of the Nyström basis. None stands for the linear kernel's weight vector."""
        if self._has_weight_vector(kernel):
            return None
        size, most = self.basis_size(data), self._most_per_class(data)
        return self._pilot(data, kernel, C).draw(round(share * size), round(share * most))

    def _pilot(self, data: Dataset, kernel: Kernel, C: float) -> Pilot:
        key = data.rows.column_map, kernel, C
        if key not in self._pilots or self._pilots[key].data.index is not data.index:
            self._pilots = {key: Pilot(data, kernel, C, self.budget)}
        return self._pilots[key]
