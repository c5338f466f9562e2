"""The paper's objectives at given logits, as one fused operator."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import native
from ..inputs import require_classes, require_finite, require_gamma, require_samples
from ..matrix import KernelSpec, form_gradient, relative_stack
from .batching import takes_stack
from .forms import times
from .library import define
from .twins import as_gradient_of, fake_gradients, kernel_of, plain_gram

# A larger problem fills the machine by itself. Smaller ones of a batch store their matrices...
_MOST_STORED_ROWS = 512
# ...so many entries at a time.
_STORED_ENTRIES = 2**22


class _Objective(NamedTuple):
    value: Tensor
    grad_logits: Tensor
    coefficients: Tensor
    """The u of value = u' K u."""
    is_second: Tensor
    """Marks the second class's rows."""


class _Gradients(NamedTuple):
    logits: Tensor
    x: Tensor
    gamma: Tensor


def _fake(inputs: Any) -> _Objective:
    logits, shape = inputs.logits, inputs.logits.shape
    by_row = (
        logits.new_empty(shape),
        logits.new_empty(shape),
        logits.new_empty(shape, dtype=torch.bool),
    )
    return _Objective(logits.new_empty(shape[:-1]), *by_row)


@takes_stack(_fake)
def _objective(
    logits: Tensor,
    x: Tensor,
    gamma: Tensor,
    formula: list[float],
    labels: Tensor | None,
    ridge: Tensor,
) -> _Objective:
    """Evaluates the ball's objective if there are no labels."""
    kernel, x = KernelSpec.from_formula(gamma.contiguous(), formula), x.contiguous()
    require_gamma(gamma)
    require_samples(x, kernel.is_precomputed)
    require_finite(logits, "logits")
    is_second = None
    if labels is not None:
        is_second = native.upload(require_classes(labels, 2).codes == 1, x.device)
    (problems, rows), given = (
        logits.shape,
        (kernel, x, is_second, logits.contiguous(), ridge[0].item()),
    )
    if problems > 1 and rows <= _MOST_STORED_ROWS:
        step = _STORED_ENTRIES // rows**2
        parts = [_by_matrices(slice(at, at + step), *given) for at in range(0, problems, step)]
    else:
        parts = [_fused(at, *given) for at in range(problems)]
    value, grad_logits, u = (torch.cat(own).to(x.dtype) for own in zip(*parts, strict=True))
    if not value.isfinite().all():
        raise ValueError(f"the kernel's values on x overflow {x.dtype}; scale x down")
    return _Objective(
        value,
        grad_logits,
        u,
        torch.zeros_like(u, dtype=torch.bool) if is_second is None else is_second,
    )


def _fused(
    at: int, kernel: KernelSpec, x: Tensor, is_second: Tensor | None, logits: Tensor, ridge: float
) -> tuple[Tensor, Tensor, Tensor]:
    value, (grad_logits, u) = x.new_empty(1), x.new_empty(2, 1, x.shape[1])
    native.run(
        "Objective",
        x,
        kernel=kernel.of_problems(at).relative(),
        x=x[at],
        on_second_side=None if is_second is None else is_second[at],
        logits=logits[at],
        ridge=ridge,
        value=value[0],
        grad_logits=grad_logits[0],
        coefficients=u[0],
    )
    return value, grad_logits, u


