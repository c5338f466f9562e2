"""A kernel matrix that is never formed: each pair of classes has a narrow factor of its own."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import native
from .factors import BasisFactor, Factor, LinearFactor, RowSource
from .sparse import Samples, take
from .spec import KernelSpec

if TYPE_CHECKING:
    from ..workers import Workers


class Shard(NamedTuple):
    """The rows of one class that one worker holds."""

    positions: slice
    rows: Any


class SpreadRows:
    """Rows that are sorted by class, with each class shared out among the workers."""

    def __init__(self, rows: RowSource, sizes: list[int], workers: "Workers") -> None:
        self.rows, self.sizes, self.workers = rows, sizes, workers
        self.of_class = class_ranges(sizes)
        self.shards = [self._shards(positions) for positions in self.of_class]

    @cached_property
    def columns_of_class(self) -> list[np.ndarray]:
        return [LinearFactor.columns_of(self.rows[positions]) for positions in self.of_class]

    def _shards(self, positions: slice) -> list[Shard]:
        ends = np.linspace(positions.start, positions.stop, self.workers.count + 1).astype(int)
        parts = (slice(*part) for part in pairwise(np.unique(ends).tolist()))
        return [Shard(part, self.workers.place(self.rows[part])) for part in parts]


def class_ranges(sizes: list[int]) -> list[slice]:
    """Returns each class's range among rows that are sorted by class."""
    return [slice(*ends) for ends in pairwise([0, *accumulate(sizes)])]


class Basis(NamedTuple):
    """A Nyström basis, sorted by class. A pair's classifier lies in the span of the basis rows of
    its own two classes."""

    rows: Samples
    sizes: list[int]


@dataclass
class FactoredMatrix:
    kernel: KernelSpec
    spread: SpreadRows
    basis: Basis | None
    """None stands for the columns of X, which factor the linear kernel exactly."""

    def factor(self, first: int, second: int) -> Factor:
        """Returns the factor of a pair of classes."""
        if self.basis is None:
            columns = self.spread.columns_of_class
            return LinearFactor(np.union1d(columns[first], columns[second]))
        of_class = class_ranges(self.basis.sizes)
        members = np.r_[of_class[first], of_class[second]]
        basis = take(self.basis.rows, native.upload(members, self.basis.rows.device))
        return BasisFactor(members, self.kernel, basis)
