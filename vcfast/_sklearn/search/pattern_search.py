"""Decides which of a grid's candidates to try in one stage, and in what order."""

import math
from collections import deque
from collections.abc import Callable
from itertools import product

import numpy as np

from ..evaluation.judge import Score
from ..evaluation.solve import CandidateBatch, WarmStart
from .evaluator import GridEvaluator
from .grid import Grid, Point
from .results import Result, Results

# The search moves for a gain of this many standard errors. Smaller ones are mostly noise.
_LEAST_GAIN = 0.15
# On a Nyström basis a step is expensive, so it must gain this many.
_LEAST_GAIN_ON_BASIS = 0.5
# A grid is given up if its inherited start is this many standard errors behind the leader.
_START_ERRORS = 0.25
# A candidate that takes twice the time must be better by this many standard errors.
_ERRORS_PER_DOUBLING = 0.25
# This many solutions are kept as warm starts: the last two batches on a CPU.
_KEPT_STARTS = 32

_ALONG_GAMMA, _ALONG_C = [(1, 0), (-1, 0)], [(0, 1), (0, -1)]


class PatternSearch:
    def __init__(
        self,
        grid: Grid,
        evaluator: GridEvaluator,
        on_scored: Callable[[int, int], None],
        keeps_gamma: bool,
    ) -> None:
        """`on_scored` is told how many candidates were tried, and on how many rows."""
        self.grid, self.evaluator, self.on_scored = grid, evaluator, on_scored
        self.results = Results()
        self._directions = _ALONG_C if keeps_gamma else [*_ALONG_GAMMA, *_ALONG_C]
        self._tried: dict[Point, Result] = {}
        self._warm_starts: deque[tuple[Point, WarmStart]] = deque(
            maxlen=min(2 * evaluator.batch_size, _KEPT_STARTS)
        )

    def fill(self) -> None:
        """Tries the whole window, and widens it while the best is on its edge."""
        gammas, Cs = self.grid.gammas, self.grid.Cs
        window, last_window = (gammas.window, Cs.window), None
        while window != last_window:
            # Narrow kernels and small C are the easiest, so each candidate starts from an easier.
            self._try([*product(reversed(window[0]), window[1])], may_drop=False)
            best, last_window = self.results.best(), window
            if best.loss < math.inf:
                window = (
                    gammas.widened(window[0], best.point[0]),
                    Cs.widened(window[1], best.point[1]),
                )

    def from_start(self, start: Point, leader: Result | None) -> None:
        """Descends from where an earlier search ended, unless that is behind the leader."""
        if leader is None and self.evaluator.stage.basis_share:
            self._descend(start)  # in one batch, the start shares its Hessian with other Cs
            return
        loss = self._tried[self._lowest([start])].loss
        if leader is None or loss <= leader.loss + _START_ERRORS * leader.standard_error:
            self._descend(start)

    def from_scan(self) -> None:
        """Descends from the best of a coarse scan over gamma. The ratio needs that, since it has
        false minima at narrow kernels, while wide ones may not separate the classes."""
        self._descend(self._scan(self.grid.Cs.centre))

    def from_centre(self, leader: Result | None) -> None:
        """Descends from the grid's centre, and again from any other scale that is better."""
        grid = self.grid
        here = self._descend(grid.centre)
        others = [(at, grid.Cs.centre) for at in grid.gammas.other_starts]
        if self._tried[here].is_weak and leader is None:
            # A plateau gives no direction, yet the structure may lie at quite another scale.
            others.append(self._scan(grid.large_C))
        if (lowest := self._lowest([here, *others])) != here:
            self._descend(lowest)

    def _scan(self, at_C: int) -> Point:
        """Returns the best of every other gamma, from narrow kernels to the harder, wide ones."""
        gammas = self.grid.gammas
        points = [(gammas.window[-1], at_C)]
        while points[-1][0] > gammas.window[0]:
            points.append((gammas.step(points[-1][0], -1, 4), at_C))
        return self._lowest(points)

    def _descend(self, here: Point) -> Point:
        """Moves to the best neighbour until none is clearly better, and returns where it ends."""
        gammas, Cs = self.grid.gammas, self.grid.Cs
        factor = 2.0  # of a step in gamma; it shrinks, since a user's range may be much denser
        while True:
            around = [
                (gammas.step(here[0], up, factor), Cs.step(here[1], right, factor**2))
                for up, right in self._directions
            ]
            best = self._tried[self._lowest([here, *around])]
            if self._tried[here].loss - best.loss > self._least_gain(best.standard_error):
                here = best.point
            elif any(abs(g - here[0]) > 1 or abs(c - here[1]) > 1 for g, c in around):
                # No gain, so shorten the step. Under 1, `Axis.step` takes the very next value.
                factor = math.sqrt(factor) if factor > 1.001 else 0.5
            elif best.loss < math.inf:
                return best.point
            else:  # every neighbour failed, so try the whole window
                self.fill()
                return self.results.best().point

    def _least_gain(self, standard_error: float) -> float:
        errors = _LEAST_GAIN_ON_BASIS if self.evaluator.stage.basis_share else _LEAST_GAIN
        return errors * standard_error

    def _key(self, point: Point, score: Score) -> tuple[float, ...]:
        """Returns what ranks a result: a later stage, then the user's metric, then the loss.

        The loss gets a penalty for each step above the default C, so near ties go to a smaller C.
        After the first stage an expensive grid is penalised too, so near ties go to a cheaper one.
        """
        steps = 0 if self.grid.Cs.is_users else max(point[1] - self.grid.Cs.centre, 0)
        loss = score.loss + steps * self._least_gain(score.standard_error)
        stage = self.evaluator.stage
        if stage.number > 0:  # in the first stage, every grid is quick
            loss += self.grid.expense * _ERRORS_PER_DOUBLING * score.standard_error
        return -stage.number, loss if stage.judge.scoring.metric is None else score.criterion, loss

    def _lowest(self, points: list[Point]) -> Point:
        """Tries the points, and returns the one of least loss."""
        self._try(points, may_drop=True)
        return min(points, key=lambda point: self._tried[point].loss)

    def _try(self, points: list[Point], may_drop: bool) -> None:
        points = [point for point in dict.fromkeys(points) if point not in self._tried]
        stage, size = self.evaluator.stage, self.evaluator.batch_size
        for some in (points[at : at + size] for at in range(0, len(points), size)):
            batch = CandidateBatch(
                [*map(self.grid.candidate, some)], self._nearest_warm_starts(some), len(some)
            )
            least = min((row.criterion for row in self._tried.values()), default=math.inf)
            scored = self.evaluator.score(batch, least if may_drop else None)
            for point, (outcome, score) in zip(some, scored, strict=True):
                held_out, warm_start, support, is_dropped, _ = outcome
                key = self._key(point, score)
                kept = held_out if stage.has_few_rows and score.loss < math.inf else None
                row = Result(self.grid, point, stage, key, support, is_dropped, *score, kept)
                self._tried[point] = row
                self.results.append(row, held_out)
                if score.loss < math.inf and not is_dropped:
                    self._warm_starts.append((point, warm_start))
            self.on_scored(len(some), stage.n_rows)

    def _nearest_warm_starts(self, points: list[Point]) -> list[WarmStart] | None:
        if not self._warm_starts:
            return None
        solved, starts = zip(*self._warm_starts, strict=True)
        steps_apart = abs(np.reshape(points, (-1, 1, 2)) - solved).sum(2)
        return [starts[at] for at in steps_apart.argmin(1)]
