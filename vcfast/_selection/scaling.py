"""Scales and ranks for the columns, and the rows on which each may be judged."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._functions.kernels import Kernel
from .evidence import learn_scales
from .folds import Split, narrowed
from .ranks import Ranks
from .rows import dense
from .training_set import TrainingSet

_MOST_COLUMNS = 1024  # beyond this, columns are words or pixels, and share a unit
_SPREAD_ROWS = 4096
_UNEQUAL_SPREADS = 3  # the largest over the least
_LEAST_LEARNING_ROWS, _MOST_LEARNING_ROWS, _MOST_LEARNING_VALUES = 50, 2**16, 2**22  # in each half
_LARGEST_HALF = 0.7


class View(NamedTuple):
    scales: np.ndarray | None
    ranks: Ranks | None = None
    is_judged: np.ndarray | None = None
    """For each of the user's rows, whether it took no part in shaping the scales."""

    def of(self, data: TrainingSet) -> TrainingSet:
        is_judged = None if self.is_judged is None else self.is_judged[data.index]
        rows = replace(data.rows, scales=self.scales, ranks=self.ranks)
        return replace(data, rows=rows, is_judged=is_judged)

    def times(self, factors: np.ndarray) -> "View":
        return self._replace(scales=factors if self.scales is None else self.scales * factors)


@dataclass(frozen=True, eq=False)
class Scaling:
    name: str
    final: View
    """For the fit."""
    judged: tuple[View, ...]

    @property
    def is_learned(self) -> bool:
        return self.judged[0].is_judged is not None


UNSCALED = Scaling("none", View(None), (View(None),))


def standardised(data: TrainingSet) -> list[Scaling]:
    """Returns a scaling to equal spreads, if the columns' are not."""
    if data.rows.columns > _MOST_COLUMNS:
        return []
    sample = _sample_of(data)
    spreads = (sample - sample[0]).std(0)  # a constant column's is then exactly zero
    varies = spreads > 0
    if not varies.any() or spreads.max() < _UNEQUAL_SPREADS * spreads[varies].min():
        return []
    view = View(1 / np.where(varies, spreads, spreads.max()))
    return [Scaling("standardised", view, (view,))]


def by_ranks(data: TrainingSet) -> list[Scaling]:
    """Returns a scaling to ranks, each of which spans 1, if some column is skewed."""
    if data.rows.columns > _MOST_COLUMNS:
        return []
    sample, rows = _sample_of(data), replace(data.rows, dtype=np.float64, origin=None)
    # Without the extremes, a rare flag that the sample lacks would be mapped to nothing.
    ends = np.vstack([dense(end) for _, X in rows.blocks() for end in (X.min(0), X.max(0))])
    ranks = Ranks.among(np.vstack([sample, ends.min(0), ends.max(0)]))
    if not ranks.reshape_a_column_of(sample):
        return []
    spans = np.ptp(ranks.knots[:, 1], axis=1)
    view = View(1 / np.where(spans > 0, spans, spans.max()), ranks)
    return [Scaling("ranks", view, (view,))]


def _sample_of(data: TrainingSet) -> np.ndarray:
    rows = data.subset(_SPREAD_ROWS, 0).rows
    return dense(replace(rows, dtype=np.float64, origin=None).on_host())


def learned(
    data: TrainingSet, family: Kernel, start: Scaling, splits: list[Split], seed: int
) -> list[Scaling]:
    """Learns scales on each half of the rows, to be judged on the other. A fit gets their mean.

    The evidence overshoots unless columns are plain noise, so their roots come first.
    """
    if not 1 < data.rows.columns <= _MOST_COLUMNS:
        return []
    random, views, logs = np.random.default_rng(seed), [], []
    most = min(_MOST_LEARNING_ROWS, _MOST_LEARNING_VALUES // data.rows.columns)
    for is_left in _halves(data, splits, random):
        shaping = np.sort(random.permutation(np.flatnonzero(~is_left))[:most])
        if len(shaping) < _LEAST_LEARNING_ROWS or not is_left.any():
            continue
        is_judged = np.zeros(len(data.y), bool)
        # Other rows of a group that shaped the scales would flatter them too.
        is_judged[data.index] = is_left if splits else True
        is_judged[data.index[shaping]] = False
        views.append(start.final._replace(is_judged=is_judged))
        logs.append(np.log(learn_scales(start.final.of(data.at(shaping)), family, random)))
    prefix = "" if start.final.ranks is None else "ranks, "
    return [
        Scaling(
            prefix + name,
            start.final.times(np.exp(power * np.mean(logs, 0))),
            tuple(view.times(np.exp(power * own)) for view, own in zip(views, logs, strict=True)),
        )
        for name, power in (("half learned", 0.5), ("learned", 1.0))
        if views
    ]


def _halves(data: TrainingSet, splits: list[Split], random: np.random.Generator) -> np.ndarray:
    """Returns two masks: of the test rows of every other split, or else of half of each class."""
    halves = np.zeros((2, len(data)), bool)
    order = np.lexsort([random.random(len(data)), data.codes])
    tests = [test for _, test in narrowed(splits, data)] or [order[::2], order[1::2]]
    for number, test in enumerate(tests):
        half = halves[number % 2]
        # Repeated splits would soon leave no rows to learn from.
        if not half.any() or half.sum() + len(test) <= _LARGEST_HALF * len(data):
            half[test] = True
    return halves
