"""Solves the hulls of a factored matrix through their dual problem, which is the squared hinge.

The solver is native, and csrc/cpu/squared_hinge.h describes it. It takes small pairs of classes
many at a time. For a large pair it calls back for each pass over the rows.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from .. import native
from ..matrix import FactoredMatrix, RowSums
from .classes import pairs_of
from .passes import Passes
from .primal_memory import is_wide, spare_bytes
from .settings import Exact
from .small_pairs import SolvedPairs, solve_small_pairs
from .solution import Solution

if TYPE_CHECKING:
    from .problem import Problem

# The default for `max_iter`. Most problems take under 20 steps, and badly scaled ones hundreds.
_MOST_STEPS = 2000
# A gain of less than this share of the objective is lost in its round-off.
_ROUND_OFF = 1e-15
# A gain of less than this share moves an out-of-fold metric by far less than its noise.
_ROUGH_GAIN = 3e-4
# Is added to the regulariser's diagonal, as a share of its mean. Without it, basis rows that nearly
# coincide get huge weights of opposite signs, which cancel in a prediction.
JITTER = {torch.float32: 1e-5, torch.float64: 1e-7}


def solve_in_primal(problem: "Problem") -> Solution:
    """Solves every pair for each candidate's ridges. An infinite ridge leaves its row out."""
    matrix, solver, budget, on_progress = (
        problem.matrix,
        problem.solver,
        problem.budget,
        problem.on_progress,
    )
    assert isinstance(matrix, FactoredMatrix)
    assert isinstance(solver, Exact)
    pairs = torch.stack(pairs_of(len(matrix.spread.sizes)), 1).numpy()
    costs = 1 / problem.ridges.cpu()
    options: dict[str, Any] = {
        "folds": problem.folds,
        "jitter": JITTER[matrix.basis.rows.dtype] if matrix.basis else 0.0,
        "tol": solver.tol,
        "least_gain": _ROUGH_GAIN if problem.is_rough else _ROUND_OFF,
        "max_iter": _MOST_STEPS if solver.max_iter is None else min(solver.max_iter, 2**53),
    }
    parts, is_solved = [], np.zeros(len(pairs), bool)

    def on_gap(gap: float) -> None:
        on_progress(f"pair {is_solved.sum() + 1} of {len(pairs)}, gap {gap:.1e}")

    spare = spare_bytes(budget, len(matrix.spread.rows), width=0, has_basis=False)
    for part in solve_small_pairs(matrix, pairs, costs, spare, **options):
        parts.append(part)
        is_solved[part.indices] = True
        on_progress(f"pair {is_solved.sum()} of {len(pairs)}")
    for index in np.flatnonzero(~is_solved).tolist():
        pair = tuple(pairs[index])
        parts.append(_solve_large_pair(matrix, costs, budget, on_gap, index, pair, **options))
        is_solved[index] = True
    return _joined(parts)


def _solve_large_pair(
    matrix: FactoredMatrix,
    costs: Tensor,
    budget: int,
    on_gap: Callable[[float], None],
    index: int,
    pair: tuple[int, int],
    **options: Any,
) -> SolvedPairs:
    factor, has_basis = matrix.factor(*pair), matrix.basis is not None
    cache_bytes = spare_bytes(budget, len(matrix.spread.rows), len(factor), has_basis)
    passes = Passes(matrix.spread, pair, factor, cache_bytes, on_gap)
    solved = SolvedPairs.blank(np.r_[index], np.r_[len(factor)], factor.columns, len(costs))
    native.run_on_host(
        "SolveLargePair",
        torch.float64,
        passes=passes,
        costs=costs[:, passes.positions].contiguous(),
        has_basis=has_basis,
        is_wide=is_wide(len(factor), has_basis),
        weights=solved.weights,
        reports=solved.reports,
        **options,
    )
    return solved


def _joined(parts: list[SolvedPairs]) -> Solution:
    """Returns one solution, with the pairs in the solver's order."""
    indices, widths, columns, weights, reports = (
        torch.from_numpy(np.concatenate(field, -1)) for field in zip(*parts, strict=True)
    )
    values, gaps, status, n_iter, offsets = reports[..., indices.argsort()]
    if not (indices.diff() > 0).all():
        order = indices.repeat_interleave(widths).argsort(stable=True)
        widths, columns, weights = widths[indices.argsort()], columns[order], weights[:, order]
    starts = torch.cat([widths.new_zeros(1), widths.cumsum(0)])
    sums = tuple(RowSums(columns, own, starts) for own in weights)
    return Solution(values, values[:0], gaps, offsets, n_iter.long(), status.int(), sums=sums)
