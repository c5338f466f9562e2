"""The fitted map from the user's columns to the numbers that a kernel sees."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite, check_array

from ..data.cells import Cells, by_name, cells_of
from ..data.rows import dense
from ..data.validation import naming_the_column, on_host
from .encodings import Encodings
from .ranks import Ranks

_SHOWN_COLUMNS = 12


@dataclass(frozen=True, eq=False, repr=False)
class ColumnMap:
    """Takes a table's columns to the numbers that a kernel sees.

    A number is replaced by its rank, if there are knots. Strings, dates and gaps are encoded. Then
    all that came from a column is multiplied by its scale. `KernelSelector` learns a map as part of
    its choice. Like a kernel, it is a frozen value.

    Args:
        scales: A factor for each column.
        knots: None, or [columns, 2, knots]. Column j first becomes `np.interp(X[:, j], *knots[j])`.
        names: The columns' names, by which a frame's are found.
        encodings: None if all columns are plain numbers, or else those of a map that was learned.
    """

    __module__ = "vcfast"
    scales: np.ndarray
    knots: np.ndarray | None = None
    names: tuple[str, ...] | None = None
    encodings: Any = None

    def __post_init__(self) -> None:
        scales = _frozen(self.scales, "scales")
        if scales.ndim != 1:
            raise ValueError(f"scales must be 1-D, but has shape {scales.shape}")
        knots = (
            None if self.knots is None else Ranks.check(_frozen(self.knots, "knots"), len(scales))
        )
        names, encodings = None if self.names is None else tuple(self.names), self.encodings
        if not isinstance(encodings, Encodings | None):
            encodings = Encodings.of_plain(encodings)
        for name, values in (("names", names), ("encodings", encodings)):
            if values is not None and len(values) != len(scales):
                raise ValueError(f"there are {len(values)} {name} for {len(scales)} scales")
        vars(self).update(scales=scales, knots=knots, names=names, encodings=encodings)

    def transform(self, X: Any) -> Any:
        """Returns the numbers that the kernel sees, in float64. Sparse rows stay sparse.

        Args:
            X: Rows with the columns that the map was learned on.
        """
        if self.encodings is not None:
            return self._apply(self._slots_of(X))
        X = by_name(on_host(X), self.names)
        with naming_the_column(X, may_have_gaps=False, advice="the map takes only numbers"):
            rows = check_array(X, accept_sparse="csr", dtype=np.float64, input_name="X")
        self._check_columns(rows.shape[1])
        return self._apply(rows)

    def _cells_of(self, X: Any) -> list[Cells]:
        X = by_name(on_host(X), self.names)
        if (table := cells_of(dense(X))) is None:
            raise ValueError(f"X must be a table with at least one row, not of shape {np.shape(X)}")
        self._check_columns(len(table))
        return table

    def _slots_of(self, X: Any) -> np.ndarray:
        return self.encodings.slots(self.encodings.values(self._cells_of(X)))

    def _check_columns(self, count: int) -> None:
        if count != len(self.scales):
            raise ValueError(f"X has {count} columns, but the ColumnMap has {len(self.scales)}")

    def _apply(self, X: Any) -> Any:
        """Takes numbers, or the slots of a table."""
        numbers = X if self.encodings is None else X[:, : len(self.scales)]
        numbers = numbers if self._ranks is None else self._ranks(numbers)
        if self.encodings is not None:
            features = self.encodings.features(numbers, X)
            return np.multiply(features, self.scales[self._owners], out=features)
        if sparse.issparse(X := numbers):
            return sparse.csr_array((X.data * self.scales[X.indices], X.indices, X.indptr), X.shape)
        return X * self.scales

    @property
    def _owners(self) -> np.ndarray:
        """The column that each of the kernel's features comes from."""
        return np.arange(len(self.scales)) if self.encodings is None else self.encodings.owners

    @property
    def _width(self) -> int:
        return len(self.scales if self.encodings is None else self.encodings.owners)

    @cached_property
    def _ranks(self) -> Ranks | None:
        return None if self.knots is None else Ranks(self.knots)

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        return (
            self.scales.tobytes(),
            None if self.knots is None else self.knots.tobytes(),
            self.names,
            self.encodings and self.encodings.key,
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ColumnMap) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return ColumnMap, (self.scales, self.knots, self.names, self.encodings)

    def __repr__(self) -> str:
        steps = "scaled" if self.knots is None else "ranked and scaled"
        if self.encodings is not None:
            steps = f"encoded{' and' if self.knots is None else ','} {steps}"
        return f"ColumnMap({len(self.scales)} columns, {steps})"

    def __str__(self) -> str:
        names = [*map(str, self.names or range(len(self.scales)))][:_SHOWN_COLUMNS]
        width = max(map(len, ["column", *names]))
        rows = zip(names, self.scales, self.encodings or [""] * len(names), strict=False)
        lines = [repr(self), f"{'column':<{width}}  scale" + "     read as" * bool(self.encodings)]
        lines += [f"{name:<{width}}  {scale:<8.3g}  {kind}".rstrip() for name, scale, kind in rows]
        if hidden := len(self.scales) - len(names):
            lines.append(f"and {hidden} more")
        return "\n".join(lines)


def _frozen(values: Any, name: str) -> np.ndarray:
    assert_all_finite(array := np.array(values, float), input_name=name)
    array.flags.writeable = False
    return array
