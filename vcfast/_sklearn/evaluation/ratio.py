"""The paper's criterion, 4R²/D²."""

import math

import torch
from torch import Tensor

from ..._core.matrix import upload
from ..._core.solver import Exact, Problem, Program, Status
from .criterion import Batch, Outcome, StoredCriterion, solve_from, stacked


class Ratio(StoredCriterion):
    has_false_minima = True  # at narrow kernels, while wide ones may not separate the classes

    def run(self, batch: Batch) -> list[Outcome]:
        """Takes candidates that may be dropped in turn, so that each bounds those after it."""
        if (to_beat := batch.to_beat) is None:
            return super().run(batch)
        outcomes: list[Outcome] = []
        for at in range(len(batch.candidates)):
            outcomes += super().run(batch.at([at])._replace(to_beat=to_beat, size=1))
            to_beat = min(to_beat, outcomes[-1].value)
        return outcomes

    def solve(self, problem: Problem, batch: Batch) -> list[Outcome]:
        ball = solve_from(problem, Program.BALL, stacked(batch.starts, Program.BALL))
        is_exact, to_beat = isinstance(problem.solver, Exact), batch.to_beat or math.inf

        def ratios(distances_sq: Tensor) -> Tensor:
            apart = (distances_sq > 0) & ball.values.isfinite()
            return torch.where(apart, 4 * ball.values / distances_sq, math.inf).mean(1)

        # Until it converges the exact solver's D² is too large, so the ratio can only rise.
        may_drop = is_exact and batch.to_beat is not None
        is_hopeless = (lambda distances_sq: ratios(distances_sq) > to_beat) if may_drop else None
        hulls = solve_from(
            problem, Program.HULLS, stacked(batch.starts, Program.HULLS), is_hopeless
        )
        unfinished = upload((hulls.status == Status.STOPPED).any(1) & is_exact, hulls.values.device)
        dropped = unfinished & (ratios(hulls.values) > to_beat)
        # A candidate that ran out of steps must not win on a value that it has not proved.
        values = ratios(hulls.values - hulls.gaps * (unfinished & ~dropped)[:, None]).tolist()
        return [
            Outcome(
                [],
                {Program.HULLS: hulls.weights[i], Program.BALL: ball.weights[i]},
                value,
                0,
                is_dropped,
            )
            for i, (value, is_dropped) in enumerate(zip(values, dropped.tolist(), strict=True))
        ]
