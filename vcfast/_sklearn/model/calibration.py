"""Probabilities from the pairs' scores f: p_a ∝ 1 / Σ_b exp(-(slope f_ab + bias_a - bias_b))."""

from dataclasses import dataclass

import numpy as np

from .pairs import pair_lookup

# Smaller terms add nothing to a sum of exponentials, and subnormal numbers are slow.
_LEAST_EXPONENT = -60


@dataclass(frozen=True, eq=False)
class Calibration:
    slope: float
    biases: np.ndarray
    """One for each class."""

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Returns [rows, classes], from scores that are [rows, pairs]."""
        indices, signs = pair_lookup(len(self.biases))
        exponents = scores.T.take(indices, 0)  # [b, a, row]
        exponents *= (self.slope * signs)[..., None]
        exponents += self.biases[:, None, None]
        logits = self.biases[:, None] - _log_sum_exp(exponents)
        return (logits - _log_sum_exp(logits.copy())).T

    def offsets(self, class_weights: np.ndarray) -> np.ndarray:
        """Returns [a, b]: what to add to the score for a against b, so that it is zero where the
        two classes' weighted probabilities are equal."""
        by_class = (self.biases + np.log(class_weights)) / self.slope
        return by_class[:, None] - by_class


def _log_sum_exp(terms: np.ndarray) -> np.ndarray:
    """Returns log Σ exp(terms) along the first axis, and overwrites the terms."""
    largest = terms.max(0)
    terms -= largest
    np.maximum(terms, _LEAST_EXPONENT, out=terms)
    return largest + np.log(np.exp(terms, out=terms).sum(0))
