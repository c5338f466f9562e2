"""The way back from quadratic forms of K + ridge, which is the solvers' way back too.

Weights here are signed, and have an axis of tables: one for a ball or a pair of classes, or else
one for each rival class. A row's sign is + if its class is the first of the pair.
"""

from typing import Any

import torch
from torch import Tensor

from ..matrix import Gradients, KernelSpec, form_gradient
from ..native import Profile
from .batching import takes_stack
from .gram import gram_backward
from .library import define
from .twins import as_gradient_of, fake_gradients, kernel_of, plain_gram

# With fewer rows, picking out those with weight takes longer than it saves.
_LEAST_PICKED_ROWS = 128


def through_forms(
    saved: Any,
    needed: set[str],
    left: Tensor,
    right: Tensor | None = None,
    factor: Tensor | None = None,
) -> dict[str, Tensor]:
    """Differentiates the sum over pairs of left' (K + ridge) right, times any factor.

    By default `right` is `left`. `saved` has x, gamma and formula, and for several pairs codes.
    """
    found, other = {}, left if right is None else right
    if "ridges" in needed:
        found["ridges"] = (left * other).sum(-2)
    if needed & {"x", "gamma"}:
        if left.shape[-2] == 1:
            both = _form_gradient(saved.x, saved.gamma, saved.formula, left, right)
        else:
            both = through_entries(
                kernel_of(saved), saved.x, pair_coefficients(left, other, saved.codes)
            )
        found |= {name: own for name, own in both._asdict().items() if name in needed}
    return found if factor is None else {name: times(factor, own) for name, own in found.items()}


def times(factor: Tensor, gradient: Tensor) -> Tensor:
    """Returns each problem's gradient times that problem's entry of `factor`."""
    if factor.ndim:
        factor = factor.reshape(*factor.shape, *[1] * (gradient.ndim - factor.ndim))
    return factor * gradient


def through_diagonal(
    saved: Any, needed: set[str], factor: Tensor, table: Tensor
) -> dict[str, Tensor]:
    """Differentiates factor × table diag(K + ridge). Most relative forms have no diagonal."""
    kernel, x = kernel_of(saved), saved.x
    if not ("ridges" in needed or kernel.is_precomputed or kernel.profile == Profile.POWER):
        return {}
    found = {"ridges": (weights := times(factor, table.squeeze(-2)))}
    if kernel.is_precomputed:
        found["x"] = weights.to(x.dtype).diag_embed()
    elif kernel.profile == Profile.POWER:
        gamma, length_sq = kernel.gamma[..., None], x.double().square().sum(-1)
        slopes = weights * kernel.degree * (gamma * length_sq + kernel.coef0) ** (kernel.degree - 1)
        found["x"] = (2 * gamma * slopes).to(x.dtype)[..., None] * x
        found["gamma"] = (slopes * length_sq).sum(-1)
    return {name: gradient for name, gradient in found.items() if name in needed}


def through_entries(kernel: KernelSpec, x: Tensor, coefficients: Tensor) -> Gradients:
    """Differentiates sum(coefficients * K), for coefficients whose rows and columns sum to 0."""
    if kernel.is_precomputed:
        symmetric = (coefficients + coefficients.mT) / 2
        return Gradients(symmetric.to(x.dtype), torch.zeros_like(kernel.gamma))
    if not kernel.is_linear:
        return gram_backward(x, None, kernel.gamma, kernel.formula, coefficients)
    centred = x.double() - x.detach().mean(-2, keepdim=True)
    grad_x = (coefficients + coefficients.mT) @ centred
    return Gradients(grad_x.to(x.dtype), torch.zeros_like(kernel.gamma))


def pair_coefficients(left: Tensor, right: Tensor, codes: Tensor) -> Tensor:
    """Returns the sum over the pairs of classes of left right'. `codes` are the rows' classes."""
    of_rival = codes.unsqueeze(-1).expand(*codes.shape, codes.shape[-1])
    across = left.gather(-2, of_rival).mT * right.gather(-2, of_rival)
    return torch.where(of_rival == of_rival.mT, left.mT @ right, across)


def added(first: dict[str, Tensor], second: dict[str, Tensor]) -> dict[str, Tensor]:
    return first | second | {name: first[name] + second[name] for name in first if name in second}


@takes_stack(fake_gradients, or_single=True)
def _form_backward(
    x: Tensor, gamma: Tensor, formula: list[float], left: Tensor, right: Tensor | None
) -> Gradients:
    kernel = KernelSpec.from_formula(gamma.contiguous(), formula)
    vectors = [table.squeeze(-2) for table in (left, right) if table is not None]
    if x.shape[-2] < _LEAST_PICKED_ROWS or kernel.is_precomputed or kernel.is_linear:
        return form_gradient(kernel, x, *vectors)
    has_weight = (vectors[0] != 0) | (vectors[-1] != 0)
    rows = (~has_weight).byte().argsort(stable=True)[..., : int(has_weight.sum(-1).max())]
    entries = rows.unsqueeze(-1).expand(*rows.shape, x.shape[-1])
    found = form_gradient(kernel, x.gather(-2, entries), *(own.gather(-1, rows) for own in vectors))
    return Gradients(x.new_zeros(x.shape).scatter_(-2, entries, found.x), found.gamma)


def _plain_form(inputs: Any) -> Tensor:
    matrix = plain_gram(kernel_of(inputs).relative(), inputs.x)
    right = inputs.left if inputs.right is None else inputs.right
    return (inputs.left @ (matrix + matrix.mT) / 2) * right


_form_gradient = define(
    "form_backward",
    _form_backward,
    fake_gradients,
    as_gradient_of(_plain_form, Gradients._fields),
    waits=True,
    differentiable=2,
)
