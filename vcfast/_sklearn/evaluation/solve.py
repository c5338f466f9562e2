"""Solves candidates under row weights: on stored kernel matrices, in the primal, or as full fits.

A row of weight 0 takes no part, which is how a fold leaves its test rows out.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from ..._core.kernels import Kernel
from ..._core.matrix import FeatureMatrix, KernelMatrix
from ..._core.solver import Exact, MatrixStack, Problem, Program, Solution, Solver, Status
from ..._core.workers import Workers
from ..data.dataset import Dataset
from ..model.fitting import fit_model
from ..model.memory import matrix_bytes
from ..model.model import Candidate, Model
from ..model.planner import RANKING_TOL, Planner
from ..model.primal import Primal

# Fresh pages are slow, so a CPU holds more bytes of matrices than this only to keep its cores busy.
_CHEAP_BYTES = 2**27
# A matrix of distances larger than this is slow to allocate and to read...
_SHARED_DISTANCES_BYTES = 2**24
# ...so with up to this many columns, each kernel matrix is computed from the rows instead.
_NARROW_COLUMNS = 128

_DISTANCES_LOCK = threading.Lock()

WarmStart = dict[int, Tensor]
"""Solved weights for each program, from which a neighbouring candidate can start."""


class CandidateBatch(NamedTuple):
    candidates: list[Candidate]
    """They differ only in gamma and C."""
    warm_starts: list[WarmStart] | None
    full_size: int
    """The size of the batch before it was shared among jobs, so that jobs change no result."""

    def at(self, positions: Sequence[int]) -> "CandidateBatch":
        starts = self.warm_starts and [self.warm_starts[at] for at in positions]
        return CandidateBatch([self.candidates[at] for at in positions], starts, self.full_size)

    def start_weights(self, program: int) -> Tensor | None:
        return (
            torch.stack([start[program] for start in self.warm_starts])
            if self.warm_starts
            else None
        )


class Screened(NamedTuple):
    """The part of the rows on which some fits were solved, and what they give on all rows."""

    part: Dataset
    positions: np.ndarray
    weights: Tensor
    margins: list[np.ndarray]
    """[class, row] for each fit."""


class Solutions(NamedTuple):
    """Some of a batch's fits. A fit is one candidate under one set of row weights."""

    fits: list[tuple[int, int]]
    """The positions of each fit's candidate and of its row weights."""
    models: list[Callable[[], Model]]
    """A model copies its support vectors, so it is built only when needed."""
    are_solved: list[bool]
    """False where the hulls overlap, or the kernel's values overflow."""
    stored: tuple[Problem, Solution] | None = None
    """The problem and its hulls, if the matrices are stored. They last until the next solutions."""
    screened: Screened | None = None
    """If given, the stored matrices hold only its part of the rows."""


class MatrixPool:
    """Lends memory for stacks of kernel matrices. Fresh pages cost more than filling them does."""

    def __init__(self) -> None:
        self._idle: SimpleQueue[Tensor] = SimpleQueue()

    def __reduce__(self) -> tuple[Any, ...]:
        return MatrixPool, ()

    @contextmanager
    def borrow(self, data: Dataset, count: int, most: int) -> Iterator[Tensor]:
        """Yields `count` matrices on the rows of `data`, and holds no more than `most`."""
        try:
            stack: Tensor | None = self._idle.get_nowait()
        except Empty:
            stack = None
        if stack is None or not count <= len(stack) <= most:
            del stack  # frees the old memory first
            stack = torch.empty(count, len(data), len(data), dtype=data.dtype, device=data.device)
        yield stack[:count]
        self._idle.put(stack)


