"""The column maps that a search may try."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._core.kernels import Kernel
from .. import thresholds
from ..data.dataset import Dataset
from ..data.rows import COLUMN_SAMPLE_ROWS, DISTANCE_SAMPLE_ROWS, Rows, dense, medians_of, shifted
from ..data.splitter import Splitter
from .ard import learn_scales
from .column_map import ColumnMap
from .ranks import Ranks


@dataclass(frozen=True, eq=False)
class Proposal:
    name: str
    columns: ColumnMap | None
    cross_fits: tuple[tuple[ColumnMap, np.ndarray], ...] = ()
    """A map that was learned from the labels flatters the rows that shaped it. So these stand in
    for it, each on a mask of the user's rows that it has not seen."""


def as_given(data: Dataset) -> Proposal:
    """Keeps the numbers' units. A table's other columns are encoded all the same."""
    return Proposal("none", data.rows.column_map)


def unlearned(data: Dataset) -> list[Proposal]:
    """Returns the maps that need no labels. All families are tried on the first."""
    sample = _sample_of(data)
    if sample.shape[1] > thresholds.MOST_RANKED_COLUMNS:
        # Like ranks, ranges leave rare flags small, and they need no knots.
        ranges = _equalising(
            "ranges", np.ptp(_extremes(data), axis=0), thresholds.RANK_SPREADS, data
        )
        return [as_given(data), *_standardised(sample, data), *ranges]
    return [*_standardised(sample, data), as_given(data), *_ranked(dense(sample), data)]


def comparable(data: Dataset) -> ColumnMap | None:
    """Returns a map under which no column swamps the others' distances."""
    if data.is_precomputed or _count(data) > thresholds.MOST_RANKED_COLUMNS:
        return data.rows.column_map
    sample = _sample_of(data.subset(DISTANCE_SAMPLE_ROWS))
    return [*_standardised(sample, data), as_given(data)][0].columns


def _standardised(sample: Any, data: Dataset) -> list[Proposal]:
    centred = shifted(sample, medians_of(sample))  # a constant column is then exactly zero
    spreads = np.sqrt(((centred * centred).mean(0) - centred.mean(0) ** 2).clip(0))
    return _equalising("standardised", spreads, 1, data)


def _ranked(sample: np.ndarray, data: Dataset) -> list[Proposal]:
    """Proposes ranks, each of which spans 1, if some column is skewed."""
    # Without the extremes, a rare flag that the sample lacks would be mapped to nothing.
    ranks = Ranks.among(np.vstack([sample, _extremes(data)]))
    if data.rows.column_map is None and not ranks.reshape_a_column_of(sample):
        return []
    spans = np.ptp(ranks.knots[:, 1], axis=1)
    return [Proposal("ranks", _dividing_by(spans, thresholds.RANK_SPREADS, data, ranks.knots))]


def _equalising(name: str, sizes: np.ndarray, spreads: float, data: Dataset) -> list[Proposal]:
    columns, given = _dividing_by(sizes, spreads, data), data.rows.column_map
    changes = (columns.scales / (1 if given is None else given.scales))[sizes > 0]
    is_alike = not len(changes) or changes.max() < thresholds.UNEQUAL_SPREADS * changes.min()
    return [] if is_alike else [Proposal(name, columns)]


def _dividing_by(sizes: np.ndarray, spreads: float, data: Dataset, knots: Any = None) -> ColumnMap:
    """A number's size is about so many `spreads`, which gives one to a column without numbers."""
    if encodings := getattr(data.rows.column_map, "encodings", None):
        sizes = np.where(sizes > 0, sizes, spreads * encodings.flags / thresholds.GAP_SPREADS)
        sizes[encodings.coded] = spreads / thresholds.INDICATOR_SPREADS
    return ColumnMap(1 / np.where(sizes > 0, sizes, sizes.max() or 1), knots, data.names, encodings)


def _count(data: Dataset) -> int:
    """Returns how many columns the user gave."""
    return data.rows.columns if data.rows.column_map is None else len(data.rows.column_map.scales)


def _numbers(rows: Rows, data: Dataset) -> Any:
    """Returns one for each of the user's columns."""
    X = replace(rows, dtype=np.float64, column_map=None).on_host()
    return X if data.rows.column_map is None else X[:, : _count(data)]


def _extremes(data: Dataset) -> np.ndarray:
    least, most = np.inf, -np.inf
    for X in (_numbers(data.rows[part], data) for part in data.rows.parts()):
        least, most = np.minimum(least, dense(X.min(0))), np.maximum(most, dense(X.max(0)))
    return np.vstack([least, most])


def _sample_of(data: Dataset) -> Any:
    fitting = int(thresholds.MOST_ARD_VALUES / (data.rows.values_a_row + 1))
    return _numbers(data.subset(min(COLUMN_SAMPLE_ROWS, max(fitting, 64))).rows, data)


def learned(
    data: Dataset, family: Kernel, start: ColumnMap | None, splitter: Splitter
) -> list[Proposal]:
    """Proposes ARD scales on top of a map. They are learned on each half of the rows and judged on
    the other, and a fit gets their geometric mean."""
    count, halves, random = _count(data), splitter.halves(data), data.random()
    is_enough = all(others.sum() >= thresholds.LEAST_ARD_ROWS for _, others in halves)
    most = min(thresholds.MOST_ARD_ROWS, thresholds.MOST_ARD_VALUES // data.rows.columns)
    if not (is_enough and 1 < count <= thresholds.MOST_ARD_COLUMNS):
        return []
    mapped = data.mapped(start)
    masks, samples = np.zeros((len(halves), len(data.y)), bool), []
    for (half, others), mask in zip(halves, masks, strict=True):
        mask[data.index[half]] = True
        samples.append(mapped.at(np.sort(random.permutation(np.flatnonzero(others))[:most])))
    logs = np.log(learn_scales(samples, family))
    base = start or ColumnMap(np.ones(count), None, data.names)

    def scaled(by_logs: np.ndarray) -> ColumnMap:
        return replace(base, scales=base.scales * np.exp(by_logs))

    return [
        Proposal(
            name if base.knots is None else f"ranks, {name}",
            scaled(power * np.mean(logs, 0)),
            tuple((scaled(power * own), mask) for own, mask in zip(logs, masks, strict=True)),
        )
        for name, power in thresholds.ARD_POWERS.items()
    ]
