"""Candidates as grids: one family and column map, with gamma on one axis and C on the other."""

import math
import sys
from bisect import bisect_left
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from ..._core.kernels import Gaussian, Kernel, Laplacian, Linear
from ..._core.solver.routes import EXPENSIVE_ENTRY_WORK
from ..columns.proposals import Proposal, as_given
from ..data.dataset import Dataset
from ..model.families import FAMILIES, distance_quantiles, family_of, scaled_to
from ..model.model import Candidate

# The data has a second scale if its largest distances are this many doublings above the median...
_FAR_ABOVE = 5
# ...or its least this many below. Rows on a line have small distances without such a scale.
_FAR_BELOW = 12
# At most this many starts lie between the median and another scale, since each costs a solve.
_MOST_OTHER_STARTS = 3

# The ranges below are of powers. A full grid tries the window, which may grow up to the limits.
# C is a power of 4 times its usual value. Nearly every table's best lies between 1/4 and 256.
_C_WINDOW = range(-1, 5)
# Beyond these, C gives nearly the classes' means or nearly the hard margin.
_C_LIMITS = range(-4, 7)
# The polynomial kernel's gamma is a power of 2. Its values grow as a cube, so the range is short.
_POLYNOMIAL_WINDOW = range(-4, 5)
# Beyond these, it is nearly linear or nearly homogeneous.
_POLYNOMIAL_LIMITS = range(-8, 9)
# Other gammas are powers of 2 divided by the median distance, from nearly linear to local.
_GAMMA_WINDOW = range(-8, 9)
# Their limits lie this many powers below the window, and above it, where fine detail may need them.
_GAMMA_GROWTH = 8, 12

Point = tuple[int, int]
"""A position on the axis of gamma, and one on the axis of C."""


@dataclass(frozen=True)
class Axis:
    values: list[float]
    """In rising order."""
    window: range
    """The positions that a full grid tries. A default range has more values beyond them."""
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
        """Returns the values centre × factor ** power, for the powers within `limits`."""
        positions = range(window.start - limits.start, window.stop - limits.start)
        values = [min(centre * factor**power, sys.float_info.max) for power in limits]
        return cls(values, positions, -limits.start, False)

    def step(self, at: int, direction: int, factor: float) -> int:
        """Returns the position about `factor` times up or down from `at`, and at least the next."""
        if direction == 0:
            return at
        factor *= 1.001  # or round-off would fall short on an axis of exact powers
        if direction > 0:
            far = max(bisect_left(self.values, self.values[at] * factor) - 1, at + 1)
        else:
            far = min(bisect_left(self.values, self.values[at] / factor), at - 1)
        return min(max(far, 0), len(self.values) - 1)

    def widened(self, window: range, at: int) -> range:
        """Returns the window, grown to hold both neighbours of `at` where the axis has them."""
        first, last = min(window.start, at - 1), max(window[-1], at + 1)
        return range(max(first, 0), min(last + 1, len(self.values)))

    def is_users_edge(self, at: int) -> bool:
        """Returns whether a better value may lie beyond the user's range, next to this one.

        Of two values one is always at an end, and nothing lies beyond the hard margin.
        """
        is_at_end = at in (0, len(self.values) - 1) and self.values[at] < math.inf
        return self.is_users and len(self.values) > 2 and is_at_end


@dataclass(frozen=True, eq=False)
class Grid:
    family: Any
    gammas: Axis
    Cs: Axis
    proposal: Proposal
    expense: int = 0
    """Its candidates take about 2 ** expense times as long as those of the cheapest grid."""

    @property
    def centre(self) -> Point:
        return self.gammas.centre, self.Cs.centre

    @property
    def large_C(self) -> int:
        """The position of a C that is large enough for narrow kernels and small classes."""
        return self.Cs.step(self.Cs.centre, 1, 16)

    @property
    def name(self) -> str:
        degree = f" of degree {self.family.degree}" if hasattr(self.family, "degree") else ""
        columns = "" if self.proposal.name == "none" else f", {self.proposal.name}"
        return f"{type(self.family).__name__}{degree}{columns}"

    def kernel(self, at: int) -> Kernel:
        has_gamma = hasattr(self.family, "gamma")
        return replace(self.family, gamma=self.gammas.values[at]) if has_gamma else self.family

    def candidate(self, point: Point) -> Candidate:
        return Candidate(self.proposal.columns, self.kernel(point[0]), self.Cs.values[point[1]])

    def window(self) -> list[Point]:
        return list(product(self.gammas.window, self.Cs.window))

    def only(self, point: Point) -> "Grid":
        """Returns the grid of that one candidate."""
        gamma, C = self.gammas.values[point[0]], self.Cs.values[point[1]]
        return replace(self, gammas=Axis.of_users([gamma], gamma), Cs=Axis.of_users([C], C))


def default_grid(family: Kernel, Cs: list[float] | None, data: Dataset, proposal: Proposal) -> Grid:
    """Returns a family's candidates, scaled to the mapped data."""
    data, unit = data.mapped(proposal.columns), 1.0
    if isinstance(family, Gaussian | Laplacian):
        gammas = _gammas_for_distances(*distance_quantiles(family, data))
    elif hasattr(family, "gamma"):
        centre = getattr(scaled_to(data, family), "gamma")  # noqa: B009
        gammas = Axis.of_powers(centre, 2, _POLYNOMIAL_WINDOW, _POLYNOMIAL_LIMITS)
    else:  # the linear kernel has no gamma to cancel the features' unit, so C does that
        gammas = Axis.of_users([1.0], 1.0)
        unit = 1 / distance_quantiles(family, data)[1] if family == Linear() else 1.0
    # The Laplacian kernel has no matrix product, and learned scales need two fits for a score.
    expense = isinstance(family, Laplacian) + bool(proposal.cross_fits)
    is_wide = data.rows.values_a_row >= EXPENSIVE_ENTRY_WORK
    return Grid(family, gammas, _C_axis(Cs, data, unit), proposal, expense if is_wide else 0)


def grids_of(kernels: list[Kernel | str], Cs: list[float] | None, data: Dataset) -> list[Grid]:
    """Returns a grid for each family among the user's kernels. A name gets its default grid."""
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
        return Axis.of_powers(usual, 4, _C_WINDOW, _C_LIMITS)
    return Axis.of_users(sorted(set(Cs)), usual)


def _gammas_for_distances(least: float, median: float, most: float) -> Axis:
    """Returns powers of 2 around 1 / median, with more starts if the data has a second scale.

    One tight cluster can hold most of the pairs, and then the median says nothing of the rest.
    """
    powers = [0]
    for ratio, far in ((median / most, _FAR_ABOVE), (median / least, _FAR_BELOW)):
        if far <= abs(end := np.log2(ratio)) < math.inf:
            count = min(int(abs(end) / _FAR_ABOVE), _MOST_OTHER_STARTS)
            powers += [round(end * step / count) for step in range(1, count + 1)]
    window = range(
        min(_GAMMA_WINDOW.start, min(powers) - 2), max(_GAMMA_WINDOW.stop, max(powers) + 3)
    )
    below, above = _GAMMA_GROWTH
    axis = Axis.of_powers(1 / median, 2, window, range(window.start - below, window.stop + above))
    return replace(axis, other_starts=tuple(axis.centre + power for power in powers[1:]))
