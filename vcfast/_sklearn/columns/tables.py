"""Reads the training rows, and fits their `ColumnMap`: first without labels, then with them."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..data.cells import Column, by_name, read_columns
from ..data.dataset import Dataset
from ..data.rows import COLUMN_SAMPLE_ROWS
from ..data.validation import on_host, prepare
from ..grouping.splitter import Splitter
from ..messages import about_columns, warn
from .column_map import ColumnMap, map_of_model
from .encoders import ONE_HOT_HEIGHT, Encoder
from .kinds import Reading, is_id, read_as
from .target_encoding import Targets, fit_target_encoding

# The spread of a target encoding, in standard deviations of a number. It is noisier than a
# measurement, so it counts for a little less.
_TARGET_ENCODING_SPREAD = 0.7
# The standard deviation of 0 and 1 in equal shares. A rare level is not scaled up beyond that.
_BINARY_SPREAD = 0.5


def read_training_rows(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    *,
    columns: ColumnMap | None,
    drops_ids: bool,
    numbers_only: bool = False,
) -> Dataset:
    """Validates the arguments of a fit, and encodes X as far as that needs no labels.

    The rows hold the encoded columns, without target encodings. Their map has the scales and knots
    of `columns`, or else keeps the numbers' units. Plain numbers without `columns` get no map.

    Args:
        estimator: The one that is fitted, on which the columns' number and names are recorded.
        X: The user's rows.
        y: Their labels.
        sample_weight: Their weights. Rows of weight 0 stay in the matrix, but are not in use.
        columns: A map that says how to read each column. Without one, the kinds are learned.
        drops_ids: Whether integers that number the rows are left unused, if the kinds are learned.
        numbers_only: Whether X must be finite numbers, unless there are `columns`.
    """
    X, doubts = by_name(on_host(X)), ""
    if columns is not None:
        _check_map(columns, estimator)
        X = by_name(X, columns.names)
        table, encoders = _read_under(columns, X)
    elif numbers_only or estimator._is_precomputed():
        table, encoders = [], []
    else:
        table, readings = _read_and_decide_kinds(X, drops_ids)
        encoders = [reading.encoder for reading in readings]
        doubts = about_columns((c.name, r.doubt) for c, r in zip(table, readings, strict=True))
        if table and all(reading.is_lost for reading in readings):
            raise ValueError(f"X has no column to learn from: {doubts}")

    if not table:
        data = prepare(estimator, X, y, sample_weight)
        if columns is not None:
            columns._check_columns(data.rows.columns)
        return data.mapped(columns)

    unscaled = ColumnMap(np.ones(len(table)), encodings=encoders)
    encoded = unscaled._encode_table(table).encoded
    data = prepare(estimator, X, y, sample_weight, encoded[:, : len(table)])
    if doubts:
        warn(doubts)
    data = replace(data, rows=replace(data.rows, X=encoded, column_map=unscaled))
    if columns is None:
        columns = ColumnMap(_scales_as_given(data), names=data.names)
    # A column that may get a target encoding still needs its rare levels.
    encoders = [encoder if encoder.level_counts else encoder.pruned() for encoder in encoders]
    return data.mapped(replace(columns, names=columns.names or data.names, encodings=encoders))


def has_target_encoding(data: Dataset) -> bool:
    """Returns whether any column could get a target encoding."""
    columns = data.rows.column_map
    return columns is not None and any(each.level_counts for each in columns.encodings or ())


def target_encoded(data: Dataset, splitter: Splitter) -> Dataset:
    """Adds the target encodings that clearly predict the labels, to the rows and to their map.

    No row sees a label from its own group or test fold. The user's rows that are not in `data` are
    encoded as new rows are.
    """
    if not has_target_encoding(data):
        return data
    X, columns = data.rows.X, data.rows.column_map
    targets, spreads = (
        Targets.of(data.codes, data.sample_weights, splitter.order(data)),
        _spreads(data),
    )
    encoders, added = [], []
    for index, encoder in enumerate(columns.encodings):
        kept, spread = {}, spreads[index] * _TARGET_ENCODING_SPREAD
        for name, n_levels in encoder.level_counts.items():
            levels = encoder.level_codes(name, columns._unfilled(X, index))
            if encoding := fit_target_encoding(levels[data.rows.index], n_levels, targets):
                kept[name] = spread * encoding.of_levels
                of_rows = kept[name][levels]
                of_rows[data.rows.index] = spread * encoding.of_training_rows
                added.append(of_rows)
        encoders.append(replace(encoder, target_encodings=kept).pruned())
    if added:
        X = np.hstack([X, *added])
    columns = replace(columns, encodings=encoders)
    return replace(data, rows=replace(data.rows, X=X, column_map=columns, origin=None))


def map_for_new_rows(data: Dataset, fills_missing: bool) -> ColumnMap:
    """Returns the map for a model that was fitted on `data`.

    With `fills_missing`, a missing value among plain, dense numbers counts as its column's median.
    """
    rows, medians = data.rows, None
    is_table = rows.column_map is not None and rows.column_map.encodings is not None
    if fills_missing and not (is_table or data.is_precomputed or rows.is_sparse):
        medians = replace(rows, column_map=None).medians(COLUMN_SAMPLE_ROWS)[0].astype(float)
    return map_of_model(rows.column_map, rows.X.shape[1], data.names, medians)


def _check_map(columns: Any, estimator: Any) -> None:
    if not isinstance(columns, ColumnMap):
        raise TypeError(f"columns must be a ColumnMap or None, not {columns!r}")
    if estimator._is_precomputed():
        raise ValueError("a precomputed kernel has no columns to map; set columns=None")


def _read_and_decide_kinds(X: Any, drops_ids: bool) -> tuple[list[Column], list[Reading]]:
    """Returns the columns of X and how each is read, or none of either if X is plain numbers."""
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and not np.isnan(X.sum()):
        return [], []
    table = read_columns(X) or []
    drops_ids = drops_ids and not all(map(is_id, table))

    def is_plain(column: Column) -> bool:
        is_complete = column.holds_numbers and not np.isnan(column.values).any()
        return is_complete and not (drops_ids and is_id(column))

    if all(map(is_plain, table)):
        return [], []
    return table, [read_as(column, drops_ids) for column in table]


def _read_under(columns: ColumnMap, X: Any) -> tuple[list[Column], list[Encoder]]:
    """Returns the columns of X and encoders of the map's kinds, or none for plain numbers."""
    if columns.encodings is not None:
        table = columns._read_table(X)
        pairs = zip(columns.encodings, table, strict=True)
        return table, [encoder.for_refit(column) for encoder, column in pairs]
    # These rows may have missing values, although those that the map was learned on had none.
    table, readings = _read_and_decide_kinds(X, drops_ids=False)
    encoders = [reading.encoder for reading in readings]
    if not table or any(encoder.kind not in ("number", "duration") for encoder in encoders):
        return [], []
    columns._check_columns(len(table))
    return table, encoders


def _spreads(data: Dataset) -> np.ndarray:
    """Returns each column's standard deviation, or for a category what counts as one."""
    columns = data.rows.column_map
    numbers = data.rows.X[data.rows.index, : len(columns.scales)]
    numbers -= numbers[0].copy()  # a constant column is then exactly zero
    return np.where(columns._is_one_hot, 1 / ONE_HOT_HEIGHT, numbers.std(0))


def _scales_as_given(data: Dataset) -> np.ndarray:
    """Returns scales that leave numbers as they are, and give other columns their median spread."""
    kinds = np.array([encoder.kind for encoder in data.rows.column_map.encodings])
    spreads = np.where(kinds == "binary", _BINARY_SPREAD, _spreads(data))
    is_number, varies = kinds == "number", spreads > 0
    usual = np.median(spreads[is_number & varies]) if (is_number & varies).any() else 1
    return np.divide(usual, spreads, out=np.ones(len(kinds)), where=varies & ~is_number)
