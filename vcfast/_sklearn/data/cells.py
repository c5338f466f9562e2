"""Reads a frame's or an array's columns as numbers, dates or words, whichever library holds it."""

from datetime import time, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

GAP = ""
"""The level of a missing word."""


class Cells(NamedTuple):
    """One column."""

    name: Any
    holds: Literal["numbers", "whole numbers", "numbered levels", "durations", "dates", "strings"]
    values: np.ndarray
    """Numbers, or seconds since 1970, with NaN for a gap. For strings, places among the levels."""
    levels: tuple[str, ...] = ()

    @property
    def is_empty(self) -> bool:
        """A frame of a few rows cannot tell the type of such a column."""
        return self.levels == (GAP,) or bool(np.isnan(self.values).all())

    def as_strings(self) -> "Cells":
        if self.holds == "strings":
            return self
        numbers, places = np.unique(self.values, return_inverse=True)
        levels = (GAP if x != x else str(x).removesuffix(".0") for x in numbers.tolist())
        return Cells(self.name, "strings", places, tuple(levels))


def as_frame(X: Any) -> Any:
    if isinstance(frame := nw.from_native(X, pass_through=True), nw.LazyFrame):
        raise TypeError("X is a lazy frame; collect it first")
    return frame if isinstance(frame, nw.DataFrame) else None


def names_of(X: Any) -> tuple[str, ...] | None:
    """As in scikit-learn, only strings count as names."""
    names = getattr(as_frame(X), "columns", [None])
    return tuple(names) if all(isinstance(name, str) for name in names) else None


def by_name(X: Any, names: Any) -> Any:
    """Returns a frame's fitted columns in their order, and anything else as it is."""
    if names is None or (found := names_of(X)) is None or found == tuple(names):
        return X
    if missing := sorted({*names} - {*found}):
        raise ValueError(f"X lacks the columns {missing}, which the fit had")
    return as_frame(X).select(*names).to_native()


def cells_of(X: Any) -> list[Cells] | None:
    """Returns None for what is no dense table, which scikit-learn's checks then deal with."""
    if sparse.issparse(X) or hasattr(getattr(X, "sparse", None), "to_coo"):  # as pandas holds it
        return None
    if (frame := as_frame(X)) is not None:
        return [*map(_of_series, frame.iter_columns())] if all(frame.shape) else None
    if (array := np.asarray(X)).ndim != 2 or not array.size:
        return None
    if array.dtype.kind in "biuf":
        return [Cells(at, "numbers", column) for at, column in enumerate(array.T)]
    if array.dtype.kind == "c":
        return None
    objects = array.astype("datetime64[us]") if array.dtype.kind == "M" else X
    return [_of_objects(*column) for column in enumerate(np.asarray(objects, object).T.tolist())]


def _of_series(series: Any) -> Cells:
    dtype, name = series.dtype, series.name
    if dtype.is_numeric() or dtype == nw.Boolean:
        if (values := series.to_numpy()).dtype.kind not in "biuf":
            values = series.cast(nw.Float64).to_numpy()
        return Cells(name, "whole numbers" if dtype.is_integer() else "numbers", values)
    if dtype in (nw.Datetime, nw.Date):
        return Cells(name, "dates", series.dt.timestamp("us").cast(nw.Float64).to_numpy() / 1e6)
    if dtype == nw.Duration:
        milliseconds = series.dt.total_milliseconds().cast(nw.Float64)
        return Cells(name, "durations", milliseconds.to_numpy() / 1e3)
    cells = _of_objects(name, series.to_list())
    is_categorical = dtype in (nw.Categorical, nw.Enum) and cells.holds == "numbers"
    return cells._replace(holds="numbered levels") if is_categorical else cells


def _of_objects(name: Any, values: list[Any]) -> Cells:
    try:
        distinct = {value: at for at, value in enumerate(dict.fromkeys(values))}
    except TypeError as error:
        raise TypeError(
            f"column {name!r} of X holds an {error}; each cell of that argument must be a string, "
            "a date or a number"
        ) from None
    places = np.fromiter(map(distinct.__getitem__, values), int, len(values))
    found = [None if is_missing(value) else value for value in distinct]
    if all(value is None or _is_number(value) for value in found):
        return Cells(name, "numbers", np.array(found, float)[places])
    if all(isinstance(value, time | timedelta | None) for value in found):
        return Cells(name, "durations", np.array([*map(_seconds, found)])[places])
    words = [GAP if value is None else str(value) for value in found]
    levels = {word: at for at, word in enumerate(dict.fromkeys(words))}
    return Cells(name, "strings", np.array([*map(levels.get, words)])[places], tuple(levels))


def _is_number(value: Any) -> bool:
    """An integer that a float cannot hold is a code."""
    if isinstance(value, int):
        return abs(value) <= 2**53
    return isinstance(value, Real | Decimal | np.bool_)


def _seconds(value: time | timedelta | None) -> float:
    if isinstance(value, time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    return np.nan if value is None else value.total_seconds()


def is_missing(value: Any) -> bool:
    """NaN differs from itself, and pandas' NA will not say."""
    return type(value) is not str and (value is None or str(value == value) != "True")
