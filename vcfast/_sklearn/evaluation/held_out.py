"""One candidate's scores on rows that did not shape it. Every metric and probability reads them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..data.dataset import Dataset
from ..model import pairs
from ..model.calibration import Calibration
from ..model.model import Model


class Part(NamedTuple):
    """The held-out rows that one fit scored."""

    positions: np.ndarray
    """Their positions among the held-out rows."""
    model: Callable[[], Model]
    """Builds the fit's model, for the rows' scores in the pairs of other classes."""
    pair_scores: np.ndarray | None = None
    """[row, pair]: those scores, if they were cheaper to compute beforehand."""


@dataclass(frozen=True, eq=False)
class HeldOut:
    data: Dataset
    rows: np.ndarray
    """The positions in the data of the held-out rows, fold after fold."""
    margins: np.ndarray
    """[c, row]: the score for the row's own class against class c, or 0 against itself."""
    shifts: np.ndarray | None
    """[c, row]: what `comparable_margins` adds, or None if each fold holds out several classes."""
    parts: list[Part]
    is_leave_one_out: bool = False

    def joined(self, other: "HeldOut") -> "HeldOut":
        """Returns these margins together with those of another fit, which scored the other rows."""
        shifts = None if self.shifts is None else self.shifts + other.shifts
        parts = self.parts + other.parts
        return replace(self, margins=self.margins + other.margins, shifts=shifts, parts=parts)

    @property
    def codes(self) -> np.ndarray:
        return self.data.codes[self.rows]

    @cached_property
    def comparable_margins(self) -> np.ndarray:
        """The margins as rankings and probabilities need them.

        Leaving out rows of a single class shifts every score against that class, which would make
        a useless model look reversed. Adding `shifts` undoes that.
        """
        if self.shifts is None:
            return self.margins
        return self.margins + (self._usual_shifts() if self.is_leave_one_out else self.shifts)

    def _usual_shifts(self) -> np.ndarray:
        """Returns each row's shift, but no more than the others of its class have for their weight.

        A row that is hard to classify shifts the scores most. To undo all of that would let it
        vote for itself, which in a class of three rows is worth ten points of accuracy.
        """
        assert self.shifts is not None
        data, starts = self.data, np.cumsum([0, *self.data.sizes[:-1]])
        weights = data.weights * (1 if data.left_out_shares is None else data.left_out_shares)
        terms = np.vstack([self.shifts, weights])
        of_others = np.add.reduceat(terms, starts, 1).repeat(data.sizes, 1) - terms
        with np.errstate(invalid="ignore", divide="ignore"):  # the only row of a class has none
            return np.fmin(self.shifts, of_others[:-1] * (weights / of_others[-1]))

    def errors(self, calibration: Calibration | None) -> np.ndarray:
        """Marks the rows that are predicted wrongly.

        After leave-one-out, a row is wrong if it loses any pair of its own class. That is stricter
        than the vote, but needs no scores from the other pairs.
        """
        loses = self._loses_a_pair(calibration)
        if len(self.data.sizes) == 2 or self.is_leave_one_out:
            return loses
        return self._labels_of(loses, calibration) != self.codes

    def labels(self, calibration: Calibration | None) -> np.ndarray:
        """Returns each row's predicted class, as a metric on the pooled folds needs it."""
        if calibration is None and (self.shifts is None or self.is_leave_one_out):
            return self._labels_of(self._loses_a_pair(None), None)
        return pairs.winners(self.decisions(calibration))

    def decisions(self, calibration: Calibration | None) -> np.ndarray:
        """Returns what `decision_function` would: by votes, or by the calibration if given."""
        return self._decisions(self.comparable_margins, calibration, np.ones(len(self.rows), bool))

    def log_probabilities(self, calibration: Calibration) -> np.ndarray:
        every_row = np.ones(len(self.rows), bool)
        return self._by_row(calibration.log_probabilities, self.comparable_margins, every_row)

    def _loses_a_pair(self, calibration: Calibration | None) -> np.ndarray:
        if calibration is None:
            return self.margins.min(0) < 0
        offsets = calibration.offsets(self.data.class_weights)[self.codes].T
        return (self.comparable_margins + offsets).min(0) < 0

    def _labels_of(self, loses: np.ndarray, calibration: Calibration | None) -> np.ndarray:
        """Predicts the rows that lose a pair. The others win the vote for their own class."""
        labels = self.codes.copy()
        if loses.any():
            margins = self.margins if calibration is None else self.comparable_margins
            labels[loses] = pairs.winners(self._decisions(margins, calibration, loses))
        return labels

    def _decisions(
        self, margins: np.ndarray, calibration: Calibration | None, wanted: np.ndarray
    ) -> np.ndarray:
        if calibration is None:
            return self._by_row(pairs.decisions, margins, wanted)
        logs = self._by_row(calibration.log_probabilities, margins, wanted)
        logs += np.log(self.data.class_weights)
        return logs if logs.shape[1] > 2 else (logs[:, 1] - logs[:, 0]) / calibration.slope

    def _by_row(
        self, finish: Callable[[np.ndarray], np.ndarray], margins: np.ndarray, wanted: np.ndarray
    ) -> np.ndarray:
        """Applies `finish` to the wanted rows' scores in all pairs, with their held-out margins."""
        if len(margins) == 2:  # every row is in the only pair
            return finish((margins[1] - margins[0])[wanted, None])
        codes, found, done = self.codes, [], []
        for positions, scores in self._pair_scores(wanted):
            found.append(
                finish(pairs.with_margins(scores, codes[positions], margins[:, positions]))
            )
            done.append(positions)
        return np.concatenate(found)[np.concatenate(done).argsort()]

    def _pair_scores(self, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields blocks of the wanted rows' positions, each with its fit's scores in all pairs."""
        for positions, model, stored_scores in self.parts:
            is_wanted = wanted[positions]
            if len(positions := positions[is_wanted]) == 0:
                continue
            if stored_scores is not None:
                yield positions, stored_scores[is_wanted]
                continue
            for block, scores in model().scores_of(self.data, self.rows[positions]):
                yield positions[block], scores
