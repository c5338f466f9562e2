"""The paper's solver (csrc/common/softmax_adam.h) on a matrix that is too large to store.

A step is then one native product of a tenth of a second or more, beside which the loop is free.
"""

import math

import torch
from torch import Tensor

from .._native import Program, Status
from .._solvers import SoftmaxAdam
from .stored import Solution
from .unstored import UnstoredProgram


def solve_by_products(
    program: UnstoredProgram, solver: SoftmaxAdam, init: Tensor | None
) -> Solution:
    is_ball = program.kind == Program.BALL
    logits = torch.zeros_like(program.ridges) if init is None else init.log()
    adam = torch.optim.Adam([logits], lr=solver.lr)
    history = [math.nan]
    for n_iter in range(solver.steps + 1):
        weights = torch.cat([side.softmax(0) for side in logits.split(program.sizes)])
        slopes = program.slopes(weights, program.rows.x.dtype)
        objective, gap, *_ = program.evaluate(weights, slopes)
        history.append(gap - objective if is_ball else objective)
        converged = abs(history[-1] - history[-2]) <= solver.tol
        if converged or n_iter == solver.steps or not math.isfinite(history[-1]):
            break
        if is_ball:
            slack = 2 * torch.finfo(program.rows.x.dtype).eps * history[-1]  # as tie_threshold
            farthest = (slopes <= slopes.min() + slack).int().argmax()
            slopes -= program.linear + program.row(farthest)
            slopes[farthest] -= program.ridges[farthest]
        sides = zip(weights.split(program.sizes), slopes.split(program.sizes), strict=True)
        logits.grad = torch.cat([2 * w * (slope - (w * slope).sum()) for w, slope in sides])
        adam.step()

    value = history[-1]
    status = Status.CONVERGED if converged else Status.STOPPED
    return program.solution(
        weights,
        value,
        gap if is_ball else min(gap, value),
        n_iter,
        status if math.isfinite(value) else Status.NOT_FINITE,
        weights.new_tensor(history[1:] if solver.history else []),
    )
