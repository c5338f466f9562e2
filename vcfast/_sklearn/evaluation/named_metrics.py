"""The most used of scikit-learn's named metrics. Its scorers spend milliseconds on checks, which is
several times what a candidate costs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Truth(NamedTuple):
    """The rows of one test set."""

    positions: np.ndarray
    """Their positions among the rows that answers are given for."""
    codes: np.ndarray
    weights: np.ndarray


NamedMetric = Callable[[Any, Truth], float]
"""It reads the `codes`, `decisions` or `probabilities` of some answers."""


def _by_class(answers: Any, truth: Truth) -> tuple[np.ndarray, ...]:
    """Returns each class's weight among the right answers, the true labels and the answers."""
    predicted, (_, codes, weights) = answers.codes[truth.positions], truth
    k = max(predicted.max(), codes.max(), 1) + 1
    right = np.bincount(codes, weights * (predicted == codes), k)
    return right, np.bincount(codes, weights, k), np.bincount(predicted, weights, k)


def _balanced_accuracy(answers: Any, truth: Truth) -> float:
    right, true, _ = _by_class(answers, truth)
    return np.mean(right[true > 0] / true[true > 0])


def _f1(answers: Any, truth: Truth) -> float:
    right, true, predicted = (weights[1] for weights in _by_class(answers, truth))
    return 2 * right / (true + predicted) if right else 0.0


def _f1_macro(answers: Any, truth: Truth) -> float:
    right, true, predicted = _by_class(answers, truth)
    occurs = true + predicted > 0
    return np.mean(2 * right[occurs] / (true + predicted)[occurs])


def _neg_log_loss(answers: Any, truth: Truth) -> float:
    least, of_truth = np.finfo(float).eps, answers.probabilities[truth.positions, truth.codes]
    return np.average(np.log(of_truth.clip(least, 1 - least)), weights=truth.weights)


def _by_threshold(answers: Any, truth: Truth) -> np.ndarray:
    """Returns the weight of negative and of positive rows at each distinct score, highest first."""
    scores = answers.decisions[truth.positions]
    order = (-scores).argsort()
    starts = np.flatnonzero(np.diff(scores[order], prepend=np.inf))
    weights = np.stack([truth.codes == 0, truth.codes == 1]) * truth.weights
    return np.add.reduceat(weights[:, order], starts, 1)


def _roc_auc(answers: Any, truth: Truth) -> float:
    negatives, positives = _by_threshold(answers, truth)
    return negatives @ (positives.cumsum() - positives / 2) / (negatives.sum() * positives.sum())


def _average_precision(answers: Any, truth: Truth) -> float:
    negatives, positives = _by_threshold(answers, truth)
    return positives @ (positives.cumsum() / (negatives + positives).cumsum()) / positives.sum()


def named_metric(scoring: Any, classes: np.ndarray) -> NamedMetric | None:
    """Returns our equal of scikit-learn's scorer, or None. It needs test sets that that accepts."""
    metrics: dict[str, NamedMetric] = {
        "balanced_accuracy": _balanced_accuracy,
        "f1_macro": _f1_macro,
        "neg_log_loss": _neg_log_loss,
        "roc_auc": _roc_auc,
    }
    if len(classes) == 2 and classes[1] == 1:  # these two take the label 1 for positive
        metrics |= {"f1": _f1, "average_precision": _average_precision}
    return metrics.get(scoring) if isinstance(scoring, str) else None
