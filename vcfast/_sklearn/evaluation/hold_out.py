"""Gives candidates' margins on rows that they were not fitted to: by folds, or by the span."""

import math
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch

from ..._core.matrix import download
from ..._core.solver import Hyperplanes, Problem, Program, Solution
from ..._core.solver.span import margins_of, spans_sq, supports_of
from ..data.dataset import Dataset
from ..data.rows import VALUES_PER_BLOCK
from ..grouping.splitter import Fold
from ..model.model import Model
from ..model.predictor import pair_scores
from .held_out import HeldOut, Part
from .solve import CandidateBatch, Fitter, Solutions, WarmStart

# Holding out one class alone shifts all of a fold's scores against it, and this share of the shift
# is undone. The rest outweighs round-off, which under a very narrow kernel could otherwise rank the
# rows by their labels.
_SHIFT_REMOVED = 0.99999


class Outcome(NamedTuple):
    """What solving one candidate gave."""

    held_out: HeldOut | None
    """None if the candidate failed or was dropped, or if the criterion is the ratio."""
    warm_start: WarmStart
    support: int = 0
    """The number of support vectors in its largest pair of classes."""
    is_dropped: bool = False
    ratio: float = math.inf


class _FoldResult(NamedTuple):
    """One candidate's answers on one fold's test rows."""

    model: Callable[[], Model]
    margins: np.ndarray | None
    """[class, test row], or None if the fit failed."""
    shifts: np.ndarray | None = None
    pair_scores: np.ndarray | None = None
    mean_scores: np.ndarray | None = None
    """[c, a]: the mean score for a against c on all rows of the two, if shifts will need that."""
    warm_start: WarmStart | None = None
    support: int = 0


def tested_rows(data: Dataset, folds: list[Fold] | None) -> list[np.ndarray]:
    """Returns the positions that each fold tests. Leave-one-out tests all rows at once."""
    return [fold.test for fold in folds] if folds else [np.arange(len(data))]


@torch.inference_mode()
def hold_out(
    fitter: Fitter,
    batch: CandidateBatch,
    folds: list[Fold] | None,
    is_scored: np.ndarray | None = None,
    most_support: float = math.inf,
    needs_all_pairs: bool = False,
) -> list[Outcome]:
    """Returns each candidate's out-of-fold margins, or without folds its leave-one-out margins.

    Args:
        is_scored: Marks the rows that need a margin, by default all. The others get 0.
        most_support: Without folds, a candidate with more support vectors in a pair is dropped.
        needs_all_pairs: Whether a metric will also read a row's scores in other classes' pairs.
    """
    data, tests = fitter.data, tested_rows(fitter.data, folds)
    rows = np.concatenate(tests)
    by_fold = [np.arange(*ends) for ends in pairwise([0, *accumulate(map(len, tests))])]
    if is_scored is not None:
        by_fold = [own[is_scored[rows[own]]] for own in by_fold]
    trains = [fold.train for fold in folds] if folds else [np.ones(len(data))]
    needed = [
        Fold(train, rows[own]) for train, own in zip(trains, by_fold, strict=True) if len(own)
    ]
    positions = [own for own in by_fold if len(own)]
    has_one_class_fold = any(fold.tests_one_class(data) for fold in folds or [])

    fits: list[list[_FoldResult]] = [[] for _ in batch.candidates]
    for solutions in fitter.solve(batch, [fold.train for fold in needed]):
        own_folds = [needed[number] for _, number in solutions.fits]
        if solutions.stored is None:
            found = _scored_by_models(data, solutions, own_folds)
        elif solutions.screened:
            found = _screened(
                data, solutions, own_folds, None if folds else most_support, has_one_class_fold
            )
        elif folds:
            found = _out_of_fold(data, solutions, own_folds, has_one_class_fold)
        else:
            found = _leave_one_out(data, solutions, needed[0].test, most_support, needs_all_pairs)
        for (candidate, _), fit in zip(solutions.fits, found, strict=True):
            fits[candidate].append(fit)

    outcomes = []
    for own in fits:
        is_solved = all(fit.margins is not None for fit in own)
        held_out = _joined(data, rows, positions, own, not folds) if is_solved else None
        is_dropped = not folds and own[-1].support > most_support
        outcomes.append(Outcome(held_out, own[-1].warm_start or {}, own[-1].support, is_dropped))
    return outcomes


def _scored_by_models(
    data: Dataset, solutions: Solutions, folds: list[Fold]
) -> Iterator[_FoldResult]:
    for model, is_solved, fold in zip(solutions.models, solutions.are_solved, folds, strict=True):
        yield _FoldResult(model, model().margins(data, fold.test) if is_solved else None)


def _out_of_fold(
    data: Dataset, solutions: Solutions, folds: list[Fold], needs_shifts: bool
) -> Iterator[_FoldResult]:
    """Reads the margins of the rows without weight from the stored matrices."""
    assert solutions.stored is not None
    problem, hulls = solutions.stored
    found = margins_of(problem, hulls)
    margins, supports = download(found.margins, found.supports.amax(1))
    all_pairs = _pair_scores(data, problem, hulls, [fold.test for fold in folds])
    for at, fold in enumerate(folds):
        yield _FoldResult(
            solutions.models[at],
            margins[at][:, fold.test] if solutions.are_solved[at] else None,
            pair_scores=all_pairs[at],
            mean_scores=_mean_scores(data, margins[at], fold) if needs_shifts else None,
            warm_start={Program.HULLS: hulls.weights[at]},
            support=int(supports[at]),
        )


