"""Candidates as grids: one family and column map, with gamma on one axis and C on the other."""

import math
import sys
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np

from ..._core.kernels import Gaussian, Kernel, Laplacian, Linear
from .. import thresholds
from ..columns.proposals import Proposal, as_given
from ..data.dataset import Dataset
from ..model.families import FAMILIES, distance_quantiles, family_of, scaled_to
from ..model.model import Candidate

Point = tuple[int, int]


@dataclass
class Axis:
    values: list[float]
    """They are in rising order."""
    window: range
    """The positions that are on offer. A default range can grow past them; a user's has no more."""
    centre: int
    """Where a guided search starts."""
    is_users: bool
    other_starts: tuple[int, ...] = ()
    """Where else it looks first, if the data has several scales."""

    @classmethod
    def of_users(cls, values: list[float], near: float) -> "Axis":
        centre = min(range(len(values)), key=lambda at: abs(math.log(values[at] / near)))
        return cls(values, range(len(values)), centre, True)

    @classmethod
    def of_powers(cls, centre: float, factor: int, window: range, limits: range) -> "Axis":
        positions = range(window.start - limits.start, window.stop - limits.start)
        values = [min(centre * factor**power, sys.float_info.max) for power in limits]
        return cls(values, positions, -limits.start, False)

    def between(self, first: int, last: int) -> range:
        """Returns those positions from `first` to `last` that the axis has."""
        return range(max(first, 0), min(last + 1, len(self.values)))

    def step(self, at: int, direction: int, reach: float) -> int:
        """Returns the position about `reach` times up or down from `at`, and at least the next."""
        if direction == 0:
            return at
        # The slack keeps round-off from overshooting on an axis of exact powers.
        if direction > 0:
            far = max(bisect_left(self.values, self.values[at] * reach * 1.001) - 1, at + 1)
        else:
            far = min(bisect_left(self.values, self.values[at] / reach / 1.001), at - 1)
        return min(max(far, 0), len(self.values) - 1)

    def include(self, at: int) -> None:
        """Widens the window to hold both neighbours of `at`."""
        self.window = self.between(min(self.window.start, at - 1), max(self.window[-1], at + 1))

    def is_users_edge(self, at: int) -> bool:
        """Of two values one is always at an edge, and nothing lies beyond the hard margin."""
        at_end = at in (0, len(self.values) - 1) and self.values[at] < math.inf
        return self.is_users and len(self.values) > 2 and at_end


@dataclass(eq=False)
class Grid:
    family: Any
    gammas: Axis
    Cs: Axis
    proposal: Proposal
    start: Point | None = None
    """Where an earlier search ended: on fewer rows, or under another column map."""
    _kernels: dict[int, Kernel] = field(default_factory=dict)

    @property
    def centre(self) -> Point:
        return self.gammas.centre, self.Cs.centre

    @property
    def large_C(self) -> int:
        """Is the position of a C at which narrow kernels and small classes have their say."""
        return self.Cs.step(self.Cs.centre, 1, 16)

    def candidate(self, point: Point) -> Candidate:
        if (at := point[0]) not in self._kernels:
            gamma = {"gamma": self.gammas.values[at]} if hasattr(self.family, "gamma") else {}
            self._kernels[at] = replace(self.family, **gamma)
        return Candidate(self.proposal.columns, self._kernels[at], self.Cs.values[point[1]])

    def window(self) -> list[Point]:
        return list(product(self.gammas.window, self.Cs.window))

    def only(self, point: Point) -> "Grid":
        _, kernel, C = self.candidate(point)
        gamma = getattr(kernel, "gamma", 1.0)
        return Grid(
            self.family, Axis.of_users([gamma], gamma), Axis.of_users([C], C), self.proposal
        )

    def about_as_easy(self, points: list[Point], most_steps: int) -> list[Point]:
        """Returns neighbours that should not take the solver much longer than the hardest point."""
        # A polynomial grows harder with gamma without limit, and a user's next C may be infinite.
        is_tame = isinstance(self.family, Gaussian | Laplacian) and not self.Cs.is_users
        (gammas, Cs), spare = zip(*points, strict=True), most_steps if is_tame else 2
        across = self.gammas.between(min(gammas) - spare, max(gammas) + spare)
        near = list(product(across, self.Cs.between(min(Cs) - spare, max(Cs) + is_tame)))

        def hardness(point: Point) -> float:
            return self.gammas.values[point[0]] * self.Cs.values[point[1]]

        limit = 4 * max(map(hardness, points)) if is_tame else math.inf  # one step of C
        return [p for p in near if p[1] <= self.Cs.centre + 1 or hardness(p) <= limit]


def default_grid(family: Kernel, Cs: list[float] | None, data: Dataset, proposal: Proposal) -> Grid:
    """Returns a family's candidates, scaled to the mapped data."""
    data, unit = data.mapped(proposal.columns), 1.0
    if isinstance(family, Gaussian | Laplacian):
        gammas = _decays(*distance_quantiles(family, data))
    elif hasattr(family, "gamma"):
        centre = getattr(scaled_to(data, family), "gamma")  # noqa: B009
        gammas = Axis.of_powers(centre, 2, range(-4, 5), range(-8, 9))
    else:  # the linear kernel has no gamma to take out the features' unit, so C does
        gammas = Axis.of_users([1.0], 1.0)
        unit = 1 / distance_quantiles(family, data)[1] if family == Linear() else 1.0
    return Grid(family, gammas, _C_axis(Cs, data, unit), proposal)


def grids_of(kernels: list[Kernel | str], Cs: list[float] | None, data: Dataset) -> list[Grid]:
    """A name stands for its family's default candidates."""
    names = dict.fromkeys(name for name in kernels if isinstance(name, str))
    grids = [default_grid(FAMILIES[name], Cs, data, as_given(data)) for name in names]
    families: dict[Any, set[float]] = {}
    for kernel in (kernel for kernel in kernels if not isinstance(kernel, str)):
        families.setdefault(family_of(kernel), set()).add(getattr(kernel, "gamma", 1.0))
    for family, gammas in families.items():
        near = 1 / distance_quantiles(family, data)[1] if len(gammas) > 1 else 1.0
        axes = Axis.of_users(sorted(gammas), near), _C_axis(Cs, data)
        grids.append(Grid(family, *axes, as_given(data)))
    return grids


def _C_axis(Cs: list[float] | None, data: Dataset, unit: float = 1.0) -> Axis:
    usual = unit * (1 / data.usual_weight())
    if Cs is None:
        return Axis.of_powers(usual, 4, range(-1, 5), range(-4, 7))
    return Axis.of_users(sorted(set(Cs)), usual)


def _decays(least: float, median: float, most: float) -> Axis:
    # One tight cluster can hold most of the pairs, and then the median says nothing of the rest.
    powers = [0]
    for reach, far in (
        (median / most, thresholds.FAR_ABOVE),
        (median / least, thresholds.FAR_BELOW),
    ):
        if far <= abs(end := np.log2(reach)) < math.inf:
            count = min(int(abs(end) / thresholds.FAR_ABOVE), thresholds.MOST_OTHER_STARTS)
            powers += [round(end * step / count) for step in range(1, count + 1)]
    window = range(min(-8, min(powers) - 2), max(9, max(powers) + 3))
    axis = Axis.of_powers(1 / median, 2, window, range(window.start - 8, window.stop + 12))
    return replace(axis, other_starts=tuple(axis.centre + power for power in powers[1:]))
