"""What the solver returns, and how a failure reaches the user."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from ..matrix import RowSums
from ..native import Program, Status
from .settings import Exact, Solver

_NOTHING = torch.empty(0, dtype=torch.float64, device="cpu")


def as_tables(sides: Iterable[Tensor]) -> Tensor:
    """Lays out one program's weights, given side by side, as `Solution.weights`."""
    return torch.block_diag(*sides).flip(0)[None]  # each stands in the other class's table


class Solution(NamedTuple):
    """The results of `Batch` in csrc/common/program.h, with a leading axis of candidates.

    The hulls have a value for each pair of classes, and `weights[., c, i]` is row i's weight
    against class c. The ball has one value and one table of weights.
    """

    values: Tensor
    weights: Tensor
    gaps: Tensor = _NOTHING
    offsets: Tensor = _NOTHING
    n_iter: Tensor = _NOTHING
    status: Tensor = _NOTHING
    """It is on the host once the solver has returned."""
    history: Tensor = _NOTHING
    sums: tuple[RowSums, ...] = ()
    """A factored matrix gives no weights, but for each candidate the sums of its columns that are
    the pairs' scores, with `offsets` as their constants. All of that is on the host."""

    @classmethod
    def blank(cls, program: int, n_classes: int, ridges: Tensor, reports: bool) -> "Solution":
        candidates, rows = ridges.shape
        is_ball = program == Program.BALL
        tables, programs = (1, 1) if is_ball else (n_classes, n_classes * (n_classes - 1) // 2)
        values = ridges.new_empty(candidates, programs)
        weights = ridges.new_empty(candidates, tables, rows)
        if not reports:
            return cls(values, weights)
        return cls(
            values,
            weights.zero_(),
            gaps=torch.empty_like(values),
            offsets=torch.empty_like(values),
            n_iter=torch.zeros_like(values, dtype=torch.int64),
            status=torch.zeros_like(values, dtype=torch.int32),
            history=ridges.new_empty(0),
        )

    def require_definite(self) -> None:
        if int(self.status.max()) == Status.INDEFINITE:
            raise ValueError(
                "the Gram matrix must be positive semi-definite, but the solver found a negative "
                "squared distance in it"
            )

    def require_solved(self, dtype: torch.dtype) -> None:
        self.require_definite()
        if int(self.status.max()) == Status.NOT_FINITE:
            raise ValueError(
                f"the kernel's values on the data overflow {dtype}; scale the data down"
            )

    def warn_if_stopped(self, solver: Solver) -> None:
        """SoftmaxAdam is meant to stop after its steps, so only Exact warns."""
        if not (isinstance(solver, Exact) and int(self.status.max()) == Status.STOPPED):
            return
        from sklearn.exceptions import ConvergenceWarning  # VCLoss must not load scikit-learn

        worst = self.gaps.cpu().masked_fill(self.status != Status.STOPPED, -1).argmax()
        n_iter, value, gap = (
            field.flatten()[worst].item() for field in (self.n_iter, self.values, self.gaps)
        )
        warnings.warn(
            f"the solver did not converge in {n_iter} steps: the optimum is within {gap:.3g} of "
            f"{value:.6g}. Put the features on comparable scales, ease the problem with a larger "
            "ridge (a smaller C), or raise max_iter.",
            ConvergenceWarning,
            stacklevel=2,
        )
