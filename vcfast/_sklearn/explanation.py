"""Explains a classifier's predictions, in the form that shap's plots take."""

from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np

from .data.cells import as_frame
from .data.rows import dense
from .model.model import Model
from .model.shapley import explainer_of


def shapley_values(model: Model, rows: Any, device: Any) -> tuple[np.ndarray, np.ndarray]:
    """Explains the score for the second of two classes, or else for each row's predicted class
    against its runner-up."""
    explainer, pairs = explainer_of(model, device), np.tile([1, 0], (rows.shape[0], 1))
    if len(model.classes) > 2:
        pairs = (-model.decisions(rows, device)).argsort(kind="stable")[:, :2]
    return explainer(rows, pairs)


def explanation(values: np.ndarray, bases: np.ndarray, X: Any, names: list[str]) -> Any:
    """shap's plots take only its own class."""
    if (frame := as_frame(X)) is None:
        data = np.asarray(dense(X))
    else:
        are_numbers = all(dtype.is_numeric() for dtype in frame.schema.values())
        data = frame.to_numpy() if are_numbers else np.array(frame.rows(), object)
    kind = import_module("shap").Explanation if find_spec("shap") else SimpleNamespace
    return kind(values=values, base_values=bases, data=data, feature_names=names)
