"""The paper's criterion, 4R²/D², which holds no rows out."""

import math

import torch
from torch import Tensor

from ..._core.matrix import upload
from ..._core.solver import Exact, Problem, Program, Status
from .hold_out import Outcome
from .solve import CandidateBatch, StoredFitter, solve_from


@torch.inference_mode()
def ratios(fitter: StoredFitter, batch: CandidateBatch, to_beat: float | None) -> list[Outcome]:
    """Returns each candidate's ratio, as a mean over the pairs of classes.

    With `to_beat` it solves them in turn, and drops each that is sure to exceed the least so far.
    """
    outcomes: dict[int, Outcome] = {}
    if to_beat is None:
        for positions, problem in fitter.problems(batch):
            outcomes.update(zip(positions, _solve(problem, batch.at(positions), None), strict=True))
    else:
        for at in range(len(batch.candidates)):
            alone = batch.at([at])._replace(full_size=1)
            for _, problem in fitter.problems(alone):
                (outcomes[at],) = _solve(problem, alone, to_beat)
            to_beat = min(to_beat, outcomes[at].ratio)
    return [outcomes[at] for at in range(len(outcomes))]


def _solve(problem: Problem, batch: CandidateBatch, to_beat: float | None) -> list[Outcome]:
    ball = solve_from(problem, Program.BALL, batch.start_weights(Program.BALL))
    is_exact, limit = isinstance(problem.solver, Exact), to_beat or math.inf

    def mean_ratios(distances_sq: Tensor) -> Tensor:
        are_apart = (distances_sq > 0) & ball.values.isfinite()
        return torch.where(are_apart, 4 * ball.values / distances_sq, math.inf).mean(1)

    def is_hopeless(distances_sq: Tensor) -> Tensor:
        # Until it converges the exact solver's D² is too large, so the ratio can only rise.
        return mean_ratios(distances_sq) > limit

    start, may_drop = batch.start_weights(Program.HULLS), is_exact and to_beat is not None
    hulls = solve_from(problem, Program.HULLS, start, is_hopeless if may_drop else None)
    unfinished = upload((hulls.status == Status.STOPPED).any(1) & is_exact, hulls.values.device)
    dropped = unfinished & is_hopeless(hulls.values)
    # A candidate that ran out of steps must not win on a value that it has not proved.
    proved = hulls.values - hulls.gaps * (unfinished & ~dropped)[:, None]
    found = zip(
        hulls.weights, ball.weights, dropped.tolist(), mean_ratios(proved).tolist(), strict=True
    )
    return [
        Outcome(None, {Program.HULLS: of_hulls, Program.BALL: of_ball}, 0, is_dropped, ratio)
        for of_hulls, of_ball, is_dropped, ratio in found
    ]
