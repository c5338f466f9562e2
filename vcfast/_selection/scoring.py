"""Turns candidates into kernel matrices, within the budget, and has a criterion score them."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from .._functions.kernels import Kernel
from .._matrix import KernelMatrix, multiprocessors
from .._solver import Exact, MatrixStack, Problem
from .._workers import Workers
from .calibration import Calibration
from .criteria import HeldOutCriterion, HoldOutCriterion, Rules, Score, SpanCriterion, Start
from .lattice import Candidate, Lattice, Point
from .reduced import Reduced, spread_out
from .reduction import Reduction
from .training_set import TrainingSet

# A multiprocessor solves one problem, so an idle one solves another at no cost. But its span takes
# rows cubed, and past this many rows a span for each multiprocessor would outlast the solves.
_FREE_SPAN_ROWS = 1024
_MEASURES_LOCK = threading.Lock()
# A reduced problem's pass reads rows times basis entries. A search takes about this many.
_SEARCH_ENTRIES, _USUAL_WIDTH, _LEAST_ROWS_A_BASIS_ROW = 2**29, 2048, 16


class Scorer(ABC):
    jobs = 1
    """How many calls of `score` may run at once."""
    data: TrainingSet

    @abstractmethod
    def score(
        self, candidates: list[Candidate], starts: list[Start] | None, to_beat: float
    ) -> list[tuple[Score, Start]]:
        """Scores candidates of one family."""

    @abstractmethod
    def calibration(self, candidate: Candidate, starts: list[Start] | None) -> Calibration: ...

    @abstractmethod
    def nearly_free(self, lattice: Lattice, wanted: list[Point]) -> tuple[Iterable[Point], int]:
        """Returns points that would add little to the time of those wanted, and how many may."""

    @abstractmethod
    def release(self) -> None:
        """Frees what it keeps only to save time."""


class _CriterionScorer(Scorer):
    _kernels_at_once = 1

    def __init__(self, data: TrainingSet, rules: Rules) -> None:
        self.data, self.solver, self._criterion = data, rules.solver, rules.criterion(data, rules)

    @abstractmethod
    def _problem(self, candidates: list[Candidate]) -> Problem: ...

    def score(
        self, candidates: list[Candidate], starts: list[Start] | None, to_beat: float
    ) -> list[tuple[Score, Start]]:
        """Its launches are as large as the budget allows."""
        kernels = list(dict.fromkeys(kernel for kernel, _ in candidates))
        results: dict[int, tuple[Score, Start]] = {}
        for at in range(0, len(kernels), self._kernels_at_once):
            group = kernels[at : at + self._kernels_at_once]
            members = [i for i, candidate in enumerate(candidates) if candidate.kernel in group]
            problem = self._problem([candidates[i] for i in members])
            scored = self._criterion.score(
                problem, starts and [starts[i] for i in members], to_beat
            )
            results.update(zip(members, scored, strict=True))
            del problem  # frees its matrices before the next are made
        return [results[i] for i in range(len(candidates))]

    def calibration(self, candidate: Candidate, starts: list[Start] | None) -> Calibration:
        assert isinstance(self._criterion, HeldOutCriterion)
        return self._criterion.solve(self._problem([candidate]), starts).held_out.calibration(0)


def _candidates_to_fill(data: TrainingSet) -> int:
    largest_pair = sum(sorted(data.sizes)[-2:])
    problems = multiprocessors(data.device) * min(_FREE_SPAN_ROWS / largest_pair, 1) ** 3
    return int(problems / math.comb(len(data.sizes), 2))


class StoredScorer(_CriterionScorer):
    def __init__(self, data: TrainingSet, rules: Rules, jobs: int) -> None:
        super().__init__(data, rules)
        # Each job holds the measures, which a process cannot share, and at least one kernel's.
        matrices = rules.solver._budget // (len(data) ** 2 * data.dtype.itemsize)
        each = rules.criterion.matrices_a_kernel
        jobs = 1 if data.is_on_gpu else jobs  # they would split the launch that is to fill it
        self.jobs = max(min(jobs, matrices // (1 + each)), 1)
        self._kernels_at_once = max((matrices // self.jobs - 1) // each, 1)
        # Folds, scorers and solves that stop early cost the host time for each candidate.
        is_batched = (
            rules.criterion is SpanCriterion
            and rules.scoring.scorer is None
            and isinstance(rules.solver, Exact)
            and rules.solver.max_iter is None
        )
        filling = _candidates_to_fill(data) if is_batched and data.is_on_gpu else 0
        self._candidates_a_launch = min(filling, self._kernels_at_once)
        self._measures: tuple[KernelMatrix, Tensor] | None = None

    def release(self) -> None:
        self._measures = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_measures": None}  # they are quicker to compute than to send

    def nearly_free(self, lattice: Lattice, wanted: list[Point]) -> tuple[Iterable[Point], int]:
        """A launch lasts as long as its hardest candidate."""
        room = self._candidates_a_launch - len(wanted)
        return (lattice.about_as_easy(wanted, room // 2), room) if room > 0 else ([], 0)

    def _problem(self, candidates: list[Candidate]) -> Problem:
        data, kernels = self.data, list(dict.fromkeys(kernel for kernel, _ in candidates))
        matrix_of = data.on_device([kernels.index(kernel) for kernel, _ in candidates])
        stack, ridges = (
            MatrixStack(self._matrices(kernels), matrix_of),
            data.ridges([C for _, C in candidates]),
        )
        return Problem(stack, data.classes_by_row, ridges, self.solver)

    def _matrices(self, kernels: list[Kernel]) -> Tensor:
        with _MEASURES_LOCK:
            if self._measures is None:
                matrix = self.data.matrix(kernels[0])
                self._measures = matrix, matrix.measures()
            matrix, measures = self._measures
        gammas = [getattr(kernel, "gamma", 1.0) for kernel in kernels]
        return matrix.blocks_at(self.data.on_device(np.array(gammas, float)), measures)


class ReducedScorer(_CriterionScorer):
    """The workers share out each problem's rows, so that a kernel's candidates share its values."""

    def __init__(
        self,
        data: TrainingSet,
        rules: Rules,
        reduction: Reduction,
        workers: Workers,
        seed: int,
        share: float = 1,
    ) -> None:
        """`share` is what the basis has of its full size."""
        size = len(reduction.basis or ())
        entries = _SEARCH_ENTRIES * share**2
        rows = max(int(entries / max(size, _USUAL_WIDTH * share)), _LEAST_ROWS_A_BASIS_ROW * size)
        data = data.subset(rows, seed, favours_rare=rules.scoring.scorer is not None)
        super().__init__(data, rules._replace(criterion=HoldOutCriterion))
        self._reduction, self._spread = reduction, spread_out(data, reduction, workers)

    def release(self) -> None:
        """A problem's blocks go with it."""

    def score(
        self, candidates: list[Candidate], starts: list[Start] | None, to_beat: float
    ) -> list[tuple[Score, Start]]:
        """Many pairs' weight vectors are large, so only one candidate's are held at a time."""
        score = super().score
        if self._reduction.basis is None and len(self.data.sizes) > 2:
            return [score([candidate], None, to_beat)[0] for candidate in candidates]
        return score(candidates, starts, to_beat)

    def nearly_free(self, lattice: Lattice, wanted: list[Point]) -> tuple[Iterable[Point], int]:
        """Another C shares the kernel's values, and starts from a solution."""
        return lattice.box(wanted, 0), len(wanted)

    def _problem(self, candidates: list[Candidate]) -> Problem:
        assert isinstance(self._criterion, HoldOutCriterion)
        kernel = candidates[0].kernel
        reduced = Reduced(self.data, self._spread, kernel, self._reduction)
        self._criterion.reduced = reduced
        return reduced.problem([C for _, C in candidates], self.solver, is_rough=True)


class MeanScorer(Scorer):
    """Of the same rows under several scales, each of which is judged on some of them."""

    def __init__(self, parts: Sequence[Scorer]) -> None:
        self.parts, self.data, self.jobs = parts, parts[0].data, parts[0].jobs

    def score(
        self, candidates: list[Candidate], starts: list[Start] | None, to_beat: float
    ) -> list[tuple[Score, Start]]:
        by_part = []
        for part in self.parts:
            scores, found = zip(*part.score(candidates, starts, to_beat), strict=True)
            part.release()  # the budget has room for one
            starts = list(found) if all(s.criterion < math.inf for s in scores) else starts
            by_part.append(scores)
        return [(Score.mean(scores), start) for *scores, start in zip(*by_part, found, strict=True)]

    def calibration(self, candidate: Candidate, starts: list[Start] | None) -> Calibration:
        slopes, biases = zip(
            *(part.calibration(candidate, starts) for part in self.parts), strict=True
        )
        return Calibration(float(np.mean(slopes)), np.mean(biases, 0))

    def nearly_free(self, lattice: Lattice, wanted: list[Point]) -> tuple[Iterable[Point], int]:
        return self.parts[0].nearly_free(lattice, wanted)

    def release(self) -> None:
        """Each part has done so."""
