"""A fitted classifier's coefficients as `SVC` lays them out.

Its pairs run (0, 1), (0, 2), ..., (1, 2), ..., and a score is positive for the pair's first class.
With only two classes it is positive for the second.
"""

from typing import Any

import numpy as np
from scipy import sparse

from .._functions.kernels import Linear
from .._selection.centring import shifted
from .predictor import dense


def _sign(model: Any) -> int:
    return -1 if len(model.classes_) == 2 else 1


def _own_classes(model: Any) -> np.ndarray:
    return np.arange(len(model.classes_)).repeat(model.n_support_)


def dual_coefficients(model: Any) -> np.ndarray:
    is_later = np.arange(1, len(model.classes_))[:, None] > _own_classes(model)
    return _sign(model) * np.where(is_later, model.multipliers_[1:], -model.multipliers_[:-1])


def intercepts(model: Any) -> np.ndarray:
    offsets = _sign(model) * model.offsets_[np.triu_indices(len(model.classes_), 1)]
    if model.kernel_ != Linear():  # each pair's coefficients add up to 0, which takes out the -1
        return offsets
    # The offsets are for the linear kernel's relative form, -|x - z|² / 2.
    by_pair, (vectors, origin) = _by_pair(model), _centred_vectors(model)
    lengths_sq = np.asarray((vectors * vectors).sum(1))
    return offsets - by_pair @ (lengths_sq / 2 + dense(vectors @ origin.T)[:, 0])


def normals(model: Any) -> np.ndarray:
    return dense(_by_pair(model) @ _centred_vectors(model)[0])


def _centred_vectors(model: Any) -> tuple[Any, Any]:
    """Far from the origin, sums of the rows as they are would cancel."""
    vectors = model._stored_vectors().astype(np.float64)
    origin = vectors[[model.multipliers_.max(0).argmax()]]
    return shifted(vectors, origin), origin


def _by_pair(model: Any) -> Any:
    """Returns each pair's signed coefficient for each support vector."""
    k, (rivals, rows) = len(model.classes_), model.multipliers_.nonzero()
    own, numbers = _own_classes(model)[rows], np.zeros((k, k), int)
    numbers[np.triu_indices(k, 1)] = np.arange(k * (k - 1) // 2)
    signed = _sign(model) * np.sign(rivals - own) * model.multipliers_[rivals, rows]
    shape = k * (k - 1) // 2, len(model.support_)
    return sparse.csr_array((signed, ((numbers + numbers.T)[own, rivals], rows)), shape)
