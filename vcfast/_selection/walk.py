"""Decides which of a lattice's candidates to score on one set of rows, and in what order."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from .._workers import Workers
from .calibration import Calibration
from .criteria import Score, Start
from .lattice import Lattice, Point
from .scoring import Scorer

_KEPT_STARTS = 32
_STEPS_TO_CATCH_UP = 4
# A walk's steps, in (gamma, C). Good candidates lie along a valley on which a wider kernel trades
# against a larger C, so it also steps along that.
_DIRECTIONS = [(1, 0), (-1, 0), (0, 1), (0, -1), (1, -1), (-1, 1)]


@dataclass
class Walk:
    lattice: Lattice
    scores: dict[Point, Score]
    """Those of earlier stages are replaced as it comes to them."""
    stage: int
    scorer: Scorer
    workers: Workers
    on_scored: Callable[[int, int], None]
    is_ratio: bool
    to_catch: float = math.inf
    """It gives up once a few more steps like its last would not bring `smooth` down to this."""

    def __post_init__(self) -> None:
        self._placed = self.workers.place(self.scorer) if self.scorer.jobs > 1 else None
        self._starts: deque[tuple[Point, Start]] = deque(maxlen=_KEPT_STARTS)
        # A score counts only once the walk asks for it, so that looking ahead changes no rule.
        self._unclaimed: dict[Point, tuple[Score, Start]] = {}

    def calibration(self, point: Point) -> Calibration:
        return self.scorer.calibration(self.lattice.candidate(point), self._nearest_starts([point]))

    def fill(self) -> Point:
        """Scores the whole window, and widens it while the best is on its edge."""
        scores = self.scores
        while True:
            # Narrow kernels and small C are the easiest, so each candidate starts from an easier.
            points = sorted(self.lattice.window(), key=lambda point: (-point[0], point[1]))
            self.score(points, may_drop=False)
            best = best_of(self.scores)
            if scores[best].criterion < math.inf:
                self.lattice.include(best)
            if len(self.lattice.window()) == len(points):
                return best

    def first(self) -> Point:
        scores, here = self.scores, self.lattice.centre
        if self.is_ratio:
            # The ratio has a false minimum at narrow kernels, and wide ones may not separate.
            return self.descend(self._scan(here[1]))
        here = self.descend(here)
        others = [(at, self.lattice.Cs.centre) for at in self.lattice.gammas.other_starts]
        if (lowest := self.lowest([here, *others])) != here:
            here = self.descend(lowest)
        if not scores[here].has_learned_little or scores[here].smooth > self.to_catch:
            return here
        # A plateau gives the walk no direction, yet the structure may lie at quite another scale.
        elsewhere = self._scan(self.lattice.Cs.step(self.lattice.Cs.centre, 1, 16))
        return self.descend(self.lowest([here, elsewhere]))

    def _scan(self, at_C: int) -> Point:
        """Scans coarsely from narrow kernels to wide, so that bounds can drop the hard ones."""
        gammas = self.lattice.gammas
        points = [(gammas.window[-1], at_C)]
        while points[-1][0] > gammas.window[0]:
            points.append((gammas.step(points[-1][0], -1, 4), at_C))
        if self.is_ratio:
            for point in points:
                self.score([point], may_drop=True)
        return self.lowest(points)

    def descend(self, here: Point) -> Point:
        scores, gammas, Cs = self.scores, self.lattice.gammas, self.lattice.Cs
        reach = 2.0  # in gamma; it shrinks, for a user's range may be much denser
        while True:
            around = [
                (gammas.step(here[0], up, reach), Cs.step(here[1], right, reach**2))
                for up, right in _DIRECTIONS
            ]
            best = self.lowest([here, *around])
            gain = scores[here].smooth - scores[best].smooth
            if scores[best].smooth - _STEPS_TO_CATCH_UP * gain > self.to_catch:
                return best
            if scores[best].smooth + scores[best].noise < scores[here].smooth:
                here = best
            elif any(abs(g - here[0]) > 1 or abs(c - here[1]) > 1 for g, c in around):
                reach = math.sqrt(reach) if reach > 1.001 else 0.5
            else:
                return best if scores[best].criterion < math.inf else self.fill()

    def lowest(self, points: list[Point]) -> Point:
        self.score(points, may_drop=True)
        return min(points, key=lambda point: self.scores[point].smooth)

    def score(self, points: list[Point], may_drop: bool) -> None:
        scores, rows = self.scores, len(self.scorer.data)
        points = [
            p for p in dict.fromkeys(points) if p not in scores or scores[p].stage < self.stage
        ]
        # Enough to fill the cores or a GPU, and few enough that each starts near a solved one.
        # The starts shape the scores' last digits, so this must not depend on the jobs.
        batch_size = 64 if self.scorer.data.is_on_gpu else 16
        for at in range(0, len(points), batch_size):
            batch = points[at : at + batch_size]
            if missing := [point for point in batch if point not in self._unclaimed]:
                rivals = (
                    s.criterion for s in scores.values() if s.stage == self.stage and not s.dropped
                )
                to_beat = min(rivals, default=math.inf) if may_drop else math.inf
                ahead = self._ahead_of(missing) if may_drop else []
                self._solve(missing + ahead, to_beat)
            for point in batch:
                score, start = self._unclaimed.pop(point)
                steps = 0 if self.lattice.Cs.is_users else max(point[1] - self.lattice.Cs.centre, 0)
                scores[point] = replace(score, stage=self.stage, steps_up_in_C=steps)
                if score.criterion < math.inf and not score.dropped:
                    self._starts.append((point, start))
            self.on_scored(len(batch), rows)

    def _ahead_of(self, points: list[Point]) -> list[Point]:
        """Returns where a walk may go next, as far as that is nearly free now."""
        around, room = self.scorer.nearly_free(self.lattice, points)
        if room == 0:
            return []
        known = {*points, *(p for p, s in self.scores.items() if s.stage == self.stage)}
        fresh = [point for point in around if point not in known and point not in self._unclaimed]
        nearest_first = _steps_between(fresh, points).min(1).argsort(kind="stable")
        return [fresh[at] for at in nearest_first[:room]]

    def _solve(self, points: list[Point], to_beat: float) -> None:
        share = -(-len(points) // self.scorer.jobs)
        tasks = [
            ([self.lattice.candidate(p) for p in part], self._nearest_starts(part), to_beat)
            for part in (points[i : i + share] for i in range(0, len(points), share))
        ]
        if len(tasks) == 1:
            results = self.scorer.score(*tasks[0])
        else:
            calls = [(self._placed, *task) for task in tasks]
            results = list(chain(*self.workers.map(_score_with, calls)))
        self._unclaimed.update(zip(points, results, strict=True))

    def _nearest_starts(self, points: list[Point]) -> list[Start] | None:
        solved = dict(self._starts)
        if not solved:
            return None
        starts = list(solved.values())
        return [starts[at] for at in _steps_between(points, list(solved)).argmin(1)]


def best_of(scores: dict[Point, Score]) -> Point:
    return min(scores, key=lambda point: scores[point].key)


def _steps_between(these: list[Point], those: list[Point]) -> np.ndarray:
    return abs(np.reshape(these, (-1, 1, 2)) - those).sum(2)


def _score_with(scorer: Scorer, *arguments: Any) -> list[tuple[Score, Start]]:
    return scorer.score(*arguments)
