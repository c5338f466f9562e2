"""Proposes the default grids: three families, other column maps for the leader, and the best map
for its rival."""

from collections.abc import Iterator

from ..._core.kernels import Linear
from ..columns.proposals import Proposal, learned, unlearned
from ..data.dataset import Dataset
from ..model.families import FAMILIES
from .grid import Grid, default_grid
from .halving import Entry, SuccessiveHalving

AUTOMATIC_FAMILIES = ("laplacian", "rbf", "linear")


def automatic_grids(
    search: SuccessiveHalving, Cs: list[float] | None, distinct: Dataset
) -> Iterator[Grid]:
    """Each grid is searched before the next is proposed. `distinct` is the data without copies."""

    def leader() -> Entry:
        return search.best(grid for grid in search.entries if grid.family != Linear())

    def under(proposal: Proposal, best: Entry) -> Grid:
        """Returns an entry's family under another map, to start from its place."""
        parent, (gamma, C) = best.grid, best.point
        grid = default_grid(parent.family, Cs, distinct, proposal)
        gamma += grid.gammas.centre - parent.gammas.centre
        if best.result.is_informative and gamma in range(len(grid.gammas.values)):
            grid.start = gamma, C
        return grid

    first, *others = unlearned(distinct)
    grids = [default_grid(FAMILIES[name], Cs, distinct, first) for name in AUTOMATIC_FAMILIES]
    yield from grids
    yield from (under(proposal, leader()) for proposal in others)
    if search.best(search.entries).result.held_out:  # or nothing would show that ARD overfits
        best, data, splitter = leader(), search.evaluator.data, search.evaluator.splitter
        for proposal in learned(data, best.grid.family, best.candidate.columns, splitter):
            yield (grid := under(proposal, leader()))
            if leader().grid is not grid:
                break
    # On few rows the families seldom change places under another map.
    if (winning := leader().grid).proposal is not first and search.may_go_on(leader()):
        rival = search.best(grid for grid in grids if grid.family not in (Linear(), winning.family))
        yield under(winning.proposal, rival)
