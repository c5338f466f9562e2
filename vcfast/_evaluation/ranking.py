"""The two ranking metrics of two classes. scikit-learn's spend milliseconds on checks, which is
several times what a candidate costs."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _by_threshold(estimator: Any, X: Any, y: np.ndarray, weights: Any) -> np.ndarray:
    """Returns the weight of negative and of positive rows at each distinct score, highest first."""
    scores = estimator.decision_function(X)
    order = (-scores).argsort()
    is_positive, weights = (
        y[order] == estimator.classes_[1],
        1.0 if weights is None else weights[order],
    )
    starts = np.flatnonzero(np.diff(scores[order], prepend=np.inf))
    return np.add.reduceat(np.stack([~is_positive, is_positive]) * weights, starts, axis=1)


def roc_auc(estimator: Any, X: Any, y: np.ndarray, sample_weight: Any = None) -> float:
    negatives, positives = _by_threshold(estimator, X, y, sample_weight)
    return negatives @ (positives.cumsum() - positives / 2) / (negatives.sum() * positives.sum())


def average_precision(estimator: Any, X: Any, y: np.ndarray, sample_weight: Any = None) -> float:
    negatives, positives = _by_threshold(estimator, X, y, sample_weight)
    return positives @ (positives.cumsum() / (negatives + positives).cumsum()) / positives.sum()


def quick_scorer(scoring: Any, classes: np.ndarray) -> Callable[..., float] | None:
    """Returns the equal of scikit-learn's scorer of that name, if there is one here."""
    if len(classes) == 2 and scoring == "roc_auc":
        return roc_auc
    is_one_positive = len(classes) == 2 and classes[1] == 1  # as that scorer has it
    return average_precision if is_one_positive and scoring == "average_precision" else None
