"""Solves the narrow pairs of a factored matrix natively, many at a time, on the host.

In Python each would cost more than its arithmetic, and many classes make very many.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import native
from ..matrix import FactoredMatrix, centre_of
from ..matrix.factors import JITTER

# Beyond this width, a sampled Hessian costs less than the whole one. Beyond so many values, a
# pair's own passes keep all cores busy.
_WIDEST, _MOST_VALUES = 1024, 2**23
# Where round-off blurs the Hessian, Newton's method crawls, and the pair is left to L-BFGS.
_MOST_PASSES = 100
_PAIRS_A_CALL = 1024  # between reports of progress
_SQUARES, _VECTORS = 5, 8  # of float64, in a pair's solver: by weight, and by row


class SolvedPairs(NamedTuple):
    slots: np.ndarray
    widths: np.ndarray
    columns: np.ndarray
    """What each weight belongs to, pair after pair."""
    weights: np.ndarray
    """[candidates, columns]"""
    reports: np.ndarray
    """[5, candidates, pairs]: D², its gap, the status, the passes and the constant."""


def solve_narrow_pairs(
    matrix: FactoredMatrix, costs: Tensor, room: int, max_iter: int, **settings: Any
) -> Iterator[SolvedPairs]:
    """Takes half of the `room` for the rows of some classes, and half for the pairs in hand."""
    rows, basis, of_class = matrix.spread.rows, matrix.basis, matrix.spread.of_class
    if rows.is_sparse or len(of_class) < 3:
        return
    pairs = np.stack(np.tril_indices(len(of_class), -1)[::-1], 1)
    sizes = np.array([own.stop - own.start for own in of_class])
    kept = np.array(basis.sizes if basis else [rows.columns] * len(sizes))
    widths = kept[pairs].sum(1) if basis else kept[pairs[:, 0]]
    values = sizes[pairs].sum(1) * (widths + rows.columns + len(costs) + _VECTORS)
    needs = 8 * (values + _SQUARES * widths**2)
    slots = np.flatnonzero((widths <= _WIDEST) & (values <= _MOST_VALUES) & (needs <= room // 8))
    # Classes are read in runs, and the pairs between two runs are solved together.
    runs = sizes.cumsum() * 8 * (3 * rows.columns + len(costs)) // max(room // 8, 1)
    tiles = runs[pairs[slots]] @ [runs[-1] + 1, 1]
    for tile in np.unique(tiles):
        members = np.unique(pairs[own := slots[tiles == tile]])
        positions = np.r_[tuple(of_class[c] for c in members)]
        x = torch.from_numpy(np.ascontiguousarray(rows[positions].on_host()))
        z = torch.as_tensor(basis.rows).cpu() if basis else x
        read = np.bincount(members, sizes[members], len(sizes)).astype(np.int64)
        kernel = matrix.kernel.relative()
        shared = settings | {
            "kernel": kernel._replace(gamma=kernel.gamma.cpu()),
            "x": x,
            "z": z,
            "centre": centre_of(z, len(z)) if basis else None,
            "row_starts": np.r_[0, read.cumsum()],
            "basis_starts": np.r_[0, kept.cumsum()] if basis else None,
            "costs": costs[:, positions].contiguous(),
            "max_iter": min(max_iter, _MOST_PASSES),
            "jitter": JITTER[x.dtype],
        }
        at_once = room // 2 // needs[own].max()
        size = _PAIRS_A_CALL if at_once >= torch.get_num_threads() else at_once
        for part in np.split(own, range(size, len(own), size)):
            sides = pairs[part].ravel()
            firsts, counts = (kept.cumsum() - kept)[sides], kept[sides]
            columns = _ranges(firsts, counts) if basis else np.tile(np.arange(kept[0]), len(part))
            weights = np.empty((len(costs), len(columns)))
            reports = np.empty((5, len(costs), len(part)))
            native.run_on_host(
                "SolvePrimal",
                x.dtype,
                pairs=sides,
                starts=np.r_[0, widths[part].cumsum()],
                weights=weights,
                reports=reports,
                **shared,
            )
            _, gaps, status, *_ = reports
            is_done = ((status != native.Status.STOPPED) & ~np.isinf(gaps)).all(0)
            kept_weights = is_done.repeat(widths[part])
            solved = columns[kept_weights], weights[:, kept_weights], reports[..., is_done]
            yield SolvedPairs(part[is_done], widths[part[is_done]], *solved)


def _ranges(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.arange(counts.sum()) + (firsts - counts.cumsum() + counts).repeat(counts)
