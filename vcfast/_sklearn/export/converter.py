"""What skl2onnx calls: it declares an estimator's outputs, checks its inputs and adds its nodes."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from onnx import helper
from skl2onnx import get_model_alias, update_registered_converter
from skl2onnx.common import data_types as types

from ..classifier import HullClassifier
from ..columns.encoders import CategoryEncoder, NumberEncoder, UnusedEncoder
from ..model.model import Model
from ..selector import KernelSelector
from . import agreement, cells, scores
from .graph import DOUBLE, FLOAT, LEAST_OPSET, Graph

# skl2onnx's options for a classifier, each with its default value first.
_OPTIONS: dict[str, list[Any]] = {
    "zipmap": [True, False, "columns"],
    "raw_scores": [False, True],
    "nocl": [False, True],
    "output_class_labels": [False, True],
}
_REAL_TYPES = types.FloatTensorType, types.DoubleTensorType


def register() -> None:
    """Tells skl2onnx how to convert both estimators."""
    for estimator in (HullClassifier, KernelSelector):
        alias = f"Vcfast{estimator.__name__}"
        update_registered_converter(
            estimator, alias, _check_inputs, _convert, parser=_declare, options=_OPTIONS
        )


def _exportable(estimator: Any) -> Model:
    """Returns the fitted model, or raises an error that says why it cannot be exported."""
    if not getattr(estimator, "refit", True):
        raise ValueError("with refit=False there is no classifier to export; fit with refit=True")
    if estimator._is_precomputed():
        raise ValueError("a precomputed kernel cannot be exported to ONNX; fit on the features")
    return estimator._fitted_model()


def _options(source: Any, estimator: Any) -> dict[str, Any]:
    return source.get_options(estimator, {name: values[0] for name, values in _OPTIONS.items()})


def _labels(model: Model, options: dict[str, Any]) -> np.ndarray:
    """Returns the classes as strings or int64, the two types of label that skl2onnx has."""
    labels = np.arange(len(model.classes)) if options["nocl"] else model.classes
    return labels.astype(object if isinstance(labels[0], str) else np.int64)


def _label_type(labels: np.ndarray) -> Any:
    return types.StringTensorType if labels.dtype == object else types.Int64TensorType


def _declare(scope: Any, estimator: Any, inputs: list[Any], custom_parsers: Any = None) -> Any:
    """Declares the outputs, under the names that skl2onnx gives to those of `SVC`."""
    model, options = _exportable(estimator), _options(scope, estimator)
    labels, zipmap = _labels(model, options), options["zipmap"]
    if zipmap != "columns" and not estimator.probability:
        zipmap = False
    if zipmap and options["output_class_labels"]:
        raise ValueError("the option output_class_labels needs zipmap=False")

    _state_units(estimator, inputs)
    label = _label_type(labels)
    real = types.DoubleTensorType if _has_double(inputs) else types.FloatTensorType
    outputs = [("output_label" if zipmap else "label", label([None]))]
    if zipmap == "columns":
        prefix = "s" if labels.dtype == object else "i"
        outputs += [(f"{prefix}{name}", real([None])) for name in labels]
    elif zipmap:
        row = types.DictionaryType(label([]), types.FloatTensorType([]))  # ZipMap has no double
        outputs.append(("output_probability", types.SequenceType(row)))
    else:
        outputs.append(("probabilities", real([None, len(labels)])))
    if options["output_class_labels"]:
        outputs.append(("class_labels", label([len(labels)])))

    operator = scope.declare_local_operator(get_model_alias(type(estimator)), estimator)
    operator.inputs, operator.zipmap = inputs, zipmap
    operator.outputs.extend([scope.declare_local_variable(*output) for output in outputs])
    return operator.outputs


def _state_units(estimator: Any, inputs: list[Any]) -> None:
    """Describes the inputs that are named columns, however their types were found."""
    names = getattr(estimator, "feature_names_in_", [])
    encoders = dict(zip(names, _encodings(estimator), strict=False))
    for x in inputs:
        if x.raw_name in encoders:
            x.type.doc_string = cells.unit_of(encoders[x.raw_name], _is_string(x))


def _check_inputs(operator: Any) -> None:
    """Raises a ValueError unless the inputs' types and widths suit the fit."""
    model, expected = _exportable(operator.raw_operator), operator.raw_operator.n_features_in_
    for x in operator.inputs:
        if (_is_string(x) and model.columns.encodings is None) or len(x.type.shape) != 2:
            raise ValueError(f"input {x.raw_name!r} must be a matrix of numbers, not {x.type}")
    widths = [x.type.shape[1] for x in operator.inputs]
    if _are_named(operator):
        return
    if all(isinstance(width, int) for width in widths) and sum(widths) != expected:
        raise ValueError(f"the input has {sum(widths)} columns, but the fit had {expected}")


