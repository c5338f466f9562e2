"""Warns when a choice, or its score, should not be trusted as it is."""

import inspect
import math
import warnings
from pathlib import Path

import numpy as np

from . import thresholds
from .columns.proposals import comparable
from .data.dataset import Dataset
from .data.near_copies import near_copies
from .data.neighbours import neighbouring_classes
from .data.sources import without_oversampled
from .data.splitter import Splitter
from .evaluation.evaluator import Evaluator
from .evaluation.held_out import HeldOut
from .evaluation.log_loss import calibrate
from .search.halving import Entry

_NAMED_CLASSES = 5
_PACKAGE = str(Path(__file__).parents[1])


def warn(message: str) -> None:
    """Points at the user's call."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def on_holding_out(data: Dataset) -> bool:
    """Warns of classes with one row. Returns whether the others allowed a search."""
    usable = data.can_be_left_out
    if data.can_hold_out:
        if 2 * (~usable).sum() >= len(data.sizes):
            warn(
                f"{(~usable).sum()} of the {len(data.sizes)} classes have one row, which cannot be "
                "held out, so the choice serves the others and may be a model that never predicts "
                "them. If they matter as much, set class_weight='balanced'."
            )
        return True
    warn(
        f"nothing could be held out of {(~usable).sum()} of the {len(data.sizes)} classes, which "
        "have one distinct row. The kernel and C were set from the scale of the data, without a "
        "search, and best_score_ counts those rows as errors."
    )
    return False


def on_the_choice(winner: Entry, evaluator: Evaluator) -> None:
    grid, point, (columns, _, C) = winner.grid, winner.point, winner.candidate
    data, metric = evaluator.data.mapped(columns), winner.stage.metric
    for name, axis, at in (("gamma", grid.gammas, point[0]), ("C", grid.Cs, point[1])):
        if axis.is_users_edge(at):
            warn(
                f"the best {name}, {axis.values[at]:g}, is on the edge of the given range; a "
                "better one may lie beyond it"
            )
    if math.isinf(C) and (noise := _noise_share(data)) > thresholds.NOISY_SHARE:
        warn(
            f"the data is noisy: {noise:.0%} of rows have a nearest neighbour of another class. "
            "The hard margin (C=inf) must separate those too, so it favours narrow kernels that "
            "overfit. Use a finite C, or leave Cs at its default."
        )
    is_measured = on_the_labels(data)
    if (held_out := winner.result.held_out) is None:
        return
    if metric.scoring is None and not is_measured:
        _on_missed_classes(held_out, metric.is_calibrated)


def on_near_copies(are_held_out_together: bool) -> None:
    if are_held_out_together:
        warn(
            "many rows nearly repeat, and the search held those out together. If new rows will "
            "repeat these too, a kernel that memorises them is better: set cv=5."
        )
    else:
        warn(
            "many rows nearly repeat, or were made from others, so a held-out row leaves its near "
            "copies behind. If new rows will not repeat these, that flatters best_score_ and "
            "favours kernels that memorise. Then leave cv out, or pass their sources, such as "
            "patients or images, as fit(X, y, groups=...)."
        )


def on_the_folds(data: Dataset, distinct: Dataset, splitter: Splitter) -> None:
    """Warns if the user's folds test rows that were made from their training rows."""
    folds, columns = splitter.folds(data, 1), comparable(distinct)
    made = np.setdiff1d(distinct.index, without_oversampled(distinct, columns).index)
    tests_made = any(np.isin(data.index[fold.test], made).any() for fold in folds)
    if tests_made or near_copies(data.mapped(columns), folds[0]):
        on_near_copies(are_held_out_together=False)


def on_the_labels(data: Dataset) -> bool:
    """Returns whether it warned."""
    if is_measured := _looks_measured(data):
        warn(
            f"y looks like a measurement: near rows have near numbers, but seldom the same of the "
            f"{len(data.sizes)}. This is a classifier, and ignores their order. Use a regressor, "
            "or cut y into a few ranges. If they are classes, pass them as strings."
        )
    return is_measured


def _looks_measured(data: Dataset) -> bool:
    is_numeric = data.classes.dtype.kind in "iuf"
    if not is_numeric or len(data.sizes) < thresholds.LEAST_MEASURED_CLASSES:
        return False
    own, theirs = neighbouring_classes(data, thresholds.MEASURED_ROWS)
    if (differs := own != theirs).mean() < thresholds.MEASURED_NOISE:
        return False
    least = max(thresholds.MEASURED_CORRELATION, 4 / math.sqrt(differs.sum()))
    with np.errstate(invalid="ignore"):
        return bool(np.corrcoef(own[differs], theirs[differs])[0, 1] > least)


def _noise_share(data: Dataset) -> float:
    return np.not_equal(*neighbouring_classes(data, thresholds.NOISE_ROWS)).mean()


def on_a_basis(data: Dataset, size: int) -> None:
    if data.rows.is_sparse and data.rows.columns > thresholds.WIDE_FOR_A_BASIS * size:
        warn(
            f"the classifier keeps a basis of {size:,} rows, which spans little of "
            f"{data.rows.columns:,} sparse columns. On text the 'linear' kernel is usually better, "
            "and with max_basis='auto' it is exact at any size."
        )


def _on_missed_classes(held_out: HeldOut, is_calibrated: bool) -> None:
    data, codes = held_out.data, held_out.codes
    errors = held_out.errors(calibrate(held_out).calibration if is_calibrated else None)
    missed = data.classes[np.setdiff1d(codes[data.can_be_left_out[held_out.rows]], codes[~errors])]
    if len(missed) == 0:
        return
    names = ", ".join(map(repr, missed[:_NAMED_CLASSES].tolist()))
    rest = f" and {len(missed) - _NAMED_CLASSES} more" * (len(missed) > _NAMED_CLASSES)
    warn(
        f"the chosen model never predicts class {names}{rest} for a held-out row that has it. "
        "A small class may nowhere be the likeliest. To find its rows, set "
        "class_weight='balanced' and scoring='balanced_accuracy'; to rank them, "
        "scoring='roc_auc' or 'average_precision'."
    )
