"""Finds rows that lie between two others of their class, as those of SMOTE do."""

import numpy as np
import torch

from ..._core import native
from ..._core.matrix import class_ranges
from .. import thresholds
from .dataset import Dataset
from .near_copies import most_examined
from .neighbours import least_of
from .rows import VALUES_PER_BLOCK

_ANCHORS = 3  # of a row's nearest, one is nearly always on its own segment
_ANY, _SUSPECT = range(2)  # of paths: the second leaves out those that natural rows have
_LATTICE_STEPS = 6  # a lattice's rows part a segment in simple fractions, which divide this


def originals(data: Dataset) -> np.ndarray | None:
    """Marks the rows that were not interpolated, or returns None if no class has such rows."""
    if data.is_precomputed or data.recurs_by_chance or data.rows.columns < 2:
        return None
    parts = list(class_ranges(data.sizes))
    members = [np.arange(part.start, part.stop) for part in parts]
    # Oversampling evens the classes out, so a few of the largest speak for all.
    large = [own for own in members if len(own) >= thresholds.LEAST_INTERPOLATED_ROWS]
    are_all = len(large) <= thresholds.INTERPOLATED_CLASSES
    examined = [*map(data.at, sorted(large, key=len)[-thresholds.INTERPOLATED_CLASSES :])]
    count = thresholds.INTERPOLATED_SAMPLE_ROWS
    samples = [_bends(own, _some_of(own, count)) for own in examined]
    most = _most_bend(examined, samples) if are_all else thresholds.EXACT_BEND
    if all(_lowest(sample[:, _SUSPECT]) > most for sample in samples):
        return None

    classes = [*map(data.at, members)]
    bends, samples = np.zeros(len(data)), []  # a row that is not examined cannot be trusted
    for own, part in zip(classes, parts, strict=True):
        rows = _some_of(own, most_examined(data))
        samples.append(_bends(own, rows) if len(own) > _ANCHORS + 1 else np.full((len(rows), 2), 2))
        bends[part.start + rows] = samples[-1][:, _SUSPECT]
    is_original = bends > _most_bend(classes, samples)
    share = np.mean(~is_original[bends > 0])
    return is_original if share > thresholds.INTERPOLATED_SHARE / 4 else None


def _lowest(bends: np.ndarray) -> float:
    return np.sort(bends)[int(thresholds.INTERPOLATED_SHARE * len(bends))]


def _most_bend(classes: list[Dataset], samples: list[np.ndarray]) -> float:
    """Some rows are in line by chance, the more so in a large class and in few dimensions. One of
    the largest classes was left alone, and shows how nearly."""
    largest = max(map(len, classes), default=0)
    of_large = (
        _lowest(sample[:, _ANY])
        for own, sample in zip(classes, samples, strict=True)
        if 2 * len(own) >= largest
    )
    return min(thresholds.MOST_BEND, max(of_large, default=0) / thresholds.BEND_FACTOR)


def _some_of(data: Dataset, count: int) -> np.ndarray:
    return data.random().permutation(len(data))[:count]


def _bends(data: Dataset, rows: np.ndarray) -> np.ndarray:
    """Returns [row, kind]: the least angle by which a path through it between two others bends."""
    size = max(VALUES_PER_BLOCK // (_ANCHORS * len(data)), 1)
    return np.concatenate(
        [_bends_of(data, rows[at : at + size]) for at in range(0, len(rows), size)]
    )


def _bends_of(data: Dataset, rows: np.ndarray) -> np.ndarray:
    far_sq = data.distances_sq(rows).cpu().numpy()
    far_sq[far_sq == 0] = np.nan
    near_sq, anchors = least_of(far_sq, _ANCHORS)
    across_sq = data.distances_sq(anchors.ravel()).cpu().view(len(rows), _ANCHORS, -1)
    native.run_on_host(
        "Straightest",
        across_sq.dtype,
        from_rows=far_sq,
        from_anchors=across_sq,
        to_anchors=near_sq,
        cosines=(straightest := np.empty_like(near_sq)),
        ends=(ends := np.empty_like(anchors)),
    )
    bends = np.sqrt(2 * (1 - straightest).clip(1e-16))
    if bends.min() > thresholds.MOST_BEND:
        return np.c_[bends.min(1), bends.min(1)]
    steps = _LATTICE_STEPS * np.sqrt(np.take_along_axis(far_sq, ends, 1) / near_sq)
    is_on_lattice = abs(steps - steps.round()) < thresholds.EXACT_BEND
    # Rows that differ in one column alone are in line whatever their source.
    own, near = (data.rows[at].on_host() for at in (rows.repeat(_ANCHORS), anchors.ravel()))
    is_on_axis = (own != near).sum(1).reshape(bends.shape) < 2
    # So are those on a line through the class, where SMOTE's segments only join neighbours.
    near, far = (torch.from_numpy(part) for part in (near_sq[..., None], far_sq[:, None]))
    cosines = across_sq.sub_(near).sub_(far).div_(far.sqrt()).div_(2 * near.sqrt())
    is_in_line = cosines.abs_().sub_(1).abs_() < torch.from_numpy(bends[..., None] ** 2) + 1e-12
    is_long = (
        (is_in_line & (far > far.nanquantile(thresholds.SEGMENT_REACH, 2, True))).any(2).numpy()
    )
    # A lattice says nothing of chance, so beside one only exact paths are suspect.
    unknown = np.maximum(bends, thresholds.EXACT_BEND * thresholds.BEND_FACTOR)
    by_chance = np.where(is_on_lattice | is_on_axis, unknown, bends)
    return np.c_[by_chance.min(1), np.where(is_on_lattice | is_on_axis | is_long, 2, bends).min(1)]
