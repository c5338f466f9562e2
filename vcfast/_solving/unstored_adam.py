"""The paper's solver (csrc/common/softmax_adam.h) on a matrix that is too large to store.

A step is then one native product of a tenth of a second or more, beside which the loop is free.
"""

import math

import torch
from torch import Tensor

from .._native import Program, Status, judge_adam
from .._solvers import SoftmaxAdam
from .stored import Solution
from .unstored import UnstoredProgram


def solve_by_products(
    program: UnstoredProgram, solver: SoftmaxAdam, init: Tensor | None
) -> Solution:
    logits = torch.zeros_like(program.ridges) if init is None else init.log()
    adam, dtype = torch.optim.Adam([logits], lr=solver.lr), program.rows.x.dtype
    history = [math.nan]
    for n_iter in range(solver.steps + 1):
        weights = torch.cat([side.softmax(0) for side in logits.split(program.sizes)])
        slopes = program.slopes(weights, dtype)
        evaluation, is_last_step = program.evaluate(weights, slopes), n_iter == solver.steps
        status, value, gap = judge_adam(
            program.kind, dtype, solver.tol, evaluation, history[-1], is_last_step
        )
        history.append(value)
        if status != Status.RUNNING:
            break
        if program.kind == Program.BALL:
            slack = 2 * torch.finfo(dtype).eps * value  # as tie_threshold
            farthest = (slopes <= slopes.min() + slack).int().argmax()
            slopes -= program.linear + program.row(farthest)
            slopes[farthest] -= program.ridges[farthest]
        sides = zip(weights.split(program.sizes), slopes.split(program.sizes), strict=True)
        logits.grad = torch.cat([2 * w * (slope - (w * slope).sum()) for w, slope in sides])
        adam.step()

    recorded = weights.new_tensor(history[1:] if solver.history else [])
    return program.solution(weights, value, gap, n_iter, status, recorded)
