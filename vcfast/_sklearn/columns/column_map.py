"""The fitted transformer from the user's columns to encoded columns, and from those to features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite

from ..data.cells import Column, by_name, read_columns
from ..data.rows import dense, working_type
from ..data.validation import checked_numbers, is_small_and_finite, on_host
from .encoders import Encoder, encoder_from_dict
from .ranks import Ranks, check_knots


class NewRows(NamedTuple):
    values: Any
    """A number or a level's code for each cell, with NaN for a missing number."""
    encoded: Any


@dataclass(frozen=True, eq=False, repr=False)
class ColumnMap:
    """Takes a table's columns to the features that a kernel sees.

    Strings, dates and missing values are encoded. A number is replaced by its rank, if there are
    knots. Then all features that came from a column are multiplied by its scale. `KernelSelector`
    learns a map as part of its choice. Like a kernel, it is a frozen value.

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
        scales, knots, names, encoders = _frozen(self.scales, "scales"), None, None, None
        if scales.ndim != 1:
            raise ValueError(f"scales must be 1-D, but has shape {scales.shape}")
        if self.knots is not None:
            knots = check_knots(_frozen(self.knots, "knots"), len(scales))
        if self.names is not None:
            names = tuple(self.names)
        if self.encodings is not None:
            encoders = tuple(
                each if isinstance(each, Encoder) else encoder_from_dict(each)
                for each in self.encodings
            )
        for name, values in (("names", names), ("encodings", encoders)):
            if values is not None and len(values) != len(scales):
                raise ValueError(f"there are {len(values)} {name} for {len(scales)} scales")
        vars(self).update(scales=scales, knots=knots, names=names, encodings=encoders)

    def transform(self, X: Any) -> Any:
        """Returns the features that the kernel sees, in float64. Sparse rows stay sparse.

        Args:
            X: Rows with the columns that the map was learned on.
        """
        return self._apply(self._read(X).encoded)

    # From the user's rows to encoded columns

    def _read(self, X: Any, estimator: Any = None) -> NewRows:
        """Checks the user's rows, and encodes them.

        Plain numbers are copied only to fill missing values. With an `estimator`, they get the
        errors and warnings that scikit-learn gives in its name.
        """
        if self.encodings is not None:
            return self._encode_table(self._read_table(X))
        if self.names is None and is_small_and_finite(X, len(self.scales)):
            return NewRows(X, X)
        X = by_name(on_host(X), self.names)
        fills = None if sparse.issparse(X) else self._fills
        X = checked_numbers(X, estimator, allows_missing=fills is not None)
        self._check_columns(X.shape[1])
        if fills is not None and (is_missing := np.isnan(X)).any():
            return NewRows(X, np.where(is_missing, fills.astype(working_type(X)), X))
        return NewRows(X, X)

    def _read_table(self, X: Any) -> list[Column]:
        """Returns the map's columns of X, in the map's order."""
        X = by_name(on_host(X), self.names)
        if (table := read_columns(dense(X))) is None:
            raise ValueError(f"X must be a table with at least one row, not of shape {np.shape(X)}")
        self._check_columns(len(table))
        return table

    def _encode_table(self, table: list[Column]) -> NewRows:
        """Encodes a number for each column, then the flags, then the target encodings."""
        assert self._fills is not None
        pairs = zip(self.encodings, table, strict=True)
        values = np.stack([encoder.transform(column) for encoder, column in pairs], 1)
        flags, target_encodings = [], []
        for encoder, column, own in zip(self.encodings, table, values.T, strict=True):
            if encoder.n_flags:
                flags.append(encoder.flags(column, own))
            for name, of_levels in encoder.target_encodings.items():
                target_encodings.append(of_levels[encoder.level_codes(name, own)])
        filled = np.where(np.isnan(values), self._fills, values)
        return NewRows(values, np.hstack([filled, *flags, *target_encodings]))

    def _unfilled(self, encoded: np.ndarray, index: int) -> np.ndarray:
        """Returns one column's numbers, with NaN where one of its flags is set."""
        start = len(self.scales) + self._flag_counts[:index].sum()
        flags = encoded[:, start : start + self._flag_counts[index]]
        return np.where(flags.any(1), np.nan, encoded[:, index])

    def _check_columns(self, count: int) -> None:
        if count != len(self.scales):
            raise ValueError(f"X has {count} columns, but the ColumnMap has {len(self.scales)}")

    @cached_property
    def _fills(self) -> np.ndarray | None:
        """What stands in for each column's missing values, or None if those are refused."""
        if self.encodings is None:
            return None
        return np.array([encoder.fill for encoder in self.encodings])

    @cached_property
    def _flag_heights(self) -> np.ndarray:
        return np.array([encoder.flag_height for encoder in self.encodings])

    @cached_property
    def _flag_counts(self) -> np.ndarray:
        return np.array([encoder.n_flags for encoder in self.encodings])

    @cached_property
    def _sources(self) -> np.ndarray:
        """The index of the user's column that each encoded column comes from."""
        target_widths = [
            sum(of_levels.shape[1] for of_levels in encoder.target_encodings.values())
            for encoder in self.encodings
        ]
        columns = np.arange(len(self.scales))
        return np.concatenate([columns.repeat(n) for n in (1, self._flag_counts, target_widths)])

    # From encoded columns to features

    def _apply(self, encoded: Any) -> Any:
        """Returns the features of encoded columns."""
        if self.encodings is not None:
            features = self._expanded(encoded)
            return np.multiply(features, self.scales[self._owners], out=features)
        X = self._ranked(encoded)
        if sparse.issparse(X):
            return sparse.csr_array((X.data * self.scales[X.indices], X.indices, X.indptr), X.shape)
        return X * self.scales

    def _expanded(self, encoded: np.ndarray) -> np.ndarray:
        """Returns a table's features before scaling: the numbers, the flags, the target encodings
        and the one-hot columns, in that order."""
        own, added = encoded[:, : len(self.scales)], encoded[:, len(self.scales) :]
        is_one_hot = self._is_one_hot
        widths = self._one_hot_widths[is_one_hot]
        first_one_hot = self._width - widths.sum()
        features = np.zeros((len(encoded), self._width))
        numbers = self._ranked(own)[:, ~is_one_hot]
        np.concatenate([numbers, added], axis=1, out=features[:, :first_one_hot])
        # Rare and unknown levels share a category's last one-hot column.
        codes = np.minimum(own[:, is_one_hot].astype(int), widths - 1)
        starts = first_one_hot + widths.cumsum() - widths
        features[np.arange(len(features))[:, None], starts + codes] = 1
        return features

    def _ranked(self, numbers: Any) -> Any:
        return numbers if self._ranks is None else self._ranks(numbers)

    @cached_property
    def _ranks(self) -> Ranks | None:
        return None if self.knots is None else Ranks(self.knots)

    @cached_property
    def _one_hot_widths(self) -> np.ndarray:
        return np.array([encoder.one_hot_width for encoder in self.encodings])

    @cached_property
    def _is_one_hot(self) -> np.ndarray:
        return self._one_hot_widths > 0

    @cached_property
    def _owners(self) -> np.ndarray:
        """The index of the user's column that each feature comes from."""
        columns = np.arange(len(self.scales))
        if self.encodings is None:
            return columns
        numbers, added = columns[~self._is_one_hot], self._sources[len(columns) :]
        return np.concatenate([numbers, added, columns.repeat(self._one_hot_widths)])

    @property
    def _width(self) -> int:
        """The number of features."""
        return len(self.scales if self.encodings is None else self._owners)

    # As a value

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        return (
            self.scales.tobytes(),
            None if self.knots is None else self.knots.tobytes(),
            self.names,
            self.encodings and tuple(encoder.key for encoder in self.encodings),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ColumnMap) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        encodings = self.encodings and [encoder.as_dict() for encoder in self.encodings]
        return ColumnMap, (self.scales, self.knots, self.names, encodings)

    def __repr__(self) -> str:
        steps = "scaled" if self.knots is None else "ranked and scaled"
        if self.encodings is not None:
            steps = f"encoded and {steps}" if self.knots is None else f"encoded, {steps}"
        return f"ColumnMap({len(self.scales)} columns, {steps})"

    def __str__(self) -> str:
        names = [str(name) for name in self.names or range(len(self.scales))]
        width = max(map(len, ["column", *names]))
        rows = [("column", "scale", "read as" if self.encodings else "")]
        for index, name in enumerate(names):
            kind = str(self.encodings[index]) if self.encodings else ""
            rows.append((name, f"{self.scales[index]:.3g}", kind))
        lines = [f"{name:<{width}}  {scale:<8}  {kind}".rstrip() for name, scale, kind in rows]
        return "\n".join([repr(self), *lines])


