"""One candidate's scores on rows that did not shape it. Every metric and probability reads them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.dataset import Dataset
from ..data.splitter import Fold
from ..model.calibration import Calibration
from ..model.model import Model
from ..model.pairs import Pairs, pairs_among, winners


class FoldScores(NamedTuple):
    """Those of one fit on its test rows."""

    margins: np.ndarray
    """[c, row]: the score for the row's own class against class c, or 0 against itself."""
    model: Callable[[], Model]
    """Gives a row's scores in the pairs of other classes, which are many and seldom needed."""
    shifts: np.ndarray | None = None
    """Leaving out one class alone moves all scores against it. Adding these takes that back."""
    pair_scores: np.ndarray | None = None
    """[pair, row]: what the model would give, if that was cheaper to find beforehand."""


class Part(NamedTuple):
    """The test rows of a fold that count."""

    in_fold: np.ndarray
    places: np.ndarray
    """Among all held-out rows."""


@dataclass(frozen=True, eq=False)
class HeldOut:
    data: Dataset
    rows: np.ndarray
    """Positions in the data, fold after fold."""
    parts: list[Part]
    scores: list[FoldScores]

    @classmethod
    def of_folds(cls, data: Dataset, folds: list[Fold], scores: list[FoldScores]) -> "HeldOut":
        rows = np.concatenate([fold.test for fold in folds])
        return cls(data, rows, parts_of(folds, np.ones(len(data), bool)), scores)

    @property
    def codes(self) -> np.ndarray:
        return self.data.codes[self.rows]

    def margins(self, are_compared: bool) -> np.ndarray:
        """Returns [c, row]. If rows `are_compared`, and not only the signs count, then the shift of
        leaving one out must go: it would make a useless model look reversed, and a cautious one
        poor."""
        return self._unshifted_margins if are_compared and self._has_shifts else self._margins

    @property
    def _has_shifts(self) -> bool:
        return self.scores[0].shifts is not None

    @cached_property
    def _margins(self) -> np.ndarray:
        return self._joined([own.margins for own in self.scores])

    @cached_property
    def _unshifted_margins(self) -> np.ndarray:
        return self._joined([own.margins + own.shifts for own in self.scores])

    def _joined(self, by_fold: list[Any]) -> np.ndarray:
        if len(by_fold) == 1 and by_fold[0].shape[1] == len(self.rows):
            return by_fold[0]
        joined = np.empty((len(by_fold[0]), len(self.rows)))
        for (in_fold, places), own in zip(self.parts, by_fold, strict=True):
            joined[:, places] = own[:, in_fold]
        return joined

    def errors(self, calibration: Calibration | None) -> np.ndarray:
        """Marks the rows that are predicted wrongly. After leave-one-out, a row that loses any pair
        counts as wrong, which spares the scores of all other pairs."""
        loses = self._loses_a_pair(calibration)
        if len(self.data.sizes) > 2 and not self._is_by_span:
            return self.labels(calibration, loses) != self.codes
        return loses

    @property
    def _is_by_span(self) -> bool:
        return self._has_shifts and self.scores[0].margins.shape[1] == len(self.data)

    def pooled_labels(self, calibration: Calibration | None) -> np.ndarray:
        """Returns `labels`, without the shifts of folds that hold out a single class."""
        if not self._has_shifts or self._is_by_span:
            return self.labels(calibration)
        return winners(self.decisions(calibration, are_compared=True))

    def _loses_a_pair(self, calibration: Calibration | None) -> np.ndarray:
        margins = self.margins(are_compared=calibration is not None)
        if calibration is not None:
            margins = margins + calibration.offsets(self.data.class_weights)[self.codes].T
        return margins.min(0) < 0

    def labels(
        self, calibration: Calibration | None, wanted: np.ndarray | None = None
    ) -> np.ndarray:
        """Returns the predicted class of each `wanted` row, and the true class of the others."""
        if wanted is None and calibration is None:  # a row that wins all its pairs wins the vote
            wanted = self._loses_a_pair(None)
        labels = self.codes.copy()
        if wanted is None or wanted.any():
            decisions = self.decisions(calibration, calibration is not None, wanted)
            labels[slice(None) if wanted is None else wanted] = winners(decisions)
        return labels

    def decisions(
        self, calibration: Calibration | None, are_compared: bool, wanted: np.ndarray | None = None
    ) -> np.ndarray:
        """Returns what `decision_function` would: by votes, or by the calibration if given."""
        if calibration is None:
            return self._by_row(Pairs.decisions, are_compared, wanted)
        logs = self._by_row(calibration.log_probabilities, True, wanted)
        logs += np.log(self.data.class_weights)
        return logs if logs.shape[1] > 2 else (logs[:, 1] - logs[:, 0]) / calibration.slope

    def log_probabilities(self, calibration: Calibration) -> np.ndarray:
        return self._by_row(calibration.log_probabilities, True, None)

    def _by_row(
        self,
        finish: Callable[[Pairs, Tensor], np.ndarray],
        are_compared: bool,
        wanted: np.ndarray | None,
    ) -> np.ndarray:
        margins = self.margins(are_compared)
        wanted = np.ones(len(self.rows), bool) if wanted is None else wanted
        if len(margins) == 2:  # every row is in the only pair
            scores = torch.from_numpy((margins[1:] - margins[:1])[:, wanted])
            return finish(pairs_among(2, scores.device), scores)
        if all(own.pair_scores is not None for own in self.scores):
            scores = torch.from_numpy(
                self._joined([own.pair_scores for own in self.scores])[:, wanted]
            )
            pairs = pairs_among(len(margins), scores.device)
            return finish(pairs, pairs.with_margins(scores, self.codes[wanted], margins[:, wanted]))
        found, done = [], []
        for (_, places), own in zip(self.parts, self.scores, strict=True):
            if len(places := places[wanted[places]]):
                for block, pairs, scores in own.model().scores_of(self.data, self.rows[places]):
                    done.append(at := places[block])
                    found.append(
                        finish(pairs, pairs.with_margins(scores, self.codes[at], margins[:, at]))
                    )
        return np.concatenate(found)[np.concatenate(done).argsort()]


def parts_of(folds: list[Fold], counts: np.ndarray) -> list[Part]:
    """`counts` marks positions in the data."""
    firsts = np.cumsum([0, *(len(fold.test) for fold in folds[:-1])])
    in_folds = (np.flatnonzero(counts[fold.test]) for fold in folds)
    return [Part(own, first + own) for own, first in zip(in_folds, firsts, strict=True)]
