"""Solves the hulls of a factored matrix through their dual, which is the squared hinge:

    minimise (w'Rw + Σ cost × shortfall²) / 2,   with cost = 1 / ridge.

Its least value is 2 / D². So any classifier bounds D² from below, and its multipliers, scaled to
add up to 1 on each side, are weights of the hulls that bound it from above.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..matrix import FactoredMatrix, RowSums
from ..native import Status
from .budget import room_for_blocks
from .classes import pairs_of
from .curvature import Curvature, solve_by_factor
from .narrow_pairs import SolvedPairs, solve_narrow_pairs
from .passes import Passes, Sums
from .settings import Exact
from .solution import Solution

_REMEMBERED_STEPS = 12
_MOST_PASSES = 2000
_LONGEST_STEP = 4.0  # going further beyond a pass would magnify its round-off
# A fall of less than this share of the objective is lost in its round-off.
_ROUND_OFF = 1e-15
# One of less than this moves a held-out metric by far less than its noise.
_ROUGH_FALL = 3e-4
# A curvature is made again once this share of its rows has changed sides, or once the passes since
# have cost as much as it did. A pass costs so many multiply-adds an entry, and so many to start.
_STALE_SHARE, _PASS_WORK, _PASS_OVERHEAD = 0.5, 5, 2e7


class _Point(NamedTuple):
    place: Tensor
    """The weights, and then the constant."""
    sums: Sums
    objective: float
    gradient: Tensor


class _Pair:
    """Quasi-Newton steps (L-BFGS) about an estimate of the Hessian. Candidates share the blocks of
    the factor and that estimate."""

    def __init__(
        self, matrix: FactoredMatrix, pair: tuple[int, int], solver: Exact, least_fall: float
    ) -> None:
        spread, self.solver = matrix.spread, solver
        self.least_fall = least_fall
        self.factor = matrix.factor(*pair)
        room = room_for_blocks(solver, len(spread.rows), len(self.factor), matrix.basis is not None)
        self.passes = Passes(spread, pair, self.factor, room)
        self.regulariser = self.factor.regulariser()
        if self.regulariser is not None:
            self._root = torch.linalg.cholesky_ex(self.regulariser, upper=True).L
        self.curvature: Curvature | None = None

    def _regularised(self, place: Tensor) -> Tensor:
        return place[:-1] if self.regulariser is None else self.regulariser @ place[:-1]

    def _at(self, place: Tensor, sums: Sums | None = None) -> _Point:
        self.n_iter += sums is None
        sums, pushed = sums or self.passes.at(place), self._regularised(place)
        objective = float(place[:-1] @ pushed + sums.losses.sum()) / 2
        gradient = torch.cat([pushed + sums.pulls.diff(dim=0)[0], sums.totals.diff()])
        return _Point(place, sums, objective, gradient)

    def _bounds(self, point: _Point) -> tuple[float, float]:
        """Returns D² at the hulls' weights that the point suggests, and its gap."""
        _, pulls, totals, losses = point.sums
        between = pulls[0] / totals[0] - pulls[1] / totals[1]
        solved = between if self.regulariser is None else solve_by_factor(self._root, between)
        value = float(between @ solved + (losses / totals.square()).sum())
        if math.isnan(value):  # a side has no row within its margin
            return 2 / point.objective, math.inf
        return value, max(value - 2 / point.objective, 0)

    def solve(
        self, costs: Tensor, start: Tensor | None, max_iter: int, on_pass: Callable[[float], None]
    ) -> tuple[float, float, int]:
        """Sets `place` to the optimum, and returns D², its gap and the status."""
        self.place = costs.new_zeros(len(self.factor) + 1) if start is None else start
        self.costs, self.n_iter, self.passes_since = costs, 0, 0
        self.steps: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=_REMEMBERED_STEPS)
        self.passes.set_costs(costs)
        first, second = (bool(side.any()) for side in self.passes.by_side(costs))
        if not (first and second):  # a class without rows loses
            self.place = torch.zeros_like(self.place)
            self.place[-1] = first - second
            return math.inf, 0, Status.CONVERGED
        point = self._at(self.place)
        if self.curvature is not None:
            self.curvature.rescale(costs)
        while True:
            if not (math.isfinite(point.objective) and point.gradient.isfinite().all()):
                return math.nan, math.nan, Status.NOT_FINITE
            self.place, (value, gap) = point.place, self._bounds(point)
            on_pass(min(gap / value, 1))
            if gap <= self.solver.tol * value:
                return value, gap, Status.CONVERGED
            if self.n_iter > max_iter:
                return value, min(gap, value), Status.STOPPED
            self._refresh_curvature(point)
            direction = self._direction(point.gradient)
            slope = float(direction @ point.gradient)
            if abs(slope) <= self.least_fall * point.objective:
                return value, gap, Status.CONVERGED
            point = self._step(point, direction)

    def _refresh_curvature(self, point: _Point) -> None:
        is_short, old = point.sums.shortfalls > 0, self.curvature
        self.passes_since += 1
        if old is not None:
            changed = int((is_short != old.is_short).sum())
            work = self.passes_since * (
                _PASS_WORK * len(is_short) * len(self.factor) + _PASS_OVERHEAD
            )
            is_due = changed > 0 and old.is_full and work > old.work
            if not (is_due or changed > _STALE_SHARE * int(old.is_short.sum())):
                return
        self.curvature = old = None  # frees its matrices first
        self.curvature = Curvature(
            self.factor, self.regulariser, self.passes.rows, self.costs, is_short
        )
        self.passes_since = 0
        self.steps.clear()

    def _direction(self, gradient: Tensor) -> Tensor:
        assert self.curvature is not None
        rest, shares = -gradient, []
        for step, change, product in reversed(self.steps):
            shares.append(step @ rest / product)
            rest.addcmul_(change, shares[-1], value=-1)
        direction = self.curvature.solve(rest)
        if self.steps and not self.curvature.is_full:  # a diagonal says little of the scale
            _, change, product = self.steps[-1]
            direction *= product / (change @ self.curvature.solve(change))
        for (step, change, product), share in zip(self.steps, reversed(shares), strict=True):
            direction.addcmul_(step, share - change @ direction / product)
        return direction

    def _step(self, point: _Point, direction: Tensor) -> _Point:
        """A pass at the end of a whole step shows the best length, and what to expect there."""
        end = self.passes.at(point.place + direction)
        self.n_iter += 1
        length = self._best_length(point, direction, end.shortfalls - point.sums.shortfalls)
        new = self._at(
            point.place + length * direction, self.passes.between(point.sums, end, length)
        )
        step, change = new.place - point.place, new.gradient - point.gradient
        if (product := step @ change) > 0:
            self.steps.append((step, change, product))
        return new

    def _best_length(self, start: _Point, step: Tensor, rates: Tensor) -> float:
        """Newton's method on a line, along which the objective is made of parabolas."""
        pushed, shortfalls = self._regularised(step), start.sums.shortfalls
        slope, bend = float(start.place[:-1] @ pushed), float(step[:-1] @ pushed)
        low, high, length = 0.0, _LONGEST_STEP, 1.0
        for _ in range(30):
            short = shortfalls.add(rates, alpha=length)
            pulls = self.costs * rates * (short > 0)
            derivative = slope + length * bend + float(pulls @ short)
            low, high = (length, high) if derivative < 0 else (low, length)
            change = -derivative / (bend + float(pulls @ rates) or 1)
            if abs(change) <= 1e-3 * length:
                break
            length = length + change if low < length + change < high else (low + high) / 2
        return length


