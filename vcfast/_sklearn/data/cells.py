"""Reads the cells of a frame or an array, column by column, whichever library holds them."""

from datetime import time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

MISSING = ""
"""The level that stands for a missing value among strings."""


class Column(NamedTuple):
    """One of the user's columns, as read."""

    name: Any
    holds: Literal["numbers", "whole numbers", "numbered levels", "durations", "dates", "strings"]
    """A categorical of numbers holds numbered levels."""
    values: np.ndarray
    """Numbers, or seconds (for dates, since 1970), with NaN for a missing value. For strings, each
    row's index into `levels`."""
    levels: tuple[str, ...] = ()
    """The distinct strings."""

    @property
    def holds_numbers(self) -> bool:
        return self.holds in ("numbers", "whole numbers")

    @property
    def is_empty(self) -> bool:
        """Whether all values are missing, so that `holds` says nothing."""
        return self.levels == (MISSING,) or bool(np.isnan(self.values).all())

    def as_strings(self) -> "Column":
        """Returns the column with each number spelled out, whole ones without a point."""
        if self.holds == "strings":
            return self
        numbers, indices = np.unique(self.values, return_inverse=True)
        levels = (MISSING if x != x else str(x).removesuffix(".0") for x in numbers.tolist())
        return Column(self.name, "strings", indices, tuple(levels))


def as_frame(X: Any) -> Any:
    """Returns a pandas, polars or Arrow table as a narwhals frame, and None for anything else."""
    if isinstance(frame := nw.from_native(X, pass_through=True), nw.LazyFrame):
        raise TypeError("X is a lazy frame; collect it first")
    return frame if isinstance(frame, nw.DataFrame) else None


def names_of(X: Any) -> tuple[str, ...] | None:
    """Returns a frame's column names if all are strings, as scikit-learn does, or else None."""
    names = getattr(as_frame(X), "columns", [None])
    return tuple(names) if all(isinstance(name, str) for name in names) else None


def by_name(X: Any, names: Any) -> Any:
    """Returns a frame's columns `names` in that order. If either has no names, returns X."""
    if names is None or (found := names_of(X)) is None or found == tuple(names):
        return X
    if missing := sorted({*names} - {*found}):
        raise ValueError(f"X lacks the columns {missing}, which the fit had")
    return as_frame(X).select(*names).to_native()


def read_columns(X: Any) -> list[Column] | None:
    """Returns the columns of a dense table, or None if X is sparse, complex, empty or not 2-D."""
    is_sparse_frame = hasattr(getattr(X, "sparse", None), "to_coo")
    if sparse.issparse(X) or is_sparse_frame:
        return None
    if (frame := as_frame(X)) is not None:
        return [*map(_read_series, frame.iter_columns())] if all(frame.shape) else None
    array = np.asarray(X)
    if array.ndim != 2 or not array.size or array.dtype.kind == "c":
        return None
    if array.dtype.kind in "biuf":
        return [Column(index, "numbers", values) for index, values in enumerate(array.T)]
    # As objects, times in nanoseconds would become integers.
    objects = np.asarray(array.astype("datetime64[us]") if array.dtype.kind == "M" else X, object)
    return [_read_objects(index, cells) for index, cells in enumerate(objects.T.tolist())]


def is_missing(value: Any) -> bool:
    """Returns whether a cell is None, NaN, NaT or pandas' NA."""
    # NaN and NaT differ from themselves. NA gives NA, which has no truth value.
    return type(value) is not str and (value is None or str(value == value) != "True")


def _read_series(series: Any) -> Column:
    dtype, name = series.dtype, series.name
    if dtype.is_numeric() or dtype == nw.Boolean:
        if (values := series.to_numpy()).dtype.kind not in "biuf":
            values = series.cast(nw.Float64).to_numpy()
        return Column(name, "whole numbers" if dtype.is_integer() else "numbers", values)
    if dtype in (nw.Datetime, nw.Date):
        return Column(name, "dates", series.dt.timestamp("us").cast(nw.Float64).to_numpy() / 1e6)
    if dtype == nw.Duration:
        milliseconds = series.dt.total_milliseconds().cast(nw.Float64)
        return Column(name, "durations", milliseconds.to_numpy() / 1e3)
    column = _read_objects(name, series.to_list())
    is_numbered = dtype in (nw.Categorical, nw.Enum) and column.holds == "numbers"
    return column._replace(holds="numbered levels") if is_numbered else column


def _read_objects(name: Any, cells: list[Any]) -> Column:
    """Reads Python objects as numbers or durations if all are such, and otherwise as strings."""
    try:
        distinct, indices = _factorize(cells)
    except TypeError as error:
        raise TypeError(
            f"column {name!r} of X holds an {error}; each cell of that argument must be a string, "
            "a date or a number"
        ) from None
    distinct = [None if is_missing(value) else value for value in distinct]
    if all(value is None or _is_number(value) for value in distinct):
        return Column(name, "numbers", np.array(distinct, float)[indices])
    if all(isinstance(value, time | timedelta | None) for value in distinct):
        return Column(name, "durations", np.array([*map(_seconds, distinct)])[indices])
    # Distinct objects may be spelled alike, as 1 and "1" are.
    levels, codes = _factorize([MISSING if value is None else str(value) for value in distinct])
    return Column(name, "strings", codes[indices], tuple(levels))


def _factorize(values: list[Any]) -> tuple[list[Any], np.ndarray]:
    """Returns the distinct values in the order that they come, and each value's index there."""
    distinct = {value: index for index, value in enumerate(dict.fromkeys(values))}
    return list(distinct), np.fromiter(map(distinct.__getitem__, values), int, len(values))


def _is_number(value: Any) -> bool:
    """Returns whether a cell is a number. An integer too long for a float counts as a code."""
    if isinstance(value, int):
        return abs(value) <= 2**53
    return isinstance(value, Real | Decimal | np.bool_)


def _seconds(value: time | timedelta | None) -> float:
    if isinstance(value, time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    return np.nan if value is None else value.total_seconds()
