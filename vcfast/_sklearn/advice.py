"""Warns when rows were grouped, or when a choice or its score should not be trusted as it is."""

import math

import numpy as np

from .data.dataset import Dataset
from .data.neighbours import neighbouring_classes
from .evaluation.held_out import HeldOut
from .evaluation.log_loss import calibrate
from .grouping.labels import NO_GROUP, Copies, Groups
from .grouping.splitter import Splitter
from .messages import warn
from .search.results import Result

# The hard margin overfits if this share of the rows has a nearest neighbour of another class.
_NOISY_SHARE = 0.1
# A sample of this many rows gives that share to about a point.
_NOISE_ROWS = 2000
# Fewer numbered classes than this may well be ordered grades, which users do classify.
_LEAST_MEASURED_CLASSES = 8
# A sample of this many rows shows whether the labels are a measurement, in about a millisecond.
_MEASURED_ROWS = 500
# In a measurement, at least this share of nearest neighbours differ in their label...
_MEASURED_NOISE = 0.5
# ...and yet their labels have at least this correlation.
_MEASURED_CORRELATION = 0.25
# A basis spans little of sparse rows that have this many times as many columns as it has rows.
_WIDE_FOR_A_BASIS = 2
# The user's folds are flattered if this share of a test set has copies in the training set.
_LEAKING_SHARE = 0.2
# A message names this many classes, and counts the rest.
_NAMED_CLASSES = 5

_PASS_GROUPS = (
    "pass each row's source, such as its patient or image, as groups to KernelSelector.fit"
)


def on_groups(groups: Groups, are_held_out_together: bool) -> None:
    """Tells the user of the groups that were found in the data, beyond exact copies."""
    labels = groups.labels[groups.labels != NO_GROUP]
    if made := groups.n_oversampled:
        warn(
            f"{made:,} of the {made + len(labels):,} rows seem to come from an oversampler such as "
            "SMOTE. They were left out, and their weight went to the other rows of their class. "
            "class_weight='balanced' has that effect without oversampling. If the rows are real, "
            "give KernelSelector a shuffled cv."
        )
    if groups.copies is Copies.TIGHT and are_held_out_together:
        warn(
            f"many rows nearly repeat, so the {len(labels):,} rows were held out in "
            f"{labels.max() + 1:,} groups of near copies. If new rows will repeat these too, a "
            "kernel that memorises them is better: give KernelSelector cv=5."
        )
    elif groups.copies is Copies.TIGHT:
        warn(
            "many rows nearly repeat, and only a row's near copies predict its label, so rows were "
            "held out one by one. If new rows will not repeat these, the held-out scores are far "
            f"too good: {_PASS_GROUPS}."
        )
    elif groups.copies is Copies.PERHAPS_LOOSE:
        warn(
            "the rows come in small clusters, and count as independent. If they are noisy copies "
            "of one another, the held-out scores are too good, and favour kernels that memorise: "
            f"{_PASS_GROUPS}."
        )


def on_the_splits(data: Dataset, groups: Groups, splitter: Splitter) -> None:
    """Warns if the user's cv tests rows that were made from its training rows."""
    if groups.copies is Copies.BY_CHANCE:
        return
    train, test = (groups.labels[np.intersect1d(rows, data.index)] for rows in splitter.splits[-1])
    tests_made_rows = any(
        (groups.labels[np.intersect1d(rows, data.index)] == NO_GROUP).any()
        for _, rows in splitter.splits
    )
    if tests_made_rows or np.isin(test, train).sum() > _LEAKING_SHARE * len(test):
        warn(
            "many rows nearly repeat, or were made from others, so a held-out row leaves its near "
            "copies behind. If new rows will not repeat these, that flatters best_score_ and "
            f"favours kernels that memorise. Then leave cv out, or {_PASS_GROUPS}."
        )


