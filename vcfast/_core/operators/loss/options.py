"""What the loss's operators share: their options, their results and their rules for torch."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import _functorch

from ...native import LossObjective
from ...solver import Solver
from ...solver.settings import from_numbers
from ..library import Outputs, define, may_be_differentiated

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


def define_loss(
    name: str, function: Callable[..., Outputs], fake: Callable[[Any], Outputs], *, waits: bool
) -> Callable[..., Outputs]:
    """Defines an operator whose outputs are a loss and, if `with_gradient`, its gradients."""

    def backward(upstream: Tensor, needed: set[str], saved: Any) -> dict[str, Tensor]:
        found = vars(saved)
        if not saved.with_gradient:  # under vmap and in forward mode, nothing says so beforehand
            with torch.no_grad():
                found = operator(**found | {"with_gradient": True})._asdict()
        gradients = {name: found[f"grad_{name}"] for name in needed}
        if may_be_differentiated():
            inputs = saved.x, getattr(saved, "gamma", None)
            gradients = {name: _last(own, *inputs).value for name, own in gradients.items()}
        return {name: _scaled(gradient, upstream) for name, gradient in gradients.items()}

    operator: Any = define(name, function, fake, backward, waits=waits, is_batched=False)
    return operator


def _scaled(gradient: Tensor, upstream: Tensor) -> Tensor:
    """Returns their product, in the place of a large gradient that no later pass can ask for."""
    is_plain = all(
        type(own) is Tensor
        and not (
            _functorch.is_functorch_wrapped_tensor(own) or _functorch.is_legacy_batchedtensor(own)
        )
        for own in (gradient, upstream)
    )
    is_large = is_plain and gradient.nbytes >= _LEAST_REUSED_BYTES
    if is_large and not torch._C._autograd._get_current_graph_task_keep_graph():
        return gradient.mul_(upstream)
    return upstream * gradient


class _Gradient(NamedTuple):
    value: Tensor


def _last_derivative(gradient: Tensor, x: Tensor, gamma: Tensor | None) -> _Gradient:
    """Ties a gradient to what it depends on, so that differentiating it fails and is not zero."""
    return _Gradient(gradient.clone(memory_format=torch.contiguous_format))


def _no_second_derivative(gradient: Tensor) -> _Gradient:
    raise RuntimeError(
        "VCLoss has first derivatives only. For a second derivative, build the loss from "
        "pairwise_hull_distances, with a positive ridge"
    )


def _fake_gradient(inputs: Any) -> _Gradient:
    return _Gradient(inputs.gradient.new_empty(inputs.gradient.shape))


def _refuse(upstream: Tensor, needed: set[str], saved: Any) -> dict[str, Tensor]:
    """torch.compile traces passes that may never run, so an operator on `upstream` raises."""
    refusal = (_refusal(upstream).value * upstream).sum()
    return {
        name: refusal.expand_as(getattr(saved, name)).to(getattr(saved, name).dtype)
        for name in needed
    }


_refusal = define("second_loss_backward", _no_second_derivative, _fake_gradient, waits=False)
_last = define("loss_backward", _last_derivative, _fake_gradient, _refuse, waits=False)
