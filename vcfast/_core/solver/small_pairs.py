"""Hands the small pairs of a factored matrix to the native solver, many in a call, on the host.

Many classes make very many pairs, and for a small one the Python around a pass would take longer
than the pass.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import native
from ..matrix import FactoredMatrix, centre_of
from .primal_memory import small_pair_bytes

# A wider pair's Hessian is enough work for all cores.
_WIDEST = 1024
# So are the passes over a factor with more entries than this.
_MOST_ENTRIES = 2**23
# The native solver gets this many pairs at a time, so that progress is reported between calls.
_PAIRS_PER_CALL = 1024
# One pair, or the rows of one run of classes, may take this share of the spare memory. Two runs and
# several pairs are held at once.
_SHARE = 1 / 8


class SolvedPairs(NamedTuple):
    indices: np.ndarray
    """The numbers of the solved pairs, in the solver's order of pairs."""
    widths: np.ndarray
    columns: np.ndarray
    """What each weight multiplies, for one pair after another."""
    weights: np.ndarray
    """[candidates, columns]"""
    reports: np.ndarray
    """[5, candidates, pairs]: D², its duality gap, the status, the steps and the intercept."""

    @classmethod
    def blank(
        cls, indices: np.ndarray, widths: np.ndarray, columns: np.ndarray, candidates: int
    ) -> "SolvedPairs":
        weights = np.empty((candidates, len(columns)))
        return cls(indices, widths, columns, weights, np.empty((5, candidates, len(indices))))


def solve_small_pairs(
    matrix: FactoredMatrix, pairs: np.ndarray, costs: Tensor, spare_bytes: int, **options: Any
) -> Iterator[SolvedPairs]:
    """Solves those of the pairs that are small and dense, and yields them a call at a time."""
    rows, basis = matrix.spread.rows, matrix.basis
    if rows.is_sparse or len(pairs) == 1:  # a lone pair would leave the other cores idle
        return
    sizes = np.array(matrix.spread.sizes)
    pair_rows = sizes[pairs].sum(1)
    widths = np.array(basis.sizes)[pairs].sum(1) if basis else np.full(len(pairs), rows.columns)
    pair_bytes = small_pair_bytes(pair_rows, widths, rows.columns)
    is_small = (widths <= _WIDEST) & (pair_rows * widths <= _MOST_ENTRIES)
    indices = np.flatnonzero(is_small & (pair_bytes <= _SHARE * spare_bytes))

    # Classes are read in runs that fit in memory. A tile is the pairs between two runs.
    row_bytes = 8 * (3 * rows.columns + len(costs))  # reading a row makes up to three copies
    run_of_class = sizes.cumsum() * row_bytes // max(int(_SHARE * spare_bytes), 1)
    tile_of_pair = run_of_class[pairs[indices]] @ [run_of_class[-1] + 1, 1]
    for tile in np.unique(tile_of_pair):
        members = indices[tile_of_pair == tile]
        operands = _operands(matrix, np.unique(pairs[members]), costs)
        at_once = spare_bytes // 2 // pair_bytes[members].max()
        size = _PAIRS_PER_CALL if at_once >= torch.get_num_threads() else at_once
        for part in np.split(members, range(size, len(members), size)):
            solved = SolvedPairs.blank(
                part, widths[part], _columns(matrix, pairs[part]), len(costs)
            )
            native.run_on_host(
                "SolveSmallPairs",
                operands["x"].dtype,
                classes=pairs[part].ravel(),
                weight_starts=_starts(solved.widths),
                weights=solved.weights,
                reports=solved.reports,
                **operands,
                **options,
            )
            yield solved


def _operands(matrix: FactoredMatrix, classes: np.ndarray, costs: Tensor) -> dict[str, Any]:
    """Reads the rows of some classes, and returns the arguments that their pairs share."""
    spread, basis, kernel = matrix.spread, matrix.basis, matrix.kernel.relative()
    positions = np.r_[tuple(spread.of_class[own] for own in classes)]
    x = torch.from_numpy(np.ascontiguousarray(spread.rows[positions].on_host()))
    z = torch.as_tensor(basis.rows).cpu() if basis else x
    is_read = np.isin(np.arange(len(spread.sizes)), classes)
    return {
        "kernel": kernel._replace(gamma=kernel.gamma.cpu()),
        "x": x,
        "z": z,
        "centre": centre_of(kernel, z, len(z)) if basis else None,
        "row_starts": _starts(np.where(is_read, spread.sizes, 0)),
        "basis_starts": _starts(np.array(basis.sizes)) if basis else None,
        "costs": costs[:, positions].contiguous(),
    }


def _columns(matrix: FactoredMatrix, pairs: np.ndarray) -> np.ndarray:
    """Returns `Factor.columns` for one pair after another."""
    if matrix.basis is None:
        return np.tile(np.arange(matrix.spread.rows.columns), len(pairs))
    sizes, classes = np.array(matrix.basis.sizes), pairs.ravel()
    counts = sizes[classes]
    shifts = _starts(sizes)[classes] - _starts(counts)[:-1]
    return np.arange(counts.sum()) + shifts.repeat(counts)


def _starts(counts: np.ndarray) -> np.ndarray:
    """Returns where consecutive ranges start, and where the last one ends."""
    return np.r_[0, counts.cumsum()]
