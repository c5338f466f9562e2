"""Candidates as lattices: kernels that differ in gamma only on one axis, and C on the other."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import torch

from .._functions.kernels import Gaussian, Kernel, Polynomial, spec_of
from .._matrix import kernel_matrix
from .._matrix.sparse import take
from .training_set import TrainingSet

Point = tuple[int, int]

_SCALE_ROWS = 256  # enough for a median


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

    @classmethod
    def of_users(cls, values: list[float], near: float) -> "Axis":
        centre = min(range(len(values)), key=lambda at: abs(math.log(values[at] / near)))
        return cls(values, range(len(values)), centre, True)

    @classmethod
    def of_powers(cls, centre: float, factor: int, window: range, limits: range) -> "Axis":
        positions = range(window.start - limits.start, window.stop - limits.start)
        return cls([centre * factor**power for power in limits], positions, -limits.start, False)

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
    def __init__(self, family: Any, gammas: Axis, Cs: Axis) -> None:
        self.gammas, self.Cs = gammas, Cs
        self._kernels = [family]
        if hasattr(family, "gamma"):
            self._kernels = [replace(family, gamma=gamma) for gamma in gammas.values]

    def candidate(self, point: Point) -> Candidate:
        return Candidate(self._kernels[point[0]], self.Cs.values[point[1]])

    def window(self) -> list[Point]:
        return list(product(self.gammas.window, self.Cs.window))

    def include(self, point: Point) -> None:
        self.gammas.include(point[0])
        self.Cs.include(point[1])


def natural_gamma(kernel: Kernel, data: TrainingSet) -> float:
    """Returns 1 over the median of the distance that the kernel decays with, where it is not 0."""
    measured = Gaussian(1.0) if isinstance(kernel, Polynomial) else kernel
    sample = data.subset(_SCALE_ROWS, seed=0)
    rows = take(sample.x, sample.index).to(data.x.device, torch.float64)
    distances = kernel_matrix(spec_of(measured, rows.device), rows).measures()
    distances = distances[distances > 0]
    return 1 / distances.median().item() if len(distances) else 1.0


def make_lattices(
    kernels: list[Kernel] | None, Cs: list[float] | None, data: TrainingSet
) -> list[Lattice]:
    def C_axis() -> Axis:
        if Cs is None:
            return Axis.of_powers(1.0, 4, range(-1, 5), range(-4, 7))
        return Axis.of_users(sorted(set(Cs)), 1.0)

    if kernels is None:
        centre = natural_gamma(Gaussian(1.0), data)
        gammas = Axis.of_powers(centre, 2, range(-8, 9), range(-16, 21))
        return [Lattice(Gaussian(1.0), gammas, C_axis())]

    families: dict[Any, set[float]] = {}
    for kernel in kernels:
        families.setdefault(family_of(kernel), set()).add(getattr(kernel, "gamma", 1.0))
    return [
        Lattice(
            family,
            Axis.of_users(sorted(values), natural_gamma(family, data) if len(values) > 1 else 1.0),
            C_axis(),
        )
        for family, values in families.items()
    ]
