"""Converts coefficients to and from the layouts of the fitted attributes and of pickles.

Those follow `SVC`, whose pairs run (0, 1), (0, 2), ..., (1, 2), ... A score is positive for the
pair's first class, but with only two classes for the second. `offsets_` is a table by class.
"""

from typing import Any

import numpy as np

from ..._core.kernels import Linear
from ..data.rows import dense
from .expansion import Expansion
from .linear import normals_of, scores_at
from .model import Model
from .pairs import class_count, classes_of_pairs, pair_lookup


def dual_coefficients(expansion: Expansion) -> np.ndarray:
    """Returns `dual_coef_`, in which a vector has no entry against its own class."""
    multipliers, n_classes = expansion.multipliers, len(expansion.sizes)
    rival_is_later = np.arange(1, n_classes)[:, None] > expansion.codes
    signed = np.where(rival_is_later, multipliers[1:], -multipliers[:-1])
    return -signed if n_classes == 2 else signed


def intercepts(model: Model) -> np.ndarray:
    """Returns `intercept_`: the constants under the kernel itself, and not its relative form."""
    if model.kernel != Linear():
        # The two forms differ by a constant, and a pair's signed multipliers add up to zero.
        return to_svc_order(model.expansion.offsets)
    expansion = model.mapped_expansion
    return to_svc_order(scores_at(np.zeros(model.width), expansion, normals_of(expansion)))


def weight_vectors(model: Model) -> np.ndarray:
    """Returns the linear kernel's weights, [pairs, features that the kernel sees]."""
    return dense(to_svc_order(normals_of(model.mapped_expansion)))


def to_svc_order(by_pair: Any) -> Any:
    """Takes an array with a row for each pair from the solver's order and sign to `SVC`'s."""
    return -by_pair if by_pair.shape[0] == 1 else by_pair[_indices_of_svc_pairs(by_pair)]


def from_svc_order(by_pair: Any) -> Any:
    """Undoes `to_svc_order`."""
    return -by_pair if by_pair.shape[0] == 1 else by_pair[_indices_of_svc_pairs(by_pair).argsort()]


def _indices_of_svc_pairs(by_pair: Any) -> np.ndarray:
    n_classes = class_count(by_pair.shape[0])
    indices, _ = pair_lookup(n_classes)
    return indices[np.triu_indices(n_classes, 1)]


def to_offset_table(offsets: np.ndarray) -> np.ndarray:
    """Returns `offsets_`, whose [a, b] is the constant in the score for a against b."""
    n_classes = class_count(len(offsets))
    table = np.zeros((n_classes, n_classes))
    table[classes_of_pairs(n_classes)] = offsets
    return table - table.T


def from_offset_table(table: np.ndarray) -> np.ndarray:
    """Undoes `to_offset_table`. It reads the entries above the diagonal."""
    if table.ndim != 2 or table.shape[0] != table.shape[1]:
        raise ValueError(
            f"the fitted state is damaged: offsets_ must be square, but has shape {table.shape}"
        )
    return table[classes_of_pairs(len(table))]
