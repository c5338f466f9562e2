"""Calls one of scikit-learn's scorers on held-out scores, through a stand-in for the estimator."""

import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import torch
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer

from ..data.dataset import Dataset
from ..model.calibration import Calibration
from .held_out import HeldOut
from .log_loss import calibrate
from .named_metrics import NamedMetric, Truth, named_metric

# A scorer that takes no weights gets rows repeated in proportion, up to this many, for its time.
_MOST_REPEATED_ROWS = 2**18

_FILTERS_LOCK = threading.RLock()  # threads would restore one another's warning filters


class _HeldOutAnswers:
    """What one candidate's classifier would say of the held-out rows, computed when asked."""

    def __init__(self, held_out: HeldOut, deciding: Calibration | None) -> None:
        self.held_out, self.deciding = held_out, deciding

    @cached_property
    def codes(self) -> np.ndarray:
        return self.held_out.labels(self.deciding)

    @cached_property
    def decisions(self) -> np.ndarray:
        return self.held_out.decisions(self.deciding)

    @cached_property
    def probabilities(self) -> np.ndarray:
        calibration = self.deciding or calibrate(self.held_out)
        return np.exp(self.held_out.log_probabilities(calibration))


class _FixedAnswers(NamedTuple):
    """Perfect answers or guesses, which show a metric's range."""

    codes: np.ndarray
    probabilities: np.ndarray

    @property
    def decisions(self) -> np.ndarray:
        is_binary = self.probabilities.shape[1] == 2
        return 2 * self.probabilities[:, 1] - 1 if is_binary else self.probabilities


class _TestSet(NamedTuple):
    truth: Truth
    X: Any
    y: Any
    options: dict[str, Any]


class _StandIn(ClassifierMixin, BaseEstimator):
    """Plays the fitted classifier for a scorer."""

    def __init__(
        self, classes_: np.ndarray, answers: _HeldOutAnswers | _FixedAnswers, test: _TestSet
    ) -> None:
        self.classes_, self.answers, self.test = classes_, answers, test

    def _positions(self, X: Any) -> np.ndarray:
        if X is not self.test.X:
            raise TypeError("a scorer must predict on the very X that it is given")
        return self.test.truth.positions

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.answers.codes[self._positions(X)]]

    def decision_function(self, X: Any) -> np.ndarray:
        return self.answers.decisions[self._positions(X)]

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.answers.probabilities[self._positions(X)]

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return np.log(self.predict_proba(X))


@contextmanager
def _calling_a_scorer() -> Iterator[None]:
    """Silences a scorer's warnings, since poor candidates leave some metrics undefined."""
    unchecked = config_context(skip_parameter_validation=True)
    with _FILTERS_LOCK, warnings.catch_warnings(), unchecked, torch.inference_mode(False):
        warnings.simplefilter("ignore")
        yield


