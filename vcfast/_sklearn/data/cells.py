"""Reads the cells of a frame or an array, column by column, whichever library holds them."""

from collections import Counter
from datetime import time, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.exceptions import DuplicateError
from scipy import sparse

MISSING = ""
"""The level that stands for a missing value among strings."""


class Column(NamedTuple):
    """One of the user's columns, as read."""

    name: Any
    holds: Literal["numbers", "whole numbers", "durations", "dates", "strings"]
    values: np.ndarray
    """Numbers, or seconds (for dates, since 1970), with NaN for a missing value. For strings, each
    row's index into `levels`."""
    levels: tuple[str, ...] = ()
    """The distinct strings."""
    is_categorical: bool = False
    has_zone: bool = False
    """Whether dates have a time zone."""
    digits: "Column | None" = None
    """The cells as strings, if they are integers that `values` had to round."""

    @property
    def holds_numbers(self) -> bool:
        return self.holds in ("numbers", "whole numbers") and not self.is_categorical

    @property
    def is_empty(self) -> bool:
        """Whether all values are missing, so that `holds` says nothing."""
        return self.levels == (MISSING,) or bool(np.isnan(self.values).all())

    def as_strings(self) -> "Column":
        """Returns the column with each value spelled out, and dates in ISO 8601."""
        if self.holds == "strings":
            return self
        if self.digits:
            return self.digits
        numbers, indices = np.unique(self.values, return_inverse=True)
        levels = iso_strings(numbers) if self.holds == "dates" else map(_spelled, numbers)
        return self._replace(holds="strings", values=indices, levels=tuple(levels))


def iso_strings(seconds: np.ndarray) -> list[str]:
    """Spells seconds since 1970 as times without a zone, and NaN as a missing value."""
    times = (seconds * 1e6).round().astype("datetime64[us]")
    return np.where(np.isnat(times), MISSING, np.datetime_as_string(times)).tolist()


def as_frame(X: Any) -> Any:
    """Returns a pandas, polars or Arrow table as a narwhals frame, and None for anything else."""
    try:
        frame = nw.from_native(X, pass_through=True)
    except DuplicateError:
        names = Counter(getattr(X, "column_names", None) or X.columns)
        repeated = [name for name, count in names.items() if count > 1]
        raise ValueError(f"X has several columns named {repeated}; rename or drop some") from None
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame; collect it first")
    return frame if isinstance(frame, nw.DataFrame) else None


def names_of(X: Any) -> tuple[str, ...] | None:
    """Returns a frame's column names as strings, or None if none of them is a string."""
    names = getattr(as_frame(X), "columns", [])
    return tuple(map(str, names)) if any(isinstance(name, str) for name in names) else None


def by_name(X: Any, names: Any = None) -> Any:
    """Returns a frame's columns `names` in that order, or all, with strings as their names. If X
    has no names, it is returned as it is."""
    frame = as_frame(X)
    given = getattr(frame, "columns", [])
    others = {name: str(name) for name in given if not isinstance(name, str)}
    if len(others) == len(given):
        return X
    if others:
        frame = as_frame(X := frame.to_native().rename(columns=others))  # only pandas has such
    if names is None or frame.columns == [*names]:
        return X
    if missing := sorted({*names} - {*frame.columns}):
        raise ValueError(f"X lacks the columns {missing}, which the fit had")
    return frame.select(*names).to_native()


def read_columns(X: Any) -> list[Column] | None:
    """Returns the columns of a dense table, or None if X is sparse, complex, empty or not 2-D."""
    is_sparse_frame = hasattr(getattr(X, "sparse", None), "to_coo")
    if sparse.issparse(X) or is_sparse_frame:
        return None
    if (frame := as_frame(X)) is not None:
        return [*map(_read_series, frame.iter_columns())] if all(frame.shape) else None
    # NumPy would pad every string of a list to the length of the longest.
    array = np.asarray(X, object if isinstance(X, list | tuple) else None)
    if array.ndim != 2 or not array.size or array.dtype.kind == "c":
        return None
    if array.dtype.kind in "biuf":
        return [Column(index, "numbers", values) for index, values in enumerate(array.T)]
    if array.dtype.kind in "mM":
        return [_read_times(index, values) for index, values in enumerate(array.T)]
    return [_read_objects(index, cells) for index, cells in enumerate(array.T.tolist())]


