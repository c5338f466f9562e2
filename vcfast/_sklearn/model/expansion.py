"""The coefficients of every pair's classifier, as a sum over support vectors or over columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Expansion:
    """`Predict` in csrc/operations.h has the formula of a score, and pairs.py the pairs' order."""

    support: np.ndarray
    """The indices in the user's X of the support vectors, or of the Nyström basis, by class."""
    vectors: Any
    """Those rows as the user gave them, dense or sparse. A precomputed kernel's have no columns."""
    sizes: np.ndarray
    """How many vectors each class has, which may be none."""
    multipliers: np.ndarray
    """[c, i] is vector i's multiplier against class c."""
    offsets: np.ndarray
    """The constant in each pair's score, under the kernel's relative form."""
    normals: Any = None
    """[pairs, columns]: the weight vectors of a linear fit in the primal, which has no vectors."""
    is_exact: bool = True
    """False for a fit on a Nyström basis."""

    def check(self, n_classes: int, columns: int, width: int) -> None:
        """Raises a ValueError unless the shapes agree. The kernel sees `width` features, which
        come from the vectors' `columns`."""
        n_vectors, n_pairs = int(self.sizes.sum()), n_classes * (n_classes - 1) // 2
        for name, array, shape in [
            ("n_support_", self.sizes, (n_classes,)),
            ("support_", self.support, (n_vectors,)),
            ("support_vectors_", self.vectors, (n_vectors, columns)),
            ("multipliers_", self.multipliers, (n_classes, n_vectors)),
            ("intercept_", self.offsets, (n_pairs,)),
            ("coef_", self.normals, (n_pairs, width)),
        ]:
            if array is not None and array.shape != shape:
                raise ValueError(
                    f"the fitted state is damaged: {name} has shape {array.shape}, but the other "
                    f"attributes call for {shape}"
                )

    @property
    def codes(self) -> np.ndarray:
        """Each vector's class."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    @property
    def class_starts(self) -> np.ndarray:
        """Where each class's vectors start, and where the last class's end."""
        return np.concatenate([[0], self.sizes.cumsum()])

    def binary_weights(self) -> np.ndarray:
        """Returns each vector's signed multiplier, if there are two classes."""
        return np.where(self.codes == 0, self.multipliers[1], -self.multipliers[0])