def _leave_one_out(
    data: Dataset, solutions: Solutions, rows: np.ndarray, most_support: float, all_pairs: bool
) -> Iterator[_FoldResult]:
    """Estimates each row's margin had it been left out, from one fit and its spans."""
    assert solutions.stored is not None
    (problem, hulls), count = solutions.stored, len(solutions.fits)
    most = int(min(most_support, data.largest_pair))
    if data.is_on_gpu:  # its launches and its scratch memory are sized by this bound
        most = min(most, int(supports_of(hulls.weights, data.pair_indices).max()))
    wanted, columns = None, slice(None) if len(rows) == len(data) else rows
    if len(rows) < len(data):
        wanted = data.on_device(np.bincount(rows, minlength=len(data)) > 0)
    shares = None if data.left_out_shares is None else data.on_device(data.left_out_shares)
    found = margins_of(problem, hulls, spans_sq(problem, hulls, most, wanted), wanted, shares)
    margins, shifts, supports = download(found.margins, found.shifts, found.supports.amax(1))
    scores = _pair_scores(data, problem, hulls, [rows] * count) if all_pairs else [None] * count
    for at, support in enumerate(supports.tolist()):
        is_usable = solutions.are_solved[at] and support <= most_support
        yield _FoldResult(
            solutions.models[at],
            margins[at][:, columns] if is_usable else None,
            shifts[at][:, columns],
            scores[at],
            warm_start={Program.HULLS: hulls.weights[at]},
            support=support,
        )


def _screened(
    data: Dataset,
    solutions: Solutions,
    folds: list[Fold],
    most_support: float | None,
    needs_shifts: bool,
) -> Iterator[_FoldResult]:
    """Returns the held-out margins of screened fits: out-of-fold, or leave-one-out if
    `most_support` is given. A screened-out row is no support vector, so it keeps its margin."""
    assert solutions.stored is not None
    assert solutions.screened is not None
    part, positions, weights, margins = solutions.screened
    supports = supports_of(solutions.stored[1].weights, part.pair_indices).tolist()
    for at, fold in enumerate(folds):
        own, shifts = margins[at][:, fold.test] if solutions.are_solved[at] else None, None
        if own is not None and most_support is not None:
            is_in_part = np.isin(fold.test, positions)
            rows = positions.searchsorted(fold.test[is_in_part])
            (inner,) = _leave_one_out(part, solutions, rows, most_support, all_pairs=False)
            if inner.margins is None or inner.shifts is None:
                own = None
            else:
                shifts, share = np.zeros_like(own), len(part) / len(data)
                own[:, is_in_part] = inner.margins
                shifts[:, is_in_part] = share * inner.shifts  # a shift falls as 1 / rows
        yield _FoldResult(
            solutions.models[at],
            own,
            shifts,
            mean_scores=_mean_scores(data, margins[at], fold) if needs_shifts else None,
            warm_start={Program.HULLS: weights[at]},
            support=int(supports[at]),
        )


def _pair_scores(
    data: Dataset, problem: Problem, hulls: Solution, tests: list[np.ndarray]
) -> list[np.ndarray | None]:
    """Returns [test row, pair] for each fit, which spares computing the kernel's values again.

    It returns None for each with two classes, whose margins give the scores, or if the scores are
    too many to keep.
    """
    pairs, (matrices, matrix_of) = hulls.values.shape[1], problem.stack
    if pairs == 1 or (problem.batch_size or 1) * pairs * len(data) > VALUES_PER_BLOCK:
        return [None] * len(tests)
    assert matrix_of is not None
    planes, class_starts, found = (
        Hyperplanes.of(hulls, data.pair_indices),
        data.classes_by_row.starts,
        [],
    )
    for number, test, *plane in zip(matrix_of.tolist(), tests, *planes, strict=True):
        matrix = matrices[number]
        if not np.array_equal(test, np.arange(len(data))):
            matrix = matrix.index_select(0, data.on_device(test))
        found.append(pair_scores(matrix, class_starts, *plane))
    return [*download(*found)]


def _mean_scores(data: Dataset, margins: np.ndarray, fold: Fold) -> np.ndarray:
    """Returns `_FoldResult.mean_scores`, with NaN for a class that the fold does not train on."""
    sizes = np.array(data.sizes)
    sums = np.add.reduceat(margins, sizes.cumsum() - sizes, axis=1)
    sizes = np.where(np.bincount(data.codes, fold.train) > 0, sizes, np.nan)
    return (sums - sums.T) / (sizes[:, None] + sizes)


def _joined(
    data: Dataset,
    rows: np.ndarray,
    positions: list[np.ndarray],
    fits: list[_FoldResult],
    is_leave_one_out: bool,
) -> HeldOut:
    """Joins one candidate's folds, each of which scored some `positions` among the `rows`."""

    def laid_out(by_fold: list) -> np.ndarray:
        if len(positions[0]) == len(rows):
            return by_fold[0]
        table = np.zeros((len(data.sizes), len(rows)))
        for own, values in zip(positions, by_fold, strict=True):
            table[:, own] = values
        return table

    shifts = None
    if is_leave_one_out:
        shifts = laid_out([fit.shifts for fit in fits])
    elif fits[0].mean_scores is not None:
        # Holding out a single class moves all of a fold's scores against it.
        means = np.array([fit.mean_scores for fit in fits])
        usual = np.nansum(means, 0) / np.isfinite(means).sum(0).clip(1)
        tables = zip(_SHIFT_REMOVED * np.nan_to_num(usual - means), positions, strict=True)
        shifts = laid_out([table[:, data.codes[rows[own]]] for table, own in tables])
    parts = [Part(own, f.model, f.pair_scores) for own, f in zip(positions, fits, strict=True)]
    margins = laid_out([fit.margins for fit in fits])
    return HeldOut(data, rows, margins, shifts, parts, is_leave_one_out)
