"""The equals of scikit-learn's named scorers. Those spend milliseconds on checks, which is several
times what a candidate costs."""

from collections.abc import Callable
from functools import partial
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np


class Truth(NamedTuple):
    """Of one test set."""

    places: np.ndarray
    """Among the rows that answers are given for."""
    codes: np.ndarray
    weights: np.ndarray


NamedMetric = Callable[[Any, Truth], float]
"""It reads the `codes`, `decisions` or `probabilities` of some answers."""


def _by_class(answers: Any, truth: Truth) -> np.ndarray:
    """Returns each class's weight among the right answers, the true labels and all answers."""
    said, (_, codes, weights) = answers.codes[truth.places], truth
    count = partial(np.bincount, minlength=max(said.max(), codes.max(), 1) + 1)
    right = count(codes, weights * (said == codes))
    return np.array([right, count(codes, weights), count(said, weights)])


_RATIOS = {
    "precision": lambda right, true, said: (right, said),
    "recall": lambda right, true, said: (right, true),
    "f1": lambda right, true, said: (2 * right, true + said),
    "jaccard": lambda right, true, said: (right, true + said - right),
}


def _ratio(name: str, average: str, answers: Any, truth: Truth) -> float:
    counts = _by_class(answers, truth)
    counts = {"": counts[:, 1:], "micro": counts.sum(1, keepdims=True)}.get(average, counts)
    part, whole = _RATIOS[name](*counts)
    _, true, said = counts
    shares = {"macro": true + said > 0, "weighted": true, "balanced": true > 0}.get(average)
    return np.average(part / np.where(whole > 0, whole, 1), weights=shares)


def _matthews(answers: Any, truth: Truth) -> float:
    right, true, said = _by_class(answers, truth) / truth.weights.sum()
    if min(np.count_nonzero(true), np.count_nonzero(said)) < 2:
        return 0
    return (right.sum() - true @ said) / np.sqrt((1 - true @ true) * (1 - said @ said))


def _log_likelihood(answers: Any, truth: Truth) -> float:
    least, found = np.finfo(float).eps, answers.probabilities[truth.places, truth.codes]
    return np.average(np.log(found.clip(least, 1 - least)), weights=truth.weights)


def _negative_brier(answers: Any, truth: Truth) -> float:
    found = answers.probabilities[truth.places]
    errors = np.square(found - (truth.codes[:, None] == np.arange(found.shape[1]))).sum(1)
    return -np.average(errors, weights=truth.weights) / (2 if found.shape[1] == 2 else 1)


def _by_threshold(scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the weight of negative and of positive rows at each distinct score, highest first."""
    order = (-scores).argsort()
    starts = np.flatnonzero(np.diff(scores[order], prepend=np.inf))
    return np.add.reduceat((np.stack([~is_positive, is_positive]) * weights)[:, order], starts, 1)


def _area(scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray) -> float:
    negatives, positives = _by_threshold(scores, is_positive, weights)
    return negatives @ (positives.cumsum() - positives / 2) / (negatives.sum() * positives.sum())


def _roc_auc(answers: Any, truth: Truth) -> float:
    return _area(answers.decisions[truth.places], truth.codes == 1, truth.weights)


def _auc_of_each(is_weighted: bool, answers: Any, truth: Truth) -> float:
    places, codes, weights = truth
    areas = [
        _area(own, codes == c, weights) for c, own in enumerate(answers.probabilities[places].T)
    ]
    return np.average(areas, weights=np.bincount(codes, weights) if is_weighted else None)


def _auc_of_pairs(is_weighted: bool, answers: Any, truth: Truth) -> float:
    places, codes, weights = truth
    found, areas, sizes = answers.probabilities[places], [], []
    for own, rival in permutations(range(found.shape[1]), 2):
        rows = np.flatnonzero((codes == own) | (codes == rival))
        areas.append(_area(found[rows, own], codes[rows] == own, weights[rows]))
        sizes.append(len(rows))
    return np.average(areas, weights=sizes if is_weighted else None)


def _average_precision(answers: Any, truth: Truth) -> float:
    scores = answers.decisions[truth.places]
    negatives, positives = _by_threshold(scores, truth.codes == 1, truth.weights)
    return positives @ (positives.cumsum() / (negatives + positives).cumsum()) / positives.sum()


OF_ANY_CLASSES: dict[str, NamedMetric] = {
    "balanced_accuracy": partial(_ratio, "recall", "balanced"),
    "matthews_corrcoef": _matthews,
    "neg_log_loss": _log_likelihood,
    "neg_brier_score": _negative_brier,
    "roc_auc": _roc_auc,
    "roc_auc_ovr": partial(_auc_of_each, False),
    "roc_auc_ovr_weighted": partial(_auc_of_each, True),
    "roc_auc_ovo": partial(_auc_of_pairs, False),
    "roc_auc_ovo_weighted": partial(_auc_of_pairs, True),
    **{
        f"{name}_{average}": partial(_ratio, name, average)
        for name in _RATIOS
        for average in ("macro", "micro", "weighted")
    },
}
OF_THE_SECOND_CLASS: dict[str, NamedMetric] = {
    "average_precision": _average_precision,
    **{name: partial(_ratio, name, "") for name in _RATIOS},
}


def named_metric(scoring: Any, classes: np.ndarray) -> NamedMetric | None:
    """Returns the equal of scikit-learn's scorer, on test sets that it accepts, if one is here."""
    if not isinstance(scoring, str):
        return None
    is_second_positive = len(classes) == 2 and classes[1] == 1  # as those scorers have it
    return (OF_ANY_CLASSES | OF_THE_SECOND_CLASS if is_second_positive else OF_ANY_CLASSES).get(
        scoring
    )