def on_single_rows(data: Dataset) -> None:
    """Warns of classes that have one distinct row, which cannot be held out."""
    singles, classes = (~data.can_be_left_out).sum(), len(data.sizes)
    if not data.can_hold_out:
        warn(
            f"nothing could be held out of {singles} of the {classes} classes, which have one "
            "distinct row. The kernel and C were set from the scale of the data, without a "
            "search, and best_score_ counts those rows as errors."
        )
    elif 2 * singles >= classes:
        warn(
            f"{singles} of the {classes} classes have one row, which cannot be held out, so the "
            "choice serves the others and may be a model that never predicts them. If they matter "
            "as much, set class_weight='balanced'."
        )


def on_the_choice(best: Result, held_out: HeldOut | None, data: Dataset) -> None:
    (columns, _, C), scoring = best.candidate, best.stage.judge.scoring
    data = data.mapped(columns)
    for name, axis, at in zip(
        ("gamma", "C"), (best.grid.gammas, best.grid.Cs), best.point, strict=True
    ):
        if axis.is_users_edge(at):
            warn(
                f"the best {name}, {axis.values[at]:g}, is on the edge of the given range; a "
                "better one may lie beyond it"
            )
    if math.isinf(C):
        noise = np.not_equal(*neighbouring_classes(data, _NOISE_ROWS)).mean()
        if noise > _NOISY_SHARE:
            warn(
                f"the data is noisy: {noise:.0%} of rows have a nearest neighbour of another "
                "class. The hard margin (C=inf) must separate those too, so it favours narrow "
                "kernels that overfit. Use a finite C, or leave Cs at its default."
            )
    is_measurement = on_the_labels(data)
    if held_out and scoring.metric is None and not is_measurement:
        _on_missed_classes(held_out, scoring.is_calibrated)


def on_the_labels(data: Dataset) -> bool:
    """Warns if the labels look like a measurement, and returns whether they do."""
    if data.classes.dtype.kind not in "iuf" or len(data.sizes) < _LEAST_MEASURED_CLASSES:
        return False
    own, theirs = neighbouring_classes(data, _MEASURED_ROWS)
    if (differs := own != theirs).mean() < _MEASURED_NOISE:
        return False
    with np.errstate(invalid="ignore"):
        correlation = np.corrcoef(own[differs], theirs[differs])[0, 1]
    if not correlation > max(_MEASURED_CORRELATION, 4 / math.sqrt(differs.sum())):
        return False
    warn(
        f"y looks like a measurement: near rows have near numbers, but seldom the same of the "
        f"{len(data.sizes)}. This is a classifier, and ignores their order. Use a regressor, "
        "or cut y into a few ranges. If they are classes, pass them as strings."
    )
    return True


def on_a_basis(data: Dataset, size: int) -> None:
    if data.rows.is_sparse and data.rows.columns > _WIDE_FOR_A_BASIS * size:
        warn(
            f"the classifier keeps a basis of {size:,} rows, which spans little of "
            f"{data.rows.columns:,} sparse columns. On text the 'linear' kernel is usually better, "
            "and with max_basis='auto' it is exact at any size."
        )


def _on_missed_classes(held_out: HeldOut, is_calibrated: bool) -> None:
    data, codes = held_out.data, held_out.codes
    errors = held_out.errors(calibrate(held_out) if is_calibrated else None)
    missed = data.classes[np.setdiff1d(codes[data.can_be_left_out[held_out.rows]], codes[~errors])]
    if len(missed) == 0:
        return
    names = ", ".join(map(repr, missed[:_NAMED_CLASSES].tolist()))
    rest = f" and {len(missed) - _NAMED_CLASSES} more" if len(missed) > _NAMED_CLASSES else ""
    warn(
        f"the chosen model never predicts class {names}{rest} for a held-out row that has it. "
        "A small class may nowhere be the likeliest. To find its rows, set "
        "class_weight='balanced' and scoring='balanced_accuracy'; to rank them, "
        "scoring='roc_auc' or 'average_precision'."
    )
