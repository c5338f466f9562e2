"""The fitted map from the user's columns to the numbers that a kernel sees."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._data.validation import on_host
from .ranks import Ranks

_SHOWN_COLUMNS = 12


@dataclass(frozen=True, eq=False, repr=False)
class ColumnMap:
    """Replaces each column by its ranks, if it has knots, and then multiplies it by its scale.

    `KernelSelector` learns one as part of its choice. Like a kernel, it is a frozen value.

    Args:
        scales: A factor for each column.
        knots: None, or [columns, 2, knots]. Column j first becomes `np.interp(X[:, j], *knots[j])`.
        names: The columns' names, which a frame must then have in this order.
    """

    __module__ = "vcfast"
    scales: np.ndarray
    knots: np.ndarray | None = None
    names: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        scales = _frozen(self.scales, "scales")
        if scales.ndim != 1:
            raise ValueError(f"scales must be 1-D, but has shape {scales.shape}")
        knots = (
            None if self.knots is None else Ranks.check(_frozen(self.knots, "knots"), len(scales))
        )
        names = None if self.names is None else tuple(self.names)
        if names is not None and len(names) != len(scales):
            raise ValueError(f"there are {len(names)} names for {len(scales)} scales")
        vars(self).update(scales=scales, knots=knots, names=names)

    def transform(self, X: Any) -> Any:
        """Returns the numbers that the kernel sees, in float64. Sparse rows stay sparse.

        Args:
            X: Rows with the columns that the map was learned on.
        """
        rows = check_array(on_host(X), accept_sparse="csr", dtype=np.float64, input_name="X")
        names = [*getattr(X, "columns", [])]
        self._check_columns(rows.shape[1], names if str in map(type, names) else None)
        return self._apply(rows)

    def _check_columns(self, count: int, names: Any) -> None:
        if count != len(self.scales):
            raise ValueError(f"X has {count} columns, but the ColumnMap has {len(self.scales)}")
        if names is None or self.names is None:
            return
        for at, (found, expected) in enumerate(zip(names, self.names, strict=True)):
            if found != expected:
                raise ValueError(
                    f"column {at} of X is {found!r}, but the ColumnMap's is {expected!r}"
                )

    def _apply(self, X: Any) -> Any:
        X = X if self._ranks is None else self._ranks(X)
        if sparse.issparse(X):
            return sparse.csr_array((X.data * self.scales[X.indices], X.indices, X.indptr), X.shape)
        return X * self.scales

    @cached_property
    def _ranks(self) -> Ranks | None:
        return None if self.knots is None else Ranks(self.knots)

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        return (
            self.scales.tobytes(),
            None if self.knots is None else self.knots.tobytes(),
            self.names,
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ColumnMap) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return ColumnMap, (self.scales, self.knots, self.names)

    def __repr__(self) -> str:
        steps = "scaled" if self.knots is None else "ranked and scaled"
        return f"ColumnMap({len(self.scales)} columns, {steps})"

    def __str__(self) -> str:
        names = [*map(str, self.names or range(len(self.scales)))][:_SHOWN_COLUMNS]
        width = max(map(len, ["column", *names]))
        lines = [repr(self), f"{'column':<{width}}  scale"]
        lines += [
            f"{n:<{width}}  {scale:.3g}" for n, scale in zip(names, self.scales, strict=False)
        ]
        if hidden := len(self.scales) - len(names):
            lines.append(f"and {hidden} more")
        return "\n".join(lines)


def _frozen(values: Any, name: str) -> np.ndarray:
    array = check_array(
        values, dtype=np.float64, copy=True, ensure_2d=False, allow_nd=True, input_name=name
    )
    array.flags.writeable = False
    return array
