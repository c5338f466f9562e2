"""The pairs' classifiers as sums over rows or columns, and their coefficients as `SVC` has them.

`SVC`'s pairs run (0, 1), (0, 2), ..., (1, 2), ..., and a score is positive for the pair's first
class. With only two classes it is positive for the second.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse

from ..._core.solver import slot_of
from ..data.rows import dense, medians_of, shifted


@dataclass(frozen=True, eq=False)
class Expansion:
    support: np.ndarray
    """The user's numbers of the support vectors, or of the Nyström basis, sorted by class."""
    vectors: Any
    """Those rows as the user gave them, dense or sparse. A precomputed kernel's have no columns."""
    sizes: np.ndarray
    """How many each class has."""
    multipliers: np.ndarray
    """[c, i] is vector i's multiplier against class c."""
    offsets: np.ndarray
    """[a, b] is the constant in the score for a against b, under the kernel's relative form."""
    normals: Any = None
    """[pairs, columns] in `SVC`'s layout. If a linear fit has these, it has no vectors."""
    is_exact: bool = True

    def check(self, n_classes: int, columns: int, width: int) -> None:
        k, m = n_classes, int(self.sizes.sum())
        for name, array, shape in [
            ("n_support_", self.sizes, (k,)),
            ("support_", self.support, (m,)),
            ("support_vectors_", self.vectors, (m, columns)),
            ("multipliers_", self.multipliers, (k, m)),
            ("offsets_", self.offsets, (k, k)),
            ("coef_", self.normals, (k * (k - 1) // 2, width)),
        ]:
            if array is not None and array.shape != shape:
                raise ValueError(
                    f"the fitted state is damaged: {name} has shape {array.shape}, but the other "
                    f"attributes call for {shape}"
                )

    @property
    def _sign(self) -> int:
        return -1 if len(self.sizes) == 2 else 1

    @property
    def codes(self) -> np.ndarray:
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def dual_coefficients(self) -> np.ndarray:
        is_later = np.arange(1, len(self.sizes))[:, None] > self.codes
        return self._sign * np.where(is_later, self.multipliers[1:], -self.multipliers[:-1])

    def intercepts(self) -> np.ndarray:
        """A pair's coefficients add up to zero, so a relative form that only adds a constant to the
        kernel changes no score. The linear kernel's does more: see `linear_scores_at`."""
        return self._sign * self.offsets[np.triu_indices(len(self.sizes), 1)]

    def linear_normals(self) -> Any:
        """Returns each pair's weight vector, which is sparse if the support vectors are."""
        if self.normals is not None:
            return self.normals
        k, (rivals, rows) = len(self.sizes), self.multipliers.nonzero()
        numbers, signs = (table[self.codes[rows], rivals] for table in pair_tables(k))
        signed = signs * self.multipliers[rivals, rows]
        shape = k * (k - 1) // 2, len(self.support)
        by_pair = sparse.csr_array((signed, (numbers, rows)), shape)
        return by_pair @ shifted(self.vectors, medians_of(self.vectors))

    def linear_scores_at(self, point: np.ndarray) -> np.ndarray:
        """Scores each pair amid its first class, and follows the normal from there to the point.

        Sums of -|x - z|² / 2 that were taken far from a pair's support vectors would cancel.
        """
        if self.normals is not None:
            return self.intercepts() + self.normals @ point
        normals, starts, scores = self.linear_normals(), self.sizes.cumsum() - self.sizes, []
        first = np.triu_indices(len(starts), 1)[0]
        for a in range(len(starts) - 1):
            middle = medians_of(self.vectors[starts[a] : starts[a + 1]])
            centred = shifted(self.vectors, middle)
            terms = self.multipliers * (centred * centred).sum(1) / -2
            sums = np.add.reduceat(terms, starts, axis=1)
            at_middle = self._sign * (sums[:, a] - sums[a] + self.offsets[a])[a + 1 :]
            scores.append(at_middle + normals[first == a] @ (point - dense(middle)[0]))
        return np.concatenate(scores)


def pair_tables(k: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns two tables [a, b]: which of `SVC`'s pairs has those classes, and the sign that makes
    its score the one for a against b."""
    numbers, upper = np.zeros((k, k), np.int32), np.triu(np.ones((k, k)), 1)
    numbers[upper > 0] = np.arange(k * (k - 1) // 2)
    return numbers + numbers.T, upper.T - upper if k == 2 else upper - upper.T


def _slots(k: int) -> np.ndarray:
    """Returns the solver's number for each of `SVC`'s pairs."""
    return slot_of(*map(torch.from_numpy, np.triu_indices(k, 1))).numpy()


def from_slots(by_pair: Any, k: int) -> Any:
    """Takes rows in the solver's order and sign to `SVC`'s."""
    return -by_pair if k == 2 else by_pair[_slots(k)]


def to_slots(by_pair: Any, k: int) -> Any:
    return -by_pair if k == 2 else by_pair[_slots(k).argsort()]
