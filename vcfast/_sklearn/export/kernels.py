"""The kernel between a block of rows and the support vectors: [rows, support]."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from ..._core.kernels import Gaussian, Laplacian, Linear, Polynomial
from ..columns.column_map import ColumnMap, IdentityMap
from ..columns.ranks import Ranks
from ..data.rows import dense as as_dense
from ..data.rows import medians_of, shifted
from ..model.model import Model
from . import dense, sparse
from .graph import DOUBLE, Graph

# A quicker formula is used if its round-off moves a score by no more than about this.
_HARMLESS_ERROR = 1e-9
# The same, if the input and the model are float32, so that fewer digits are expected.
_HARMLESS_FLOAT32_ERROR = 1e-3


def mapped(g: Graph, x: str, columns: ColumnMap) -> str:
    if isinstance(columns, IdentityMap):
        return x
    count, encodings = len(columns.scales), columns.encodings
    numbers = x if encodings is None else g("Slice", x, [0], [count], [1])
    numbers = numbers if columns.knots is None else _ranks(g, numbers, Ranks(columns.knots))
    features = numbers if encodings is None else _features(g, numbers, x, columns)
    return g("Mul", features, columns.scales[columns._owners])


def _features(g: Graph, numbers: str, encoded: str, columns: ColumnMap) -> str:
    parts = [
        g("Gather", numbers, np.flatnonzero(~columns._is_one_hot), axis=1),
        g("Slice", encoded, [len(columns.scales)], [np.iinfo(np.int64).max], [1]),
    ]
    if len(coded := np.flatnonzero(columns._is_one_hot)):
        widths = columns._one_hot_widths[coded]
        codes = g("Gather", encoded, coded.repeat(widths), axis=1)
        codes = g("Min", codes, (widths - 1.0).repeat(widths))
        marked = np.concatenate([np.arange(float(width)) for width in widths])
        parts.append(g("Cast", g("Equal", codes, marked), to=DOUBLE))
    return g("Concat", *parts, axis=1)


def kernel_values(g: Graph, x: str, model: Model) -> tuple[str, Any]:
    """Returns the kernel's values and their type, for rows that went through the column map."""
    return _quick_decay(g, x, model) or (_relative_form(g, x, model), np.float64)


def _quick_decay(g: Graph, x: str, model: Model) -> tuple[str, Any] | None:
    """Returns a decay as the plain exponential and its type, or None if that would lose too many
    digits. It differs from the relative form by a constant, which changes no score."""
    kernel, vectors = model.kernel, model.mapped_expansion.vectors
    if issparse(vectors) or not isinstance(kernel, Gaussian | Laplacian):
        return None
    is_gaussian, origin = isinstance(kernel, Gaussian), medians_of(vectors)
    unit = float(kernel.gamma) ** (0.5 if is_gaussian else 1)
    vectors = (vectors - origin) * unit
    # An exponent's round-off grows with the vectors' lengths, and the multipliers magnify it.
    lengths = (np.square(vectors) if is_gaussian else abs(vectors)).sum(1)
    gain = (1 + lengths.max()) * np.linalg.norm(model.expansion.multipliers, axis=1).max()
    is_single = g.is_single and gain * np.finfo(np.float32).eps < _HARMLESS_FLOAT32_ERROR
    if not (is_single or gain * np.finfo(np.float64).eps < _HARMLESS_ERROR):
        return None
    x = g("Mul", g("Sub", x, origin), unit)
    vectors = vectors.astype(np.float32 if is_single else np.float64)
    if is_gaussian:
        return g("Exp", dense.minus_squared_distances(g, x, vectors)), vectors.dtype
    return g("Exp", g("Neg", dense.manhattan_distances(g, x, vectors))), vectors.dtype


def _relative_form(g: Graph, x: str, model: Model) -> str:
    """Returns the kernel's values in its relative form, in float64."""
    kernel: Any = model.kernel
    vectors = model.mapped_expansion.vectors.copy()
    if issparse(vectors):
        vectors.sum_duplicates()
    if isinstance(kernel, Polynomial):
        base = g("Add", products(g, x, vectors * float(kernel.gamma)), float(kernel.coef0))
        return g("Pow", base, float(kernel.degree))
    if isinstance(kernel, Laplacian):
        return _decay(g, _distances(g, x, vectors, 1), float(kernel.gamma))
    gain = max(np.linalg.norm(model.expansion.multipliers, axis=1).max(), 1.0)
    if isinstance(kernel, Linear):
        return g("Mul", _squared_distances(g, x, vectors, gain), -0.5)
    gamma = float(kernel.gamma)
    return _decay(g, _squared_distances(g, x, vectors, gamma * gain), gamma)


def _ranks(g: Graph, x: str, ranks: Ranks) -> str:
    """Returns the piecewise linear map of each column, as the sum of its pieces' rises up to x."""
    breaks, total = ranks.knots[:, 0].T, g.constant(ranks.knots[:, 1, 0])
    runs, rises = np.diff(ranks.knots).transpose(1, 2, 0)
    slopes = np.divide(rises, runs, out=np.zeros_like(runs), where=runs > 0)
    for start, end, slope in zip(breaks, breaks[1:], slopes, strict=False):
        run = g("Sub", g("Min", g("Max", x, start), end), start)
        total = g("Add", total, g("Mul", run, slope))
    return g("Add", total, g("Mul", x, 0.0))  # Min and Max may lose a NaN


def _decay(g: Graph, distances: str, gamma: float) -> str:
    """Returns exp(-gamma distances) - 1. ONNX has no expm1, but tanh keeps small values as well."""
    tanh = g("Tanh", g("Mul", distances, gamma / 2))
    return g("Div", tanh, g("Sub", -0.5, g("Mul", tanh, 0.5)))


def _squared_distances(g: Graph, x: str, vectors: Any, gain: float) -> str:
    """Returns ‖x - z‖², where `gain` is how much a score magnifies an error in it."""
    origin = medians_of(vectors)
    centred = shifted(vectors, origin)
    lengths_sq = (centred * centred).sum(1)
    if gain * lengths_sq.max() * np.finfo(np.float64).eps > _HARMLESS_ERROR:
        return _distances(g, x, vectors, 2)
    x = g("Sub", x, as_dense(origin))
    own_lengths_sq = g.sum(g("Mul", x, x), 1, keepdims=True)
    return g("Add", g("Add", products(g, x, -2 * centred), lengths_sq), own_lengths_sq)


def products(g: Graph, x: str, vectors: Any) -> str:
    return (sparse if issparse(vectors) else dense).products(g, x, vectors)


def _distances(g: Graph, x: str, vectors: Any, power: int) -> str:
    if not issparse(vectors):
        return dense.distances(g, x, vectors, power)  # centring would only add round-off
    origin = medians_of(vectors)
    return sparse.distances(g, g("Sub", x, as_dense(origin)), shifted(vectors, origin), power)
