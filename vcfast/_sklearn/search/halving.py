"""Successive halving: search each grid, keep the best, and go on to more rows or a larger basis."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._core.kernels import Kernel, Linear
from .. import thresholds
from ..evaluation.evaluator import Evaluator, Stage
from ..evaluation.metrics import Result
from ..model.model import Candidate
from .grid import Grid, Point
from .pattern_search import PatternSearch


class Entry(NamedTuple):
    """A candidate's result in the last stage that it reached."""

    grid: Grid
    point: Point
    result: Result
    stage: Stage
    rank: tuple[float, ...]
    """The least is the best. A later stage ranks before all earlier ones."""

    @property
    def candidate(self) -> Candidate:
        return self.grid.candidate(self.point)


@dataclass
class SuccessiveHalving:
    evaluator: Evaluator
    is_exhaustive: bool
    """Whether to try every candidate, on as many rows as that allows."""
    on_scored: Callable[[int, int], None]
    """It is told of some candidates, and of the rows that they were tried on."""
    entries: dict[Grid, dict[Point, Entry]] = field(default_factory=dict)
    first_criteria: dict[Grid, float] = field(default_factory=dict)
    """Each grid's best in the first stage, which is the one that all have in common."""

    def run(self, grids: Iterable[Grid]) -> Entry:
        """Returns the winner. The grids may be proposed as the results of earlier ones come in."""
        for number, stage in enumerate(self._stages()):
            leader = None
            for grid in self._survivors(stage) if number else grids:
                found = self._search(grid, stage, number, leader)
                best = min(found.values(), key=lambda entry: entry.rank).result
                leader = min(leader or best, best, key=lambda result: result.loss)
                if not number:
                    self.first_criteria[grid] = best.criterion
                # A subset can understate the support, and then the stage before it stands.
                if not number or best.loss < math.inf:
                    self.entries.setdefault(grid, {}).update(found)
                self._keep_one_held_out()
        return self.best(self.entries)

    def _keep_one_held_out(self) -> None:
        """With many classes, the others' scores would take the budget."""
        best = self.best(self.entries)
        for entries in self.entries.values():
            for point, entry in entries.items():
                if entry.result.held_out and entry is not best:
                    entries[point] = entry._replace(result=entry.result._replace(held_out=None))

    def best(self, grids: Iterable[Grid]) -> Entry:
        entries = (entry for grid in grids for entry in self.entries[grid].values())
        return min(entries, key=lambda entry: entry.rank)

    def may_go_on(self, entry: Entry) -> bool:
        """Returns whether a stage on more rows may follow the entry's."""
        data, (_, kernel, C) = self.evaluator.data, entry.candidate
        if self.is_exhaustive:
            return self.evaluator.planner.may_be_primal(data, kernel, C)
        return len(entry.stage.data) < len(data)

    def _search(
        self, grid: Grid, stage: Stage, number: int, leader: Result | None
    ) -> dict[Point, Entry]:
        start = grid.candidate(grid.start or grid.centre)
        trial = self.evaluator.trial(stage, grid.proposal, start)
        search = PatternSearch(grid, trial, self.on_scored)
        grid.start = search.fill() if self.is_exhaustive and not number else search.guided(leader)
        return {
            point: Entry(grid, point, result, stage, (-number, *search.rank(point)))
            for point, result in search.results.items()
        }

    def _survivors(self, stage: Stage) -> list[Grid]:
        """Keeps the leader, and the best grid of each family that may yet overtake it."""
        bests: dict[Kernel, Grid] = {}
        for grid in sorted(self.entries, key=lambda grid: self.best([grid]).rank):
            bests.setdefault(grid.family, grid)
        leader, *rivals = bests.values()
        ahead = self.best([leader])
        if stage.basis_share and not ahead.stage.basis_share:
            return [leader, *rivals]  # a Nyström basis costs some families far more than others
        # More rows help a curved boundary more than a linear one.
        curved = [grid for grid in rivals if grid.family != Linear()][:1]
        if leader.family == Linear() or not curved:
            return [leader, *curved]
        behind = self.best(curved)
        within = ahead.result.loss + thresholds.RIVAL_ERRORS * ahead.result.standard_error
        is_close = behind.stage is ahead.stage and behind.result.loss < within
        return [leader, *curved] if is_close and not stage.basis_share else [leader]

    def _stages(self) -> Iterator[Stage]:
        """The best gamma moves as rows are added, so the stages grow toward the final fit."""
        evaluator, data = self.evaluator, self.evaluator.data
        rows = self._first_rows()
        while True:
            yield (stage := evaluator.stage(rows))
            leader = self.best(self.entries)
            columns, kernel, C = leader.candidate
            if leader.result.held_out and evaluator.planner.is_primal(
                data.mapped(columns), kernel, C
            ):
                yield from self._primal_stages()
                return
            limit = evaluator.most_rows(leader.result.support / leader.result.rows)
            is_worth_more = limit >= min(thresholds.LEAST_GROWTH * rows, len(data)) > rows
            if self.is_exhaustive or leader.stage is not stage or not is_worth_more:
                return
            rows *= thresholds.GROWTH
            rows = limit if limit < thresholds.LEAST_GROWTH * rows else rows

    def _first_rows(self) -> int:
        evaluator, data = self.evaluator, self.evaluator.data
        safe = evaluator.most_rows(data.largest_pair / len(data))  # if all are support vectors
        if self.is_exhaustive:
            return safe
        rows = limit = evaluator.most_rows(0)  # start where whole growths lead to the limit
        while rows > (most := min(thresholds.FIRST_ROWS, safe)):
            rows = -(-rows // thresholds.GROWTH)
        tested = sum(len(test) for _, test in evaluator.splitter.splits)
        for_the_folds = tested and thresholds.LEAST_TESTED_ROWS * len(data) // tested
        return min(max(rows, most // 2, for_the_folds), limit)

    def _primal_stages(self) -> Iterator[Stage]:
        evaluator, data = self.evaluator, self.evaluator.data
        size = evaluator.planner.basis_size(data)
        least = thresholds.LEAST_BASIS_ROWS_PER_CLASS * len(data.sizes) / size
        rows = thresholds.PRIMAL_ROWS * min(thresholds.BASIS_ROWS / size, 1)
        rows = max(rows, thresholds.LEAST_ROWS_PER_BASIS_ROW * size)
        for share in [*(share for share in thresholds.BASIS_SHARES if share >= least), 1]:
            yield evaluator.stage(int(share * rows), share)
