"""The interface that every form of the kernel matrix implements."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .sparse import Samples
from .spec import KernelSpec


class Gradients(NamedTuple):
    x: Tensor
    gamma: Tensor


@dataclass(eq=False)
class KernelMatrix(ABC):
    """The kernel matrix K of some rows of x.

    Entries are in the kernel's relative form (`KernelSpec.relative`), which keeps more digits and
    gives the same ball and hulls.
    """

    kernel: KernelSpec
    x: Any
    index: Tensor | None
    """The rows in use, in their order. None stands for all."""

    def __len__(self) -> int:
        return len(self.x) if self.index is None else self.index.shape[0]

    def __getitem__(self, rows: Tensor) -> "KernelMatrix":
        return replace(self, index=self._in_x(rows))

    def _in_x(self, rows: Tensor) -> Tensor:
        """Returns the indices in x of some rows of K."""
        return rows if self.index is None else self.index[rows]

    @property
    def _in_use(self) -> Tensor | slice:
        return slice(None) if self.index is None else self.index

    @property
    def dtype(self) -> torch.dtype:
        return self.x.dtype

    @property
    def device(self) -> torch.device:
        return self.x.device

    def is_stored(self) -> bool:
        """Returns whether `block` is the user's own matrix, which costs no memory."""
        return False

    def is_reordered(self) -> bool:
        """Returns whether K is all of the user's own matrix, with its rows in another order."""
        return False

    def entry_work(self) -> float:
        """Returns about how many multiply-adds `times` spends to compute an entry. It is 0 if
        `times` computes none, and caching rows would then save nothing."""
        return 0

    def stored(self) -> "KernelMatrix":
        """Returns the same matrix with all of its entries computed."""
        return self

    @abstractmethod
    def rows(self, rows: Tensor, out: Tensor | None = None) -> Tensor:
        """Returns K[rows, :]."""

    def row(self, position: Tensor) -> Tensor:
        """Returns one row in float64. Later products are at their most precise near it."""
        return self.times(position, self.kernel.gamma.new_ones(1))

    @abstractmethod
    def in_float32(self) -> "KernelMatrix":
        """Returns a copy in float32. If `entry_work` is 0, the copy may hold the whole of K."""

    @abstractmethod
    def diagonal(self) -> Tensor:
        """Returns the diagonal in float64."""

    @abstractmethod
    def block(self) -> Tensor:
        """Returns the whole of K."""

    @abstractmethod
    def measures(self) -> Tensor:
        """Returns the matrix that K is a function of, such as the squared distances."""

    @abstractmethod
    def blocks_at(self, gammas: Tensor, measures: Tensor, out: Tensor) -> Tensor:
        """Returns a stack of K at each of the gammas, from `measures`. It may write to `out`."""

    @abstractmethod
    def times(self, rows: Tensor, weights: Tensor, at: Tensor | None = None) -> Tensor:
        """Returns K[at, rows] @ weights, with every term in float64. By default `at` is all."""

    @abstractmethod
    def new_rows(self, new: Samples, prefer_transposed: bool = False) -> Tensor:
        """Returns K(new rows, these rows), which may be the transpose of a contiguous matrix."""

    @abstractmethod
    def gradient(self, coefficients: Tensor) -> Gradients:
        """Differentiates sum(coefficients * K), for symmetric coefficients whose rows sum to zero.

        Every gradient is with respect to the rows in use, and needs x to be dense.
        """

    @abstractmethod
    def form_gradient(self, u: Tensor) -> Gradients:
        """Differentiates u' K u, without storing K."""

    @abstractmethod
    def diagonal_gradient(self, weights: Tensor) -> Gradients:
        """Differentiates weights' diag(K)."""

    def add_gradient(self, total: Gradients, part: Gradients, factor: Tensor | float = 1.0) -> None:
        """Adds a gradient of the rows in use to a gradient of all of x."""
        total.x[self._part_of_x()] += factor * part.x
        total.gamma.add_(factor * part.gamma)

    def _part_of_x(self) -> Any:
        """Returns the index that selects the entries of x that K depends on."""
        return self._in_use
