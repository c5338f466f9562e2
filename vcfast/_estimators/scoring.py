"""Turns candidates into kernel matrices, within the budget, and has a criterion score them."""

import threading
from typing import Any, NamedTuple

from torch import Tensor

from .. import _native
from .._kernels import Gaussian, Kernel, Laplacian
from .._solvers import Solver, memory_of
from .criteria import Problems, RatioCriterion, Score, SpanCriterion, Start
from .training_set import TrainingSet


class Candidate(NamedTuple):
    kernel: Kernel
    C: float


class Rules(NamedTuple):
    """How a search scores its candidates."""

    criterion: str
    solver: Solver
    max_support: float


class Scorer:
    def __init__(self, data: TrainingSet, rules: Rules) -> None:
        self.data, self.rules = data, rules
        self._criterion = (
            SpanCriterion(data, rules.solver, rules.max_support)
            if rules.criterion == "span"
            else RatioCriterion(data, rules.solver)
        )
        self._distances: tuple[type, Tensor] | None = None
        self._distances_lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        # The distances are quicker to compute than to send to a worker.
        return Scorer, (self.data, self.rules)

    def score(
        self, candidates: list[Candidate], starts: list[Start] | None, to_beat: float
    ) -> list[tuple[Score, Start]]:
        """Candidates share launches, as far as their matrices and the distances fit the budget."""
        matrix_bytes = len(self.data) ** 2 * self.data.x.itemsize
        room = max(memory_of(self.rules.solver) // matrix_bytes - 1, 1)
        kernels = list(dict.fromkeys(candidate.kernel for candidate in candidates))
        results: dict[int, tuple[Score, Start]] = {}
        for at in range(0, len(kernels), room):
            group = kernels[at : at + room]
            members = [i for i, candidate in enumerate(candidates) if candidate.kernel in group]
            problems = Problems(
                self._matrices(group),
                self.data.index.new_tensor([group.index(candidates[i].kernel) for i in members]),
                self.data.ridges([candidates[i].C for i in members]),
                starts and [starts[i] for i in members],
            )
            results.update(zip(members, self._criterion.score(problems, to_beat), strict=True))
            del problems  # frees its matrices before the next are made
        return [results[i] for i in range(len(candidates))]

    def _matrices(self, kernels: list[Any]) -> Tensor:
        """The kernels come from one lattice, so they differ in gamma only."""
        family, n = type(kernels[0]), len(self.data)
        if family not in (Gaussian, Laplacian):
            if len(kernels) == 1:
                return self.data.rows(kernels[0]).matrix()[None]
            matrices = self.data.x.new_empty(len(kernels), n, n)
            for kernel, matrix in zip(kernels, matrices, strict=True):
                self.data.rows(kernel).matrix(out=matrix)
            return matrices
        with self._distances_lock:
            if self._distances is None or self._distances[0] is not family:
                self._distances = None  # frees the old matrix first
                self._distances = family, self.data.rows(kernels[0]).matrix("measure")
            distances = self._distances[1]
        gammas = self.data.weights.new_tensor([kernel.gamma for kernel in kernels])
        return _native.decay(distances, gammas, distances.new_empty(len(kernels), n, n))
