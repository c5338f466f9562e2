"""Finds rows that lie on the segment between two others of their class, as those of SMOTE do.

A row's "bend" is the least angle, in radians, by which a path from a near row through it to a third
row turns. That of an interpolated row is zero, up to rounding.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from ..._core import native
from ..._core.matrix import class_ranges
from ..data.dataset import Dataset
from ..data.neighbours import differ_in_one_column, least_of
from ..data.rows import VALUES_PER_BLOCK

# Paths start at this many nearest rows, one of which is nearly always on the row's own segment.
_PATH_STARTS = 3
# No path bends by more, since a bend is measured as the chord of its angle.
_NO_PATH = 2.0
# Rounding an interpolated row to a few decimals bends its path by up to this.
_ROUNDED_BEND = 0.05
# A path that bends by less is straight whatever chance would give.
_EXACT_BEND = 1e-3
# An interpolated row bends this many times less than the straightest rows do by chance.
_CHANCE_FACTOR = 20
# Oversampling shows in this share of a sample. Among all of a class's rows, half the share counts.
_LEAST_SHARE = 0.1
# In a table of small counts, fewer rows than this are in line by chance.
_LEAST_ROWS = 16
# Rows on a lattice divide a segment in halves or thirds, which are whole sixths.
_LATTICE_STEPS = 6
# SMOTE joins neighbours, so a segment reaches no further than this quantile of its class.
_SEGMENT_QUANTILE = 0.75
# Oversampling evens the classes out, so a first look at this many of the largest serves for all.
_SAMPLED_CLASSES = 3
# That look takes this many rows of each, and passes over classes that have fewer.
_SAMPLE_ROWS = 24
# One look at a class examines only as many rows as have this many distances, in about ten seconds.
_MOST_DISTANCES = 2**31


class _Bends(NamedTuple):
    by_chance: np.ndarray
    """Each row's bend as a measure of what chance gives."""
    suspect: np.ndarray
    """Its bend without the paths that are straight for a natural reason."""


def interpolated_rows(data: Dataset) -> np.ndarray:
    """Marks the interpolated rows. They can hide one another, so it looks until none is left."""
    data = replace(data, rows=replace(data.rows, dtype=np.float64))
    is_interpolated = np.zeros(len(data), bool)
    while True:
        rest = np.flatnonzero(~is_interpolated)
        is_found, codes = _straight_rows(data.at(rest)), data.codes[rest]
        remaining = np.bincount(codes[~is_found], minlength=len(data.sizes))
        is_found &= remaining[codes] >= 2  # a class needs rows to hold out
        if not is_found.any():
            return is_interpolated
        is_interpolated[rest[is_found]] = True


