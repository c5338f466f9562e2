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
    """The share of the weight up to and with each row. The rest stands for a new row or group."""
    reliability: np.ndarray
    """[2, bins]: the mean probability of the second of two classes, or else of the likeliest class,
    and how often that came true."""

    @classmethod
    def of(
        cls, held_out: HeldOut, probabilities: np.ndarray, fitted: np.ndarray, n_groups: float
    ) -> "Conformal":
        """Takes the rows' held-out probabilities, and those that the fitted model gives them."""
        data, rows, codes = held_out.data, held_out.rows, held_out.codes
        # New rows that equal these get the fitted probability, and must not all just miss the set.
        of_truth = np.minimum(probabilities, fitted * (1 - _ROUND_OFF))[np.arange(len(rows)), codes]
        order, weights = (-of_truth).argsort(), data.sample_weights[rows]
        draws = min(_effective_rows(held_out), n_groups)
        shares = weights[order].cumsum() / weights.sum() * draws / (draws + 1)
        return cls(of_truth[order], shares, _reliability(probabilities, codes, weights))

    def least_probability(self, coverage: float) -> float:
        at = self.shares.searchsorted(coverage - 1e-12)
        return self.probabilities[at] if at < len(self.shares) else 0.0


def _effective_rows(held_out: HeldOut) -> float:
    """Returns how many independent rows of equal weight the held-out rows are worth."""
    data, rows = held_out.data, np.unique(held_out.rows)
    weights = data.sample_weights[rows]
    left_out = weights if data.left_out_shares is None else weights * data.left_out_shares[rows]
    return weights.sum() ** 2 / (weights * left_out).sum()


def _reliability(probabilities: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    asked = probabilities.argmax(1) if probabilities.shape[1] > 2 else np.ones_like(codes)
    both = np.stack([probabilities[np.arange(len(codes)), asked], codes == asked])
    bins = np.array_split(both[0].argsort(), min(len(codes) // _LEAST_BIN_ROWS + 1, _MOST_BINS))
    return np.stack([np.average(both[:, own], 1, weights[own]) for own in bins], 1)
