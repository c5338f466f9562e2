"""Candidates as lattices: kernels that differ in gamma only on one axis, and C on the other."""

import math
import sys
from bisect import bisect_left
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from .._functions.kernels import Gaussian, Kernel, Laplacian, Linear, spec_of
from .._matrix import kernel_matrix
from .families import FAMILIES, scaled_to
from .scaling import UNSCALED, Scaling
from .training_set import TrainingSet

Point = tuple[int, int]

_SCALE_ROWS = 256  # enough for a median
# Powers of 2 between the median distance and the largest or the least, from which the data has a
# second scale. Rows on a line or a plane have small distances without having one.
_FAR_ABOVE, _FAR_BELOW = 5, 12
_MOST_OTHER_STARTS = 3  # in each direction
_CAUTIOUS_STEPS = 2
_HARDER = 4  # one step of the default Cs


class Candidate(NamedTuple):
    kernel: Kernel
    C: float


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
        start, stop = min(self.window.start, at - 1), max(self.window.stop, at + 2)
        self.window = range(max(start, 0), min(stop, len(self.values)))

    def is_users_edge(self, at: int) -> bool:
        """Of two values one is always at an edge, and nothing lies beyond the hard margin."""
        at_end = at in (0, len(self.values) - 1) and self.values[at] < math.inf
        return self.is_users and len(self.values) > 2 and at_end


def family_of(kernel: Any) -> Kernel:
    """Returns a value that is equal for kernels that differ in gamma only."""
    return replace(kernel, gamma=1.0) if hasattr(kernel, "gamma") else kernel


class Lattice:
    def __init__(self, family: Any, gammas: Axis, Cs: Axis, scaling: Scaling = UNSCALED) -> None:
        self.gammas, self.Cs, self.scaling = gammas, Cs, scaling
        self.family, self._kernels = family, dict[int, Kernel]()

    @property
    def centre(self) -> Point:
        return self.gammas.centre, self.Cs.centre

    def candidate(self, point: Point) -> Candidate:
        if (at := point[0]) not in self._kernels:
            gamma = {"gamma": self.gammas.values[at]} if hasattr(self.family, "gamma") else {}
            self._kernels[at] = replace(self.family, **gamma)
        return Candidate(self._kernels[at], self.Cs.values[point[1]])

    def rescaled(self, scaling: Scaling, data: TrainingSet) -> "Lattice":
        gammas = _default_gammas(self.family, scaling.final.of(data))
        return Lattice(self.family, gammas, replace(self.Cs), scaling)

    def box(self, points: list[Point], spare: int, up_in_C: int = 0) -> list[Point]:
        """Reaches `spare` steps past the points, except toward a larger C."""
        gammas, Cs = zip(*points, strict=True)
        across = self.gammas.between(min(gammas) - spare, max(gammas) + spare)
        return list(product(across, self.Cs.between(min(Cs) - spare, max(Cs) + up_in_C)))

    def about_as_easy(self, points: list[Point], most_steps: int) -> list[Point]:
        """Returns neighbours that should not take the solver much longer than the hardest point."""
        # A polynomial grows harder with gamma without limit, and a user's next C may be infinite.
        if self.Cs.is_users or not isinstance(self.family, Gaussian | Laplacian):
            return self.box(points, _CAUTIOUS_STEPS)

        def hardness(point: Point) -> float:
            return self.gammas.values[point[0]] * self.Cs.values[point[1]]

        limit, easy_C = _HARDER * max(map(hardness, points)), self.Cs.centre + 1
        near = self.box(points, most_steps, up_in_C=1)
        return [point for point in near if point[1] <= easy_C or hardness(point) <= limit]

    def window(self) -> list[Point]:
        return list(product(self.gammas.window, self.Cs.window))

    def include(self, point: Point) -> None:
        self.gammas.include(point[0])
        self.Cs.include(point[1])


class _Distances(NamedTuple):
    least: float
    """It and `most` leave out the farthest hundredth."""
    median: float
    most: float


def _distances(family: Kernel, data: TrainingSet) -> _Distances:
    """Samples the distances that the kernel decays with, where they are not 0."""
    measured = family if isinstance(family, Laplacian) else Gaussian(1.0)
    sample = data.subset(_SCALE_ROWS, seed=0)
    rows = replace(sample.rows, dtype=np.float64).on_device()
    matrix = kernel_matrix(spec_of(measured, rows.device), rows).measures().cpu().numpy()
    found = np.sort(matrix[(matrix > 0) & np.tri(len(matrix), dtype=bool)])
    places = ((len(found) - 1) * np.array([0.01, 0.5, 0.99])).astype(int)
    return _Distances(*(found[places].tolist() if len(found) else [1.0] * 3))


def _default_gammas(family: Kernel, data: TrainingSet) -> Axis:
    least, median, most = _distances(family, data)
    # One tight cluster can hold most of the pairs, and then the median says nothing of the rest.
    powers = [0]
    for reach, far in ((median / most, _FAR_ABOVE), (median / least, _FAR_BELOW)):
        if far <= abs(end := np.log2(reach)) < math.inf:
            count = min(int(abs(end) / _FAR_ABOVE), _MOST_OTHER_STARTS)
            powers += [round(end * step / count) for step in range(1, count + 1)]
    window = range(min(-8, min(powers) - 2), max(9, max(powers) + 3))
    axis = Axis.of_powers(1 / median, 2, window, range(window.start - 8, window.stop + 12))
    return replace(axis, other_starts=tuple(axis.centre + power for power in powers[1:]))


def make_lattices(
    kernels: list[Kernel | str], Cs: list[float] | None, data: TrainingSet
) -> list[Lattice]:
    """A name stands for its family's default candidates."""
    usual_C = 1 / data.usual_weight()

    def C_axis(scale: float = 1.0) -> Axis:
        if Cs is None:
            return Axis.of_powers(scale * usual_C, 4, range(-1, 5), range(-4, 7))
        return Axis.of_users(sorted(set(Cs)), scale * usual_C)

    def of_name(name: str) -> Lattice:
        family: Any = FAMILIES[name]
        if isinstance(family, Gaussian | Laplacian):
            return Lattice(family, _default_gammas(family, data), C_axis())
        if hasattr(family, "gamma"):
            centre = getattr(scaled_to(data, name), "gamma")  # noqa: B009
            return Lattice(family, Axis.of_powers(centre, 2, range(-4, 5), range(-8, 9)), C_axis())
        # The linear kernel has no gamma to take out the features' unit, so C does.
        scale = 1 / _distances(family, data).median if family == Linear() else 1.0
        return Lattice(family, Axis.of_users([1.0], 1.0), C_axis(scale))

    def of_users(family: Kernel, gammas: set[float]) -> Lattice:
        near = 1 / _distances(family, data).median if len(gammas) > 1 else 1.0
        return Lattice(family, Axis.of_users(sorted(gammas), near), C_axis())

    families: dict[Any, set[float]] = {}
    for kernel in (kernel for kernel in kernels if not isinstance(kernel, str)):
        families.setdefault(family_of(kernel), set()).add(getattr(kernel, "gamma", 1.0))
    named = [of_name(name) for name in dict.fromkeys(kernels) if isinstance(name, str)]
    return named + [of_users(*family) for family in families.items()]
