"""The exact solver within a memory budget.

Each round gives the native solver a piece of the program, rows that badly violate optimality,
and then brings all slopes up to date in one product that fills every core or the whole GPU. Rows
that cannot matter are left out until the rest has converged (shrinking), and what remains of the
budget caches rows of the Gram matrix. Only slopes computed afresh in float64 end the solve.
"""

import math

import torch
from torch import Tensor

from .. import _native
from .._native import Program, Status
from .._solvers import Exact, iteration_cap
from .kernel_rows import KernelRows, fill_gram
from .stored import Solution, classes_from, solve_stored
from .unstored import UnstoredProgram

_MOST_PIECE_ROWS = 2048
# A piece is solved to this share of its gap at most: what lies outside it is about to change.
_PIECE_PROGRESS = 0.01
# Steps for each row of a piece. Each row that moves costs a row of K, so an easy problem gets only
# the few most useful. The more steps a problem has needed, the more it gets.
_LEAST_STEPS, _MOST_STEPS = 0.25, 50
# How much of a row's violation is remembered a round later. Without that, two groups of rows can
# take turns for ever, each satisfied at the other's cost and never in one piece together.
_RECALL = 0.7
# Shrinking empties the cache, so it waits until it would drop this share of the rows.
_SHRINK_SHARE = 0.25
_BAGS = 16  # embedding_bag spreads bags, but not one bag, over threads