def solve_in_primal(
    matrix: FactoredMatrix,
    ridges: Tensor,
    solver: Exact,
    is_rough: bool,
    folds: int,
    on_progress: Callable[[str], None],
) -> Solution:
    """A row with an infinite ridge takes no part."""
    pairs = torch.stack(pairs_of(len(matrix.spread.of_class)), 1).tolist()
    costs, least_fall = 1 / ridges.cpu(), _ROUGH_FALL if is_rough else _ROUND_OFF
    max_iter = _MOST_PASSES if solver.max_iter is None else min(solver.max_iter, 2**53)
    solved: list[SolvedPairs] = []
    is_open = np.ones(len(pairs), bool)

    def on_pass(gap: float) -> None:
        on_progress(f"pair {len(pairs) - is_open.sum() + 1} of {len(pairs)}, gap {gap:.1e}")

    room = room_for_blocks(solver, len(matrix.spread.rows), 0, False)
    settings = {"folds": folds, "tol": solver.tol, "least_fall": least_fall}
    for part in solve_narrow_pairs(matrix, costs, room, max_iter, **settings):
        solved.append(part)
        is_open[part.slots] = False
        on_progress(f"pair {len(pairs) - is_open.sum()} of {len(pairs)}")
    for slot in np.flatnonzero(is_open):
        pair, places, reports = _Pair(matrix, pairs[slot], solver, least_fall), list[Tensor](), []
        for candidate, own in enumerate(costs):
            start = places[candidate - folds] if candidate >= folds else None
            found = pair.solve(own[pair.passes.positions], start, max_iter, on_pass)
            reports.append([*found, pair.n_iter, float(pair.place[-1])])
            places.append(pair.place)
        columns, weights = pair.factor.columns, torch.stack(places)[:, :-1].numpy()
        by_field = np.array(reports).T[..., None]
        solved.append(SolvedPairs(np.r_[slot], np.r_[len(columns)], columns, weights, by_field))
        is_open[slot] = False
        del pair  # frees its blocks before the next are made
    return _joined(solved)


def _joined(parts: list[SolvedPairs]) -> Solution:
    slots, widths, columns, weights, reports = (
        torch.from_numpy(np.concatenate(field, -1)) for field in zip(*parts, strict=True)
    )
    values, gaps, status, n_iter, offsets = reports[..., slots.argsort()]
    if not (slots.diff() > 0).all():
        order = slots.repeat_interleave(widths).argsort(stable=True)
        widths, columns, weights = widths[slots.argsort()], columns[order], weights[:, order]
    starts = torch.cat([widths.new_zeros(1), widths.cumsum(0)])
    sums = tuple(RowSums(columns, own, starts) for own in weights)
    return Solution(values, values[:0], gaps, offsets, n_iter.long(), status.int(), sums=sums)
