"""Products and distances between a block of rows and sparse support vectors: [rows, support].

Vectors of similar lengths are padded to the same one, so that each has a sum of its own.
One running sum over all nonzeros would pass its round-off from large vectors to small ones.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .dense import magnitudes
from .graph import Graph


class _Group(NamedTuple):
    """Support vectors that are padded to one length."""

    members: np.ndarray
    columns: str
    """Each value's column, flattened. The padding points to a zero after a row's last column."""
    values: np.ndarray
    """[members, length]."""

    def take(self, g: Graph, row: str) -> str:
        """Returns a row's entries in the members' columns, laid out as their values."""
        return g("Reshape", g("GatherElements", row, self.columns), self.values.shape)


def _groups(g: Graph, vectors: Any) -> Iterator[_Group]:
    """Yields groups within which the numbers of nonzeros differ by under a factor of two."""
    counts = np.diff(vectors.indptr)
    columns = np.append(vectors.indices, vectors.shape[1]).astype(np.int32)
    values, octaves = np.append(vectors.data, 0.0), np.frexp(counts)[1]
    for octave in np.unique(octaves):
        members = np.flatnonzero(octaves == octave)
        steps = np.arange(max(counts[members].max(), 1))
        at = np.where(steps < counts[members, None], vectors.indptr[members, None] + steps, -1)
        yield _Group(members, g.constant(columns[at].ravel()), values[at])


def _in_order(g: Graph, groups: list[_Group], sums: list[str]) -> str:
    """Joins the groups' sums, in the order of the support vectors."""
    order = np.concatenate([group.members for group in groups]).argsort()
    return g("GatherElements", g("Concat", *sums, axis=0), order)


def products(g: Graph, x: str, vectors: Any) -> str:
    """Returns x·z."""

    def of_row(g: Graph, row: str) -> list[str]:
        row, groups = g("Pad", row, [0, 1]), list(_groups(g, vectors))
        sums = [g.sum(g("Mul", group.take(g, row), group.values), 1) for group in groups]
        return [_in_order(g, groups, sums)]

    return g.scan(x, of_row)[0]


def distances(g: Graph, x: str, vectors: Any, power: int) -> str:
    """Returns Σ |x - z|^power: differences where z is stored, and the rest of x where it is not.

    That rest is the row's total less the share of z's columns, which may cancel. So each term is
    split into a coarse part, whose sums are exact, and a fine part, whose round-off is negligible.
    """

    def of_row(g: Graph, row: str) -> list[str]:
        row, groups = g("Pad", row, [0, 1]), list(_groups(g, vectors))
        terms = magnitudes(g, row, power)
        ceiling = g("Mul", g.sum(terms, 0), 2.0)
        coarse = g("Sub", g("Add", terms, ceiling), ceiling)
        parts = [(part, g.sum(part, 0)) for part in (coarse, g("Sub", terms, coarse))]
        sums = []
        for group in groups:
            rest = [g("Sub", total, g.sum(group.take(g, part), 1)) for part, total in parts]
            stored = magnitudes(g, g("Sub", group.take(g, row), group.values), power)
            sums.append(g("Add", g("Add", *rest), g.sum(stored, 1)))
        return [_in_order(g, groups, sums)]

    return g.scan(x, of_row)[0]
