"""The search, from top to bottom."""

import math

from ..._core.kernels import Kernel, Linear
from ..columns.proposals import Proposal, learned, unlearned
from ..data.dataset import Dataset
from ..evaluation.solve import MatrixPool
from ..model.families import FAMILIES
from ..progress import Progress
from .evaluator import GridEvaluator
from .grid import Grid, Point, default_grid, grids_of
from .pattern_search import PatternSearch
from .results import Result, Results
from .stages import Plan, Stage

_NONLINEAR = FAMILIES["laplacian"], FAMILIES["rbf"]
AUTOMATIC_FAMILIES = (*_NONLINEAR, Linear())
# A stage on a basis has levelled off if it keeps more than this share of the last one's loss.
_LEVELLED_SHARE = 0.95


def select(
    plan: Plan,
    data: Dataset,
    kernels: list[Kernel | str] | None,
    Cs: list[float] | None,
    progress: Progress,
) -> Results:
    """Scores candidates in stages of growing size, and returns the table of their results.

    Args:
        data: The distinct rows in full precision, to which the grids and column maps are scaled.
        kernels: The user's kernels and names, or None to choose the family and the column map.
    """
    results, stage, pool = Results(), plan.first_stage(), MatrixPool()

    def search(grid: Grid, start: Point | None = None, keeps_gamma: bool = False) -> None:
        _search_grid(plan, stage, grid, start, keeps_gamma, results, pool, progress)

    def search_under(proposal: Proposal, best: Result) -> None:
        grid = default_grid(best.grid.family, Cs, data, proposal)
        search(grid, _same_point(best, grid))

    if plan.uses_span and not data.can_hold_out:  # no score would tell candidates apart
        grid = grids_of(kernels or ["rbf"], Cs, data)[0]
        search(grid.only((grid.gammas.centre, grid.large_C)))
    elif kernels:
        for grid in grids_of(kernels, Cs, data):
            search(grid)
    else:
        # Compare the families.
        first_map, *other_maps = unlearned(data)
        for family in AUTOMATIC_FAMILIES:
            search(default_grid(family, Cs, data, first_map))

        # The best nonlinear family tries the other column maps.
        for proposal in other_maps:
            search_under(proposal, results.best(_NONLINEAR))

        # It then tries learned scales, the milder first, for as long as they win. That needs
        # held-out margins, since 4R²/D² cannot show that scales overfit.
        if results.best_held_out:
            best, halves = results.best(_NONLINEAR), plan.splitter.halves(plan.data)
            for proposal in learned(plan.data, best.grid.family, best.candidate.columns, halves):
                search_under(proposal, results.best(_NONLINEAR))
                if results.best(_NONLINEAR).grid.proposal is not proposal:
                    break

        # On a Nyström basis the other nonlinear family may win, so it also tries the best map.
        best = results.best(_NONLINEAR)
        if best.grid.proposal is not first_map and plan.may_end_on_basis(best.candidate):
            search_under(best.grid.proposal, results.best({*_NONLINEAR} - {best.grid.family}))

    # Take the survivors through the later stages.
    while (best := results.best()).loss < math.inf and not _has_levelled_off(results):
        support = best.support if best.stage is stage else None
        following = plan.next_stage(stage, best.candidate, support, results.best_held_out)
        if following is None:
            break
        stage, pool = following, MatrixPool()
        for survivor in _survivors(results, stage):
            search(survivor.grid, results.end_of_descent(survivor), results.has_settled(survivor))
    return results


def _search_grid(
    plan: Plan,
    stage: Stage,
    grid: Grid,
    start: Point | None,
    keeps_gamma: bool,
    results: Results,
    pool: MatrixPool,
    progress: Progress,
) -> None:
    """Searches one grid in one stage, and appends its rows to the results."""
    leader = results.best() if results.rows else None
    if leader and not (leader.stage is stage and leader.is_informative):
        leader = None
    evaluator = GridEvaluator(plan, stage, grid, grid.candidate(start or grid.centre), pool)
    search = PatternSearch(grid, evaluator, progress.scored, keeps_gamma)
    if plan.is_exhaustive and stage.number == 0:
        progress.expect(len(grid.window()))
        search.fill()
    elif start:
        search.from_start(start, leader)
    elif plan.by_ratio:
        search.from_scan()
    else:
        search.from_centre(leader)
    # A subset can understate the support. If all candidates then fail, the stage before stands.
    if stage.number == 0 or search.results.best().loss < math.inf:
        results.extend(search.results)


def _same_point(best: Result, grid: Grid) -> Point | None:
    """Returns where a result lies in the grid of another column map, if that says where to look."""
    gamma = best.point[0] - best.grid.gammas.centre + grid.gammas.centre
    is_usable = best.is_informative and gamma in range(len(grid.gammas.values))
    return (gamma, best.point[1]) if is_usable else None


def _has_levelled_off(results: Results) -> bool:
    """Returns whether the last doubling of the Nyström basis gained so little that another would
    change neither the choice nor its calibration."""
    best = results.best()
    earlier = [row for row in results.rows if row.stage.basis_share and row.stage is not best.stage]
    return bool(earlier) and best.loss > _LEVELLED_SHARE * min(row.loss for row in earlier)


def _survivors(results: Results, stage: Stage) -> list[Result]:
    """Returns the leader, and the rivals that may overtake it in the next stage."""
    leader, *rivals = results.best_of_each_family()
    if stage.basis_share and not leader.stage.basis_share:
        return [leader, *rivals]  # a Nyström basis costs some families far more than others
    if leader.grid.family == Linear():  # more rows help a nonlinear boundary more
        return [leader, *rivals[:1]]
    if stage.number != 1:
        return [leader]
    # An expensive grid's narrow lead in the first stage often vanishes on more rows.
    cheaper = [
        row
        for row in results.rows
        if row.stage is leader.stage
        and row.grid.family in _NONLINEAR
        and row.grid.expense < leader.grid.expense
        and row.loss < leader.loss + leader.standard_error
    ]
    return [leader, min(cheaper, key=lambda row: row.key)] if cheaper else [leader]