class _RowCache:
    """Rows of K over the active columns. It keeps the first that come and evicts none: rounds
    sweep through the support in cycles, in which the least recently used row is needed next."""

    def __init__(self, active: KernelRows, storage: Tensor) -> None:
        self.active = active
        self.features = storage[:0] if active.is_precomputed else active.features()
        capacity = min(len(storage) // len(active), len(active))
        self.table = storage[: capacity * len(active)].view(capacity, len(active))
        self.slots = torch.full_like(active.index, -1)
        self.used = 0

    def times(self, rows: Tensor, weights: Tensor) -> Tensor:
        """K(active, rows) times weights. `rows` are positions among the active rows."""
        active, dtype = self.active, self.table.dtype
        new = rows[self.slots[rows] < 0][: len(self.table) - self.used]
        if len(new):
            out = self.table[self.used : self.used + len(new)]
            fill_gram(active.kernel, "relative", active[new].features(), self.features, out)
            self.slots[new] = torch.arange(self.used, self.used + len(new), device=new.device)
            self.used += len(new)

        slots = self.slots[rows]
        cached = slots >= 0
        total = weights.new_zeros(len(active))
        if count := int(cached.sum()):
            bags = torch.arange(0, count, -(-count // _BAGS), device=slots.device)
            total += torch.nn.functional.embedding_bag(
                slots[cached],
                self.table,
                bags,
                mode="sum",
                per_sample_weights=weights[cached].to(dtype),
            ).sum(0, dtype=torch.float64)
        if count < len(rows):
            total += active.times(active[rows[~cached]], weights[~cached], dtype)
        return total


class _WorkingSetSolver:
    def __init__(self, program: UnstoredProgram, solver: Exact, weights: Tensor) -> None:
        self.program, self.solver, self.weights = program, solver, weights
        x, n = program.rows.x, len(program.rows)
        self.cap = iteration_cap(solver, n)
        self.n_iter = 0
        self.recent_violations = torch.zeros_like(weights)
        self.random = torch.Generator().manual_seed(0)  # leaves the user's generator alone
        self.history: list[Tensor] = []
        entries = int(solver.memory) // x.itemsize
        self.piece_rows = min(_MOST_PIECE_ROWS, math.isqrt(entries // 4))
        # Products with these two kernels cost no more than reading cached rows would. An eighth
        # of the budget is left for the copies of x that products make.
        uncached = program.rows.kernel.family in ("linear", "precomputed")
        spare = entries * 7 // 8 - 2 * self.piece_rows**2
        self.storage = x.new_empty(0 if uncached else min(spare, n * n))

    def solve(self) -> Solution:
        stalled = False
        while True:
            self.slopes = self.program.slopes(self.weights)
            verdict = self._judge(self.solver.tol)
            if verdict.status != Status.RUNNING or stalled or self.n_iter >= self.cap:
                break
            before = self.n_iter
            self._descend(verdict)
            stalled = self.n_iter == before
        status = Status.STOPPED if verdict.status == Status.RUNNING else verdict.status
        history = torch.cat([*self.history, self.weights.new_tensor([verdict.value])])
        return self.program.solution(
            self.weights,
            verdict.value,
            verdict.gap,
            self.n_iter,
            status,
            history if self.solver.history else history[:0],
        )

    def _judge(self, tol: float) -> _native.Verdict:
        evaluation = self.program.evaluate(self.weights, self.slopes)
        return _native.judge(self.program.kind, self.storage.dtype, tol, evaluation)

    def _descend(self, verdict: _native.Verdict) -> None:
        """Rounds on running slopes, until they say that the active rows have converged."""
        program = self.program
        active = torch.arange(len(self.weights), device=self.weights.device)
        cache = _RowCache(program.rows, self.storage)
        while verdict.status == Status.RUNNING and self.n_iter < self.cap:
            keep = self._can_move()
            if int(keep.sum()) < (1 - _SHRINK_SHARE) * len(active) and verdict.gap < verdict.value:
                self.slopes[~keep] = math.inf
                active = keep.nonzero()[:, 0]
                cache = _RowCache(program.rows[active], self.storage)

            piece = self._choose_piece()
            change = self._solve_piece(piece, verdict)
            moved, change = piece[change != 0], change[change != 0]
            if not len(moved):
                return
            pushed = cache.times(torch.searchsorted(active, moved), program.signs[moved] * change)
            self.slopes[active] += program.signs[active] * pushed
            self.slopes[moved] += program.ridges[moved] * change
            # A little past the rule, so that drift in the slopes seldom costs another evaluation.
            verdict = self._judge(0.8 * self.solver.tol)

    def _sides(self) -> list[tuple[Tensor, Tensor]]:
        sizes = self.program.sizes
        return list(zip(self.weights.split(sizes), self.slopes.split(sizes), strict=True))

    def _can_move(self) -> Tensor:
        """A row without weight whose slope exceeds every donor's can neither give nor receive."""
        return torch.cat([slopes <= slopes[weights > 0].max() for weights, slopes in self._sides()])

    def _choose_piece(self) -> Tensor:
        """Sorted. On each side, the worst donor and receiver and a draw of the other violators.

        The very worst rows lie close together, and a few steps would use up all that they offer.
        """
        chosen = []
        recent = self.recent_violations.split(self.program.sizes)
        for (weights, slopes), violations in zip(self._sides(), recent, strict=True):
            share = max(self.piece_rows * len(weights) // len(self.weights), self.piece_rows // 4)
            has_weight = weights > 0
            excess = slopes - (weights * slopes)[has_weight].sum()
            excess = excess.masked_fill_(~has_weight & (excess > 0), 0)
            luck = torch.empty(len(weights), device="cpu").exponential_(generator=self.random)
            torch.maximum(violations * _RECALL, excess.abs(), out=violations)
            urgency = (violations / luck.sqrt().to(weights)).masked_fill_(slopes.isinf(), 0)
            if has_weight.sum() <= share // 2:
                urgency[has_weight] = math.inf
            urgency[torch.stack([excess.argmin(), excess.argmax(), weights.argmax()])] = math.inf
            side = torch.zeros_like(has_weight)
            side[urgency.topk(min(share, len(weights))).indices] = True
            chosen.append(side & slopes.isfinite())
        return torch.cat(chosen).nonzero()[:, 0]

    def _solve_piece(self, piece: Tensor, verdict: _native.Verdict) -> Tensor:
        """Moves weight within the piece, and returns the change."""
        program, weights, slopes = self.program, self.weights[piece], self.slopes[piece]
        signs, ridges = program.signs[piece], program.ridges[piece]
        matrix = program.rows[piece].matrix()
        on_first = int((signs > 0).sum())
        sizes = [on_first, len(piece) - on_first][: len(program.sizes)]

        # What the rest of the program adds to the piece's slopes.
        stored = KernelRows(
            program.rows.kernel._replace(family="precomputed"),
            matrix,
            torch.arange(len(piece), device=piece.device),
        )
        inner = UnstoredProgram(stored, sizes, ridges)
        outside = slopes - inner.slopes(weights)
        _, gap, *_ = inner.evaluate(weights, slopes)
        hardness = self.n_iter / (8 * int(self.weights.count_nonzero()))
        steps = len(piece) * min(max(hardness, _LEAST_STEPS), _MOST_STEPS)
        remaining = min(math.ceil(steps), self.cap - self.n_iter)
        solution = solve_stored(
            program.kind,
            matrix,
            classes_from(sizes, piece.device),
            ridges[None],
            Exact(0.0, remaining, history=self.solver.history),
            init=weights,
            piece_gap=max(_PIECE_PROGRESS * gap, math.ulp(0.0)),
            linear=outside,
        )
        self.n_iter += int(solution.n_iter)
        if self.solver.history:
            self.history.append(solution.history[:-1] - solution.history[0] + verdict.value)

        tables = solution.weights[0]
        solved = (
            tables[0] if program.kind == Program.BALL else tables[(signs > 0).long(), stored.index]
        )
        self.weights[piece] = solved
        return solved - weights


def solve_by_working_sets(program: UnstoredProgram, solver: Exact, init: Tensor | None) -> Solution:
    if init is None:
        init = torch.zeros_like(program.ridges)
        init[0] = init[-1] = 1  # the first row of one side and the last of the other
        init /= 2 if program.kind == Program.BALL else 1
    return _WorkingSetSolver(program, solver, init.clone()).solve()
