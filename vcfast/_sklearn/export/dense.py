"""Products and distances between a block of rows and dense support vectors: [rows, support]."""

import numpy as np

from .graph import Graph

# So many terms of a matrix product take as long as one absolute difference.
_FEW_VALUES = 16
# Rows are clipped to this, at which a decay is zero already and a square does not overflow.
_FAR = 1e6


def products(g: Graph, x: str, vectors: np.ndarray) -> str:
    """Returns x·z."""
    return g("MatMul", x, vectors.T)


def minus_squared_distances(g: Graph, x: str, vectors: np.ndarray) -> str:
    """Returns -‖x - z‖² by one matrix product, in the vectors' type. Both must be centred."""
    x = g("Clip", x, -_FAR, _FAR)
    lengths_sq = g.sum(g("Mul", x, x), 1, keepdims=True)
    x = g("Concat", g("Pad", x, [0, 0, 0, 1], 1.0), lengths_sq, axis=1)
    by_feature = np.c_[2 * vectors, -np.square(vectors).sum(1), -np.ones_like(vectors[:, 0])]
    return products(g, g.cast(x, vectors.dtype), by_feature)


def manhattan_distances(g: Graph, x: str, vectors: np.ndarray) -> str:
    """Returns ‖x - z‖₁, in the vectors' type. Both must be centred."""
    x = g.cast(g("Clip", x, -_FAR, _FAR), vectors.dtype)
    has_few_values = np.array([len(np.unique(column)) <= _FEW_VALUES for column in vectors.T])
    parts = []
    if len(few := np.flatnonzero(has_few_values)):
        parts.append(_manhattan_by_product(g, g("Gather", x, few, axis=1), vectors[:, few]))
    if len(many := np.flatnonzero(~has_few_values)):
        parts.append(_manhattan_by_maxima(g, g("Gather", x, many, axis=1), vectors[:, many]))
    return g("Sum", *parts)


def _manhattan_by_product(g: Graph, x: str, vectors: np.ndarray) -> str:
    """Multiplies a row's distance to each distinct value of a column by whether a vector has that
    value. It is quick for columns of few values, such as one-hot ones."""
    distinct = [np.unique(column) for column in vectors.T]
    columns, values = np.arange(len(distinct)).repeat([*map(len, distinct)]), np.hstack(distinct)
    to_values = g("Abs", g("Sub", g("Gather", x, columns, axis=1), values))
    return products(g, to_values, (vectors[:, columns] == values).astype(vectors.dtype))


def _manhattan_by_maxima(g: Graph, x: str, vectors: np.ndarray) -> str:
    """Takes |x - z| as 2 max(x, z) - x - z, which saves a pass over the differences."""

    def of_row(g: Graph, row: str) -> list[str]:
        larger = g("Max", g("Unsqueeze", row, [1]), vectors.T)
        return [g("MatMul", np.full(vectors.shape[1], 2, vectors.dtype), larger)]

    twice_maxima = g.scan(x, of_row, dtype=vectors.dtype)[0]
    return g("Sub", g("Sub", twice_maxima, vectors.sum(1)), g.sum(x, 1, keepdims=True))


def distances(g: Graph, x: str, vectors: np.ndarray, power: int) -> str:
    """Returns Σ |x - z|^power from differences, which are made for one row at a time."""

    def of_row(g: Graph, row: str) -> list[str]:
        differences = g("Sub", g("Unsqueeze", row, [1]), vectors.T)
        return [g.sum(magnitudes(g, differences, power), 0)]

    return g.scan(x, of_row)[0]


def magnitudes(g: Graph, x: str, power: int) -> str:
    """Returns |x|^power, for a power of 1 or 2."""
    return g("Abs", x) if power == 1 else g("Mul", x, x)