def _convert(scope: Any, operator: Any, container: Any) -> None:
    """Adds the estimator's nodes. A row that `predict` would refuse gets NaN, and no label."""
    estimator, opset = operator.raw_operator, container.target_opset
    if opset < LEAST_OPSET:
        raise ValueError(f"vcfast needs a target_opset of at least {LEAST_OPSET}, not {opset}")
    model, options = _exportable(estimator), _options(container, estimator)
    # skl2onnx takes the file's opset from its nodes, and does not look inside loops.
    add_node = partial(container.add_node, op_version=opset)
    is_single = model.expansion.vectors.dtype == np.float32 and not _has_double(operator.inputs)
    g = Graph(add_node, scope.get_unique_variable_name, opset, is_single)

    def of_block(g: Graph, x: str) -> list[str]:
        # A kernel can give an infinite input a finite score. Adding 0 * x makes that score NaN.
        zero_or_nan = g("Unsqueeze", g.sum(g("Mul", x, 0.0), 1, keepdims=True), [2])
        table = g("Add", scores.pair_table(g, x, model), zero_or_nan)
        results = [scores.decisions(g, table, model)]
        if estimator.probability and not options["raw_scores"]:
            results.append(g("Exp", scores.log_probabilities(g, table, model)))
        return results

    _require_faithful_joins(step for step in scope.operators.values() if step.type != operator.type)
    results = g.in_blocks(_rows(g, operator, model), scores.rows_per_block(model), of_block)
    agreement.require_same_scores(g, model)
    labels = _labels(model, options)
    is_refused = g("IsNaN", g("Mul", g.sum(results[0], 1), 0.0))
    winners = g("Where", is_refused, [len(labels)], g("ArgMax", results[0], axis=1, keepdims=0))
    no_label = "" if labels.dtype == object else np.iinfo(np.int64).min
    label = g("Gather", np.array([*labels, no_label], labels.dtype), winners)
    g.add_node("Identity", [label], [operator.outputs[0].full_name])
    _write_by_class(g, operator, results[-1], labels)


def _element_type(variable: Any) -> int:
    return variable.type.to_onnx_type().tensor_type.elem_type


def _dtype_of(variable: Any) -> np.dtype:
    return helper.tensor_dtype_to_np_dtype(_element_type(variable))


def _require_faithful_joins(steps: Iterable[Any]) -> None:
    """Raises a ValueError if skl2onnx would reorder or round the input of a pipeline's other steps.
    It joins a DataFrame's columns in the order that they come, and in the type of the first."""
    for step in steps:
        fitted = [*getattr(step.raw_operator, "feature_names_in_", [])]
        given = [x.raw_name for x in step.inputs]
        if len(given) == len(fitted) > 1 and given != fitted:
            raise ValueError(f"the pipeline was fitted on the columns {fitted}, not {given}")
        are_real = [isinstance(x.type, _REAL_TYPES) for x in step.inputs]
        if (fitted or step.type == "SklearnConcat") and any(are_real) and not are_real[0]:
            raise ValueError(
                f"skl2onnx would round the columns {given} to the type of the first; export from "
                "a frame of floats, such as X.astype(float)"
            )


