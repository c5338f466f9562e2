"""A search that adds ranks and learned scales, and drops the lattices that are behind."""

import math
from collections.abc import Iterator
from itertools import product

from .._functions.kernels import Kernel, Laplacian
from .criteria import RatioCriterion, Score
from .lattice import Lattice, Point
from .scaling import UNSCALED, Scaling, by_ranks, learned
from .search import LEAST_GROWTH, Search
from .walk import Walk

# In standard errors behind the leader: how far a lattice may be to count as its rival, and to be
# worth a walk from its first score, and how far ranks may be for scales to be learned on them.
_RIVAL_ERRORS, _WALK_ERRORS, _RANKS_ERRORS = 2.0, 0.25, 3.0
# Rivals may cost as much as the spans of so many support vectors, and few go on to the last rows.
_RIVAL_SUPPORT, _LAST_RIVALS = 2600, 2
_EACH_FAMILY_ROWS = 2000  # from here a subset may favour the wrong family, and costs little


class AutomaticSearch(Search):
    def _lattices_on_rows(self, rows: int) -> Iterator[Lattice]:
        if self.stage == 1:
            yield from sorted(self.lattices, key=_frailty)
            yield from self._rescaled_leaders()
            return
        best = self.best_score()
        support = rows * (best.largest_support / best.rows or 1)
        rivals = int((_RIVAL_SUPPORT / support) ** 3)
        is_last = LEAST_GROWTH * rows > len(self.data)
        yield from self._keep(min(rivals, _LAST_RIVALS) if is_last else rivals)

    def _lattices_on_basis(self, share: float) -> list[Lattice]:
        return self._keep(1 if share < 0.5 else 0)

    def _keep(self, most_rivals: int) -> list[Lattice]:
        first, *others = sorted(self.lattices, key=lambda lattice: self._least(lattice).smooth)
        within = _behind(self._least(first), _RIVAL_ERRORS)
        rivals = [other for other in others if self._least(other).smooth <= within]
        self.lattices = [first, *rivals[:most_rivals]]
        return self.lattices

    def _go_on(self, walk: Walk) -> Point:
        start, leader = self._ends.get(walk.lattice), self._best_of_the_stage()
        if leader and not leader.has_learned_little:
            walk.to_catch = _behind(leader, _RIVAL_ERRORS)
        if start and self.stage == 1 and not walk.lattice.scaling.is_learned:
            # Ranks change the distances too much for their parent's end to be trusted.
            return walk.descend(walk.lowest([start, walk.lattice.centre]))
        if start and leader:
            walk.score([start], may_drop=True)
            if walk.scores[start].smooth > _behind(leader, _WALK_ERRORS):
                return start
        return super()._go_on(walk)

    def _best_of_the_stage(self) -> Score | None:
        if not any(self.scores.values()):
            return None
        best = self.best_score()
        return best if best.stage == self.stage and best.smooth < math.inf else None

    def _rescaled_leaders(self) -> Iterator[Lattice]:
        """Adds the best lattice under other scalings. Each is walked before the next is chosen."""
        families = dict.fromkeys(e.family for e in self.lattices if hasattr(e.family, "gamma"))
        contests = [[f] for f in families] if len(self.data) > _EACH_FAMILY_ROWS else [[*families]]
        for scaling, contest in product(by_ranks(self.data), contests):
            yield self._add(self._leader(contest), scaling)
        if self.rules.criterion is RatioCriterion:
            return
        for contest in contests:
            parent, splits, seed = self._leader(contest), self.rules.splits, self.reducer.seed
            for scaling in learned(self.data, parent.family, parent.scaling, splits, seed):
                yield (parent := self._add(parent, scaling))
                if self._leader(contest) is not parent:
                    break

    def _leader(self, families: list[Kernel]) -> Lattice:
        """Ranks get a head start, since long tails mislead the learning of scales."""

        def standing(lattice: Lattice) -> float:
            has_ranks = lattice.scaling.final.ranks is not None
            return _behind(self._least(lattice), 0 if has_ranks else _RANKS_ERRORS)

        return min((each for each in self.lattices if each.family in families), key=standing)

    def _add(self, parent: Lattice, scaling: Scaling) -> Lattice:
        lattice = parent.rescaled(scaling, self.data)
        self.lattices, self.scores[lattice] = [*self.lattices, lattice], {}
        if not self._least(parent).has_learned_little:
            gamma, C = self._ends[parent]
            gamma += lattice.gammas.centre - parent.gammas.centre
            self._ends[lattice] = min(max(gamma, 0), len(lattice.gammas.values) - 1), C
        return lattice


def _behind(score: Score, errors: float) -> float:
    return score.smooth + errors * score.standard_error if errors else score.smooth


def _frailty(lattice: Lattice) -> tuple[bool, bool]:
    """Unequal or skewed columns make a lattice slow, so sturdier ones set the score to beat."""
    return lattice.scaling is UNSCALED, not isinstance(lattice.family, Laplacian)
