"""Says which rows are held out together."""

import math
from dataclasses import dataclass
from functools import reduce
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, check_cv
from sklearn.utils import check_consistent_length, column_or_1d

from .. import thresholds
from .dataset import Dataset
from .validation import require_present


class Fold(NamedTuple):
    train: np.ndarray
    """For each row of a dataset, how many times its weight is trained on."""
    test: np.ndarray
    """The positions that are held out, in rising order."""

    def tests_one_class(self, data: Dataset) -> bool:
        return data.codes[self.test[0]] == data.codes[self.test[-1]]


@dataclass(frozen=True)
class Splitter:
    splits: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    """The user's numbers of each split's training and test rows. Without any, rows are independent
    once their copies are merged."""
    groups: int | None = None
    """How many the user gave."""

    @classmethod
    def of(cls, cv: Any, groups: Any, data: Dataset) -> "Splitter":
        if cv is None and groups is None:
            return cls()
        check_consistent_length(data.y, groups)
        if groups is not None:
            require_present(groups, "groups")
            groups = column_or_1d(groups)
        given = None if groups is None else len(np.unique(groups))
        if groups is not None and (cv is None or isinstance(cv, Integral)):
            groups = np.unique(groups, return_inverse=True)[1] % thresholds.MOST_GROUPS
            if (count := groups.max() + 1) < 2:
                raise ValueError("groups must have at least two different values, to hold one out")
            most = min(thresholds.FOLDS, count, max(*data.sizes, 2))
            cv = StratifiedGroupKFold(most if cv is None else cv)
        splits = check_cv(cv, data.y, classifier=True).split(data.rows.X, data.y, groups)
        rows = np.arange(len(data.y))
        splitter = cls(tuple((rows[train], rows[test]) for train, test in splits), given)
        if not (folds := splitter._users_folds(data)):
            raise ValueError("cv gave no split with both training and test rows")
        if not all(_has_two_classes(fold, data) for fold in folds):
            raise ValueError(
                "a split's training rows are all of one class; each class needs rows in several "
                "folds or groups"
            )
        return splitter

    def folds(self, data: Dataset, enough: int) -> list[Fold]:
        """Returns the user's splits of these rows, or else stratified folds until `enough` rows are
        held out."""
        if not self.splits:
            count = min(math.ceil(enough * thresholds.FOLDS / len(data)), thresholds.FOLDS)
            return _stratified_folds(data, thresholds.FOLDS)[:count]
        folds = [fold for fold in self._users_folds(data) if _has_two_classes(fold, data)]
        if not folds:
            raise ValueError(
                f"the search starts on {len(data)} of the rows, and no split of cv has test rows "
                "and two classes among them; use larger folds"
            )
        return folds

    def halves(self, data: Dataset) -> list[tuple[np.ndarray, np.ndarray]]:
        """Parts the test rows in two without parting a group. Returns a mask of each half, and one
        of the other rows that all of its folds may see, which for a time series are the past."""
        folds = self._users_folds(data) or _stratified_folds(data, 2)
        first, most = np.zeros(len(data), bool), thresholds.LARGEST_HALF * len(data)
        for fold in folds[: max(len(folds) // 2, 1)]:
            if not first.any() or first.sum() + len(fold.test) <= most:
                first[fold.test] = True
        found = []
        for half in (first, ~first):
            if judging := [fold for fold in folds if half[fold.test].any()]:
                seen = (
                    fold.train + np.bincount(fold.test, minlength=len(data)) for fold in judging
                )
                found.append((half, reduce(np.logical_and, seen, ~half)))
        return found

    def _users_folds(self, data: Dataset) -> list[Fold]:
        folds = []
        for split in self.splits:
            train, test = (np.bincount(rows, minlength=len(data.y))[data.index] for rows in split)
            if train.any() and test.any():
                folds.append(Fold(train, np.arange(len(data)).repeat(test)))
        return folds


def _has_two_classes(fold: Fold, data: Dataset) -> bool:
    return np.ptp(data.codes[fold.train > 0]) > 0


def _stratified_folds(data: Dataset, count: int) -> list[Fold]:
    """Every class has a row in the first fold, since a scorer may need them all."""
    parts = np.concatenate([*map(data.random().permutation, data.sizes)]) % count
    stays = 0 if data.left_out_shares is None else 1 - data.left_out_shares
    return [
        Fold(np.where(parts == part, stays, 1.0), np.flatnonzero(parts == part))
        for part in range(parts.max() + 1)
    ]
