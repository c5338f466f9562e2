"""The paper's two objectives, as fused operators on logits."""

from typing import Any

import torch
from torch import Tensor

from .._core.inputs import as_labels, as_per_row, as_samples, broadcast, check_number, filled
from .._core.kernels import Kernel, kernel_or_linear, spec_of
from .._core.operators.objective import objective


def simplex_quadratic(
    x: Any, labels: Any, logits: Any, *, kernel: Kernel | None = None, ridge: float = 0.0
) -> Tensor:
    """Returns the squared distance between a point in each of two classes' convex hulls.

    The least value over the logits is `hull_distance`. Gradients reach the logits, x and a tensor
    gamma.

    Args:
        x: [..., rows, columns], or Gram matrices with Precomputed().
        labels: [..., rows], of any sortable type. Each problem must have two classes.
        logits: [..., rows]. Their softmax within each class is that point's weights.
        kernel: Linear() by default.
        ridge: It is added to the Gram matrix's diagonal.
    """
    x = as_samples(x)
    return _evaluate(x, as_labels(labels, x), logits, kernel, ridge)


def radius_objective(
    x: Any, logits: Any, *, kernel: Kernel | None = None, ridge: float = 0.0
) -> Tensor:
    """Returns the squared distance from a centre to the farthest row; of rows that tie, the first.

    The least value over the logits is `enclosing_ball`. Gradients reach the logits, x and a tensor
    gamma.

    Args:
        x: [..., rows, columns], or Gram matrices with Precomputed().
        logits: [..., rows]. Their softmax is the centre's weights.
        kernel: Linear() by default.
        ridge: It is added to the Gram matrix's diagonal.
    """
    return _evaluate(as_samples(x), None, logits, kernel, ridge)


def _evaluate(
    x: Tensor, labels: Tensor | None, logits: Any, kernel: Kernel | None, ridge: float
) -> Tensor:
    x, labels, logits = broadcast(x, labels=labels, logits=as_per_row(logits, "logits", x))
    dtype = torch.promote_types(x.dtype, logits.dtype)
    spec = spec_of(kernel_or_linear(kernel), x.device, x.shape[:-2])
    return objective(
        logits=logits.to(dtype),
        x=x.to(dtype),
        gamma=spec.gamma,
        formula=spec.formula,
        labels=labels,
        ridge=filled(x.shape[:-2], check_number(ridge, "ridge"), x.device),
    ).value
