"""Decides which of a grid's candidates to try in one stage, and in what order."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from .. import thresholds
from ..evaluation.criterion import Batch, Outcome, WarmStart
from ..evaluation.evaluator import Trial
from ..evaluation.metrics import Result
from .grid import Grid, Point

_DIRECTIONS = [(1, 0), (-1, 0), (0, 1), (0, -1)]  # in gamma and C


class PatternSearch:
    def __init__(self, grid: Grid, trial: Trial, on_scored: Callable[[int, int], None]) -> None:
        self.grid, self.trial, self.on_scored = grid, trial, on_scored
        self.results: dict[Point, Result] = {}
        self._starts: deque[tuple[Point, WarmStart]] = deque(
            maxlen=min(2 * trial.batch_size, thresholds.KEPT_STARTS)
        )
        # An outcome counts only once the search asks for it, so that looking ahead changes no rule.
        self._unclaimed: dict[Point, Outcome] = {}

    def rank(self, point: Point) -> tuple[float, float]:
        """The least is the best. A default C that is larger must gain as much for each step as a
        move would ask, unless it has the better value of a named metric."""
        result, Cs = self.results[point], self.grid.Cs
        steps = 0 if Cs.is_users else max(point[1] - Cs.centre, 0)
        loss = result.loss + steps * self._least_gain(result)
        return loss if result.criterion == result.loss else result.criterion, loss

    def best(self) -> Point:
        return min(self.results, key=self.rank)

    def fill(self) -> Point:
        """Tries the whole window, and widens it while the best is on its edge."""
        while True:
            # Narrow kernels and small C are the easiest, so each candidate starts from an easier.
            points = sorted(self.grid.window(), key=lambda point: (-point[0], point[1]))
            self._try(points, may_drop=False)
            if self.results[best := self.best()].loss < math.inf:
                self.grid.gammas.include(best[0])
                self.grid.Cs.include(best[1])
            if len(self.grid.window()) == len(points):
                return best

    def guided(self, leader: Result | None) -> Point:
        """Descends from the grid's centre, or from its start unless that is behind the leader."""
        grid = self.grid
        leader = leader if leader and leader.is_informative else None
        if start := grid.start:
            within = leader and leader.loss + thresholds.START_ERRORS * leader.standard_error
            is_behind = within is not None and self.results[self._lowest([start])].loss > within
            return start if is_behind else self._descend(start)
        if self.trial.criteria[0].has_false_minima:
            return self._descend(self._scan(grid.Cs.centre))
        here = self._descend(grid.centre)
        others = [(at, grid.Cs.centre) for at in grid.gammas.other_starts]
        if self.results[here].is_weak and not leader:
            # A plateau gives no direction, yet the structure may lie at quite another scale.
            others.append(self._scan(grid.large_C))
        lowest = self._lowest([here, *others])
        return here if lowest == here else self._descend(lowest)

    def _scan(self, at_C: int) -> Point:
        """Scans coarsely from narrow kernels to wide, which are the hardest to solve."""
        gammas = self.grid.gammas
        points = [(gammas.window[-1], at_C)]
        while points[-1][0] > gammas.window[0]:
            points.append((gammas.step(points[-1][0], -1, 4), at_C))
        return self._lowest(points)

    def _descend(self, here: Point) -> Point:
        results, gammas, Cs = self.results, self.grid.gammas, self.grid.Cs
        reach = 2.0  # in gamma; it shrinks, for a user's range may be much denser
        while True:
            around = [
                (gammas.step(here[0], up, reach), Cs.step(here[1], right, reach**2))
                for up, right in _DIRECTIONS
            ]
            best = self._lowest([here, *around])
            if results[here].loss - results[best].loss > self._least_gain(results[best]):
                here = best
            elif any(abs(g - here[0]) > 1 or abs(c - here[1]) > 1 for g, c in around):
                reach = math.sqrt(reach) if reach > 1.001 else 0.5
            else:
                return best if results[best].loss < math.inf else self.fill()

    def _least_gain(self, result: Result) -> float:
        is_dear = self.trial.stage.basis_share
        errors = thresholds.LEAST_PRIMAL_GAIN if is_dear else thresholds.LEAST_GAIN
        return errors * result.standard_error

    def _lowest(self, points: list[Point]) -> Point:
        self._try(points, may_drop=True)
        return min(points, key=lambda point: self.results[point].loss)

    def _try(self, points: list[Point], may_drop: bool) -> None:
        points, data = (
            [p for p in dict.fromkeys(points) if p not in self.results],
            self.trial.stage.data,
        )
        # Warm starts shape the last digits, so the batches must not depend on the jobs.
        size = self.trial.batch_size
        for batch in (points[at : at + size] for at in range(0, len(points), size)):
            if missing := [point for point in batch if point not in self._unclaimed]:
                self._solve(missing + self._ahead_of(missing) if may_drop else missing, may_drop)
            outcomes = [*map(self._unclaimed.pop, batch)]
            for point, outcome, result in zip(
                batch, outcomes, self.trial.judge(outcomes), strict=True
            ):
                self.results[point] = result
                if result.loss < math.inf and not result.is_dropped:
                    self._starts.append((point, outcome.start))
            best = self.best()  # only its held-out scores are kept
            self.results.update(
                (point, result._replace(held_out=None))
                for point, result in self.results.items()
                if result.held_out and point != best
            )
            self.on_scored(len(batch), len(data))

    def _ahead_of(self, points: list[Point]) -> list[Point]:
        """Returns where the search may go next, as far as a GPU has idle multiprocessors."""
        if (room := self.trial.criteria[0].free_candidates() - len(points)) <= 0:
            return []
        known = {*points, *self.results, *self._unclaimed}
        fresh = [
            point for point in self.grid.about_as_easy(points, room // 2) if point not in known
        ]
        return [
            fresh[at] for at in _steps_between(fresh, points).min(1).argsort(kind="stable")[:room]
        ]

    def _solve(self, points: list[Point], may_drop: bool) -> None:
        starts = None
        if self._starts:
            solved, weights = zip(*self._starts, strict=True)
            starts = [weights[at] for at in _steps_between(points, list(solved)).argmin(1)]
        least = min((result.criterion for result in self.results.values()), default=math.inf)
        batch = Batch(
            [*map(self.grid.candidate, points)], starts, least if may_drop else None, len(points)
        )
        self._unclaimed.update(zip(points, self.trial.solve(batch), strict=True))


def _steps_between(these: list[Point], those: list[Point]) -> np.ndarray:
    return abs(np.reshape(these, (-1, 1, 2)) - those).sum(2)
