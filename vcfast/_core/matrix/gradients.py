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
    if kernel.is_linear:
        grad_x = _linear_form_gradient(x, left, right)
        return Gradients(grad_x, kernel.gamma.new_zeros(kernel.gamma.shape))

    def of_row_sums(weights: Tensor) -> Gradients:
        """Differentiates each entry of K weights with respect to its own row."""
        return gram_gradient(kernel, x, x, weights.unsqueeze(-2).expand(*x.shape[:-1], -1))

    of_left = of_row_sums(left)
    if right is None:
        grad_x, right = of_left.x.mul_(2 * left.unsqueeze(-1)), left
    else:
        grad_x = of_left.x.mul_(right.unsqueeze(-1)).addcmul_(
            of_row_sums(right).x, left.unsqueeze(-1)
        )
    return Gradients(grad_x, (of_left.gamma * right).sum(-1))


def _linear_form_gradient(x: Tensor, left: Tensor, right: Tensor | None) -> Tensor:
    """Row i gets left_i Σ_j right_j (x_j - x_i), and the same with the two exchanged."""
    if not x.numel():
        return x.new_empty(x.shape)
    # From the origin or from an outlier, the round-off could swamp the result.
    heaviest = left.abs().argmax(-1)[..., None, None].expand(*x.shape[:-2], 1, x.shape[-1])
    x = x.contiguous() - x.gather(-2, heaviest)
    inner = left.unsqueeze(-2) if right is None else torch.stack([left, right], -2)
    outer = 2 * inner.mT if right is None else inner.flip(-2).mT
    points = native.matmul(inner, x)
    x.mul_(-(outer * inner.sum(-1).unsqueeze(-2)).sum(-1, keepdim=True))
    for own, point in zip(outer.split(1, -1), points.split(1, -2), strict=True):
        x.addcmul_(own, point)
    return x
