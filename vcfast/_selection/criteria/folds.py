"""Cross-validation, in which each fold starts from the one before."""

import torch

from ..._solver import Problem, Program
from ..folds import OutOfFold, folds_of
from ..training_set import TrainingSet
from .base import HeldOutCriterion, Rules, Solved, Start, solve_from, stacked


class FoldCriterion(HeldOutCriterion):
    matrices_a_kernel = 2  # a fold's rows are copied out of the shared matrix

    def __init__(self, data: TrainingSet, rules: Rules) -> None:
        super().__init__(data, rules)
        self.folds = [fold for fold in folds_of(rules.splits, data) if len(fold.members) > 1]
        if not self.folds:
            raise ValueError(
                f"the search starts on {len(data)} of the rows, and no split of cv has test rows "
                "and two classes among them; use larger folds"
            )
        self.metric = rules.scoring.metric(data, [fold.test for fold in self.folds])

    def solve(self, problem: Problem, starts: list[Start] | None) -> Solved:
        weights, planes = stacked(starts, Program.HULLS) if starts else None, []
        usable = torch.ones_like(problem.ridges[:, 0], dtype=torch.bool)
        for fold in self.folds:
            init = None if weights is None else fold.of_weights(weights)
            hulls = solve_from(fold.of_problem(problem), Program.HULLS, init)
            planes.append(fold.among_all(hulls, len(self.data.sizes), len(self.data)))
            usable &= hulls.values.amin(1) > 0
            # Multipliers are the weights up to a factor, which the next start takes out.
            weights = planes[-1].multipliers.nan_to_num(nan=0.0, posinf=1.0)
        assert weights is not None
        held_out = OutOfFold(self.data, problem.stack, self.folds, planes)
        return Solved(held_out, weights, usable.tolist(), [0] * len(usable))