@dataclass(frozen=True, eq=False, repr=False)
class _NumbersMap(ColumnMap):
    """A model's map of plain numbers, which also knows what stands in for missing values."""

    medians: np.ndarray | None = None

    @cached_property
    def _fills(self) -> np.ndarray | None:
        return self.medians


class IdentityMap(_NumbersMap):
    """The map of a model that takes numbers as given."""

    def __post_init__(self) -> None:
        """Keeps the scales uncopied, since sparse rows may have many millions of columns."""

    def _apply(self, encoded: Any) -> Any:
        return encoded


def map_of_model(
    columns: ColumnMap | None, width: int, names: Any = None, medians: np.ndarray | None = None
) -> ColumnMap:
    """Returns the map by which a model reads new rows. A table's map serves as it is.

    Args:
        columns: The map of the fit, or None if it took numbers as given.
        width: The number of encoded columns.
        names: The names of the fit's columns, if it had any.
        medians: What stands in for missing values among plain numbers, or None to refuse them.
    """
    names = None if names is None else tuple(names)
    if columns is None:
        return IdentityMap(np.broadcast_to(1.0, width), names=names, medians=medians)
    if columns.encodings is None:
        return _NumbersMap(columns.scales, columns.knots, names, medians=medians)
    return columns


def _frozen(values: Any, name: str) -> np.ndarray:
    """Returns a finite, read-only copy."""
    array = np.array(values, float)
    assert_all_finite(array, input_name=name)
    array.flags.writeable = False
    return array
