"""What the loss's operators share: their options, their results and their rules for torch."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import _functorch

from ...native import LossObjective
from ...solver import Solver
from ...solver.settings import from_numbers

OBJECTIVES = {member.name.lower(): int(member) for member in LossObjective}
_NO_TARGET = -1.0
# From this size on, the system's clearing of fresh pages takes as long as the pairs do.
_LEAST_REUSED_BYTES = 2**22


class Options(NamedTuple):
    """VCLoss's options. An operator takes them, and then the solver's, as a list of numbers."""

    objective: int
    temperature: float
    target: float | None
    ridge: float
    ridge_per_class_row: float
    normalize: bool
    max_classes: int
    """The most classes to use from a batch, or 0 for all."""

    @property
    def with_scatter(self) -> bool:
        """Whether to take the scatter out, which with the class ridge cancels the batch size."""
        return self.ridge_per_class_row > 0

    def as_numbers(self) -> list[float]:
        target = _NO_TARGET if self.target is None else self.target
        ridges, choices = self[3:5], (float(self.normalize), float(self.max_classes))
        return [float(self.objective), self.temperature, target, *ridges, *choices]

    def capacity(self, rows: int) -> int:
        """Returns the most classes that a batch can have."""
        return min(self.max_classes, rows) if self.max_classes else rows


class Unpacked(NamedTuple):
    options: Options
    solver: Any
    form: dict[str, Any]
    """The arguments for `LossForm` of csrc/common/loss.h."""
    step: dict[str, Any]
    """Those, and the others that every whole step takes."""


@lru_cache
def unpacked(*numbers: float) -> Unpacked:
    objective, temperature, target, ridge, per_row, normalize, max_classes, *settings = numbers
    has_target, solver = target != _NO_TARGET, from_numbers(settings)
    options = Options(
        int(objective),
        temperature,
        target if has_target else None,
        ridge,
        per_row,
        bool(normalize),
        int(max_classes),
    )
    form = {
        "objective": options.objective,
        "temperature": temperature,
        "target": options.target,
        "ridge_share": 2 * per_row if has_target else 0.0,
    }
    ridges = {"ridge": ridge, "ridge_per_class_row": per_row}
    return Unpacked(
        options, solver, form, form | ridges | {"normalize": options.normalize, "tol": solver.tol}
    )


class LinearLoss(NamedTuple):
    value: Tensor
    grad_x: Tensor


def fits_budget(x: Tensor, solver: Solver) -> bool:
    """Returns whether the batch's Gram matrix does."""
    return x.shape[0] ** 2 * x.element_size() <= solver.memory


def zero_loss(x: Tensor, with_gradient: bool) -> LinearLoss:
    return LinearLoss(x.new_zeros(()), x.new_zeros(x.shape if with_gradient else 0))


def fake_linear_loss(inputs: Any) -> LinearLoss:
    return zero_loss(inputs.x, inputs.with_gradient)


def backward(upstream: Tensor, needed: set[str], saved: Any) -> dict[str, Tensor]:
    return {name: _scaled(getattr(saved, f"grad_{name}"), upstream) for name in needed}


def _scaled(gradient: Tensor, upstream: Tensor) -> Tensor:
    """Returns their product, in the place of a large gradient that no later pass can ask for."""
    is_plain = type(gradient) is type(upstream) is Tensor and gradient.nbytes >= _LEAST_REUSED_BYTES
    if not is_plain or torch._C._autograd._get_current_graph_task_keep_graph():
        return upstream * gradient
    is_wrapped = _functorch.is_functorch_wrapped_tensor(
        upstream
    ) or _functorch.is_legacy_batchedtensor(upstream)
    return upstream * gradient if is_wrapped else gradient.mul_(upstream)
