"""Turns candidates into kernel matrices, within the budget, and has a criterion score them."""

import threading
from typing import Any, NamedTuple

from torch import Tensor

from .._functions.kernels import Kernel
from .._matrix import KernelMatrix
from .._solver import MatrixStack, Problem, Solver
from .criteria import RatioCriterion, Score, SpanCriterion, Start
from .lattice import Candidate, family_of
from .training_set import TrainingSet


class Rules(NamedTuple):
    """How a search scores its candidates."""

    criterion: str
    solver: Solver
    max_support: float


class Scorer:
    def __init__(self, data: TrainingSet, rules: Rules, jobs: int) -> None:
        """`jobs` is how many calls of `score` may be wanted at once, in threads or in processes."""
        self.data, self.rules = data, rules
        self._classes = data.sorted_classes()
        self._criterion = (
            SpanCriterion(data, rules.max_support)
            if rules.criterion == "span"
            else RatioCriterion()
        )
        # Each job holds the measures, which a process cannot share, and at least one matrix.
        matrices = rules.solver._budget // (len(data) ** 2 * data.x.dtype.itemsize)
        self.jobs = max(min(jobs, matrices // 2), 1)
        self._room = max(matrices // self.jobs - 1, 1)
        self._measures: tuple[Kernel, KernelMatrix, Tensor] | None = None
        self._measures_lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        # The measures are quicker to compute than to send to a worker.
        return Scorer, (self.data, self.rules, self.jobs)

    def score(
        self, candidates: list[Candidate], starts: list[Start] | None, to_beat: float
    ) -> list[tuple[Score, Start]]:
        """Scores candidates of one family, in launches that are as large as the budget allows."""
        data, kernels = self.data, list(dict.fromkeys(kernel for kernel, _ in candidates))
        results: dict[int, tuple[Score, Start]] = {}
        for at in range(0, len(kernels), self._room):
            group = kernels[at : at + self._room]
            members = [i for i, candidate in enumerate(candidates) if candidate.kernel in group]
            matrix_of = data.index.new_tensor([group.index(candidates[i].kernel) for i in members])
            problem = Problem(
                MatrixStack(self._matrices(group), matrix_of),
                self._classes,
                data.ridges([candidates[i].C for i in members]),
                self.rules.solver,
            )
            scored = self._criterion.score(
                problem, starts and [starts[i] for i in members], to_beat
            )
            results.update(zip(members, scored, strict=True))
            del problem  # frees its matrices before the next are made
        return [results[i] for i in range(len(candidates))]

    def _matrices(self, kernels: list[Kernel]) -> Tensor:
        family = family_of(kernels[0])
        with self._measures_lock:
            if self._measures is None or self._measures[0] != family:
                self._measures = None  # frees the old matrix first
                matrix = self.data.matrix(family)
                self._measures = family, matrix, matrix.measures()
            _, matrix, measures = self._measures
        gammas = [getattr(kernel, "gamma", 1.0) for kernel in kernels]
        return matrix.blocks_at(self.data.weights.new_tensor(gammas), measures)
