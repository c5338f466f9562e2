"""Products and distances between a block of rows and dense support vectors: [rows, support]."""

import numpy as np

from .graph import Graph

_FEW_VALUES = 16  # so many terms of a matrix product take as long as one difference
_FAR = 1e6  # a decay is zero there, and squares do not overflow yet


def products(g: Graph, x: str, vectors: np.ndarray) -> str:
    return g("MatMul", x, vectors.T)


def minus_squared_distances(g: Graph, x: str, vectors: np.ndarray) -> str:
    """Takes one matrix product, in the vectors' type. Rows and vectors lie around the origin."""
    x = g("Clip", x, -_FAR, _FAR)
    lengths_sq = g.sum(g("Mul", x, x), 1, keepdims=True)
    x = g("Concat", g("Pad", x, [0, 0, 0, 1], 1.0), lengths_sq, axis=1)
    by_feature = np.c_[2 * vectors, -np.square(vectors).sum(1), -np.ones_like(vectors[:, 0])]
    return products(g, g.cast(x, vectors.dtype), by_feature)


def manhattan_distances(g: Graph, x: str, vectors: np.ndarray) -> str:
    """A column of few values, such as an indicator, is a product: of the row's distance to each
    value, and whether a vector has it."""
    x, values = (
        g.cast(g("Clip", x, -_FAR, _FAR), vectors.dtype),
        [np.unique(column) for column in vectors.T],
    )
    counts, parts = np.array([*map(len, values)]), []
    if len(few := np.flatnonzero(counts <= _FEW_VALUES)):
        columns, places = few.repeat(counts[few]), np.concatenate([values[at] for at in few])
        gaps = g("Abs", g("Sub", g("Gather", x, columns, axis=1), places))
        parts.append(products(g, gaps, (vectors[:, columns] == places).astype(vectors.dtype)))
    if len(many := np.flatnonzero(counts > _FEW_VALUES)):
        # |x - z| is 2 max(x, z) - x - z, which saves a pass over the differences.
        x, vectors = g("Gather", x, many, axis=1), vectors[:, many]

        def of_row(g: Graph, row: str) -> list[str]:
            larger = g("Max", g("Unsqueeze", row, [1]), vectors.T)
            return [g("MatMul", np.full(len(many), 2, vectors.dtype), larger)]

        own = g("Neg", g.sum(x, 1, keepdims=True))
        parts.append(
            g("Add", g("Sub", g.scan(x, of_row, dtype=vectors.dtype)[0], vectors.sum(1)), own)
        )
    return g("Sum", *parts)


def distances(g: Graph, x: str, vectors: np.ndarray, power: int) -> str:
    """Returns Σ |x - z|^power from differences, which are made for one row at a time."""

    def of_row(g: Graph, row: str) -> list[str]:
        differences = g("Sub", g("Unsqueeze", row, [1]), vectors.T)
        return [g.sum(magnitudes(g, differences, power), 0)]

    return g.scan(x, of_row)[0]


def magnitudes(g: Graph, x: str, power: int) -> str:
    """Returns |x|^power, for a power of 1 or 2."""
    return g("Abs", x) if power == 1 else g("Mul", x, x)
