"""Leave-one-out scores from a single fit, by Vapnik and Chapelle's span."""

import math

from ..._core.matrix import download, multiprocessors
from ..._core.solver import Exact, Problem, Program
from ..._core.solver.span import margins_of, spans_sq, supports_of
from .. import thresholds
from .criterion import Batch, Outcome, StoredCriterion, WarmStart, solve_from, stacked
from .held_out import FoldScores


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
        data, limit = self.data, thresholds.SUPPORT_SLACK * self.max_support
        hulls = solve_from(problem, Program.HULLS, stacked(batch.starts, Program.HULLS))
        most = int(min(limit, data.largest_pair))
        if data.is_on_gpu:  # its launches and its scratch memory go by this bound
            most = min(most, int(supports_of(hulls.weights, data.slots).max()))
        wanted = None if self.judged.all() else data.on_device(self.judged)
        shares = None if data.left_out_shares is None else data.on_device(data.left_out_shares)
        found = margins_of(problem, hulls, spans_sq(problem, hulls, most, wanted), wanted, shares)
        margins, shifts, supports, values = download(*found, hulls.values)
        models = self.models_of(hulls, batch)
        pair_scores = self.pair_scores(problem, hulls, self.folds[0].test)

        def outcome(at: int, support: int, are_apart: bool) -> Outcome:
            is_usable = are_apart and support <= limit
            scores = [FoldScores(margins[at], models[at], shifts[at], pair_scores[at])] * is_usable
            start: WarmStart = {Program.HULLS: hulls.weights[at]}
            return Outcome(scores, start, math.inf, support, support > limit)

        are_apart = (values.min(1) > 0).tolist()
        return [*map(outcome, range(len(values)), supports.max(1).tolist(), are_apart)]
