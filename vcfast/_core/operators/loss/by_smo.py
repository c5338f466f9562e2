"""The loss by the solvers of the functions: for any kernel, the ratio, or a weak ridge or none."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import native
from ...inputs import require_gamma
from ...kernels import Linear, spec_of
from ...matrix import KernelSpec, kernel_matrix
from ...native import LossObjective
from ...solver import Problem, Program, Solver
from ...solver.gradient import Upstream, gradient
from ...solver.routes import Route
from ...solver.settings import to_numbers
from .grouping import Grouping
from .options import (
    LinearLoss,
    Options,
    define_loss,
    fake_linear_loss,
    fits_budget,
    unpacked,
    zero_loss,
)
from .scatter import add_scatter_gradient, scatters_by_row


class _Loss(NamedTuple):
    value: Tensor
    grad_x: Tensor
    grad_gamma: Tensor


def linear_kernel(x: Tensor) -> KernelSpec:
    return spec_of(Linear(), x.device)


def _linear_loss(
    x: Tensor,
    labels: Tensor,
    seed: Tensor | None,
    ignore_index: int,
    numbers: list[float],
    with_gradient: bool,
) -> LinearLoss:
    """One native call, for the linear kernel, `Exact`, and a matrix that fits."""
    (options, solver, _, step), n = unpacked(*numbers), x.shape[0]
    x = x.contiguous()
    loss, grad_x = x.new_empty(()), torch.empty_like(x) if with_gradient else None
    native.run(
        "LossStep",
        x,
        x=x,
        labels=labels.contiguous(),
        ignore_index=ignore_index,
        seed=seed,
        capacity=options.capacity(n),
        max_iter=solver._iteration_cap(n, is_training_step=True, is_stored=True),
        loss=loss,
        grad_x=grad_x,
        **step,
    )
    return LinearLoss(loss, x.new_empty(0) if grad_x is None else grad_x)


class _Step:
    """A batch whose pairs are solved, and its loss."""

    def __init__(
        self,
        x: Tensor,
        kernel: KernelSpec,
        labels: Tensor,
        seed: Tensor | None,
        ignore_index: int,
        numbers: list[float],
        may_wait: bool,
    ) -> None:
        options, solver, self._form, _ = unpacked(*numbers)
        ridges, capacity = (options.ridge, options.ridge_per_class_row), options.capacity(len(x))
        self.grouping = grouping = Grouping(
            x, labels, ignore_index, capacity, seed, options.normalize, *ridges
        )
        if may_wait or not native.is_gpu(x.device) or not fits_budget(x, solver):
            require_gamma(kernel.gamma)
            grouping.trim()
        if kernel.is_precomputed:
            self.matrix = kernel_matrix(kernel, x, grouping.order[: grouping.rows.shape[0]])
        else:
            self.matrix = kernel_matrix(kernel, grouping.rows)
        self.problem = Problem(
            self.matrix, grouping.classes, grouping.ridges, solver, is_training_step=True
        )
        self.hulls = self.problem.solve(Program.HULLS)
        has_ball = options.objective == LossObjective.RATIO
        self.ball = self.problem.solve(Program.BALL) if has_ball else None
        self.grad_scatter = self.hulls.values.new_empty(()) if options.with_scatter else None
        self.is_stored = self.problem.route(Program.HULLS) is Route.STORED

    def take_loss(self, loss: Tensor, offset: Tensor | None = None) -> None:
        """Writes the loss, and replaces each D² and R² by the derivative with respect to it."""
        scatters = None
        if self.grad_scatter is not None and not self.is_stored:
            scatters = scatters_by_row(
                self.matrix, self.grouping.classes.sizes(), len(self.grouping.lengths)
            )
        native.run(
            "LossValue",
            loss,
            classes=self.grouping.classes,
            lengths=self.grouping.lengths,
            distances_sq=self.hulls.values,
            radius_sq=self.ball and self.ball.values,
            loss=loss,
            offset=offset,
            grad_scatter=self.grad_scatter,
            scatters=scatters,
            matrix=self.problem.stack.matrices[0]
            if self.is_stored and self.grad_scatter is not None
            else None,
            **self._form,
        )

    def gradients(self) -> tuple[Tensor, Tensor]:
        """Returns those to x and to gamma, once the loss has been taken."""
        hulls = Upstream(
            self.hulls.weights, self.hulls.values, self.grad_scatter if self.is_stored else None
        )
        found = gradient(
            self.problem, hulls, self.ball and Upstream(self.ball.weights, self.ball.values)
        )
        if self.grad_scatter is not None and not self.is_stored:
            add_scatter_gradient(
                self.matrix, self.grouping.classes.sizes(), self.grad_scatter, found
            )
        if self.matrix.kernel.is_precomputed:
            return found.x, found.gamma
        return self.grouping.ungroup_gradient(found.x), found.gamma


def staged_loss(
    x: Tensor,
    labels: Tensor,
    seed: Tensor | None,
    ignore_index: int,
    numbers: list[float],
    with_gradient: bool,
    gamma: Tensor,
    formula: list[float],
) -> _Loss:
    if x.shape[0] == 0:
        return _Loss(*zero_loss(x, with_gradient), torch.zeros_like(gamma))
    kernel, loss = KernelSpec.from_formula(gamma, formula), x.new_empty(())
    step = _Step(x, kernel, labels, seed, ignore_index, numbers, may_wait=False)
    step.take_loss(loss)
    if with_gradient:
        return _Loss(loss, *step.gradients())
    return _Loss(loss, x.new_empty(0), torch.zeros_like(gamma))


def distances(
    x: Tensor,
    kernel: KernelSpec,
    labels: Tensor,
    ignore_index: int,
    options: Options,
    solver: Solver,
) -> Tensor:
    """Returns each pair's D² less the loss's offset."""
    numbers = options.as_numbers() + to_numbers(solver)
    step = _Step(x, kernel, labels, None, ignore_index, numbers, may_wait=True)
    found, offset = step.hulls.values[0].clone(), step.hulls.values.new_empty(())
    step.take_loss(x.new_empty(()), offset)
    return found - offset


def _fake(inputs: Any) -> _Loss:
    return _Loss(*fake_linear_loss(inputs), torch.zeros_like(inputs.gamma))


linear_loss = define_loss("linear_loss", _linear_loss, fake_linear_loss, waits=False)
kernel_loss = define_loss("loss", staged_loss, _fake, waits=False)
large_loss = define_loss("large_loss", staged_loss, _fake, waits=True)
