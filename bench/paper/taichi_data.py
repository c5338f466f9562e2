"""The Taichi symbol on a lattice, and a Gaussian SVC's predictions on it."""

from typing import NamedTuple

import numpy as np
from sklearn.svm import SVC

RADIUS = 4


class Taichi(NamedTuple):
    axis: np.ndarray
    """The coordinates of a square lattice, which the next two cover."""
    inside: np.ndarray
    positive: np.ndarray

    @classmethod
    def of(cls, per_unit: int) -> "Taichi":
        """With 5 points to a unit it is the authors' training set. Integers keep the rims exact."""
        steps = np.arange(-RADIUS * per_unit, RADIUS * per_unit + 1)
        a, b = np.meshgrid(steps, steps, indexing="ij")
        to_eye_sq = a**2 + (abs(b) - 2 * per_unit) ** 2
        in_head = to_eye_sq <= (2 * per_unit) ** 2
        body = np.where(b >= 0, (a >= 0) & ~in_head, (a >= 0) | in_head)
        # In the authors' file the innermost point of each eye's rim lies outside the eye.
        in_eye = (25 * to_eye_sq <= (4 * per_unit) ** 2) & (5 * abs(b) > 6 * per_unit)
        inside = a**2 + b**2 <= (RADIUS * per_unit) ** 2
        return cls(steps / per_unit, inside, np.where(in_eye, b > 0, body))

    def samples(self) -> tuple[np.ndarray, np.ndarray]:
        return self.axis[np.argwhere(self.inside)], self.positive[self.inside]

    def scores(self, model: SVC) -> np.ndarray:
        """`model.decision_function` on the whole square. The Gaussian is a product over the two
        axes, so this is one matrix product and not 600 million exponentials."""
        exponents = model.gamma * (self.axis[:, None] - model.support_vectors_.T[:, None]) ** 2
        first, second = np.exp(-exponents.clip(max=300))  # their products must not be denormal
        return (first * model.dual_coef_) @ second.T + model.intercept_

    def error(self, model: SVC) -> float:
        return 100 * float(((self.scores(model) > 0) != self.positive)[self.inside].mean())
