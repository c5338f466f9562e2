"""The VC loss, for training networks."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from .._core.inputs import check_choice, check_count, check_number, check_square
from .._core.kernels import Kernel, Linear, Precomputed, kernel_or_linear, spec_of
from .._core.operators.loss import (
    OBJECTIVES,
    Options,
    fits_budget,
    kernel_loss,
    large_loss,
    linear_loss,
)
from .._core.solver import Exact, Solver, check_solver
from .._core.solver.settings import to_numbers
from .batch import mined_labels, rows_and_labels
from .gather import gather_batches
from .head import inverse_root

Objective = Literal["margin", "ratio", "closest"]
_NAMES, _TEMPERATURE = tuple(OBJECTIVES), 0.2
# Times the temperature and a class's rows. That charges the weights' χ² divergence from equal ones,
# which means the same in a batch of any size.
_RIDGE_PER_ROW = 0.25


def vc_loss(
    embeddings: Tensor,
    labels: Tensor,
    objective: Objective = "closest",
    *,
    normalize: bool = True,
    kernel: Kernel | None = None,
    ridge: float | None = None,
    solver: Solver | None = None,
    max_classes: int | None = None,
    ignore_index: int = -100,
    gather: bool = False,
    temperature: float = _TEMPERATURE,
) -> Tensor:
    """Returns the loss of one batch. `VCLoss` is the same as a module, and says more.

    Args:
        embeddings: [batch, width], or [batch, views, width].
        labels: An integer class label for each sample, as [batch] or [batch, 1].
        objective: "closest", "margin" or "ratio".
        normalize: Whether to scale rows to unit length first.
        kernel: Linear() by default.
        ridge: It is added to the Gram matrix's diagonal. None chooses one for "closest".
        solver: Exact() by default.
        max_classes: It uses a random subset of at most this many classes.
        ignore_index: Rows with this label take no part.
        gather: Whether to use the rows of all ranks of the default process group.
        temperature: How sharply "closest" tells near rivals from far ones; lower is sharper.
    """
    kernel, solver = kernel_or_linear(kernel), check_solver(solver)
    numbers = _as_numbers(
        objective, normalize, kernel, solver, ridge, max_classes, gather, temperature
    )
    x, labels = rows_and_labels(embeddings, labels)
    seed = None if max_classes is None else torch.randint(2**62, (), device=x.device)
    if gather:
        x, labels, seed = gather_batches(x, labels, seed)
    shared = {"labels": labels, "seed": seed, "ignore_index": ignore_index, "numbers": numbers}
    fits = fits_budget(x, solver)
    if fits and isinstance(kernel, Linear) and isinstance(solver, Exact) and x.shape[0] > 0:
        return linear_loss(
            x=x, with_gradient=x.requires_grad and torch.is_grad_enabled(), **shared
        ).value
    if isinstance(kernel, Precomputed):
        check_square(x, "embeddings")
        x = _unit_diagonal(x) if normalize else x
    spec = spec_of(kernel, x.device)
    with_gradient = torch.is_grad_enabled() and (x.requires_grad or spec.gamma.requires_grad)
    return (kernel_loss if fits else large_loss)(
        x=x, gamma=spec.gamma, formula=spec.formula, with_gradient=with_gradient, **shared
    ).value


class VCLoss(nn.Module):
    """Pushes apart the convex hulls of the classes in a batch: `loss(embeddings, labels)`.

    The result is float32, or float64 for float64 embeddings. A batch without two classes gives 0,
    and NaN in the embeddings gives NaN.

    Args:
        objective: With D² the squared distance between two classes' hulls, "closest" is the mean
            over classes of log Σ exp(-D² / temperature), summed over the other classes. The
            other two are the paper's, and do not train alone. "margin" is minus the mean of D² over
            all pairs. "ratio" is the mean of 4R²/D², with one ball around all rows and each term at
            most 4e6.
        normalize: Scale rows to unit length first. Without it only "ratio" has a lower bound.
        kernel: Linear() by default. A gamma that is an `nn.Parameter` becomes this module's. Any
            other tensor should be on the embeddings' device, or each call waits for its copy.
        ridge: Added to the Gram matrix's diagonal. Without one, hulls that overlap get no gradient.
            None is 0 for "margin" and "ratio". For "closest" it gives each row a quarter of the
            temperature, times the rows that its class has in the batch. It then also takes out of
            D² what the scatter of a few rows adds, so that the loss suits batches of any size.
        solver: Exact() by default.
        max_classes: Use a random subset of at most this many classes in each call. On CUDA it
            also saves memory, which is otherwise set aside for as many classes as rows.
        ignore_index: Rows with this label take no part.
        gather: Use the rows of all ranks of the default process group, if there is one.
        temperature: How sharply "closest" tells near rivals from far ones; lower is sharper.
    """

    temperature = _TEMPERATURE  # for pickles from before 0.4.0, which lack it

    def __init__(
        self,
        objective: Objective = "closest",
        *,
        normalize: bool = True,
        kernel: Kernel | None = None,
        ridge: float | None = None,
        solver: Solver | None = None,
        max_classes: int | None = None,
        ignore_index: int = -100,
        gather: bool = False,
        temperature: float = _TEMPERATURE,
    ) -> None:
        super().__init__()
        parts = kernel_or_linear(kernel), check_solver(solver)
        _as_numbers(objective, normalize, *parts, ridge, max_classes, gather, temperature)
        self.objective = objective
        self.normalize = normalize
        self.kernel = kernel
        self.ridge = ridge
        self.solver = solver
        self.max_classes = max_classes
        self.ignore_index = ignore_index
        self.gather = gather
        self.temperature = temperature
        gamma = getattr(kernel, "gamma", None)
        self.register_parameter("gamma", gamma if isinstance(gamma, nn.Parameter) else None)

    def forward(
        self, embeddings: Tensor, labels: Tensor, indices_tuple: Sequence[Tensor] | None = None
    ) -> Tensor:
        """Returns the loss of one batch.

        Args:
            embeddings: [batch, width], or [batch, views, width], where each view counts as a row.
            labels: An integer class label for each sample, as [batch] or [batch, 1].
            indices_tuple: The pairs or triplets of a miner from pytorch-metric-learning. Only the
                samples that they name take part.
        """
        if indices_tuple is not None:
            labels = mined_labels(embeddings, labels, indices_tuple, self.ignore_index)
        kernel: Any = self.kernel
        if self.gamma is not None:  # loading or wrapping a module may have replaced the parameter
            kernel = dataclasses.replace(kernel, gamma=self.gamma)
        return vc_loss(
            embeddings,
            labels,
            self.objective,
            normalize=self.normalize,
            kernel=kernel,
            ridge=self.ridge,
            solver=self.solver,
            max_classes=self.max_classes,
            ignore_index=self.ignore_index,
            gather=self.gather,
            temperature=self.temperature,
        )

    def extra_repr(self) -> str:
        """Lists the options, for printing the module."""
        names = (
            "normalize",
            "kernel",
            "ridge",
            "solver",
            "max_classes",
            "ignore_index",
            "gather",
            "temperature",
        )
        return ", ".join([repr(self.objective), *(f"{n}={getattr(self, n)!r}" for n in names)])


def _unit_diagonal(gram: Tensor) -> Tensor:
    scale = inverse_root(gram.diagonal())
    return gram * (scale[:, None] * scale)


def _as_numbers(
    objective: str,
    normalize: bool,
    kernel: Kernel,
    solver: Solver,
    ridge: float | None,
    max_classes: int | None,
    gather: bool,
    temperature: float,
) -> list[float]:
    """Checks the options, and returns them as the operators' argument."""
    check_choice(objective, "objective", _NAMES)
    is_precomputed = isinstance(kernel, Precomputed)
    if gather and is_precomputed:
        raise ValueError("gather=True needs embeddings: ranks cannot join precomputed matrices")
    temperature = check_number(temperature, "temperature", positive=True)
    options = Options(
        OBJECTIVES[objective],
        temperature,
        0.0 if ridge is None else check_number(ridge, "ridge"),
        _RIDGE_PER_ROW * temperature if ridge is None and objective == "closest" else 0.0,
        bool(normalize) and not is_precomputed,  # a matrix gets a unit diagonal beforehand
        0 if max_classes is None else check_count(max_classes, "max_classes", 2),
    )
    return [*map(float, options), *to_numbers(solver)]