class Scorer:
    """Takes the mean of a scorer over folds, or pools them if one leaves it undefined."""

    def __init__(
        self, scoring: Any, X: Any, y: Any, data: Dataset, tests: list[np.ndarray]
    ) -> None:
        """X and y are as the user gave them."""
        self.data, self.rows = data, np.concatenate(tests)
        self.scorer = get_scorer(scoring)
        self.named: NamedMetric | None = None
        # A named metric reads neither X nor an index, which spares their copies.
        is_named = isinstance(scoring, str)
        self.X = np.empty((len(data.y), 0)) if is_named else _indexable(X, data.rows.X)
        self.y = data.y if is_named else _indexable(y, data.y)
        codes, k = data.codes[self.rows], len(data.sizes)
        self.weights = data.sample_weights[self.rows]
        prior = np.bincount(codes, self.weights, k) / self.weights.sum()
        guess = _FixedAnswers(np.full_like(codes, prior.argmax()), np.tile(prior, (len(codes), 1)))
        perfect, positions = _FixedAnswers(codes, np.eye(k)[codes]), np.arange(len(codes))
        by_fold = np.split(positions, np.cumsum([len(test) for test in tests[:-1]], dtype=int))
        # On one class, most metrics are undefined or the same for every model.
        has_one_class = any(np.ptp(data.codes[test]) == 0 for test in tests)
        try:
            best = self._use([positions] if has_one_class else by_fold, perfect)
        except ValueError as error:
            if untested := data.classes[prior == 0].tolist():
                raise ValueError(
                    f"scoring fails, and no split of cv tests the classes {untested}"
                ) from error
            if len(tests) == 1:
                raise
            best = self._use([positions], perfect)  # such as the AUC of a fold that lacks a class
        # scikit-learn's scorer has now refused whatever it would refuse of any candidate.
        self.named = named_metric(scoring, data.classes)
        self.perfect, self.guessing = best, self._mean(guess)
        # Wrong labels beside perfect scores change no metric of ranks or of probabilities.
        mislabelled = perfect._replace(codes=(codes + 1) % k)
        self.reads_labels = not np.isclose(self._mean(mislabelled), best, rtol=1e-9)

    def score(self, held_out: HeldOut, deciding: Calibration | None) -> float:
        return self._mean(_HeldOutAnswers(held_out, deciding))

    def under_weights(
        self, held_out: HeldOut, deciding: Calibration | None, weights: np.ndarray
    ) -> np.ndarray:
        """Returns a named metric of all held-out rows, under each row of `weights`."""
        assert self.named is not None
        answers, positions = _HeldOutAnswers(held_out, deciding), np.arange(len(self.rows))
        codes, found = held_out.codes, np.full(len(weights), np.nan)
        for at in np.flatnonzero(weights.any(1)):
            own = positions[weights[at] > 0]
            found[at] = self.named(answers, Truth(own, codes[own], weights[at, own]))
        return found

    def _use(self, by_fold: list[np.ndarray], perfect: _FixedAnswers) -> float:
        """Sets the test sets, and returns the score of perfect answers."""
        self.tests = [self._test_set(at, self.weights[at]) for at in by_fold]
        try:
            best = self._mean(perfect)
        except (TypeError, ValueError):  # if it takes no weights, rows are repeated in proportion
            self.tests = [self._test_set(at[_in_proportion(self.weights[at])]) for at in by_fold]
            best = self._mean(perfect)
        if math.isnan(best):
            raise ValueError(f"scoring gives NaN even for perfect predictions: {self.scorer!r}")
        return best

    def _test_set(self, positions: np.ndarray, weights: np.ndarray | None = None) -> _TestSet:
        rows = self.data.index[self.rows[positions]]
        options = {} if weights is None or np.ptp(weights) == 0 else {"sample_weight": weights}
        X, y = (nw.to_native(whole[rows], pass_through=True) for whole in (self.X, self.y))
        shares = options.get("sample_weight", np.ones(len(positions)))
        return _TestSet(
            Truth(positions, self.data.codes[self.rows[positions]], shares), X, y, options
        )

    def _mean(self, answers: _HeldOutAnswers | _FixedAnswers) -> float:
        if self.named:
            return float(np.mean([self.named(answers, test.truth) for test in self.tests]))
        with _calling_a_scorer():
            found = [
                self.scorer(
                    _StandIn(self.data.classes, answers, test), test.X, test.y, **test.options
                )
                for test in self.tests
            ]
        return float(np.mean(found))


def _indexable(given: Any, checked: Any) -> Any:
    """Returns the user's own frame or series, and else the checked array."""
    found = nw.from_native(given, eager_only=True, allow_series=True, pass_through=True)
    return checked if found is given else found


def _in_proportion(weights: np.ndarray) -> np.ndarray:
    """Returns positions that recur as often as the weights say, exactly so for whole multiples."""
    count = min(round(weights.sum() / weights.min()), _MOST_REPEATED_ROWS)
    return np.searchsorted(weights.cumsum(), (np.arange(count) + 0.5) * weights.sum() / count)
