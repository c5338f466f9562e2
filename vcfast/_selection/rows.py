"""Rows of the user's X, which stay where they are until some are wanted."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse

from .._inputs import as_matrix
from .._matrix import Samples, SparseRows
from .centring import for_the_kernel, medians_of
from .ranks import Ranks

_VALUES_AT_ONCE = 2**20
_MEDIAN_ROWS = 4096  # an origin need only lie amid the rows


@dataclass(frozen=True)
class Rows:
    X: Any
    """An array or a CSR matrix of any real type. It is never written to."""
    index: np.ndarray
    device: torch.device
    dtype: type
    origin: Any = None
    """A row to measure from, which is sparse if X is."""
    scales: np.ndarray | None = None
    """What the columns are then multiplied by."""
    ranks: Ranks | None = None
    """They first replace the columns, the origin's too."""

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, positions: Any) -> "Rows":
        return replace(self, index=self.index[positions])

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets just these rows."""
        own = replace(self, X=self.X[self.index], index=np.arange(len(self)))
        return Rows, tuple(vars(own).values())

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.X)

    @property
    def columns(self) -> int:
        return self.X.shape[1]

    @property
    def values_a_row(self) -> float:
        return self.X.size / self.X.shape[0]

    def on_host(self) -> Any:
        """Returns a copy."""
        rows = self.X[self.index]
        if self.is_sparse:
            rows = sparse.csr_array(rows)
            rows.sum_duplicates()
        ranks, origin = self.ranks, self.origin
        origin = origin if ranks is None or origin is None else ranks(origin)
        rows = for_the_kernel(rows, ranks, origin, self.scales)  # before any rounding
        return rows.astype(self.dtype, copy=False)

    def on_device(self) -> Samples:
        is_whole = len(self) == self.X.shape[0] and (np.diff(self.index) > 0).all()
        is_plain = (
            is_whole and self.origin is None and self.scales is None and self.X.dtype == self.dtype
        )
        return as_features(self.X if is_plain else self.on_host(), self.device)

    def parts(self) -> Iterator[slice]:
        """Yields ranges of positions whose rows are few enough to copy."""
        size = max(int(_VALUES_AT_ONCE / (self.values_a_row + 1)), 1)
        return (slice(at, at + size) for at in range(0, len(self), size))

    def blocks(self) -> Iterator[tuple[slice, Any]]:
        return ((part, self[part].on_host()) for part in self.parts())

    def centred(self) -> "Rows":
        """Returns the rows less their medians, unless they have an origin."""
        if self.origin is not None:
            return self
        count = min(_MEDIAN_ROWS, max(8 * _VALUES_AT_ONCE / (self.values_a_row + 1), 64))
        sample = replace(self, scales=None, ranks=None)[:: int(len(self) / count) + 1]
        return replace(self, origin=medians_of(sample.on_host()))


def as_features(X: Any, device: Any) -> Samples:
    return (SparseRows.from_csr(X) if sparse.issparse(X) else as_matrix(X, "X")).to(device)


def dense(X: Any) -> np.ndarray:
    return X.toarray() if sparse.issparse(X) else X