def _by_matrices(
    at: slice, kernel: KernelSpec, x: Tensor, is_second: Tensor | None, logits: Tensor, ridge: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The same for several problems, by the formulas of csrc/common/softmax_adam.h."""
    matrices = relative_stack(kernel.of_problems(at), x[at]).double()
    if is_second is None:
        weights = logits[at].double().softmax(-1)
        distances_sq = _distances_from_centre(matrices, weights, ridge)
        value = distances_sq.amax(-1, keepdim=True)
        is_farthest = distances_sq >= value - 4 * torch.finfo(x.dtype).eps * value.abs()
        u = weights - _one_hot(is_farthest.byte().argmax(-1, keepdim=True), weights)
        slopes = _times(matrices, u, ridge)
        means = (weights * slopes).sum(-1, keepdim=True)
        return value[:, 0], 2 * weights * (slopes - means), u
    u = _signed_softmax(logits[at], is_second[at])
    terms = u * _times(matrices, u, ridge)
    value, of_second = terms.sum(-1, keepdim=True), (terms * is_second[at]).sum(-1, keepdim=True)
    means = torch.where(is_second[at], of_second, value - of_second)
    return value[:, 0], 2 * (terms - u.abs() * means), u


def _one_hot(position: Tensor, like: Tensor) -> Tensor:
    return (torch.arange(like.shape[-1], device=like.device) == position).to(like.dtype)


def _signed_softmax(logits: Tensor, is_second: Tensor) -> Tensor:
    first, second = (
        logits.double().masked_fill(other, -math.inf) for other in (is_second, ~is_second)
    )
    return first.softmax(-1) - second.softmax(-1)


def _times(matrices: Tensor, u: Tensor, ridge: Tensor | float) -> Tensor:
    return (matrices @ u.unsqueeze(-1)).squeeze(-1) + ridge * u


def _distances_from_centre(matrices: Tensor, weights: Tensor, ridge: Tensor | float) -> Tensor:
    products = _times(matrices, weights, ridge)
    centre_sq = (weights * products).sum(-1, keepdim=True)
    return matrices.diagonal(dim1=-2, dim2=-1) + ridge - 2 * products + centre_sq


def _fake_gradients(inputs: Any) -> _Gradients:
    return _Gradients(inputs.logits.new_empty(inputs.logits.shape), *fake_gradients(inputs))


@takes_stack(_fake_gradients, or_single=True)
def _objective_backward(
    logits: Tensor,
    x: Tensor,
    gamma: Tensor,
    formula: list[float],
    is_second: Tensor | None,
    ridge: Tensor,
    grad_logits: Tensor,
    u: Tensor,
    through_kernel: bool,
) -> _Gradients:
    """Without `through_kernel`, the gradients to x and gamma are undefined."""
    kernel = KernelSpec.from_formula(gamma.contiguous(), formula)
    grad_logits = grad_logits.clone(memory_format=torch.contiguous_format)
    if not through_kernel:
        return _Gradients(grad_logits, x.new_zeros(x.shape), gamma.new_zeros(gamma.shape))
    found = form_gradient(kernel, x, u)
    if is_second is None and kernel.is_precomputed:  # it reads the farthest row, and not its column
        skew = u.unsqueeze(-1) * (u < 0).unsqueeze(-2)
        found.x.add_(skew - skew.mT)
    return _Gradients(grad_logits, *found)


def _plain_objective(inputs: Any) -> Tensor:
    matrices, ridge = plain_gram(kernel_of(inputs).relative(), inputs.x), inputs.ridge.unsqueeze(-1)
    if inputs.is_second is not None:
        u = _signed_softmax(inputs.logits, inputs.is_second)
        return u * _times(matrices, u, ridge)
    distances_sq = _distances_from_centre(matrices, inputs.logits.double().softmax(-1), ridge)
    return distances_sq * _one_hot(inputs.u.argmin(-1, keepdim=True), distances_sq)


def _backward(upstream: Tensor, needed: set[str], saved: Any) -> dict[str, Tensor]:
    needed = needed & {*_Gradients._fields}
    own = {"is_second": None if saved.labels is None else saved.is_second, "u": saved.coefficients}
    found = _gradients(**vars(saved) | own, through_kernel=needed != {"logits"})._asdict()
    return {name: times(upstream, found[name]) for name in needed}


_gradients = define(
    "objective_backward",
    _objective_backward,
    _fake_gradients,
    as_gradient_of(_plain_objective, _Gradients._fields),
    waits=False,
    differentiable=3,
)
objective = define("objective", _objective, _fake, _backward, waits=True)
