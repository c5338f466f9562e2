"""The column maps that a search may try."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import _thresholds as thresholds
from .._data.dataset import Dataset
from .._data.rows import dense, medians_of, shifted
from .._data.splitter import Splitter
from .._functions.kernels import Kernel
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


AS_GIVEN = Proposal("none", None)


def unlearned(data: Dataset) -> list[Proposal]:
    """Returns the maps that need no labels. All families are tried on the first."""
    if data.rows.columns > thresholds.MOST_RANKED_COLUMNS:
        return [AS_GIVEN, *_standardised(data), *_in_unit_ranges(data)]
    return [*_standardised(data), AS_GIVEN, *_ranked(data)]


def comparable(data: Dataset) -> ColumnMap | None:
    """Returns a map under which no column swamps the others' distances."""
    is_wide = data.rows.columns > thresholds.MOST_RANKED_COLUMNS
    sample = data.subset(thresholds.DISTANCE_SAMPLE_ROWS)
    proposals = [] if data.is_precomputed or is_wide else _standardised(sample)
    return proposals[0].columns if proposals else None


def _standardised(data: Dataset) -> list[Proposal]:
    sample = _sample_of(data)
    centred = shifted(sample, medians_of(sample))  # a constant column is then exactly zero
    spreads = np.sqrt(((centred * centred).mean(0) - centred.mean(0) ** 2).clip(0))
    return _equalising("standardised", spreads, data)


def _in_unit_ranges(data: Dataset) -> list[Proposal]:
    """Like ranks, this leaves rare flags small, and it needs no knots."""
    return _equalising("ranges", np.ptp(_extremes(data), axis=0), data)


def _equalising(name: str, sizes: np.ndarray, data: Dataset) -> list[Proposal]:
    varies = sizes > 0
    if not varies.any() or sizes.max() < thresholds.UNEQUAL_SPREADS * sizes[varies].min():
        return []
    return [Proposal(name, ColumnMap(1 / np.where(varies, sizes, sizes.max()), None, data.names))]


def _ranked(data: Dataset) -> list[Proposal]:
    """Proposes ranks, each of which spans 1, if some column is skewed."""
    sample = dense(_sample_of(data))
    # Without the extremes, a rare flag that the sample lacks would be mapped to nothing.
    ranks = Ranks.among(np.vstack([sample, _extremes(data)]))
    if not ranks.reshape_a_column_of(sample):
        return []
    spans = np.ptp(ranks.knots[:, 1], axis=1)
    scales = 1 / np.where(spans > 0, spans, spans.max())
    return [Proposal("ranks", ColumnMap(scales, ranks.knots, data.names))]


def _extremes(data: Dataset) -> np.ndarray:
    least, most = np.inf, -np.inf
    for _, X in data.rows.blocks():
        least, most = np.minimum(least, dense(X.min(0))), np.maximum(most, dense(X.max(0)))
    return np.vstack([least, most]).astype(float)


def _sample_of(data: Dataset) -> Any:
    fitting = int(thresholds.MOST_ARD_VALUES / (data.rows.values_a_row + 1))
    rows = data.subset(min(thresholds.COLUMN_SAMPLE_ROWS, max(fitting, 64))).rows
    return replace(rows, dtype=np.float64).on_host()


def learned(
    data: Dataset, family: Kernel, start: ColumnMap | None, splitter: Splitter
) -> list[Proposal]:
    """Proposes ARD scales on top of a map. They are learned on each half of the rows and judged on
    the other, and a fit gets their geometric mean."""
    count, halves, random = data.rows.columns, splitter.halves(data), data.random()
    is_enough = all(others.sum() >= thresholds.LEAST_ARD_ROWS for _, others in halves)
    most = min(thresholds.MOST_ARD_ROWS, thresholds.MOST_ARD_VALUES // count)
    if not (is_enough and 1 < count <= thresholds.MOST_ARD_COLUMNS):
        return []
    masks, logs = np.zeros((len(halves), len(data.y)), bool), []
    for (half, others), mask in zip(halves, masks, strict=True):
        mask[data.index[half]] = True
        sample = data.at(np.sort(random.permutation(np.flatnonzero(others))[:most]))
        logs.append(np.log(learn_scales(sample.mapped(start), family, random)))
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
