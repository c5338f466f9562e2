"""Decides which lattices to walk, on how many rows, and in which form."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from .._workers import Workers
from .calibration import Calibration
from .criteria import RatioCriterion, Rules, Score
from .lattice import Lattice, Point
from .reduction import EXACT_ROWS, Reducer
from .scoring import MeanScorer, ReducedScorer, Scorer, StoredScorer
from .training_set import TrainingSet
from .walk import Walk, best_of

_FIRST_ROWS = 1000  # a walk is cheap up to here
_LEAST_TESTED = 200  # a subset must not thin small test folds out
_GROWTH = 4
LEAST_GROWTH = 1.25  # less is not worth another walk
_ONE_VIEW_ROWS = 2600


@dataclass
class Search:
    data: TrainingSet
    lattices: list[Lattice]
    """Those that are still in the running."""
    rules: Rules
    reducer: Reducer
    workers: Workers
    on_scored: Callable[[int, int], None]
    """It is told of some candidates, and of the rows that they were scored on."""

    def __post_init__(self) -> None:
        self.stage, self.is_reduced = 0, False
        # Each candidate's score at the last stage that it has seen.
        self.scores: dict[Lattice, dict[Point, Score]] = {each: {} for each in self.lattices}
        self._walks: dict[Lattice, Walk] = {}
        self._ends: dict[Lattice, Point] = {}

    def best(self) -> tuple[Lattice, Point]:
        places = [(lattice, point) for lattice, scores in self.scores.items() for point in scores]
        return min(places, key=lambda place: self.scores[place[0]][place[1]].key)

    def best_score(self) -> Score:
        return self._least(self.best()[0])

    def calibration(self) -> Calibration:
        """Calibrates on the held-out scores of the best candidate."""
        lattice, point = self.best()
        return self._walks[lattice].calibration(point)

    def blind(self) -> None:
        """Takes the middle of the first range, for data whose scores would mislead. A large C
        keeps the classes that have more rows from taking over."""
        lattice = self.lattices[0]
        point = lattice.gammas.centre, lattice.Cs.step(lattice.Cs.centre, 1, 16)
        self._stored_walk(lattice, self._subset(self._safe_rows())).score([point], may_drop=False)

    def grid(self) -> None:
        self._stored_stage(self._safe_rows(), Walk.fill)
        self._reduced_stages()

    def guided(self) -> None:
        """Walks on a subset, and again from there on larger ones: the best gamma moves."""
        # Start where whole growths lead to the limit.
        rows = limit = self._row_limit(0)
        first_rows = min(_FIRST_ROWS, self._safe_rows())
        while rows > first_rows:
            rows = -(-rows // _GROWTH)
        rows = max(rows, first_rows // 2)
        if tested := sum(len(test) for _, test in self.rules.splits):
            rows = max(rows, _LEAST_TESTED * len(self.data) // tested)
        rows = min(rows, limit)
        while True:
            earlier = {lattice: dict(scores) for lattice, scores in self.scores.items()}
            self._stored_stage(rows, self._go_on)
            best = self.best_score()
            if best.dropped and any(earlier.values()):  # a small subset understated the support
                self.scores = earlier
                self._reduced_stages()
                return
            if self._reduced_stages():
                return
            limit = self._row_limit(best.largest_support / best.rows)
            if rows == len(self.data) or limit < min(LEAST_GROWTH * rows, len(self.data)):
                return
            rows = limit if limit < LEAST_GROWTH * _GROWTH * rows else _GROWTH * rows

    def _go_on(self, walk: Walk) -> Point:
        start = self._ends.get(walk.lattice)
        return walk.descend(start) if start else walk.first()

    def _stored_stage(self, rows: int, take: Callable[[Walk], Point]) -> None:
        self.stage += 1
        subset = self._subset(rows)
        for lattice in self._lattices_on_rows(rows):
            self._take(self._stored_walk(lattice, subset), take)

    def _reduced_stages(self) -> bool:
        """Returns whether the best candidate's fit would be reduced. If so it walks on in that
        form, on many more rows."""
        (lattice, point), reducer = self.best(), self.reducer
        if self.rules.criterion is RatioCriterion or self._least(lattice).criterion == math.inf:
            return False
        if not reducer.is_reduced(lattice.scaling.final.of(self.data), *lattice.candidate(point)):
            return False
        self.is_reduced = True
        for share in reducer.rehearsals(self.data):
            self.stage += 1
            for lattice in self._lattices_on_basis(share):
                start = best_of(self.scores[lattice])
                final = lattice.scaling.final.of(self.data)
                options = reducer.reduction(final, *lattice.candidate(start), share), self.workers
                scorers = [
                    ReducedScorer(data, self.rules, *options, reducer.seed, share)
                    for data in self._views(lattice, self.data)
                ]
                self._take(self._walk(lattice, scorers), partial(Walk.descend, here=start))
        return True

    def _lattices_on_rows(self, rows: int) -> Iterable[Lattice]:
        return self.lattices

    def _lattices_on_basis(self, share: float) -> Iterable[Lattice]:
        return self.lattices

    def _least(self, lattice: Lattice) -> Score:
        return self.scores[lattice][best_of(self.scores[lattice])]

    def _subset(self, rows: int) -> TrainingSet:
        # Accuracy is the one metric to which a rare class matters no more than its share.
        favours_rare = self.rules.scoring.scorer is not None
        return self.data.subset(rows, self.reducer.seed, favours_rare)

    def _stored_walk(self, lattice: Lattice, subset: TrainingSet) -> Walk:
        views = self._views(lattice, subset)
        return self._walk(lattice, [StoredScorer(v, self.rules, self.workers.count) for v in views])

    def _views(self, lattice: Lattice, data: TrainingSet) -> list[TrainingSet]:
        """Many rows need only one set of learned scales. But folds are shared between the two."""
        is_enough = len(data) > _ONE_VIEW_ROWS and not self.rules.splits
        return [view.of(data) for view in lattice.scaling.judged[: 1 if is_enough else None]]

    def _walk(self, lattice: Lattice, scorers: Sequence[Scorer]) -> Walk:
        scorer = scorers[0] if len(scorers) == 1 else MeanScorer(scorers)
        is_ratio, scores = self.rules.criterion is RatioCriterion, self.scores[lattice]
        return Walk(lattice, scores, self.stage, scorer, self.workers, self.on_scored, is_ratio)

    def _take(self, walk: Walk, take: Callable[[Walk], Point]) -> None:
        self._walks[walk.lattice] = walk
        self._ends[walk.lattice] = take(walk)
        walk.scorer.release()

    def _row_limit(self, support_share: float) -> int:
        matrices = 1 + self.rules.criterion.matrices_a_kernel  # with the measures
        budget = self.rules.solver._budget
        budget -= budget // 8 * (len(self.data) > EXACT_ROWS)  # for what each of many rows needs
        fitting = math.isqrt(budget // (matrices * self.data.dtype.itemsize))
        return int(min(len(self.data), fitting, self.rules.max_support / max(support_share, 1e-9)))

    def _safe_rows(self) -> int:
        """Returns the limit if every row is a support vector."""
        largest_pair = (
            sum(sorted(self.data.sizes)[-2:]) * self.rules.criterion.is_limited_by_support
        )
        return self._row_limit(largest_pair / len(self.data))
