"""What every form of the kernel matrix offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .row_sums import RowSums
from .sparse import Samples
from .spec import KernelSpec


class Gradients(NamedTuple):
    x: Tensor
    gamma: Tensor


@dataclass(eq=False)
class KernelMatrix(ABC):
    """K on some rows of x, in the kernel's relative form, which gives the same ball and hulls."""

    kernel: KernelSpec
    x: Any
    index: Tensor | None
    """The rows in use, in their order. None stands for all."""

    def __len__(self) -> int:
        return len(self.x) if self.index is None else self.index.shape[0]

    def __getitem__(self, rows: Tensor) -> "KernelMatrix":
        return replace(self, index=self._in_x(rows))

    def _in_x(self, rows: Tensor) -> Tensor:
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

    def entry_work(self) -> float:
        """Returns about how many multiply-adds an entry costs `times`. Unless that is 0, rows are
        worth keeping."""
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
        """Returns a rounded copy. If `entry_work` is 0, that may take the memory of a block."""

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
        """Returns K at each of the gammas, stacked, for which it may use `out`."""

    @abstractmethod
    def times(self, rows: Tensor, weights: Tensor, at: Tensor | None = None) -> Tensor:
        """Returns K[at, rows] @ weights, with every term in float64. By default `at` is all."""

    @abstractmethod
    def sums_for_new_rows(
        self, sums: RowSums, may_cancel: bool = False
    ) -> Callable[[Samples], Tensor]:
        """Returns a function that takes those sums of K(these rows, new rows).

        Each sum's weights add up to zero, so the relative form moves it by a constant at most.
        If they `may_cancel`, they are far larger than the sum, and every term is taken in float64.
        """

    @abstractmethod
    def gradient(self, coefficients: Tensor) -> Gradients:
        """Differentiates sum(coefficients * K). They are symmetric, and their rows sum to zero.

        Like the next two, it gives the gradient of the rows in use, and needs x to be dense.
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
        return self._in_use
