"""The column maps that a search may try."""

from dataclasses import dataclass, replace

import numpy as np

from .. import _thresholds as thresholds
from .._data.dataset import Dataset
from .._data.rows import dense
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


def standardised(data: Dataset) -> list[Proposal]:
    """Proposes equal spreads, if the columns' are not."""
    if data.rows.columns > thresholds.MOST_MAPPED_COLUMNS:
        return []
    sample = _sample_of(data)
    spreads = (sample - sample[0]).std(0)  # a constant column's is then exactly zero
    varies = spreads > 0
    if not varies.any() or spreads.max() < thresholds.UNEQUAL_SPREADS * spreads[varies].min():
        return []
    scales = 1 / np.where(varies, spreads, spreads.max())
    return [Proposal("standardised", ColumnMap(scales, None, data.names))]


def ranked(data: Dataset) -> list[Proposal]:
    """Proposes ranks, each of which spans 1, if some column is skewed."""
    if data.rows.columns > thresholds.MOST_MAPPED_COLUMNS:
        return []
    sample = _sample_of(data)
    # Without the extremes, a rare flag that the sample lacks would be mapped to nothing.
    ends = np.vstack([dense(end) for _, X in data.rows.blocks() for end in (X.min(0), X.max(0))])
    ranks = Ranks.among(np.vstack([sample, ends.min(0), ends.max(0)]))
    if not ranks.reshape_a_column_of(sample):
        return []
    spans = np.ptp(ranks.knots[:, 1], axis=1)
    scales = 1 / np.where(spans > 0, spans, spans.max())
    return [Proposal("ranks", ColumnMap(scales, ranks.knots, data.names))]


def _sample_of(data: Dataset) -> np.ndarray:
    rows = data.subset(thresholds.COLUMN_SAMPLE_ROWS).rows
    return dense(replace(rows, dtype=np.float64).on_host())


def learned(
    data: Dataset, family: Kernel, start: ColumnMap | None, splitter: Splitter
) -> list[Proposal]:
    """Proposes ARD scales on top of a map. They are learned on each half of the rows and judged on
    the other, and a fit gets their geometric mean."""
    count, halves, random = data.rows.columns, splitter.halves(data), data.random()
    is_enough = all((~half).sum() >= thresholds.LEAST_ARD_ROWS for half in halves)
    if not (is_enough and 1 < count <= thresholds.MOST_MAPPED_COLUMNS):
        return []
    most = min(thresholds.MOST_ARD_ROWS, thresholds.MOST_ARD_VALUES // count)
    masks, logs = np.zeros((len(halves), len(data.y)), bool), []
    for half, mask in zip(halves, masks, strict=True):
        mask[data.index[half]] = True
        others = data.at(np.sort(random.permutation(np.flatnonzero(~half))[:most]))
        logs.append(np.log(learn_scales(others.mapped(start), family, random)))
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
