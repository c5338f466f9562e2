"""The held-out probabilities of the true classes, from which prediction sets get a threshold."""

from typing import NamedTuple

import numpy as np

from .held_out import HeldOut

# A fitted probability may differ by this share between batches, through float32's round-off.
_ROUND_OFF = 1e-5
# A plot of the calibration stays readable with up to this many bins.
_MOST_BINS = 10
# A bin needs about this many rows for its frequency to mean something.
_LEAST_BIN_ROWS = 40


class Conformal(NamedTuple):
    probabilities: np.ndarray
    """Each held-out row's probability of its true class, from the highest down."""
    shares: np.ndarray
    """The share of new rows that each of those covers, as a threshold."""
    reliability: np.ndarray
    """[2, bins]: the mean probability of the second of two classes, or else of the likeliest class,
    and how often that came true."""
    codes: np.ndarray | None = None
    """Each row's class. The models of 0.5.0 have none."""
    class_shares: np.ndarray | None = None
    """As `shares`, but of the new rows of the same class."""

    @classmethod
    def of(
        cls,
        held_out: HeldOut,
        probabilities: np.ndarray,
        fitted: np.ndarray,
        groups: np.ndarray | None,
        is_chosen: bool,
    ) -> "Conformal":
        """Takes the rows' held-out probabilities, and those that the fitted model gives them.

        Args:
            groups: Each row's group, if the rows of one are not independent.
            is_chosen: Whether these rows also chose the model among several.
        """
        data, rows, codes = held_out.data, held_out.rows, held_out.codes
        # New rows that equal these get the fitted probability, and must not all just miss the set.
        of_truth = np.minimum(probabilities, fitted * (1 - _ROUND_OFF))[np.arange(len(rows)), codes]
        order, weights = (-of_truth).argsort(), data.sample_weights[rows]

        def draws_among(some: np.ndarray) -> float:
            n_groups = np.inf if groups is None else len(np.unique(groups[some]))
            return min(_effective_rows(held_out, rows[some]), n_groups)

        # The winner of a search covers its own rows better than new ones, by about one row.
        flattery = is_chosen / (draws_among(order) + 1)

        def shares_of(some: np.ndarray) -> np.ndarray:
            draws = draws_among(some)  # one more stands for the new row
            return weights[some].cumsum() / weights[some].sum() * draws / (draws + 1) - flattery

        class_shares = np.empty(len(order))
        for code in np.unique(codes):
            is_own = codes[order] == code
            class_shares[is_own] = shares_of(order[is_own])
        reliability = _reliability(probabilities, codes, weights)
        return cls(of_truth[order], shares_of(order), reliability, codes[order], class_shares)

    def threshold(self, coverage: float) -> float:
        """Returns the least probability of a class in a set, which is 0 if the rows are too few."""
        return self.probabilities.max(where=self.shares >= coverage - 1e-12, initial=0)

    def thresholds_by_class(self, coverage: float, n_classes: int) -> np.ndarray:
        if self.codes is None or self.class_shares is None:
            raise ValueError("this model was stored by 0.5.0; fit it again to use by_class=True")
        thresholds, covers = np.zeros(n_classes), self.class_shares >= coverage - 1e-12
        np.maximum.at(thresholds, self.codes[covers], self.probabilities[covers])
        return thresholds


def _effective_rows(held_out: HeldOut, rows: np.ndarray) -> float:
    """Returns how many independent rows of equal weight some held-out rows are worth."""
    data, rows = held_out.data, np.unique(rows)
    weights = data.sample_weights[rows]
    left_out = weights if data.left_out_shares is None else weights * data.left_out_shares[rows]
    return weights.sum() ** 2 / (weights * left_out).sum()


def _reliability(probabilities: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    asked = probabilities.argmax(1) if probabilities.shape[1] > 2 else np.ones_like(codes)
    both = np.stack([probabilities[np.arange(len(codes)), asked], codes == asked])
    bins = np.array_split(both[0].argsort(), min(len(codes) // _LEAST_BIN_ROWS + 1, _MOST_BINS))
    return np.stack([np.average(both[:, own], 1, weights[own]) for own in bins], 1)
