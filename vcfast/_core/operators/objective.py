"""The paper's objectives at given logits, as one fused operator."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import native
from ..inputs import require_classes, require_finite, require_gamma, require_samples
from ..matrix import Gradients, KernelSpec, kernel_matrix
from .library import define, define_differentiable, fake_gradients


class _Objective(NamedTuple):
    value: Tensor
    grad_logits: Tensor
    coefficients: Tensor
    """The u of value = u' K u."""


def _empty(logits: Tensor) -> _Objective:
    rows = logits.shape
    return _Objective(logits.new_empty(()), logits.new_empty(rows), logits.new_empty(rows))


def _objective(
    logits: Tensor,
    x: Tensor,
    gamma: Tensor,
    formula: list[float],
    labels: Tensor | None,
    ridge: float,
) -> _Objective:
    """Evaluates the ball's objective if there are no labels."""
    kernel, out = KernelSpec.from_formula(gamma, formula), _empty(logits)
    require_gamma(gamma)
    require_samples(x, kernel.is_precomputed)
    require_finite(logits, "logits")
    native.run(
        "Objective",
        x,
        kernel=kernel.relative(),
        x=x.contiguous(),
        on_second_side=None if labels is None else require_classes(labels, 2).bool(),
        logits=logits.contiguous(),
        ridge=ridge,
        **out._asdict(),
    )
    if not out.value.isfinite():
        raise ValueError(f"the kernel's values on x overflow {x.dtype}; scale x down")
    return out


def _objective_backward(
    x: Tensor, gamma: Tensor, formula: list[float], u: Tensor, is_ball: bool
) -> Gradients:
    kernel = KernelSpec.from_formula(gamma, formula)
    found = kernel_matrix(kernel, x).form_gradient(u)
    if is_ball and kernel.is_precomputed:  # the formula reads the farthest row, and not its column
        skew = torch.outer(u, (u < 0).to(u.dtype))
        found.x.add_(skew - skew.T)
    return found


def _backward(upstream: Tensor, needed: set[str], saved: Any) -> dict[str, Tensor]:
    found = {"logits": saved.grad_logits}
    if needed != {"logits"}:
        found |= _through_kernel(
            **vars(saved), u=saved.coefficients, is_ball=saved.labels is None
        )._asdict()
    return {name: upstream * found[name] for name in needed & found.keys()}


_through_kernel = define("objective_backward", _objective_backward, fake_gradients, waits=False)
objective = define_differentiable(
    "objective", _objective, lambda inputs: _empty(inputs.logits), _backward, waits=True
)
