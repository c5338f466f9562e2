"""From a derivative with respect to a Gram matrix to derivatives with respect to x and gamma."""

import torch
from torch import Tensor

from .. import _native
from .._native import KernelSpec
from .library import define


def through_gram(
    kernel: KernelSpec, x: Tensor, z: Tensor, by_gram: Tensor, add_transpose: bool = False
) -> tuple[Tensor, Tensor]:
    """Of sum(by_gram * K(x, z)), with z held fixed. `add_transpose` lets z move as x does."""
    if kernel.family == "linear":
        by_gram = by_gram + by_gram.T if add_transpose else by_gram
        return _native.matmul(by_gram, z), torch.zeros_like(kernel.gamma)
    by_x, by_gamma = _native.gradient(kernel, x, z, by_gram, add_transpose)
    return by_x, by_gamma.sum() / (2 if add_transpose else 1)


def through_programs(kernel: KernelSpec, x: Tensor, by_gram: Tensor) -> tuple[Tensor, Tensor]:
    """Of sum(by_gram * K(x, x)), where by_gram is symmetric and its rows sum to zero."""
    if kernel.family == "precomputed":
        return by_gram, torch.zeros_like(kernel.gamma)
    if kernel.family == "linear":
        x = x - x[:1]  # changes nothing but the round-off, which far from the origin is all
    by_x, by_gamma = through_gram(kernel, x, x, by_gram)
    return by_x.mul_(2), by_gamma


def through_form(kernel: KernelSpec, x: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
    """Of u' K u, without storing K. For the linear kernel, x is measured from its first row."""
    if kernel.family == "precomputed":
        return torch.outer(u, u), torch.zeros_like(kernel.gamma)
    if kernel.family == "linear":
        return 2 * u[:, None] * _native.matmul(u[None], x - x[:1]), torch.zeros_like(kernel.gamma)
    by_x, by_gamma = _native.gradient(kernel, x, x, u.expand(len(u), -1), False)
    return by_x.mul_(2 * u[:, None]), (by_gamma * u).sum()


def through_ball(kernel: KernelSpec, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Of the ball's dual objective: weights' diag(K) - weights' K weights."""
    by_x, by_gamma = through_form(kernel, x, weights)
    by_x, by_gamma = by_x.neg_(), -by_gamma
    if kernel.family == "precomputed":
        by_x.diagonal().add_(weights)
    elif kernel.family == "linear":
        by_x += 2 * weights[:, None] * (x - x[:1])
    elif kernel.family == "polynomial":
        length_sq = x.double().square().sum(1)
        base = kernel.gamma * length_sq + kernel.coef0
        pull = weights * kernel.degree * base ** (kernel.degree - 1)
        by_x += (2 * kernel.gamma * pull)[:, None] * x
        by_gamma += (pull * length_sq).sum()
    return by_x, by_gamma


def fake_gradients(x: Tensor, gamma: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), torch.empty_like(gamma)


def _gram_backward(
    x: Tensor,
    gamma: Tensor,
    family: str,
    coef0: float,
    degree: int,
    z: Tensor | None,
    by_gram: Tensor,
) -> tuple[Tensor, Tensor]:
    kernel = KernelSpec(gamma, family, coef0, degree)
    return through_gram(kernel, x, x if z is None else z, by_gram, add_transpose=z is None)


def _form_backward(
    x: Tensor, gamma: Tensor, family: str, coef0: float, degree: int, u: Tensor
) -> tuple[Tensor, Tensor]:
    return through_form(KernelSpec(gamma, family, coef0, degree), x, u)


gram_backward = define(_gram_backward, fake_gradients)
form_backward = define(_form_backward, fake_gradients)
