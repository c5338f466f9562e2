"""Probabilities from the pairs' scores f: p_a ∝ 1 / Σ_b exp(-(slope f_ab + bias_a - bias_b))."""

from dataclasses import dataclass

import numpy as np
import torch

from ..._core import native


@dataclass(frozen=True, eq=False)
class Calibration:
    slope: float
    biases: np.ndarray
    """One for each class."""

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Returns [rows, classes], from scores that are [rows, pairs]."""
        logits = np.empty((len(self.biases), len(scores)))
        native.run_on_host(
            "Couple",
            torch.float64,
            scores=np.require(scores.T, float, ["C", "W"]),
            slope=float(self.slope),
            biases=np.array(self.biases, float),
            logits=logits,
        )
        logits -= logits.max(0)
        return (logits - np.log(np.exp(logits).sum(0))).T

    def offsets(self, class_weights: np.ndarray) -> np.ndarray:
        """Returns [a, b]: what to add to the score for a against b, so that it is zero where the
        two classes' weighted probabilities are equal."""
        by_class = (self.biases + np.log(class_weights)) / self.slope
        return by_class[:, None] - by_class
