"""Proposes the default grids: three families, and then other column maps for the leader."""

from collections.abc import Iterator

from .._columns.proposals import Proposal, learned, unlearned
from .._data.dataset import Dataset
from .._functions.kernels import Linear
from .._model.families import FAMILIES
from .grid import Grid, default_grid
from .halving import Entry, SuccessiveHalving

AUTOMATIC_FAMILIES = ("laplacian", "rbf", "linear")


def automatic_grids(
    search: SuccessiveHalving, Cs: list[float] | None, distinct: Dataset
) -> Iterator[Grid]:
    """Each grid is searched before the next is proposed. `distinct` is the data without copies."""

    def leader() -> Entry:
        return search.best(grid for grid in search.entries if grid.family != Linear())

    def under(proposal: Proposal) -> Grid:
        """Returns the leader's family under another map, to start from the leader's place."""
        best = leader()
        return best.grid.under(
            proposal, distinct, best.point if best.result.is_informative else None
        )

    proposals = unlearned(distinct)
    yield from (
        default_grid(FAMILIES[name], Cs, distinct, proposals[0]) for name in AUTOMATIC_FAMILIES
    )
    yield from map(under, proposals[1:])
    if search.best(search.entries).result.held_out is None:  # nothing would show that ARD overfits
        return
    best, data, splitter = leader(), search.evaluator.data, search.evaluator.splitter
    for proposal in learned(data, best.grid.family, best.candidate.columns, splitter):
        yield (grid := under(proposal))
        if leader().grid is not grid:
            return
