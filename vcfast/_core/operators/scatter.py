"""The loss's scatter term (csrc/common/loss.h), class by class, for a matrix that is not stored."""

import torch
from torch import Tensor

from ..matrix import Gradients, KernelMatrix


def add_scatter_term(
    matrix: KernelMatrix,
    sizes: list[int],
    temperature: float,
    loss: Tensor,
    total: Gradients | None,
) -> None:
    """Adds the scatter term to the loss, and its gradient to `total`."""
    rows, classes = sum(sizes), len(sizes)
    if not 1 < classes < rows:
        return
    factor = 2 * sum(1 / size for size in sizes) / (classes * temperature * (rows - classes))
    for own in torch.arange(rows, device=matrix.device).split(sizes):
        if (size := len(own)) == 1:
            continue
        block, equal = matrix[own], own.new_ones(size, dtype=torch.float64) / size
        variance = (block.diagonal() - block.times(own - own[0], equal)) @ equal
        loss += factor * size * variance
        if total is not None:
            equal = equal.to(matrix.dtype)
            block.add_gradient(total, block.diagonal_gradient(equal), factor * size)
            block.add_gradient(total, block.form_gradient(equal), -factor * size)
