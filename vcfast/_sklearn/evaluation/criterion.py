"""What the criteria share. Each solves a batch of candidates, and says how they did."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._core.kernels import Kernel
from ..._core.matrix import KernelMatrix
from ..._core.solver import Exact, Hyperplanes, MatrixStack, Problem, Solution, Solver, pair_sums
from .. import thresholds
from ..data.dataset import Dataset
from ..data.rows import VALUES_PER_BLOCK
from ..data.splitter import Fold
from ..model.memory import matrix_bytes
from ..model.model import Candidate, Model
from .held_out import FoldScores

WarmStart = dict[int, Tensor]
"""Solved weights by program, from which a neighbouring candidate can start."""

_DISTANCES_LOCK = threading.Lock()


class Outcome(NamedTuple):
    scores: list[FoldScores]
    """One for each fold, or none if the candidate failed or the criterion holds no rows out."""
    start: WarmStart
    value: float = math.inf
    """What ranks a candidate without held-out rows. Lower is better."""
    support: int = 0
    """Of the largest pair, if `max_support` limits that."""
    is_dropped: bool = False


class Batch(NamedTuple):
    candidates: list[Candidate]
    """They differ only in gamma and C."""
    starts: list[WarmStart] | None
    to_beat: float | None
    """If given, a candidate may be dropped once its value is sure to exceed it."""
    size: int
    """Of the batch that this is a part of."""

    def at(self, places: Any) -> "Batch":
        starts = self.starts and [self.starts[at] for at in places]
        return self._replace(candidates=[self.candidates[at] for at in places], starts=starts)


class Criterion(ABC):
    has_false_minima = False

    def free_candidates(self) -> int:
        """Returns how many take about the time of one, as on a GPU."""
        return 0

    @abstractmethod
    def run(self, batch: Batch) -> list[Outcome]: ...


class StoredCriterion(Criterion):
    """Works on stored kernel matrices, which all come from one matrix of distances."""

    matrices_per_kernel = 1
    is_limited_by_support = reads_all_pairs = False
    is_pooled = False
    """Whether the scores of different folds will be compared with one another."""

    def __init__(
        self,
        data: Dataset,
        folds: list[Fold],
        judged: np.ndarray,
        solver: Solver,
        max_support: float,
        room: int,
    ) -> None:
        """`judged` marks the rows whose scores will be read. `room` is how many matrices it may
        hold. With none to spare it keeps no distances."""
        self.judged = judged
        self.data, self.folds, self.solver, self.max_support = data, folds, solver, max_support
        self.kernels_at_once = max((room - 1) // self.matrices_per_kernel, 1)
        if not data.is_on_gpu:  # fresh memory is dear, and a few problems already fill the cores
            filling = math.ceil(2 * torch.get_num_threads() / math.comb(len(data.sizes), 2))
            cheap = thresholds.CHEAP_BYTES // matrix_bytes(data)
            self.kernels_at_once = min(self.kernels_at_once, max(filling, cheap))
        self._keeps_distances = room > self.matrices_per_kernel
        self._distances: tuple[KernelMatrix, Tensor] | None = None
        self.spare: list[Tensor] = []
        """Memory for matrices, which is kept since fresh pages cost more than filling them."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {
            "_distances": None,
            "spare": [],
        }  # they are quicker to compute than to send

    @abstractmethod
    def solve(self, problem: Problem, batch: Batch) -> list[Outcome]: ...

    @torch.inference_mode()
    def run(self, batch: Batch) -> list[Outcome]:
        kernels = list(dict.fromkeys(candidate.kernel for candidate in batch.candidates))
        outcomes: dict[int, Outcome] = {}
        for at in range(0, len(kernels), self.kernels_at_once):
            group = kernels[at : at + self.kernels_at_once]
            places = [
                i for i, candidate in enumerate(batch.candidates) if candidate.kernel in group
            ]
            part = batch.at(places)
            problem = self._problem(group, part, room := self._room_for(len(group)))
            outcomes.update(zip(places, self.solve(problem, part), strict=True))
            self.spare.append(room)
            del problem, room
        return [outcomes[at] for at in range(len(outcomes))]

    def _room_for(self, count: int) -> Tensor:
        data = self.data
        with suppress(IndexError):  # threads share the list
            if len(room := self.spare.pop()) >= count:
                return room
            del room
        return torch.empty(count, len(data), len(data), dtype=data.dtype, device=data.device)

    def _problem(self, kernels: list[Kernel], batch: Batch, room: Tensor) -> Problem:
        data = self.data
        with _DISTANCES_LOCK:
            if (found := self._distances) is None:
                found = (matrix := data.matrix(kernels[0])), matrix.measures()
                self._distances = found if self._keeps_distances else None
        gammas = data.on_device(
            np.array([getattr(kernel, "gamma", 1) for kernel in kernels], float)
        )
        matrix_of = data.on_device([kernels.index(each.kernel) for each in batch.candidates])
        stack = MatrixStack(found[0].blocks_at(gammas, found[1], room[: len(kernels)]), matrix_of)
        ridges = data.ridges([candidate.C for candidate in batch.candidates])
        return Problem(stack, data.classes_by_row, ridges, self.solver, batch_size=batch.size)

    def models_of(self, hulls: Solution, batch: Batch) -> list[Callable[[], Model]]:
        candidates = enumerate(batch.candidates)
        return [partial(Model.of_hulls, self.data, own.kernel, hulls, at) for at, own in candidates]

    def pair_scores(self, problem: Problem, hulls: Solution, rows: np.ndarray) -> Any:
        """Returns [candidate, pair, row] from the stored matrices, or else None for each candidate:
        if no metric will read them, or they are too many to keep."""
        data, (count, pairs) = self.data, hulls.values.shape
        is_few = (problem.batch_size or count) * pairs * len(data) <= VALUES_PER_BLOCK
        if not (self.reads_all_pairs and pairs > 1 and is_few) or data.is_on_gpu:
            return [None] * count
        matrices, matrix_of = problem.stack
        is_whole = np.array_equal(rows, np.arange(len(data)))
        columns = matrices if is_whole else torch.from_numpy(matrices.numpy().take(rows, 2))
        planes = Hyperplanes.of(hulls, data.slots)
        sums = pair_sums(planes.multipliers, data.own_class, matrix_of)
        return (
            sums.of(columns.view(-1, len(rows))).view(count, pairs, -1) + planes.offsets[..., None]
        ).numpy()


def solve_from(
    problem: Problem,
    program: int,
    init: Tensor | None,
    is_hopeless: Callable[[Tensor], Tensor] | None = None,
) -> Solution:
    """The paper's solver takes no warm start: it always begins at equal weights."""
    solution = problem.solve(
        program, init if isinstance(problem.solver, Exact) else None, is_hopeless
    )
    solution.require_definite()  # a candidate that overflows merely loses
    return solution


def stacked(starts: list[WarmStart] | None, program: int) -> Tensor | None:
    return torch.stack([start[program] for start in starts]) if starts else None
