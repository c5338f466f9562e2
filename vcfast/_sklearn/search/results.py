"""The table of results, which a search only appends to, and which becomes `results_`."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from ..._core.kernels import Kernel
from ..evaluation.held_out import HeldOut
from ..evaluation.optimism import optimism
from ..model.model import Candidate
from .grid import Grid, Point
from .stages import Stage


class Result(NamedTuple):
    """One candidate in one stage. The six fields from `score` on are those of `Score`."""

    grid: Grid
    point: Point
    stage: Stage
    key: tuple[float, ...]
    """What ranks it: the least is the best, and a later stage ranks before all earlier ones."""
    support: int
    """The number of support vectors in its largest pair of classes."""
    is_dropped: bool
    score: float
    criterion: float
    loss: float
    standard_error: float
    is_weak: bool
    is_informative: bool
    held_out: HeldOut | None = None
    """Its margins, if the rows are so few that the choice flatters the winner."""

    @property
    def candidate(self) -> Candidate:
        return self.grid.candidate(self.point)


class Results:
    def __init__(self) -> None:
        self.rows: list[Result] = []
        self.best_held_out: HeldOut | None = None
        """The margins of the best row. With many classes, those of all would exceed the budget."""
        self._best: Result | None = None

    def optimism(self) -> float:
        """Returns by how much the best row's score is too high, for having been the best."""
        stage = self.best().stage
        rows = sorted((row for row in self.rows if row.stage is stage), key=lambda row: row.key)
        return optimism(stage.judge, [row.held_out for row in rows if row.held_out])

    def append(self, row: Result, held_out: HeldOut | None) -> None:
        self.rows.append(row)
        if self._best is None or row.key < self._best.key:
            self._best, self.best_held_out = row, held_out

    def extend(self, other: "Results") -> None:
        for row in other.rows:
            self.append(row, other.best_held_out if row is other.best() else None)

    def best(self, families: Collection[Kernel] | None = None) -> Result:
        """Returns the best row of all, or of some families."""
        if families is None and self._best is not None:
            return self._best
        rows = (row for row in self.rows if row.grid.family in (families or ()))
        return min(rows, key=lambda row: row.key)

    def end_of_descent(self, row: Result) -> Point:
        """Returns the point of least loss in a row's grid and stage. It may have a larger C than
        the best row, whose key prefers a small one."""
        rows = (own for own in self.rows if own.grid is row.grid and own.stage is row.stage)
        return min(rows, key=lambda own: own.loss).point

    def has_settled(self, row: Result) -> bool:
        """Returns whether a row's stage was on a Nyström basis, and ended at the gamma that it
        began with. A larger basis then keeps that gamma, since each costs a Hessian of its own."""
        first = next(own for own in self.rows if own.grid is row.grid and own.stage is row.stage)
        return bool(row.stage.basis_share) and first.point[0] == self.end_of_descent(row)[0]

    def best_of_each_family(self) -> list[Result]:
        """Returns the best result of each kernel family, from the best down."""
        bests: dict[Kernel, Result] = {}
        for row in sorted(self.rows, key=lambda row: row.key):
            bests.setdefault(row.grid.family, row)
        return list(bests.values())

    def deficits(self) -> dict[str, tuple[float, int]]:
        """Returns, for each grid, how far its criterion was behind that of the chosen grid in the
        last stage that had both, and that stage's rows. The grids go by rank."""
        bests: dict[tuple[str, int], Result] = {}
        for row in sorted(self.rows, key=lambda row: row.key):
            if row.criterion < math.inf:
                bests.setdefault((row.grid.name, row.stage.number), row)
        deficits: dict[str, tuple[float, int]] = {}
        for (name, number), row in bests.items():
            if chosen := bests.get((self.best().grid.name, number)):
                deficits.setdefault(name, (row.criterion - chosen.criterion, row.stage.n_rows))
        return deficits

    def n_finalists(self) -> int:
        """Returns how many candidates were scored in the last stage. They have the first ranks."""
        return sum(row.stage is self.best().stage and not row.is_dropped for row in self.rows)

    def as_columns(self) -> dict[str, Any]:
        """Returns `results_`: each candidate that was on offer or was tried, in its last stage."""
        tried: dict[Grid, dict[Point, Result]] = {}
        for row in self.rows:
            tried.setdefault(row.grid, {})[row.point] = row
        candidates, maps, rows = [], [], list[Result | None]()
        for grid, own in tried.items():
            points = sorted({*grid.window(), *own})
            kernels = {at: grid.kernel(at) for at in {point[0] for point in points}}
            columns, Cs = grid.proposal.columns, grid.Cs.values
            candidates += [Candidate(columns, kernels[gamma], Cs[C]) for gamma, C in points]
            maps += [grid.proposal.name] * len(points)
            rows += map(own.get, points)
        scored = [row if row and not row.is_dropped else None for row in rows]
        ranked = [at for _, at in sorted((row.key, at) for at, row in enumerate(scored) if row)]
        rank = np.full(len(rows), len(ranked) + 1)
        rank[ranked] = np.arange(1, len(ranked) + 1)
        return {
            "params": [*map(params_of, candidates)],
            "param_kernel": np.fromiter((each.kernel for each in candidates), object),
            "param_gamma": np.array(
                [getattr(each.kernel, "gamma", math.nan) for each in candidates]
            ),
            "param_C": np.array([each.C for each in candidates]),
            "scales": np.array(maps),
            "score": np.array([row.score if row else math.nan for row in scored]),
            "criterion": np.array([row.criterion if row else math.nan for row in scored]),
            "rank": rank,
            "n_rows": np.array([row.stage.n_rows if row else 0 for row in rows]),
            "status": np.array([*map(_status, rows)]),
        }


def _status(row: Result | None) -> str:
    return "skipped" if row is None else "dropped" if row.is_dropped else "scored"


def params_of(candidate: Candidate) -> dict[str, Any]:
    columns, kernel, C = candidate
    return {"kernel": kernel, "C": C} | ({} if columns is None else {"columns": columns})
