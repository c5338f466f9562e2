"""Leave-one-out scores from a single fit, by Vapnik and Chapelle's span."""

import math

import torch
from torch import Tensor

from .. import _thresholds as thresholds
from .._matrix import multiprocessors
from .._solver import Exact, Hyperplanes, Problem, Program
from .._solver.span import spans_sq, supports_of
from .criterion import Batch, Outcome, StoredCriterion, solve_from, stacked
from .held_out import Part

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
        falls, shifts = self._falls_and_shifts(planes.multipliers, spans, problem.ridges[:, None])
        found = torch.stack([self.margins(problem.stack, planes) - falls, shifts], 1).cpu().numpy()
        return [
            Outcome(
                [Part(margins, self.model_of(candidate.kernel, planes, i), shifts)]
                if usable_counts[i]
                else [],
                {Program.HULLS: hulls.weights[i]},
                support=counts[i],
                is_dropped=counts[i] > limit,
            )
            for i, (candidate, (margins, shifts)) in enumerate(
                zip(batch.candidates, found, strict=True)
            )
        ]

    def _falls_and_shifts(
        self, multipliers: Tensor, spans_sq: Tensor, ridges: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns how far each margin falls when its row is left out, and the part of that fall
        which all of the pair's scores share. docs/method.md has the formulas."""
        data, free = self.data, (spans_sq - ridges).clamp_min_(0)
        falls, pulls = multipliers * free, (1 / spans_sq).where(spans_sq > 0, 0)
        terms = torch.stack([pulls, pulls.sign(), data.signs.abs().expand_as(pulls)]).flatten(2)
        totals = terms.new_zeros(3, len(pulls), math.comb(len(data.sizes), 2))
        total_pull, support, rows = totals.scatter_add_(
            2, data.slots.flatten().expand_as(terms), terms
        )
        shares = pulls * (support / rows / total_pull).nan_to_num_(nan=0.0)[:, data.slots]
        if data.left_out_shares is not None:  # the copies that stay hold the margin up
            left = data.on_device(data.left_out_shares)
            falls *= (
                (left * ridges / (ridges + (1 - left) * free))
                .nan_to_num_(nan=0.0)
                .where(left < 1, 1)
            )
            shares *= left
        shortfalls = falls.nan_to_num_(nan=_FALL_IF_UNKNOWN).addcmul(multipliers, ridges)
        round_off = _ROUND_OFFS * torch.finfo(data.dtype).eps
        return falls, shortfalls * (_SHIFT_REMOVED * shares - round_off)
