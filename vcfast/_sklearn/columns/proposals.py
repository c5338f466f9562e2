"""The column maps that a search may try: as given, standardised, ranked, and scaled by ARD."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._core.kernels import Kernel
from ..data.dataset import Dataset
from ..data.rows import COLUMN_SAMPLE_ROWS, DISTANCE_SAMPLE_ROWS, Rows, dense, medians_of, shifted
from .ard import learn_scales
from .column_map import ColumnMap
from .encoders import FLAG_HEIGHT, ONE_HOT_HEIGHT
from .ranks import Ranks

# More columns than this are mostly words or pixels, which are best as given, and need no ranks.
_MOST_RANKED_COLUMNS = 1024
# Scaling is tried if it changes one column this many times as much as another. Less changes little.
_UNEQUAL_SCALES = 3
# Evenly spread values, as ranks are, span this many standard deviations.
_DEVIATIONS_PER_RANGE = 12**0.5
# A sample of wide rows has at most this many values, which bounds its time and memory...
_MOST_SAMPLE_VALUES = 2**22
# ...but it has at least this many rows.
_LEAST_SAMPLE_ROWS = 64
# With more columns than this, ARD has too few rows to learn anything.
_MOST_ARD_COLUMNS = 8192
# On fewer rows than this, ARD finds only noise.
_LEAST_ARD_ROWS = 50
# On more rows than this, it has stopped gaining.
_MOST_ARD_ROWS = 2**16
# ARD overshoots unless columns are plain noise, so the square roots of its scales are tried first.
_ARD_POWERS = {"half learned": 0.5, "learned": 1.0}


@dataclass(frozen=True, eq=False)
class Proposal:
    name: str
    columns: ColumnMap | None
    cross_fits: tuple[tuple[ColumnMap, np.ndarray], ...] = ()
    """A map that was learned from the labels flatters the rows that shaped it. So held-out scores
    come from these maps instead, each on a mask of the user's rows that it has not seen."""


def as_given(data: Dataset) -> Proposal:
    """Keeps the numbers' units. A table's other columns are encoded all the same."""
    return Proposal("none", data.rows.column_map)


def unlearned(data: Dataset) -> list[Proposal]:
    """Returns the maps that need no labels. All families are tried on the first."""
    sample = _sample_of(data)
    if sample.shape[1] <= _MOST_RANKED_COLUMNS:
        return [*_standardised(sample, data), as_given(data), *_ranked(dense(sample), data)]
    # Like ranks, dividing by the range leaves rare flags small, and it needs no knots.
    ranges = _equalising("ranges", np.ptp(_extremes(data), axis=0), _DEVIATIONS_PER_RANGE, data)
    return [as_given(data), *_standardised(sample, data), *ranges]


def comparable(data: Dataset) -> ColumnMap | None:
    """Returns a map under which no column swamps the others' distances."""
    if data.is_precomputed or _user_columns(data) > _MOST_RANKED_COLUMNS:
        return data.rows.column_map
    sample = _sample_of(data.subset(DISTANCE_SAMPLE_ROWS))
    return [*_standardised(sample, data), as_given(data)][0].columns


