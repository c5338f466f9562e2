"""The numbering of the pairs of classes, and the decisions that follow from their scores.

Pairs run in the solver's order: (0, 1), (0, 2), (1, 2), (0, 3), ... Scores are [rows, pairs], and
positive for a pair's first class. They are quickest as a transposed view, which `Predict` gives.
"""

import math
from functools import lru_cache

import numpy as np
from scipy import sparse

# A process works with few class counts at once, and the tables grow with their square.
_cached = lru_cache(maxsize=4)


def class_count(n_pairs: int) -> int:
    """Returns how many classes have that many pairs."""
    return (1 + math.isqrt(1 + 8 * n_pairs)) // 2


def classes_of_pairs(n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each pair's first class and its second."""
    second, first = np.nonzero(np.tri(n_classes, k=-1, dtype=bool))
    return first, second


@_cached
def pair_lookup(n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns two read-only tables [a, b]: the index of those classes' pair, and the sign that
    turns its score into the one for a against b. Both are 0 where a is b."""
    first, second = classes_of_pairs(n_classes)
    indices, signs = np.zeros((n_classes, n_classes), int), np.zeros((n_classes, n_classes))
    indices[first, second] = indices[second, first] = np.arange(len(first))
    signs[first, second], signs[second, first] = 1, -1
    indices.flags.writeable = signs.flags.writeable = False
    return indices, signs


def scores_against(scores: np.ndarray, own: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """Returns [row, j]: the score for class own[row] against class rivals[row, j]."""
    indices, signs = pair_lookup(class_count(scores.shape[1]))
    listed = own[:, None], rivals
    return signs[listed] * np.take_along_axis(scores, indices[listed], 1)


def with_margins(scores: np.ndarray, codes: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Returns a copy of the scores, in which the pairs of each row's own class come from `margins`.

    margins[c, row] is the score for the row's class, codes[row], against class c.
    """
    indices, signs = pair_lookup(len(margins))
    n_rows, n_pairs = scores.shape
    by_pair = np.empty((n_pairs + 1, n_rows))  # the last takes the margins against the own class
    by_pair[:-1] = scores.T
    own_signs = signs[codes].T
    targets = np.where(own_signs, indices[codes].T, n_pairs)
    by_pair[targets, np.arange(n_rows)] = own_signs * margins
    return by_pair[:-1].T


def decisions(scores: np.ndarray) -> np.ndarray:
    """Returns what `SVC.decision_function` would.

    For two classes that is the score for the second. For more it is [rows, classes]: the votes,
    plus a fraction under 1/3 that breaks ties by the sum of a class's scores.
    """
    n_classes = class_count(scores.shape[1])
    if n_classes == 2:
        return -scores[:, 0]
    incidence = _incidence(n_classes)
    wins_less_losses, total = incidence @ np.sign(scores.T), incidence @ scores.T
    votes = (wins_less_losses + (n_classes - 1)) / 2
    return (votes + total / (3 * (np.abs(total) + 1))).T


def winners(decisions: np.ndarray) -> np.ndarray:
    """Returns the index of each row's predicted class."""
    return decisions.argmax(1) if decisions.ndim == 2 else (decisions > 0).astype(int)


@_cached
def _incidence(n_classes: int) -> sparse.csc_array:
    """Returns [classes, pairs], with 1 at each pair's first class and -1 at its second."""
    classes = np.stack(classes_of_pairs(n_classes), 1)
    signs, starts = np.tile([1.0, -1.0], len(classes)), np.arange(0, classes.size + 1, 2)
    return sparse.csc_array((signs, classes.ravel(), starts))
