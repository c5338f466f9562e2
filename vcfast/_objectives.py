"""The paper's two objectives, as fused operators on logits."""

from typing import Any

import torch
from torch import Tensor

from . import _native
from ._inputs import (
    as_labels,
    as_per_row,
    as_samples,
    check_number,
    require_classes,
    require_finite,
    require_samples,
)
from ._kernels import Kernel, spec_of
from ._native import KernelSpec
from ._operators.kernel_gradients import form_backward
from ._operators.library import define_differentiable


def simplex_quadratic(
    x: Any, labels: Any, logits: Any, *, kernel: Kernel | None = None, ridge: float = 0.0
) -> Tensor:
    """The squared distance between a point in each of two classes' convex hulls.

    The points' weights are the softmax of `logits` within each class. The least value over the
    logits is `hull_distance`. Gradients reach the logits, x and a tensor gamma.
    """
    x = as_samples(x)
    return _evaluate(x, as_labels(labels, x), logits, kernel, ridge)


def radius_objective(
    x: Any, logits: Any, *, kernel: Kernel | None = None, ridge: float = 0.0
) -> Tensor:
    """The squared distance from a centre to the farthest row; of rows that tie, the first.

    The centre's weights are the softmax of `logits`. The least value over the logits is
    `enclosing_ball`. Gradients reach the logits, x and a tensor gamma.
    """
    return _evaluate(as_samples(x), None, logits, kernel, ridge)


def _evaluate(
    x: Tensor, labels: Tensor | None, logits: Any, kernel: Kernel | None, ridge: float
) -> Tensor:
    logits = as_per_row(logits, "logits", x)
    dtype = torch.promote_types(x.dtype, logits.dtype)
    ridge = check_number(ridge, "ridge")
    return _operator(logits.to(dtype), x.to(dtype), *spec_of(kernel, x.device), labels, ridge)[0]


def _objective(
    logits: Tensor,
    x: Tensor,
    gamma: Tensor,
    family: str,
    coef0: float,
    degree: int,
    labels: Tensor | None,
    ridge: float,
) -> tuple[Tensor, Tensor, Tensor]:
    kernel = KernelSpec(gamma, family, coef0, degree)
    require_samples(x, kernel)
    require_finite(logits, "logits")
    on_second_side = None if labels is None else require_classes(labels, 2).bool()
    outputs = _native.objective(kernel, x, on_second_side, logits, ridge)
    if not outputs[0].isfinite():
        raise ValueError(f"the kernel's values on x overflow {x.dtype}; scale x down")
    return outputs


def _fake(logits: Tensor, *_: object) -> tuple[Tensor, Tensor, Tensor]:
    return logits.new_empty(()), logits.new_empty(logits.shape), logits.new_empty(logits.shape)


def _backward(
    upstream: Tensor, needed: tuple[bool, ...], _logits: Tensor, x: Tensor, *rest: Any
) -> tuple[Tensor | None, ...]:
    *kernel, labels, _ridge, by_logits, u = rest
    if not (needed[1] or needed[2]):
        return (upstream * by_logits,)
    by_x, by_gamma = form_backward(x, *kernel, u)
    if labels is None and KernelSpec(*kernel).family == "precomputed":
        # The formula reads the farthest row of K, and not its column.
        skew = torch.outer(u, (u < 0).to(u.dtype))
        by_x = by_x + skew - skew.T
    return upstream * by_logits, upstream * by_x, upstream * by_gamma


_operator = define_differentiable(_objective, _fake, _backward)
