"""Products and distances between a block of rows and dense support vectors: [rows, support]."""

import numpy as np

from .graph import Graph


def products(g: Graph, x: str, vectors: np.ndarray) -> str:
    return g("MatMul", x, vectors.T)


def distances(g: Graph, x: str, vectors: np.ndarray, power: int) -> str:
    """Returns Σ |x - z|^power from differences, which are made for one row at a time."""

    def of_row(g: Graph, row: str) -> list[str]:
        differences = g("Sub", g("Unsqueeze", row, [1]), vectors.T)
        return [g.sum(magnitudes(g, differences, power), 0)]

    return g.scan(x, of_row)[0]


def magnitudes(g: Graph, x: str, power: int) -> str:
    """Returns |x|^power, for a power of 1 or 2."""
    return g("Abs", x) if power == 1 else g("Mul", x, x)
