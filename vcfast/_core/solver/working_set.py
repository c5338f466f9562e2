"""Launches the rounds of the working-set solver, which csrc/common/working_set.h describes."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..native import MOST_STEPS_PER_ROW, Status
from .large import LargeProblem
from .rounding_cache import RoundingCache

# A larger block would save rounds, but no rows of K. A power of two would share cache sets.
_MOST_ROWS = 1000
# A GPU waits when the status is read, so it takes this many rounds between two reads.
_ROUNDS_PER_READ = 8
# Shrinking costs a copy of the cache, and in the end the products of the rows that were left out.
# So it waits until at most this share of the rows is active...
_SHRUNK_SHARE = 0.8
# ...or this share while all rows are cached, since it then gains less.
_SHRUNK_CACHED_SHARE = 0.3
# The products are sums over all rounds, and keep this share of their largest term as round-off.
_DRIFT = 1e-13
# The error of rounded rows is ignored up to this share of the tolerance.
_ROUNDED_SHARE = 0.1
# A larger one is removed once the duality gap is down to this many times the error.
_ROUNDED_GAPS = 4


class _WorkingSet(NamedTuple):
    """`WorkingSet` of csrc/common/working_set.h."""

    rows: Tensor
    first_size: int
    support: Tensor

    @classmethod
    def for_sides(cls, sizes: list[int], size: int, device: torch.device) -> "_WorkingSet":
        """Shares the rows out by the sides' sizes, but gives even a small side a quarter."""
        first, second = [*sizes, 0][:2]
        share = min(max(size * first // (first + second), size // 4), size - size // 4)
        first_size = min(first, max(share, size - second))
        size = first_size + min(second, size - first_size)
        rows = torch.empty(size, dtype=torch.int64, device=device)
        return cls(rows, first_size, rows.new_empty(()))


def solve_by_working_sets(problem: LargeProblem, init: Tensor | None, budget: int) -> None:
    cold = torch.zeros_like(problem.weights)
    sides = zip(cold.split(problem.sizes), problem.diagonal.split(problem.sizes), strict=True)
    for side, diagonal in sides:
        side[diagonal.argmin()] = 1  # as cold_weight does
    problem.start_from(init, cold)
    matrix = problem.matrix
    size = min(_MOST_ROWS, math.isqrt(budget // (4 * matrix.dtype.itemsize)))
    cache = RoundingCache(matrix, budget - size**2 * matrix.dtype.itemsize, problem.ridges)
    solver = _WorkingSetDescent(problem, size, cache)
    problem.products = matrix.times(*problem.signed_support())
    problem.update_pivot()
    drift = _DRIFT * torch.cat([problem.products, problem.pivot_row]).abs().max()
    solver.descend()
    if drift > problem.solver.tol * problem.value:  # as after a start from a far outlier
        problem.products = matrix.times(*problem.signed_support())
        solver.descend()


class _WorkingSetDescent:
    def __init__(self, problem: LargeProblem, most_rows: int, cache: RoundingCache) -> None:
        self.problem, self.most_rows, self.cache = problem, most_rows, cache
        self.set = _WorkingSet.for_sides(problem.sizes, most_rows, problem.matrix.device)
        self.recent_violations = torch.zeros_like(problem.weights)
        self.changes = problem.weights.new_empty(len(self.set.rows))

    def descend(self) -> None:
        """Goes on from the problem's weights and products until it has converged or stopped."""
        problem = self.problem
        problem.status.fill_(Status.RUNNING)
        while True:
            problem.update_pivot()  # it scales round-off, so every stop needs it
            problem.update_gap_and_status()
            if self._needs_exact_products():
                problem.products = problem.matrix.times(*problem.signed_support())
                self.cache.forget_error()
                problem.status.fill_(Status.RUNNING)
                continue
            if not problem.is_running():
                return
            problem.on_progress(f"gap {float(problem.gap / problem.value):.1e}")
            active = self._active_rows()
            if active is not None:
                self._descend_on(active)
                problem.update_gap_and_status()
                if not problem.is_running():
                    continue
            for _ in range(_ROUNDS_PER_READ):
                if self.cache.is_on_host and not problem.is_running():
                    break
                self._take_round()

    def _needs_exact_products(self) -> bool:
        """Returns whether the duality gap has come near the error of the cache's rounded rows. The
        steps that are left after an exact pass are so short that rounding costs them nothing."""
        if not (error := self.cache.gap_error()) > 0:
            return False
        problem = self.problem
        round_off = torch.finfo(problem.matrix.dtype).eps * float(problem.weights.norm())
        if error <= max(_ROUNDED_SHARE * problem.solver.tol * float(problem.value), round_off):
            return False
        return not problem.is_running() or float(problem.gap) < _ROUNDED_GAPS * error

    def _active_rows(self) -> Tensor | None:
        """Returns a mask of the rows that may yet get weight, if shrinking to them pays."""
        problem, masks = self.problem, []
        if len(problem.weights) <= 2 * self.most_rows or problem.gap >= problem.value:
            return None
        for side in torch.stack([problem.weights, problem.gradient]).split(problem.sizes, 1):
            weights, gradient = side
            mean = weights @ gradient
            # No gradient is likely to fall by more than the worst violation.
            masks.append((weights > 0) | (gradient - mean <= mean - gradient.min()))
        active = torch.cat(masks)
        share = _SHRUNK_SHARE if self.cache.recomputes_rows else _SHRUNK_CACHED_SHARE
        return active if active.sum() < share * len(active) else None

    def _descend_on(self, active: Tensor) -> None:
        """Solves the program on the active rows alone, and then brings the others up to date."""
        problem = self.problem
        part = problem.on_rows(active)
        inner = _WorkingSetDescent(part, self.most_rows, self.cache.hand_over(part.matrix, active))
        inner.recent_violations = self.recent_violations[active]
        inner.descend()
        del inner
        problem.weights[active], problem.products[active] = part.weights, part.products
        problem.n_iter.copy_(part.n_iter)
        left_out = (~active).nonzero()[:, 0]
        problem.products[left_out] = problem.matrix.times(*problem.signed_support(), at=left_out)
        self.recent_violations.zero_()

    def _take_round(self) -> None:
        problem, rows, changes = self.problem, self.set.rows, self.changes
        problem.run(
            "SelectWorkingSet", working_set=self.set, recent_violations=self.recent_violations
        )
        block = problem.matrix[rows].block()
        before, values = problem.n_iter.clone(), None
        if problem.solver.history:
            values = changes.new_empty(MOST_STEPS_PER_ROW * len(rows))
        problem.run(
            "SolveWorkingSet", working_set=self.set, block=block, changes=changes, history=values
        )
        if values is not None:
            taken = int(problem.n_iter - before)
            problem.history.append(torch.cat([problem.value[None], values])[:taken].clone())
        problem.products += self.cache.times(rows, changes)
        problem.update_gap_and_status()
