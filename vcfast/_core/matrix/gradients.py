"""Gradients of weighted sums of a kernel's values, for dense rows or for a stack of them."""

import torch
from torch import Tensor

from .. import native
from .base import Gradients
from .spec import KernelSpec


def gram_gradient(
    kernel: KernelSpec, x: Tensor, z: Tensor, coefficients: Tensor, add_transpose: bool = False
) -> Gradients:
    """Differentiates sum(coefficients * k(x, z)) with z fixed. Gamma's gradient is by row of x.

    The coefficients are read through their strides, so an expanded or transposed view is no copy.
    """
    coefficients = coefficients.to(x.dtype).resolve_neg()
    if kernel.is_linear:
        both = coefficients + coefficients.mT if add_transpose else coefficients
        return Gradients(native.matmul(both, z), kernel.gamma.new_zeros(x.shape[:-1]))
    found = Gradients(x.new_empty(x.shape), kernel.gamma.new_empty(x.shape[:-1]))
    native.run(
        "Gradient",
        x,
        kernel=kernel,
        x=x.contiguous(),
        z=z.contiguous(),
        coefficients=coefficients,
        add_transpose=add_transpose,
        grad_x=found.x,
        grad_gamma=found.gamma,
    )
    return found


def form_gradient(
    kernel: KernelSpec, x: Tensor, left: Tensor, right: Tensor | None = None
) -> Gradients:
    """Differentiates left' K right, without storing K. By default `right` is `left`.

    K is in its relative form. The gradient to a precomputed one is symmetric.
    """
    left, right = left.to(x.dtype), None if right is None else right.to(x.dtype)
    if kernel.is_precomputed:
        outer = left.unsqueeze(-1) * (left if right is None else right).unsqueeze(-2)
        grad_x = outer if right is None else (outer + outer.mT).mul_(0.5)
        return Gradients(grad_x.contiguous(), kernel.gamma.new_zeros(kernel.gamma.shape))
    if kernel.is_linear and x.shape[-2]:
        # From the origin or from an outlier, the round-off could swamp the result.
        x = x - x.take_along_dim(left.abs().argmax(-1)[..., None, None], -2)

    def of_row_sums(weights: Tensor) -> Gradients:
        """Differentiates each entry of K weights with respect to its own row."""
        weights = weights.unsqueeze(-2)
        if not kernel.is_linear:
            return gram_gradient(kernel, x, x, weights.expand(*x.shape[:-1], -1))
        grad_x = torch.addcmul(
            native.matmul(weights, x), weights.sum(-1, keepdim=True), x, value=-1
        )
        return Gradients(grad_x, kernel.gamma.new_zeros(x.shape[:-1]))

    of_left = of_row_sums(left)
    if right is None:
        grad_x, right = of_left.x.mul_(2 * left.unsqueeze(-1)), left
    else:
        grad_x = of_left.x.mul_(right.unsqueeze(-1)).addcmul_(
            of_row_sums(right).x, left.unsqueeze(-1)
        )
    return Gradients(grad_x.contiguous(), (of_left.gamma * right).sum(-1))
