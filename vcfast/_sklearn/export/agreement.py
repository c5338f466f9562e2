"""Runs the parts of a graph on what a model has stored, and refuses an export that differs."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from itertools import count
from typing import Any

import numpy as np
import onnxruntime
from onnx import NodeProto, helper

from ..columns.encoders import CategoryEncoder, DateEncoder, Encoder, NumberEncoder, QuantityEncoder
from ..data.cells import MISSING, Column, iso_strings
from ..data.rows import VALUES_PER_BLOCK, dense
from ..model.model import Model
from ..model.pairs import pair_lookup
from . import cells, scores
from .graph import DOUBLE, Graph

# So many of the stored rows are compared, or fewer if they are wide.
_MOST_ROWS = 64
# A score may differ by this much, in units of the margin, or by this share if it is larger.
_SCORE_TOLERANCE = 0.01
# An encoded column may differ by this share, which is the round-off of parsing.
_CELL_TOLERANCE = 1e-12


def require_same_scores(like: Graph, model: Model) -> None:
    """Compares the scores of training rows. `like` has the opset and precision of the export."""
    if len(rows := _stored_rows(model)) == 0:
        return

    def of_block(g: Graph, x: str) -> list[str]:
        return [g("Flatten", scores.pair_table(g, x, model), axis=1)]

    def build(g: Graph) -> str:
        return g.in_blocks("rows", scores.rows_per_block(model), of_block)[0]

    indices, signs = pair_lookup(len(model.classes))
    by_pair = np.concatenate([own for _, own in model.scores(rows, None)])
    expected = (by_pair[:, indices] * signs).reshape(len(rows), -1)
    errors = abs(_run(like, build, {"rows": rows}) - expected) / np.maximum(abs(expected), 1)
    if not errors.max() <= _SCORE_TOLERANCE:
        raise ValueError(
            f"the exported scores would differ from predict's by {errors.max():.2g} on training "
            "rows, through round-off; fit on float64 columns that are centred and scaled"
        )


def require_same_columns(like: Graph, model: Model, inputs: list[cells.Input | None]) -> None:
    """Compares how a table is encoded, on every level and word and on the training rows' values."""
    rows, encoders = _stored_rows(model), model.columns.encodings
    examples = [
        _examples(x, encoder, rows[:, index])
        for index, (x, encoder) in enumerate(zip(inputs, encoders, strict=True))
    ]
    size = max(len(column.values) for column, _ in examples)
    table = [column._replace(values=np.resize(column.values, size)) for column, _ in examples]
    inputs = [x and x._replace(name=f"column{index}") for index, x in enumerate(inputs)]
    pairs = zip(inputs, examples, strict=True)
    feeds = {x.name: np.resize(fed, (size, 1)) for x, (_, fed) in pairs if x}
    found = _run(like, lambda g: cells.encoded_columns(g, inputs, encoders), feeds)
    expected = model.columns._encode_table(table).encoded
    is_close = np.isclose(found, expected, rtol=_CELL_TOLERANCE, atol=0)
    if len(differing := np.flatnonzero(~is_close.all(0))):
        x = inputs[model.columns._sources[differing[0]]]
        assert x is not None
        raise ValueError(
            f"the graph would read column {x.column!r} otherwise than predict does, from an input "
            f"of type {x.dtype}; export with initial_types=vcfast.onnx.input_types(model), or give "
            "that column's levels as strings in the fit"
        )


def _stored_rows(model: Model) -> np.ndarray:
    rows = model.expansion.vectors if model.sample is None else model.sample.rows
    fitting = VALUES_PER_BLOCK // (rows.shape[1] + len(model.classes) ** 2) + 1
    return dense(rows[:: rows.shape[0] // min(_MOST_ROWS, fitting) + 1]).astype(float)


def _examples(x: cells.Input | None, encoder: Encoder, stored: np.ndarray) -> tuple[Column, Any]:
    """Returns some cells as `predict` would get them, and as the graph's input would hold them."""
    if x is None:
        return _column_of([MISSING]), None
    assert isinstance(encoder, CategoryEncoder | QuantityEncoder)
    if isinstance(encoder, CategoryEncoder):
        words = [*encoder.levels, MISSING]
        if not x.is_string:
            words = [word for word in words if word or x.dtype.kind == "f"]
            return _column_of(words), _as_numbers(words, x.dtype)
    elif x.is_string:
        words = [*_spelled(encoder, stored), *encoder.words, MISSING]
    else:
        fed = (np.r_[stored, np.nan] if x.dtype.kind == "f" else stored).astype(x.dtype)
        if isinstance(encoder, DateEncoder):  # which float32 would move by a minute
            seconds = np.r_[stored, np.nan] if x.dtype.kind == "f" else fed.astype(float)
            return Column(None, "dates", seconds, has_zone=bool(encoder.has_zone)), fed
        return Column(None, "durations", fed), fed  # which every other quantity takes as it is
    return _column_of(words), np.array(words, object)


def _column_of(words: list[str]) -> Column:
    return Column(None, "strings", np.arange(len(words)), tuple(words))


def _as_numbers(levels: list[str], dtype: np.dtype) -> np.ndarray:
    if dtype.kind in "iu":
        return np.array([int(word.partition(".")[0]) for word in levels]).astype(dtype)
    return np.array([float(word or "nan") for word in levels]).astype(dtype)


def _spelled(encoder: QuantityEncoder, values: np.ndarray) -> list[str]:
    if isinstance(encoder, DateEncoder):
        return [time + ("Z" if encoder.has_zone else "") for time in iso_strings(values)]
    if isinstance(encoder, NumberEncoder):
        return [*map(encoder.notation.spell, values.clip(-1e15, 1e15))]
    return [str(timedelta(seconds=seconds)) for seconds in values]


def _run(like: Graph, build: Callable[[Graph], str], feeds: dict[str, np.ndarray]) -> np.ndarray:
    """Builds a graph of its own, whose result is a matrix of doubles, and runs it."""
    nodes: list[NodeProto] = []
    numbers = count()

    def add_node(op: str, inputs: list[str], outputs: list[str], **attributes: Any) -> None:
        domain, _ = attributes.pop("op_domain", ""), attributes.pop("op_version", None)
        nodes.append(helper.make_node(op, inputs, outputs, domain=domain, **attributes))

    result = build(replace(like, add_node=add_node, unique_name=lambda s: f"{s}{next(numbers)}"))
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    outputs = [helper.make_tensor_value_info(result, DOUBLE, [None, None])]
    opsets = [helper.make_opsetid("", like.opset), helper.make_opsetid("ai.onnx.ml", 2)]
    graph = helper.make_graph(nodes, "check", inputs, outputs)
    serialised = helper.make_model_gen_version(graph, opset_imports=opsets).SerializeToString()
    return onnxruntime.InferenceSession(serialised).run(None, feeds)[0]
