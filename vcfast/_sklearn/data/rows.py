"""Rows of the user's X, which stay where they are until some are wanted."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse

from ..._core.inputs import as_matrix
from ..._core.matrix import Samples, SparseRows, upload

# Rows are copied in blocks of this many values, small enough for the allocator to reuse.
VALUES_PER_BLOCK = 2**20
# Distances and scores are computed in blocks of this many, large enough to keep the cores busy.
SCORES_PER_BLOCK = 2**22
# A sample of this many rows gives a column's median, spread or quantiles well enough.
COLUMN_SAMPLE_ROWS = 4096
# The pairs of this many rows give a median distance well enough.
DISTANCE_SAMPLE_ROWS = 256
# The medians of this many rows lie amid the data, which is all that an origin needs.
_ORIGIN_ROWS = 64


@dataclass(frozen=True)
class Rows:
    X: Any
    """An array or a CSR matrix of any real type. It is never written to."""
    index: np.ndarray
    device: torch.device
    dtype: type
    column_map: Any = None
    """A `ColumnMap`, which rows go through as they are read."""
    origin: Any = None
    """A mapped row to measure from, which is sparse if X is."""

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, positions: Any) -> "Rows":
        return replace(self, index=self.index[positions])

    def __reduce__(self) -> tuple[Any, ...]:
        """Sends a worker just these rows."""
        own = replace(self, X=self.X[self.index], index=np.arange(len(self)))
        return Rows, tuple(vars(own).values())

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.X)

    @property
    def columns(self) -> int:
        """How many columns the kernel sees."""
        return self.X.shape[1] if self.column_map is None else self.column_map._width

    @property
    def values_a_row(self) -> float:
        return self.X.size / self.X.shape[0] if self.is_sparse else self.columns

    def on_host(self) -> Any:
        """Returns a copy of the rows, as the kernel sees them."""
        rows = self.X[self.index]
        if self.is_sparse:
            rows = sparse.csr_array(rows)
            rows.sum_duplicates()
        return for_the_kernel(rows, self.column_map, self.origin, self.dtype)

    def on_device(self) -> Samples:
        is_whole = len(self) == self.X.shape[0] and (np.diff(self.index) > 0).all()
        is_plain = self.origin is None and self.column_map is None and self.X.dtype == self.dtype
        return as_features(self.X if is_whole and is_plain else self.on_host(), self.device)

    def parts(self) -> Iterator[slice]:
        """Yields ranges of positions whose rows are few enough to copy."""
        size = max(int(VALUES_PER_BLOCK / (self.values_a_row + 1)), 1)
        return (slice(at, at + size) for at in range(0, len(self), size))

    def blocks(self) -> Iterator[tuple[slice, Any]]:
        return ((part, self[part].on_host()) for part in self.parts())

    def centred(self) -> "Rows":
        """Returns the rows less their medians, which changes no distance and keeps more digits."""
        if self.origin is not None:
            return self
        return replace(self, origin=self.medians(_ORIGIN_ROWS))

    def medians(self, most_rows: int) -> Any:
        fitting = max(8 * VALUES_PER_BLOCK / (self.values_a_row + 1), 64)
        stride = int(len(self) / min(most_rows, fitting)) + 1
        return medians_of(self[::stride].on_host())


def for_the_kernel(X: Any, column_map: Any, origin: Any, dtype: Any) -> Any:
    """Maps rows, measures them from the origin, and only then rounds them."""
    X = X if column_map is None else column_map._apply(X)
    return (X if origin is None else shifted(X, origin)).astype(dtype, copy=False)


def medians_of(X: Any) -> Any:
    """Returns the columns' lower medians as one row, which is sparse if X is."""
    if not sparse.issparse(X):
        return torch.from_numpy(X).median(0, keepdim=True).values.numpy()
    columns, counts = np.unique(X.indices, return_counts=True)
    full = columns[2 * counts >= X.shape[0]]  # the others' medians are zero
    medians = medians_of(X[:, full].toarray())[0]
    return sparse.csr_array((medians, full, [0, len(full)]), shape=(1, X.shape[1]))


def shifted(X: Any, origin: Any) -> Any:
    if sparse.issparse(X) and origin.nnz == 0:
        return X
    return X - (origin[np.zeros(X.shape[0], int)] if sparse.issparse(X) else origin)


def working_type(X: Any) -> type:
    return np.float32 if X.dtype == np.float32 else np.float64


def as_features(X: Any, device: torch.device) -> Samples:
    if sparse.issparse(X):
        return SparseRows.from_csr(X).to(device)
    return upload(as_matrix(X, "X"), device)


def dense(X: Any) -> np.ndarray:
    return X.toarray() if sparse.issparse(X) else X