class StoredFitter:
    """Solves on stored kernel matrices. Where that pays, they share one matrix of distances."""

    def __init__(
        self, data: Dataset, solver: Solver, most_matrices: int, batch_size: int, pool: MatrixPool
    ) -> None:
        """`most_matrices` counts the distances too, and `batch_size` bounds the fits at once."""
        self.data, self.solver, self.batch_size, self._pool = data, solver, batch_size, pool
        self._most_kernels = max(most_matrices - 1, 1)
        is_narrow = not data.is_precomputed and data.rows.values_a_row <= _NARROW_COLUMNS
        self._computes_from_rows = is_narrow and matrix_bytes(data) > _SHARED_DISTANCES_BYTES
        self._distances: tuple[KernelMatrix, Tensor] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_distances": None}  # they are quicker to compute than to send

    def solve(self, batch: CandidateBatch, row_weights: list[np.ndarray]) -> Iterator[Solutions]:
        """Yields the solutions of every candidate under each fold's row weights.

        The first fold starts from the batch's warm starts, and later folds from the last solved.
        """
        data, at_once = self.data, max(self.batch_size // batch.full_size, 1)
        later = range(1, len(row_weights))
        rounds = [range(1), *(later[at : at + at_once] for at in range(0, len(later), at_once))]
        for positions, matrices, matrix_of in self._stacks(batch, len(row_weights)):
            part = batch.at(positions)
            start, Cs = part.start_weights(Program.HULLS), [each.C for each in part.candidates]
            for numbers in rounds:
                stack = MatrixStack(matrices, data.on_device(matrix_of * len(numbers)))
                factors = np.repeat([row_weights[number] for number in numbers], len(Cs), 0)
                ridges, size = (
                    data.ridges(Cs * len(numbers), factors),
                    batch.full_size * len(numbers),
                )
                problem = Problem(stack, data.classes_by_row, ridges, self.solver, batch_size=size)
                if start is not None and len(numbers) > 1:
                    start = start.repeat(len(numbers), 1, 1)
                hulls = solve_from(problem, Program.HULLS, start)
                start = hulls.weights[-len(Cs) :]
                kernels = enumerate([each.kernel for each in part.candidates] * len(numbers))
                yield Solutions(
                    [(candidate, number) for number in numbers for candidate in positions],
                    [partial(Model.of_hulls, data, kernel, hulls, at) for at, kernel in kernels],
                    (hulls.values.amin(1) > 0).tolist(),
                    (problem, hulls),
                )

    def problems(self, batch: CandidateBatch) -> Iterator[tuple[list[int], Problem]]:
        """Yields the batch as problems on all rows, each with its candidates' positions."""
        data = self.data
        for positions, matrices, matrix_of in self._stacks(batch, folds=1):
            stack, classes = MatrixStack(matrices, data.on_device(matrix_of)), data.classes_by_row
            ridges = data.ridges([batch.candidates[at].C for at in positions])
            yield (
                positions,
                Problem(stack, classes, ridges, self.solver, batch_size=batch.full_size),
            )

    def _stacks(
        self, batch: CandidateBatch, folds: int
    ) -> Iterator[tuple[list[int], Tensor, list[int]]]:
        """Yields as many of the batch's kernel matrices as fit at a time: the positions of their
        candidates, the matrices, and the index of each candidate's matrix."""
        candidates, at_once = batch.candidates, self._kernels_at_once(folds)
        all_kernels = list(dict.fromkeys(candidate.kernel for candidate in candidates))
        for first in range(0, len(all_kernels), at_once):
            kernels = all_kernels[first : first + at_once]
            positions = [at for at, each in enumerate(candidates) if each.kernel in kernels]
            matrix_of = [kernels.index(candidates[at].kernel) for at in positions]
            with self._pool.borrow(self.data, len(kernels), at_once) as out:
                yield positions, self._kernel_matrices(kernels, out), matrix_of

    def _kernels_at_once(self, folds: int) -> int:
        if self.data.is_on_gpu:
            return self._most_kernels
        programs = folds * math.comb(len(self.data.sizes), 2)  # for each matrix
        for_the_cores = math.ceil(2 * torch.get_num_threads() / programs)
        return min(self._most_kernels, max(for_the_cores, _CHEAP_BYTES // matrix_bytes(self.data)))

    def _kernel_matrices(self, kernels: list[Kernel], out: Tensor) -> Tensor:
        if self._computes_from_rows:
            for kernel, own in zip(kernels, out, strict=True):
                cast(FeatureMatrix, self.data.matrix(kernel)).block(own)
            return out
        with _DISTANCES_LOCK:
            if self._distances is None:
                matrix = self.data.matrix(kernels[0])
                self._distances = matrix, matrix.measures()
        matrix, distances = self._distances
        gammas = np.array([getattr(kernel, "gamma", 1) for kernel in kernels], float)
        return matrix.blocks_at(self.data.on_device(gammas), distances, out)


@dataclass(frozen=True)
class PrimalFitter:
    """Solves on a Nyström basis or on the columns. One kernel's fits share its values."""

    data: Dataset
    primal: Primal
    solver: Solver
    usable_bytes: int

    def solve(self, batch: CandidateBatch, row_weights: list[np.ndarray]) -> Iterator[Solutions]:
        # The weight vectors of many pairs are large, so those are solved a candidate at a time.
        are_alone = self.primal.basis is None and len(self.data.sizes) > 2
        together: dict[object, list[int]] = {}
        for at, candidate in enumerate(batch.candidates):
            together.setdefault(candidate if are_alone else candidate.kernel, []).append(at)
        for positions in together.values():
            kernel, folds = batch.candidates[positions[0]].kernel, len(row_weights)
            fits = [(candidate, number) for candidate in positions for number in range(folds)]
            costs = [batch.candidates[at].C * self.data.weights * row_weights[n] for at, n in fits]
            problem = self.primal.problem(
                kernel,
                np.array(costs),
                self.solver,
                usable_bytes=self.usable_bytes,
                is_rough=True,
                folds=folds,
            )
            hulls = problem.solve(Program.HULLS)
            models = [partial(self.primal.model, kernel, hulls, at) for at in range(len(fits))]
            yield Solutions(fits, [*models], (hulls.status != Status.NOT_FINITE).all(1).tolist())


@dataclass(frozen=True)
class FullFitter:
    """Solves each fit as the final one is solved, at any size."""

    data: Dataset
    planner: Planner
    workers: Workers

    def solve(self, batch: CandidateBatch, row_weights: list[np.ndarray]) -> Iterator[Solutions]:
        planner = self.planner
        if planner.is_default_solver:
            planner = replace(planner, solver=Exact(RANKING_TOL))
        for at, (_, kernel, C) in enumerate(batch.candidates):
            for number, factors in enumerate(row_weights):
                weighted = replace(self.data, weights=self.data.weights * factors)
                model = fit_model(weighted, kernel, C, planner, self.workers).model
                yield Solutions([(at, number)], [partial(_as_it_is, model)], [True])


class Fitter(Protocol):
    @property
    def data(self) -> Dataset: ...

    def solve(
        self, batch: CandidateBatch, row_weights: list[np.ndarray]
    ) -> Iterator[Solutions]: ...


def _as_it_is(model: Model) -> Model:
    return model


def solve_from(
    problem: Problem,
    program: int,
    start: Tensor | None,
    is_hopeless: Callable[[Tensor], Tensor] | None = None,
) -> Solution:
    """Solves from a warm start, except under the paper's solver, which starts at equal weights."""
    start = start if isinstance(problem.solver, Exact) else None
    solution = problem.solve(program, start, is_hopeless)
    solution.require_definite()  # a candidate that overflows merely loses
    return solution
