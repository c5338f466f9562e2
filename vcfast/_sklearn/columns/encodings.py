"""Turns a table's cells into slots, which a fit keeps, and those into a kernel's features.

A row's slots are a number for each column, then the flags of gaps, then the level means. They are
finite and few. A category's code becomes its indicators only as rows are read.
"""

from collections.abc import Iterable
from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np

from ..data.cells import Cells
from .kinds import KINDS, Column


class Encodings(tuple[Column, ...]):
    """One for each of the user's columns."""

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.plain(),)  # which `ColumnMap` takes too, and no release can outdate

    @classmethod
    def of_plain(cls, plain: Iterable[dict[str, Any]]) -> "Encodings":
        return cls(
            KINDS[own["kind"]](**{name: own[name] for name in own.keys() - {"kind"}})
            for own in plain
        )

    def plain(self) -> list[dict[str, Any]]:
        return [
            {"kind": own.kind} | {field.name: getattr(own, field.name) for field in fields(own)}
            for own in self
        ]

    @cached_property
    def key(self) -> tuple[Any, ...]:
        return tuple(
            tuple((own | {"means": tuple(map(np.ndarray.tobytes, own["means"].values()))}).values())
            for own in self.plain()
        )

    def values(self, table: list[Cells]) -> np.ndarray:
        """Returns [row, column], with NaN for a gap."""
        return np.stack([own.read(cells) for own, cells in zip(self, table, strict=True)], 1)

    def filled(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values), self.fills, values)

    def slots(self, values: np.ndarray, means: list[np.ndarray] | None = None) -> np.ndarray:
        """Training rows bring their own `means`."""
        if means is None:
            means = [
                table[own.groupings(values[:, at])[name][0]]
                for at, own in enumerate(self)
                for name, table in own.means.items()
            ]
        flagged = self.flags.nonzero()[0]
        flags = np.isnan(values[:, flagged]) * self.flags[flagged]
        return np.hstack([self.filled(values), flags, *means])

    def features(self, numbers: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """`numbers` are the columns' own slots, perhaps ranked."""
        widths, plain = self.indicators[self.coded], len(self.owners) - self.indicators.sum()
        out = np.zeros((len(slots), len(self.owners)))
        np.concatenate([numbers[:, ~self.coded], slots[:, len(self) :]], 1, out[:, :plain])
        places = np.minimum(slots[:, : len(self)][:, self.coded].astype(int), widths - 1)
        out[np.arange(len(out))[:, None], plain + widths.cumsum() - widths + places] = 1
        return out

    @cached_property
    def owners(self) -> np.ndarray:
        """The column that each feature comes from."""
        columns = np.arange(len(self))
        means = [sum(table.shape[1] for table in own.means.values()) for own in self]
        counts = ~self.coded, self.flags > 0, means, self.indicators
        return np.concatenate([columns.repeat(count) for count in counts])

    @cached_property
    def fills(self) -> np.ndarray:
        return np.array([own.fill for own in self])

    @cached_property
    def flags(self) -> np.ndarray:
        return np.array([own.flag for own in self])

    @cached_property
    def indicators(self) -> np.ndarray:
        return np.array([own.indicators for own in self])

    @cached_property
    def coded(self) -> np.ndarray:
        return self.indicators > 0
