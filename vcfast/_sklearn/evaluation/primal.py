"""Cross-validation in the primal, where a kernel's candidates and folds share its values."""

from functools import partial

import numpy as np

from ..._core.solver import Program, Solver, Status
from ..data.splitter import Fold
from ..model.model import Candidate
from ..model.primal import Primal
from .criterion import Batch, Criterion, Outcome
from .held_out import FoldScores


class PrimalFolds(Criterion):
    def __init__(self, primal: Primal, folds: list[Fold], solver: Solver) -> None:
        self.primal, self.folds, self.solver = primal, folds, solver

    def run(self, batch: Batch) -> list[Outcome]:
        # Many pairs' weight vectors are large, so those are solved for one candidate at a time.
        are_alone = self.primal.basis is None and len(self.primal.data.sizes) > 2
        groups: dict[object, list[Candidate]] = {}
        for candidate in batch.candidates:
            groups.setdefault(candidate if are_alone else candidate.kernel, []).append(candidate)
        outcomes: dict[Candidate, Outcome] = {}
        for group in groups.values():
            outcomes.update(zip(group, self._solve(group), strict=True))
        return [outcomes[candidate] for candidate in batch.candidates]

    def _solve(self, candidates: list[Candidate]) -> list[Outcome]:
        primal, kernel, count = self.primal, candidates[0].kernel, len(self.folds)
        data = primal.data
        costs = np.array(
            [each.C * data.weights * fold.train for each in candidates for fold in self.folds]
        )
        problem = primal.problem(kernel, costs, self.solver, is_rough=True, folds=count)
        hulls = problem.solve(Program.HULLS)
        usable = (hulls.status != Status.NOT_FINITE).view(len(candidates), -1).all(1).tolist()

        def scores(candidate: int) -> list[FoldScores]:
            models = [
                partial(primal.model, kernel, hulls, candidate * count + at) for at in range(count)
            ]
            return [
                FoldScores(model().margins(data, fold.test), model)
                for model, fold in zip(models, self.folds, strict=True)
            ]

        return [Outcome(scores(at) if is_usable else [], {}) for at, is_usable in enumerate(usable)]
