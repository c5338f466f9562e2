"""Scores a batch of candidates on one set of rows."""

import math
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._kernels import Gaussian, Kernel, Laplacian
from .._native import Batch, Program, Status
from .._solvers import Exact, Solver, memory_of
from .._solving.solve import require_definite
from .._solving.stored import Solution, classes_from, solve_stored
from .leave_one_out import TOO_MUCH_SUPPORT, LeaveOneOut
from .training_set import TrainingSet


class Candidate(NamedTuple):
    kernel: Kernel
    C: float


class Start(NamedTuple):
    """Solved weights, from which a neighbouring candidate can start."""

    hulls: Tensor
    ball: Tensor | None


@dataclass(frozen=True)
class Score:
    criterion: float
    smooth: float
    """Falls and rises with the criterion, but has no plateaus; searches follow it."""
    rows: int
    largest_support: int
    dropped: bool = False
    noise: float = 0.0
    """A walk does not move for a gain smaller than this."""

    @property
    def key(self) -> tuple[int, float, float]:
        """The least is the best. Scores on fewer rows rank after all those on more."""
        return -self.rows, self.criterion, self.smooth


def _error_score(count: float, soft: float, rows: int, largest_support: int) -> Score:
    smooth = (count + soft) / 2
    standard_error = math.sqrt(smooth / rows)
    # Rounding lets equal counts tie, whatever the order of the sum.
    return Score(round(count, 12), smooth, rows, largest_support, noise=standard_error / 20)


class Scorer:
    def __init__(self, data: TrainingSet, criterion: str, solver: Solver) -> None:
        self.data, self.criterion, self.solver = data, criterion, solver
        self._classes = classes_from(data.sizes, data.x.device)
        self._distances: tuple[type, Tensor] | None = None
        self._distances_lock = threading.Lock()
        self._leave_one_out = LeaveOneOut(data)

    def __reduce__(self) -> tuple[Any, ...]:
        # The distances are quicker to compute than to send to a worker.
        return Scorer, (self.data, self.criterion, self.solver)

    def score(
        self, candidates: list[Candidate], starts: list[Start] | None, to_beat: float
    ) -> list[tuple[Score, Start]]:
        """Candidates share launches, as far as their matrices and the distances fit the budget."""
        room = max(memory_of(self.solver) // (len(self.data) ** 2 * self.data.x.itemsize) - 1, 1)
        kernels = list(dict.fromkeys(candidate.kernel for candidate in candidates))
        results: dict[int, tuple[Score, Start]] = {}
        for at in range(0, len(kernels), room):
            group = kernels[at : at + room]
            members = [i for i, candidate in enumerate(candidates) if candidate.kernel in group]
            scored = self._score_on(
                self._matrices(group),
                self.data.index.new_tensor([group.index(candidates[i].kernel) for i in members]),
                self.data.ridges([candidates[i].C for i in members]),
                starts and [starts[i] for i in members],
                to_beat,
            )
            results.update(zip(members, scored, strict=True))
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

    def _score_on(
        self,
        matrices: Tensor,
        matrix_of: Tensor,
        ridges: Tensor,
        starts: list[Start] | None,
        to_beat: float,
    ) -> list[tuple[Score, Start]]:
        is_exact = isinstance(self.solver, Exact)

        def solve(program: int, **options: Any) -> Solution:
            init = None
            if starts and is_exact:  # the paper's solver always starts equal
                init = torch.stack([getattr(s, Program(program).name.lower()) for s in starts])
            solution = solve_stored(
                program,
                matrices,
                self._classes,
                ridges,
                self.solver,
                matrix_of=matrix_of,
                init=init,
                **options,
            )
            require_definite(solution)  # a candidate that overflows merely loses
            return solution

        if self.criterion == "span":
            hulls = solve(Program.HULLS)
            weights, values = hulls.weights, hulls.values
            batch = Batch(Program.HULLS, matrices, ridges, self._classes, weights, values, 0, 0)
            batch.matrix_of = matrix_of
            unfinished = (hulls.status == Status.STOPPED).any(1) | (not is_exact)
            scores = self._span_scores(batch, unfinished)
            return [(score, Start(w, None)) for score, w in zip(scores, weights, strict=True)]

        ball = solve(Program.BALL)

        def ratios(distances_sq: Tensor) -> Tensor:
            apart = (distances_sq > 0) & ball.values.isfinite()
            return torch.where(apart, 4 * ball.values / distances_sq, math.inf).mean(1)

        # Until it converges the exact solver's D² is too large, so the ratio can only rise.
        may_drop = is_exact and to_beat < math.inf
        hulls = solve(
            Program.HULLS, is_hopeless=(lambda d: ratios(d) > to_beat) if may_drop else None
        )
        unfinished = (hulls.status == Status.STOPPED).any(1) & is_exact
        dropped = unfinished & (ratios(hulls.values) > to_beat)
        # A candidate that ran out of steps must not win on a value that it has not proved.
        criteria = ratios(hulls.values - hulls.gaps * (unfinished & ~dropped)[:, None]).tolist()
        return [
            (Score(criterion, criterion, len(self.data), 0, is_dropped), Start(*weights))
            for criterion, is_dropped, *weights in zip(
                criteria, dropped.tolist(), hulls.weights, ball.weights, strict=True
            )
        ]

    def _span_scores(self, solved: Batch, unfinished: Tensor) -> list[Score]:
        counted, smooth, supports = self._leave_one_out.estimate(solved, unfinished)
        rows = len(self.data)
        return [
            Score(math.inf, math.inf, rows, support, dropped=support > TOO_MUCH_SUPPORT)
            if math.isnan(count)
            else _error_score(count, soft, rows, support)
            for count, soft, support in zip(counted, smooth, supports, strict=True)
        ]