def _straight_rows(data: Dataset) -> np.ndarray:
    """Marks the rows that one look finds, and in a very large class also those not examined."""
    is_interpolated = np.zeros(len(data), bool)
    if data.is_precomputed or data.recurs_by_chance or data.rows.columns < 2:
        return is_interpolated
    members = [np.arange(own.start, own.stop) for own in class_ranges(data.sizes)]
    if not _may_have_interpolated_rows(data, members):
        return is_interpolated

    members = [own for own in members if len(own) > _PATH_STARTS + 1]
    samples = [
        data.random().permutation(len(own))[: _MOST_DISTANCES // len(own)] for own in members
    ]
    bends = [_bends(data.at(own), rows) for own, rows in zip(members, samples, strict=True)]
    most = _most_bend(members, bends)
    for own, rows, found in zip(members, samples, bends, strict=True):
        if (is_straight := found.suspect <= most).mean() > _LEAST_SHARE / 2:
            is_interpolated[own] = True
            is_interpolated[own[rows]] = is_straight
    return is_interpolated & (is_interpolated.sum() >= _LEAST_ROWS)


def _may_have_interpolated_rows(data: Dataset, members: list[np.ndarray]) -> bool:
    """Takes a quick look at a few rows of the largest classes."""
    large = sorted((own for own in members if len(own) >= _SAMPLE_ROWS), key=len)
    sampled = large[-_SAMPLED_CLASSES:]
    bends = [
        _bends(data.at(own), data.random().permutation(len(own))[:_SAMPLE_ROWS]) for own in sampled
    ]
    # Among many classes, the sample may lack the one that was left alone.
    most = _most_bend(sampled, bends) if len(large) == len(sampled) else _EXACT_BEND
    return any(_straightest(found.suspect) <= most for found in bends)


def _straightest(bends: np.ndarray) -> float:
    return np.sort(bends)[int(_LEAST_SHARE * len(bends))]


def _most_bend(members: list[np.ndarray], bends: list[_Bends]) -> float:
    """Returns the bend up to which a row counts as interpolated.

    Some rows are in line by chance, the more so in a large class and in few dimensions. The
    oversampler left one of the largest classes alone, and that shows how nearly.
    """
    largest = max(map(len, members), default=0)
    by_chance = (
        _straightest(found.by_chance)
        for own, found in zip(members, bends, strict=True)
        if 2 * len(own) >= largest
    )
    return min(_ROUNDED_BEND, max(by_chance, default=0) / _CHANCE_FACTOR)


def _bends(one_class: Dataset, rows: np.ndarray) -> _Bends:
    size = max(VALUES_PER_BLOCK // (_PATH_STARTS * len(one_class)), 1)
    blocks = [_bends_of_block(one_class, rows[at : at + size]) for at in range(0, len(rows), size)]
    return _Bends(*map(np.concatenate, zip(*blocks, strict=True)))


def _bends_of_block(one_class: Dataset, rows: np.ndarray) -> _Bends:
    to_all_sq = one_class.distances_sq(rows).cpu().numpy()
    to_all_sq[to_all_sq == 0] = np.nan  # a path cannot start or end at the row itself
    to_start_sq, starts = least_of(to_all_sq, _PATH_STARTS)
    start_to_all_sq = one_class.distances_sq(starts.ravel()).cpu().view(len(rows), _PATH_STARTS, -1)
    cosines, ends = np.empty_like(to_start_sq), np.empty_like(starts)
    native.run_on_host(
        "Straightest",
        start_to_all_sq.dtype,
        from_rows=to_all_sq,
        from_anchors=start_to_all_sq,
        to_anchors=to_start_sq,
        cosines=cosines,
        ends=ends,
    )
    bends = np.sqrt(2 * (1 - cosines).clip(1e-16))
    if bends.min() > _ROUNDED_BEND:
        return _Bends(bends.min(1), bends.min(1))

    steps = _LATTICE_STEPS * np.sqrt(np.take_along_axis(to_all_sq, ends, 1) / to_start_sq)
    is_on_lattice = abs(steps - steps.round()) < _EXACT_BEND
    in_one_column = differ_in_one_column(one_class, rows.repeat(_PATH_STARTS), starts.ravel())
    is_natural = is_on_lattice | in_one_column.reshape(bends.shape)
    is_long = _are_long_lines(to_all_sq, to_start_sq, start_to_all_sq, bends)
    # A natural line says nothing of chance, so beside one only exact paths are suspect.
    by_chance = np.where(is_natural, np.maximum(bends, _EXACT_BEND * _CHANCE_FACTOR), bends)
    return _Bends(by_chance.min(1), np.where(is_natural | is_long, _NO_PATH, bends).min(1))


def _are_long_lines(
    to_all_sq: np.ndarray, to_start_sq: np.ndarray, start_to_all_sq: torch.Tensor, bends: np.ndarray
) -> np.ndarray:
    """Marks the paths whose line also passes through a far row, as when columns are collinear."""
    near, far = torch.from_numpy(to_start_sq[..., None]), torch.from_numpy(to_all_sq[:, None])
    cosines = start_to_all_sq.sub_(near).sub_(far).div_(far.sqrt()).div_(2 * near.sqrt())
    is_in_line = cosines.abs_().sub_(1).abs_() < torch.from_numpy(bends[..., None] ** 2) + 1e-12
    return (is_in_line & (far > far.nanquantile(_SEGMENT_QUANTILE, 2, True))).any(2).numpy()
