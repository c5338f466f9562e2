"""One program of csrc/common/program.h, on a Gram matrix that is too large to store."""

import torch
from torch import Tensor

from .. import _native
from .._native import Program
from .kernel_rows import KernelRows
from .stored import Solution


class UnstoredProgram:
    def __init__(self, rows: KernelRows, sizes: list[int], ridges: Tensor) -> None:
        """`sizes` has one entry for the ball, and the two classes' for the hulls."""
        self.rows, self.sizes, self.ridges = rows, sizes, ridges
        self.kind = Program.BALL if len(sizes) == 1 else Program.HULLS
        self.signs = torch.ones_like(ridges)
        self.signs[sizes[0] :] = -1
        self.diagonal = rows.diagonal()
        is_ball = self.kind == Program.BALL
        self.linear = -(self.diagonal + ridges) / 2 if is_ball else torch.zeros_like(ridges)

    def slopes(self, weights: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        support = weights.nonzero()[:, 0]
        products = self.rows.times(self.rows[support], (self.signs * weights)[support], dtype)
        return self.signs * products + self.ridges * weights + self.linear

    def row(self, position: Tensor) -> Tensor:
        """One row of K, without the ridge."""
        return self.rows.times(self.rows[position[None]], self.ridges.new_ones(1), torch.float64)

    def evaluate(self, weights: Tensor, slopes: Tensor) -> list[float]:
        """The fields of an Evaluation. An infinite slope marks a row that is left out."""
        support = weights.nonzero()[:, 0]
        least = torch.cat([side.min().expand(len(side)) for side in slopes.split(self.sizes)])
        heaviest, one = self.rows[weights[: self.sizes[0]].argmax()[None]], weights.new_ones(1)
        pivot = torch.zeros_like(weights)
        pivot[support] = self.rows[support].times(heaviest, one, self.rows.x.dtype)
        terms = torch.stack(
            [slopes + self.linear, 2 * (slopes - least), weights, self.diagonal.abs() + pivot.abs()]
        )
        return (terms[:, support] * weights[support]).sum(1).tolist()

    def judge(self, weights: Tensor, tol: float) -> Solution:
        """What the weights are worth as they stand."""
        evaluation = self.evaluate(weights, self.slopes(weights))
        status, value, gap = _native.judge(self.kind, self.rows.x.dtype, tol, evaluation)
        return self.solution(weights, value, gap, 0, status, weights.new_empty(0))

    def solution(
        self, weights: Tensor, value: float, gap: float, n_iter: int, status: int, history: Tensor
    ) -> Solution:
        if self.kind == Program.HULLS:  # a row's weight stands in the other class's table
            weights = torch.stack([weights * (self.signs < 0), weights * (self.signs > 0)])
        return Solution(
            weights.new_tensor([[value]]),
            weights.reshape(1, -1, len(self.rows)),
            weights.new_tensor([[gap]]),
            weights.new_tensor([[n_iter]], dtype=torch.int64),
            weights.new_tensor([[status]], dtype=torch.int32),
            history,
        )
