"""Explains a classifier's predictions, in the form that shap's plots take."""

from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .columns.encoders import DateEncoder, Encoder, QuantityEncoder
from .data.cells import Column
from .data.rows import dense
from .model.model import Model
from .model.shapley import explainer_of

_SECONDS_PER_YEAR = 31_556_952


class Shapley(NamedTuple):
    values: np.ndarray
    base_values: np.ndarray
    pairs: np.ndarray
    """[row, 2]: the class that a positive value speaks for, and the one that it speaks against."""


def shapley_values(model: Model, rows: Any, device: Any) -> Shapley:
    """Explains the score for the second of two classes, or else for each row's predicted class
    against its runner-up."""
    explainer = explainer_of(model, device)
    if len(model.classes) == 2:
        pairs = np.tile([1, 0], (rows.shape[0], 1))
        return Shapley(*explainer(rows, pairs), pairs)
    decisions = model.decisions(rows, device)
    pairs = (-decisions).argsort(kind="stable")[:, :2]
    values, base_values = explainer(rows, pairs)
    if model.calibration and not model.decides_by_votes:
        # Two log probabilities differ by the slope times their pair's score, and by a little that
        # the other pairs add. That goes into the base value.
        values = values * model.calibration.slope
        own, rival = np.take_along_axis(decisions, pairs, 1).T
        base_values = own - rival - values.sum(1)
    return Shapley(values, base_values, pairs)


def explanation(found: Shapley, model: Model, X: Any, names: list[str]) -> Any:
    """shap's plots take only its own class. They draw `data`, and print `display_data`."""
    if model.columns.encodings is None:
        data, shown = dense(model.columns._read(X).values), None
    else:
        table = model.columns._read_table(X)
        data = np.stack([*map(_drawn, table, model.columns.encodings)], 1)
        shown = np.stack([*map(_printed, table)], 1)
        if not any(isinstance(cell, str) for cell in data[0]):
            data = data.astype(float)
    kind = import_module("shap").Explanation if find_spec("shap") else SimpleNamespace
    result = kind(
        values=found.values,
        base_values=found.base_values,
        data=data,
        display_data=shown,
        feature_names=names,
    )
    result.compared_classes = model.classes[found.pairs]
    return result


def _drawn(column: Column, encoder: Encoder) -> np.ndarray:
    """Returns cells that can be sorted: all numbers or all strings. A date is a fractional year."""
    if isinstance(encoder, DateEncoder):
        return (1970 + encoder.transform(column) / _SECONDS_PER_YEAR).astype(object)
    if isinstance(encoder, QuantityEncoder):
        return encoder.transform(column).astype(object)
    return _printed(column)


def _printed(column: Column) -> np.ndarray:
    if column.holds not in ("strings", "dates"):
        return column.values.astype(float).astype(object)
    strings = column.as_strings()
    levels = [level or "(missing)" for level in strings.levels]
    if column.holds == "dates":
        levels = [level.removesuffix(".000000").removesuffix("T00:00:00") for level in levels]
    return np.array(levels, object)[strings.values]