def input_types(estimator: Any) -> list[tuple[str, Any]]:
    """Returns `initial_types` for skl2onnx: an input for each column of the frame that is used.

    Each type's `doc_string` states the input's unit, and goes into the graph.

    Args:
        estimator: A `KernelSelector` or `HullClassifier` that was fitted on a frame.
    """
    encodings = _encodings(estimator)
    if not hasattr(estimator, "feature_names_in_"):
        raise ValueError("the estimator was not fitted on a frame with named columns")
    found = []
    for name, own in zip(estimator.feature_names_in_, encodings, strict=True):
        if not isinstance(own, UnusedEncoder):
            kind = types.StringTensorType if own.came_as_strings else types.DoubleTensorType
            found.append((name, kind([None, 1], cells.unit_of(own, own.came_as_strings))))
    return found


def _encodings(estimator: Any) -> Any:
    columns = _exportable(estimator).columns
    return columns.encodings or [NumberEncoder()] * estimator.n_features_in_


def _has_double(inputs: list[Any]) -> bool:
    return any(isinstance(x.type, types.DoubleTensorType) for x in inputs)


def _is_string(variable: Any) -> bool:
    return isinstance(variable.type, types.StringTensorType)


def _are_named(operator: Any) -> bool:
    """Returns whether the inputs are a DataFrame's columns, each under its name."""
    names = getattr(operator.raw_operator, "feature_names_in_", [])
    return len(names) > 0 and (len(operator.inputs) > 1 or operator.inputs[0].raw_name in names)


def _rows(g: Graph, operator: Any, model: Model) -> str:
    """Returns the rows that the model scores."""
    estimator, inputs = operator.raw_operator, operator.inputs
    encodings, is_named = _encodings(estimator), _are_named(operator)
    if is_named:
        by_name, names = {x.raw_name: x for x in inputs}, estimator.feature_names_in_
        if missing := [name for name, _ in input_types(estimator) if name not in by_name]:
            raise ValueError(f"the input lacks the fitted columns {missing}")
        inputs = [*map(by_name.get, names)]
        for x, own in zip(inputs, encodings, strict=True):
            if isinstance(own, CategoryEncoder) and own.came_as_strings and not _is_string(x):
                raise ValueError(
                    f"input {x.raw_name!r} holds numbers, but the fit had strings; export with "
                    "initial_types=vcfast.onnx.input_types(model)"
                )
    if model.columns.encodings is None:
        x = g("Concat", *(g("Cast", x.full_name, to=DOUBLE) for x in inputs), axis=1)
        fills = model.columns._fills
        return x if fills is None else g("Where", g("IsNaN", x), fills, x)
    sources = [(x, at) for x in inputs for at in range(1 if is_named else x.type.shape[1])]
    names = getattr(estimator, "feature_names_in_", range(len(sources)))
    columns = [
        None
        if isinstance(own, UnusedEncoder)
        else cells.Input(g("Gather", x.full_name, [at], axis=1), _dtype_of(x), name)
        for (x, at), name, own in zip(sources, names, encodings, strict=True)
    ]
    agreement.require_same_columns(g, model, columns)
    return cells.encoded_columns(g, columns, encodings)


def _write_by_class(g: Graph, operator: Any, by_class: str, labels: np.ndarray) -> None:
    """Writes the outputs that follow the label."""
    names = [output.full_name for output in operator.outputs[1:]]
    zipmap = getattr(operator, "zipmap", False)  # ensembles declare their members' outputs
    if zipmap is True:
        keys = {"classlabels_strings" if labels.dtype == object else "classlabels_int64s": labels}
        single = g("Cast", by_class, to=FLOAT)
        g.add_node("ZipMap", [single], names, op_domain="ai.onnx.ml", op_version=1, **keys)
        return
    by_class = g("Cast", by_class, to=_element_type(operator.outputs[1]))
    if zipmap == "columns":
        values = [g("Gather", by_class, column, axis=1) for column in range(len(labels))]
    else:
        values = [by_class, g.constant(labels)] if len(names) == 2 else [by_class]
    for value, name in zip(values, names, strict=True):
        g.add_node("Identity", [value], [name])
