"""The loss's scatter (csrc/common/loss.h), class by class, for a matrix that is not stored."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ...matrix import Gradients, KernelMatrix


def scatters_by_row(matrix: KernelMatrix, sizes: list[int], rows: int) -> Tensor:
    """Returns each row's share of the scatter, and 0 for those without a class."""
    scatters = torch.zeros(rows, dtype=torch.float64, device=matrix.device)
    for own, block, equal in _blocks(matrix, sizes):
        scatters[own] = block.diagonal() - block.times(own - own[0], equal)
    return scatters


def add_scatter_gradient(
    matrix: KernelMatrix, sizes: list[int], grad_scatter: Tensor, total: Gradients
) -> None:
    for own, block, equal in _blocks(matrix, sizes):
        weights, factor = equal.to(matrix.dtype), grad_scatter * len(own)
        block.add_gradient(total, block.diagonal_gradient(weights), factor)
        block.add_gradient(total, block.form_gradient(weights), -factor)


def _blocks(
    matrix: KernelMatrix, sizes: list[int]
) -> Iterator[tuple[Tensor, KernelMatrix, Tensor]]:
    """Yields the rows, the matrix's block and equal weights, for each class of several rows."""
    for own in torch.arange(sum(sizes), device=matrix.device).split(sizes):
        if (size := len(own)) > 1:
            yield own, matrix[own], own.new_ones(size, dtype=torch.float64) / size
