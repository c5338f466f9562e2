"""Probabilities from the pairs' scores f: p_a ∝ 1 / Σ_b exp(-(slope f_ab + bias_a - bias_b))."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from .pairs import Pairs

LEAST_EXPONENT = -60  # smaller terms add nothing, and subnormal numbers are slow


@dataclass(frozen=True, eq=False)
class Calibration:
    slope: float
    biases: np.ndarray

    def log_probabilities(self, pairs: Pairs, scores: Tensor) -> np.ndarray:
        """Returns [row, class]."""
        terms = pairs.table(scores)
        terms *= -self.slope
        terms += self.biases[:, None]
        logits = self.biases[:, None] - _log_sum_exp(terms.swapaxes(0, 1))
        return (logits - _log_sum_exp(logits.copy())).T

    def offsets(self, class_weights: np.ndarray) -> np.ndarray:
        """Returns [a, b]: what puts the zero of the score for a against b where the two classes
        are equally likely, after their weights."""
        leads = (self.biases + np.log(class_weights)) / self.slope
        return leads[:, None] - leads


def _log_sum_exp(terms: np.ndarray) -> np.ndarray:
    """Reduces the first axis, and overwrites the terms."""
    largest = terms.max(0)
    terms -= largest
    return largest + np.log(np.exp(np.maximum(terms, LEAST_EXPONENT, out=terms), out=terms).sum(0))
