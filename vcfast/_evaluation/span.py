"""Leave-one-out scores from a single fit, by Vapnik and Chapelle's span."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from .. import _thresholds as thresholds
from .._data.dataset import Dataset
from .._functions.kernels import Kernel
from .._matrix import multiprocessors
from .._solver import Exact, Hyperplanes, Problem, Program
from .._solver.span import spans_sq, supports_of
from .criterion import Batch, Outcome, StoredCriterion, WarmStart, solve_from, stacked
from .held_out import FoldScores

# A little less than the whole shift is taken out, by a share and by some units of round-off. Then
# neither can rank rows by their labels, under a kernel so narrow that scores say nothing else.
_SHIFT_REMOVED, _ROUND_OFFS = 0.999, 64
_FALL_IF_UNKNOWN = 2.0  # where a factor failed, the row counts as an error


class Span(StoredCriterion):
    is_limited_by_support = True

    def free_candidates(self) -> int:
        data, solver = self.data, self.solver
        # A solve that stops early depends on its warm start, which looking ahead would change.
        if not (data.is_on_gpu and isinstance(solver, Exact) and solver.max_iter is None):
            return 0
        share = min(thresholds.FREE_SPAN_ROWS / data.largest_pair, 1) ** 3
        filling = multiprocessors(data.device) * share / math.comb(len(data.sizes), 2)
        return min(int(filling), self.kernels_at_once)

    def solve(self, problem: Problem, batch: Batch) -> list[Outcome]:
        hulls = solve_from(problem, Program.HULLS, stacked(batch.starts, Program.HULLS))
        supports = supports_of(hulls.weights, self.data.slots)
        limit = thresholds.SUPPORT_SLACK * self.max_support
        usable = (hulls.values.amin(1) > 0) & (supports <= limit)
        planes = Hyperplanes.of(hulls, self.data.slots)
        planes.multipliers.masked_fill_(~usable[:, None, None], 0)
        counts, usable_counts = torch.stack([supports, supports * usable]).tolist()
        spans = spans_sq(problem, planes.multipliers, max(usable_counts))
        falls = self._falls(planes.multipliers, spans, problem.ridges[:, None])
        margins = self.margins(problem.stack, planes).sub_(falls).cpu().numpy()
        shortfalls = falls.addcmul_(planes.multipliers, problem.ridges[:, None])

        def outcome(at: int, kernel: Kernel) -> Outcome:
            shifts = partial(_shifts, self.data, spans[at].clone(), shortfalls[at].clone())
            scores = [FoldScores(margins[at], self.model_of(kernel, planes, at), shifts)]
            start: WarmStart = {Program.HULLS: hulls.weights[at]}
            support = counts[at]
            return Outcome(
                scores if usable_counts[at] else [], start, math.inf, support, support > limit
            )

        return [outcome(at, candidate.kernel) for at, candidate in enumerate(batch.candidates)]

    def _falls(self, multipliers: Tensor, spans_sq: Tensor, ridges: Tensor) -> Tensor:
        """Returns how far each margin falls when its row is left out. docs/method.md has why."""
        free = (spans_sq - ridges).clamp_min_(0)
        falls = multipliers * free
        if self.data.left_out_shares is not None:  # the copies that stay hold the margin up
            left = self.data.on_device(self.data.left_out_shares)
            held = left * ridges / (ridges + (1 - left) * free)
            falls *= held.nan_to_num_(nan=0.0).where(left < 1, 1)
        return falls.nan_to_num_(nan=_FALL_IF_UNKNOWN)


def _shifts(data: Dataset, spans_sq: Tensor, shortfalls: Tensor) -> np.ndarray:
    """Returns the part of each margin's fall that all of its pair's scores share."""
    pulls = (1 / spans_sq).where(spans_sq > 0, 0)
    terms = torch.stack([pulls, pulls.sign(), data.signs.abs()]).flatten(1)
    totals = terms.new_zeros(3, math.comb(len(data.sizes), 2))
    total_pull, support, rows = totals.index_add_(1, data.slots.flatten(), terms)
    shares = pulls * (support / rows / total_pull).nan_to_num_(nan=0.0)[data.slots]
    if data.left_out_shares is not None:
        shares *= data.on_device(data.left_out_shares)
    round_off = _ROUND_OFFS * torch.finfo(data.dtype).eps
    return (shortfalls * (_SHIFT_REMOVED * shares - round_off)).cpu().numpy()
