"""Splits the rows into folds, and never parts a group."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, check_cv
from sklearn.utils import check_consistent_length, column_or_1d

from ..data.copies import equal_rows
from ..data.dataset import Dataset
from ..data.validation import on_host, require_present
from .labels import NO_GROUP, Copies, Groups
from .recurring import distinct_rows

# As in scikit-learn.
_FOLDS = 5
# More groups than this are bundled, since scikit-learn's splitter assigns them one by one.
_MOST_GROUPS = 5000
# Repeated splits would soon test every row, so one half takes test rows only up to this share.
_LARGEST_HALF = 0.7

Splits = tuple[tuple[np.ndarray, np.ndarray], ...]


class Fold(NamedTuple):
    train: np.ndarray
    """A factor on each row's weight, which is 0 for the rows that are left out."""
    test: np.ndarray
    """The positions of the rows that are scored, in rising order."""

    def tests_one_class(self, data: Dataset) -> bool:
        return data.codes[self.test[0]] == data.codes[self.test[-1]]


@dataclass(frozen=True)
class Splitter:
    groups: np.ndarray
    """A label for each of the user's rows. Rows with the same label are held out together."""
    splits: Splits = ()
    """The training and test rows of each split, by their numbers in X. There are none if each group
    is a set of equal rows, since those merge into one row, which can be left out alone."""
    n_groups: float = math.inf
    """How many groups the splits keep whole, which limits how many test rows are independent."""
    is_users: bool = False
    """Whether the user chose the splits, which then take the rows exactly as they were given."""

    @classmethod
    def of_groups(cls, data: Dataset, groups: Groups) -> "Splitter":
        """Follows groups that were found in the data."""
        if groups.copies is not Copies.TIGHT:
            return cls(groups.labels)
        return cls(groups.labels, _group_splits(data, groups.labels, None), groups.labels.max() + 1)

    @classmethod
    def of_users(cls, data: Dataset, cv: Any, groups: Any) -> "Splitter":
        """Follows the user's `cv` and `groups`, at least one of which is given."""
        if groups is None:
            labels = Groups.of_equal_rows(data).labels
        else:
            check_consistent_length(data.y, groups)
            require_present(groups, "groups")
            labels = np.unique(groups := column_or_1d(groups), return_inverse=True)[1]
            if labels.max() == 0 and (cv is None or isinstance(cv, Integral)):
                raise ValueError("groups must have at least two different values, to hold one out")
        if groups is not None and (cv is None or isinstance(cv, Integral)):
            splits = _group_splits(data, labels, cv)
        else:
            given = check_cv(cv, data.y, classifier=True).split(data.rows.X, data.y, groups)
            rows = np.arange(len(data.y))
            splits = tuple((rows[on_host(train)], rows[on_host(test)]) for train, test in given)
        splitter = cls(
            labels, splits, math.inf if groups is None else labels.max() + 1, is_users=True
        )
        if not (folds := splitter._folds_of_splits(data)):
            raise ValueError("cv gave no split with both training and test rows")
        if not all(_trains_on_two_classes(fold, data) for fold in folds):
            raise ValueError(
                "a split's training rows are all of one class; each class needs rows in several "
                "folds or groups"
            )
        return splitter

    def testing_every_row(self, data: Dataset) -> "Splitter":
        """Returns a splitter of the same groups whose folds cover all rows, as a cv may not."""
        if math.isinf(self.n_groups):
            return Splitter(self.groups)
        return replace(self, splits=_group_splits(data, self.groups, None))

    def without_oversampled(self, data: Dataset) -> Dataset:
        """Returns the rows that have a group. Each class keeps its weight, so oversampling acts as
        a class weight does."""
        if (has_group := self.groups[data.index] != NO_GROUP).all():
            return data
        before = np.bincount(data.codes, data.weights)
        after = np.bincount(data.codes, data.weights * has_group)
        return data.at(np.flatnonzero(has_group), (before / after)[data.codes[has_group]])

    def rows_to_hold_out(self, data: Dataset) -> Dataset:
        """Returns the rows as held-out fits take them. Equal ones merge, but not under a cv."""
        if self.is_users:
            return data
        return distinct_rows(data, equal_rows(data) if self.splits else self.groups[data.index])

    def order(self, data: Dataset) -> np.ndarray:
        """Returns a rank for each row, so that a target encoding may use the rows of lower rank.

        A group shares one rank. So does a test fold, after the rows that no fold tests.
        """
        ranks, count = self.groups[data.index], self.groups.max() + 1
        for number, (_, test) in reversed([*enumerate(self.splits)]):
            ranks[np.isin(data.index, test)] = count + number
        return ranks

    def folds(self, data: Dataset, enough_rows: int) -> list[Fold]:
        """Returns the splits as folds of these rows. Without splits, it returns as many stratified
        folds as it takes to test `enough_rows`."""
        if not self.splits:
            count = min(math.ceil(enough_rows * _FOLDS / len(data)), _FOLDS)
            return _stratified_folds(data, _FOLDS)[:count]
        folds = [fold for fold in self._folds_of_splits(data) if _trains_on_two_classes(fold, data)]
        if not folds:
            raise ValueError(
                f"the search starts on {len(data)} of the rows, and no split of cv has test rows "
                "and two classes among them; use larger folds"
            )
        return folds

    def halves(self, data: Dataset) -> list[tuple[np.ndarray, np.ndarray]]:
        """Divides the rows in two, without parting a group or a test fold.

        For each half it returns a mask of its rows, and a mask of the other rows that a model for
        it may learn from. For a time series those are its past.
        """
        folds = self._folds_of_splits(data) or _stratified_folds(data, 2)
        first = np.zeros(len(data), bool)
        for fold in folds[: max(len(folds) // 2, 1)]:
            if not first.any() or first.sum() + len(fold.test) <= _LARGEST_HALF * len(data):
                first[fold.test] = True
        halves = []
        for half in (first, ~first):
            if testing := [fold for fold in folds if half[fold.test].any()]:
                # It may learn from the other rows that every fold that tests it trains on or tests.
                seen = (f.train + np.bincount(f.test, minlength=len(data)) for f in testing)
                halves.append((half, reduce(np.logical_and, seen, ~half)))
        return halves

    def _folds_of_splits(self, data: Dataset) -> list[Fold]:
        folds = []
        for split in self.splits:
            train, test = (np.bincount(rows, minlength=len(data.y))[data.index] for rows in split)
            if train.any() and test.any():
                folds.append(
                    Fold(
                        np.maximum(train, _staying_shares(data)), np.arange(len(data)).repeat(test)
                    )
                )
        return folds


def _group_splits(data: Dataset, labels: np.ndarray, count: Any) -> Splits:
    """Returns `count` stratified splits of whole groups, or by default up to five."""
    rows = np.flatnonzero(labels != NO_GROUP)
    bundles = labels[rows] % _MOST_GROUPS
    if count is None:
        count = min(_FOLDS, len(np.unique(bundles)), max(*data.sizes, 2))
    splits = StratifiedGroupKFold(count).split(rows, data.y[rows], bundles)
    return tuple((rows[train], rows[test]) for train, test in splits)


def _trains_on_two_classes(fold: Fold, data: Dataset) -> bool:
    return np.ptp(data.codes[fold.train > 0]) > 0


def _staying_shares(data: Dataset) -> np.ndarray | int:
    """Returns the share of its weight that each row keeps in the fit that tests it."""
    return 0 if data.left_out_shares is None else 1 - data.left_out_shares


def _stratified_folds(data: Dataset, count: int) -> list[Fold]:
    """Returns folds of which the first tests every class, since a scorer may need them all."""
    numbers = np.concatenate([*map(data.random().permutation, data.sizes)]) % count
    staying_shares = _staying_shares(data)
    return [
        Fold(np.where(numbers == number, staying_shares, 1.0), np.flatnonzero(numbers == number))
        for number in range(numbers.max() + 1)
    ]