def learned(
    data: Dataset,
    family: Kernel,
    start: ColumnMap | None,
    halves: list[tuple[np.ndarray, np.ndarray]],
) -> list[Proposal]:
    """Proposes ARD scales on top of the map `start`.

    Scales are learned for each of `Splitter.halves` from the other rows, and scored on that half.
    The final fit gets their geometric mean.
    """
    count, random = _user_columns(data), data.random()
    has_enough_rows = all(others.sum() >= _LEAST_ARD_ROWS for _, others in halves)
    if not (has_enough_rows and 1 < count <= _MOST_ARD_COLUMNS):
        return []
    mapped, most = data.mapped(start), min(_MOST_ARD_ROWS, _MOST_SAMPLE_VALUES // data.rows.columns)
    masks, samples = np.zeros((len(halves), len(data.y)), bool), []
    for (half, others), mask in zip(halves, masks, strict=True):
        mask[data.index[half]] = True
        samples.append(mapped.at(np.sort(random.permutation(np.flatnonzero(others))[:most])))
    logs = np.log(learn_scales(samples, family))
    base = start or ColumnMap(np.ones(count), None, data.names)

    def scaled(log_factors: np.ndarray) -> ColumnMap:
        return replace(base, scales=base.scales * np.exp(log_factors))

    return [
        Proposal(
            name if base.knots is None else f"ranks, {name}",
            scaled(power * np.mean(logs, 0)),
            tuple((scaled(power * own), mask) for own, mask in zip(logs, masks, strict=True)),
        )
        for name, power in _ARD_POWERS.items()
    ]


def _standardised(sample: Any, data: Dataset) -> list[Proposal]:
    centred = shifted(sample, medians_of(sample))  # a constant column is then exactly zero
    deviations = np.sqrt(((centred * centred).mean(0) - centred.mean(0) ** 2).clip(0))
    return _equalising("standardised", deviations, 1, data)


def _ranked(sample: np.ndarray, data: Dataset) -> list[Proposal]:
    """Proposes ranks, each of which spans 1, if some column is skewed."""
    # Without the extremes, a rare flag that the sample lacks would be mapped to a constant.
    ranks = Ranks.fit(np.vstack([sample, _extremes(data)]))
    if data.rows.column_map is None and not ranks.is_any_column_skewed(sample):
        return []
    ranges = np.ptp(ranks.knots[:, 1], axis=1)
    return [Proposal("ranks", _dividing_by(ranges, _DEVIATIONS_PER_RANGE, data, ranks.knots))]


def _equalising(name: str, sizes: np.ndarray, deviations: float, data: Dataset) -> list[Proposal]:
    """Proposes `_dividing_by`, unless that scales all columns about alike."""
    columns, given = _dividing_by(sizes, deviations, data), data.rows.column_map
    changes = (columns.scales / (1 if given is None else given.scales))[sizes > 0]
    is_alike = not len(changes) or changes.max() < _UNEQUAL_SCALES * changes.min()
    return [] if is_alike else [Proposal(name, columns)]


def _dividing_by(
    sizes: np.ndarray, deviations: float, data: Dataset, knots: Any = None
) -> ColumnMap:
    """Returns the map that divides each column by its size, which is `deviations` standard
    deviations. One-hot columns and flags have no deviation, and get the size of their height."""
    given = data.rows.column_map
    if encodings := getattr(given, "encodings", None):
        sizes = np.where(sizes > 0, sizes, deviations * given._flag_heights / FLAG_HEIGHT)
        sizes[given._is_one_hot] = deviations / ONE_HOT_HEIGHT
    return ColumnMap(1 / np.where(sizes > 0, sizes, sizes.max() or 1), knots, data.names, encodings)


def _user_columns(data: Dataset) -> int:
    """Returns how many columns the user gave."""
    return data.rows.columns if data.rows.column_map is None else len(data.rows.column_map.scales)


def _numbers(rows: Rows, data: Dataset) -> Any:
    """Returns the rows with one number for each of the user's columns."""
    X = replace(rows, dtype=np.float64, column_map=None).on_host()
    return X if data.rows.column_map is None else X[:, : _user_columns(data)]


def _extremes(data: Dataset) -> np.ndarray:
    """Returns each column's least value, and below that its largest."""
    least, most = np.inf, -np.inf
    for X in (_numbers(data.rows[part], data) for part in data.rows.parts()):
        least, most = np.minimum(least, dense(X.min(0))), np.maximum(most, dense(X.max(0)))
    return np.vstack([least, most])


def _sample_of(data: Dataset) -> Any:
    fitting = max(int(_MOST_SAMPLE_VALUES / (data.rows.values_a_row + 1)), _LEAST_SAMPLE_ROWS)
    return _numbers(data.subset(min(COLUMN_SAMPLE_ROWS, fitting)).rows, data)