def is_missing(value: Any) -> bool:
    """Returns whether a cell is None, NaN, NaT or pandas' NA."""
    # NaN and NaT differ from themselves. NA gives NA, which has no truth value.
    return type(value) is not str and (value is None or str(value == value) != "True")


def _read_series(series: Any) -> Column:
    dtype, name = series.dtype, series.name
    if dtype.is_numeric() or dtype == nw.Boolean:
        if (values := series.to_numpy()).dtype.kind not in "biuf":
            values = series.cast(nw.Float64).to_numpy()
        if not dtype.is_integer():
            return Column(name, "numbers", values)
        is_rounded = values.dtype.kind == "f" and (abs(values) >= 2**53).any()
        digits = _read_objects(name, series.to_list()).as_strings() if is_rounded else None
        return Column(name, "whole numbers", values, digits=digits)
    if dtype in (nw.Datetime, nw.Date, nw.Duration):
        if dtype == nw.Date:
            series = series.cast(nw.Datetime("ms"))
        has_zone = getattr(dtype, "time_zone", None) is not None
        return _read_times(name, series.to_numpy())._replace(has_zone=has_zone)
    if dtype not in (nw.Categorical, nw.Enum):
        return _read_objects(name, series.to_list())
    # Beside a missing value, pandas would turn integers into floats.
    present = iter(series.drop_nulls().to_list())
    cells = [None if is_null else next(present) for is_null in series.is_null().to_list()]
    return _read_objects(name, cells)._replace(is_categorical=True)


def _read_times(name: Any, times: np.ndarray) -> Column:
    if times.dtype.kind == "m":
        return Column(name, "durations", times / np.timedelta64(1, "s"))
    times = times.astype("datetime64[us]")
    return Column(name, "dates", (times - np.datetime64(0, "us")) / np.timedelta64(1, "s"))


def _read_objects(name: Any, cells: list[Any]) -> Column:
    """Reads Python objects as numbers or durations if all are such, and otherwise as strings."""
    try:
        distinct, indices = _factorize(cells)
    except TypeError:
        distinct, indices = _factorize([_hashable(name, cell) for cell in cells])
    distinct = [None if is_missing(value) else value for value in distinct]
    if all(value is None or _is_number(value) for value in distinct):
        are_whole = all(isinstance(value, Integral | None) for value in distinct)
        numbers = np.array(distinct, float)[indices]
        return Column(name, "whole numbers" if are_whole else "numbers", numbers)
    if all(isinstance(value, time | timedelta | None) for value in distinct):
        return Column(name, "durations", np.array([*map(_seconds, distinct)])[indices])
    # Distinct objects may be spelled alike, as 1 and "1" are.
    levels, codes = _factorize([*map(_spelled, distinct)])
    return Column(name, "strings", codes[indices], tuple(levels))


def _hashable(name: Any, cell: Any) -> Any:
    """Returns a cell as a key. Arrow and polars hold an interval of pandas as a dict."""
    if isinstance(cell, dict) and cell.keys() == {"left", "right"}:
        return "({left}, {right}]".format(**cell)
    try:
        hash(cell)
    except TypeError as error:
        raise TypeError(
            f"column {name!r} of X holds an {error}; each cell of that argument must be a string, "
            "a date or a number"
        ) from None
    return cell


def _factorize(values: list[Any]) -> tuple[list[Any], np.ndarray]:
    """Returns the distinct values in the order that they come, and each value's index there."""
    distinct = {value: index for index, value in enumerate(dict.fromkeys(values))}
    return list(distinct), np.fromiter(map(distinct.__getitem__, values), int, len(values))


def _spelled(value: Any) -> str:
    """Returns a cell as a string. Equal numbers, as 1, 1.0 and True are, get the same one."""
    if type(value) is str:
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if is_missing(value):
        return MISSING
    if isinstance(value, Real | Decimal | np.bool_) and float(value).is_integer():
        return str(int(value))  # type: ignore[arg-type]
    return str(value)


def _is_number(value: Any) -> bool:
    """Returns whether a cell is a number. An integer too long for a float counts as a code."""
    if isinstance(value, int):
        return abs(value) <= 2**53
    return isinstance(value, Real | Decimal | np.bool_)


def _seconds(value: time | timedelta | None) -> float:
    if isinstance(value, time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    return np.nan if value is None else value.total_seconds()
