"""Scores a batch of candidates on one set of rows."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._kernels import Gaussian, Kernel, Laplacian
from .._native import Batch, Program, Status
from .._solvers import Exact, Solver, memory_of
from .._solving.solve import require_solved
from .._solving.stored import Solution, classes_from, pairs_of, solve_stored
from .span import spans_sq
from .training_set import TrainingSet

# Of the sigmoid that stands in for the count of errors, in units of the margin.
_STEEPNESS = 5.0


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
    """For a candidate that was dropped, a lower bound."""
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
        k = len(data.sizes)
        first, second = pairs_of(k, data.x.device)
        own_class = torch.repeat_interleave(first.new_tensor(data.sizes))
        slots = first.new_zeros(k, k)
        slots[first, second] = slots[second, first] = torch.arange(len(first), device=first.device)
        self._slots = slots[:, own_class]  # the pair that each weight belongs to

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_distances": None}  # quicker to compute than to send to a worker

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
        family, n = type(kernels[0]), len(self.data)
        if family not in (Gaussian, Laplacian) or {type(kernel) for kernel in kernels} != {family}:
            return torch.stack([self.data.rows(kernel).matrix() for kernel in kernels])
        shared = self._distances
        if shared is None or shared[0] is not family:
            self._distances = None
            shared = self._distances = family, self.data.rows(kernels[0]).matrix("measure")
        gammas = self.data.weights.new_tensor([kernel.gamma for kernel in kernels])
        return _native.decay(shared[1], gammas, shared[1].new_empty(len(kernels), n, n))

    def _score_on(
        self,
        matrices: Tensor,
        matrix_of: Tensor,
        ridges: Tensor,
        starts: list[Start] | None,
        to_beat: float,
    ) -> list[tuple[Score, Start]]:
        def solve(program: int, **options: Any) -> Solution:
            init = None
            if starts and isinstance(self.solver, Exact):  # the paper's solver always starts equal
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
            require_solved(solution, matrices.dtype)
            return solution

        if self.criterion == "span":
            hulls = solve(Program.HULLS)
            weights, values = hulls.weights, hulls.values
            batch = Batch(Program.HULLS, matrices, ridges, self._classes, weights, values, 0, 0)
            batch.matrix_of = matrix_of
            return [
                (score, Start(tables, None))
                for score, tables in zip(self._leave_one_out(batch), weights, strict=True)
            ]

        ball = solve(Program.BALL)

        def ratios(distances_sq: Tensor) -> Tensor:
            return torch.where(distances_sq > 0, 4 * ball.values / distances_sq, math.inf).mean(1)

        # Until it converges the exact solver's D² is too large, so the ratio can only rise.
        is_exact = isinstance(self.solver, Exact)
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

    def _leave_one_out(self, solved: Batch) -> list[Score]:
        """Left out, a row falls short of its margin by its multiplier times its squared span."""
        shortfalls = (solved.weights * spans_sq(solved)).mul_(2 / solved.values[:, self._slots])
        shortfalls = shortfalls.amax(1).nan_to_num_(nan=2.0)  # where the factor failed: an error
        shares = self.data.weights / self.data.weights.sum()
        errors = torch.stack([shortfalls > 1, (_STEEPNESS * (shortfalls - 1)).sigmoid()])
        counted, smooth = (errors * shares).sum(2).tolist()
        in_support = (solved.weights > 0).flatten(1).double()
        supports = torch.zeros_like(solved.values).index_add_(1, self._slots.flatten(), in_support)
        return [
            _error_score(count, soft, len(self.data), support)
            if apart
            else Score(math.inf, math.inf, len(self.data), support)
            for count, soft, support, apart in zip(
                counted,
                smooth,
                supports.amax(1).long().tolist(),
                (solved.values.amin(1) > 0).tolist(),
                strict=True,
            )
        ]
