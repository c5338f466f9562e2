"""The VC loss and its head, for training networks."""

import dataclasses
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from .._functions.kernels import Kernel, Precomputed, kernel_or_linear, spec_of
from .._inputs import (
    as_matrix,
    check_choice,
    check_count,
    check_number,
    check_per_row,
    check_square,
)
from .._operators.loss import fused_loss
from .._solver import Solver, check_solver
from .._solver.settings import to_numbers
from .gather import gather_batches


def vc_loss(
    embeddings: Tensor,
    labels: Tensor,
    objective: Literal["margin", "ratio"] = "margin",
    *,
    normalize: bool = True,
    kernel: Kernel | None = None,
    ridge: float = 0.0,
    solver: Solver | None = None,
    max_classes: int | None = None,
    ignore_index: int = -100,
    gather: bool = False,
) -> Tensor:
    """Returns the loss of one batch. `VCLoss` is the same as a module, and says more.

    Args:
        embeddings: A matrix with a row for each sample.
        labels: An integer class label for each row.
        objective: "margin" or "ratio".
        normalize: Whether to scale rows to unit length first.
        kernel: Linear() by default.
        ridge: It is added to the Gram matrix's diagonal.
        solver: Exact() by default.
        max_classes: It uses a random subset of at most this many classes.
        ignore_index: Rows with this label take no part.
        gather: Whether to use the rows of all ranks of the default process group.
    """
    _check_options(objective, kernel, ridge, solver, max_classes, gather)
    x = as_matrix(embeddings, "embeddings")
    labels = _as_class_labels(labels, x)
    seed = None if max_classes is None else torch.randint(2**62, (), device=x.device)
    if gather:
        x, labels, seed = gather_batches(x, labels, seed)
    if isinstance(kernel, Precomputed):
        check_square(x, "embeddings")
        x, normalize = _unit_diagonal(x) if normalize else x, False

    spec = spec_of(kernel_or_linear(kernel), x.device)
    with_gradient = torch.is_grad_enabled() and (x.requires_grad or spec.gamma.requires_grad)
    return fused_loss(
        x=x,
        gamma=spec.gamma,
        formula=spec.formula,
        labels=labels,
        seed=seed,
        max_classes=int(max_classes or 0),
        ignore_index=ignore_index,
        normalize=bool(normalize),
        is_ratio=objective == "ratio",
        ridge=float(ridge),
        settings=to_numbers(check_solver(solver)),
        with_gradient=with_gradient,
    ).value


class VCLoss(nn.Module):
    """Pushes apart the convex hulls of the classes in a batch: `loss(embeddings, labels)`.

    The result is float32, or float64 for float64 embeddings. A batch without two classes gives 0,
    and NaN in the embeddings gives NaN.

    Args:
        objective: "margin" is minus the mean, over pairs of classes, of the squared distance D²
            between their hulls. "ratio" is the mean of 4R²/D², with one ball around all rows and
            each term at most 4e6.
        normalize: Scale rows to unit length first. Without it "margin" has no lower bound.
        kernel: Linear() by default. A gamma that is an `nn.Parameter` becomes this module's. Any
            other tensor should be on the embeddings' device, or each call waits for its copy.
        ridge: Added to the Gram matrix's diagonal. Without one, hulls that overlap get no gradient.
        solver: Exact() by default.
        max_classes: Use a random subset of at most this many classes in each call. On CUDA it
            also saves memory, which is otherwise set aside for as many classes as rows.
        ignore_index: Rows with this label take no part.
        gather: Use the rows of all ranks of the default process group, if there is one.
    """

    def __init__(
        self,
        objective: Literal["margin", "ratio"] = "margin",
        *,
        normalize: bool = True,
        kernel: Kernel | None = None,
        ridge: float = 0.0,
        solver: Solver | None = None,
        max_classes: int | None = None,
        ignore_index: int = -100,
        gather: bool = False,
    ) -> None:
        super().__init__()
        _check_options(objective, kernel, ridge, solver, max_classes, gather)
        self.objective = objective
        self.normalize = normalize
        self.kernel = kernel
        self.ridge = ridge
        self.solver = solver
        self.max_classes = max_classes
        self.ignore_index = ignore_index
        self.gather = gather
        gamma = getattr(kernel, "gamma", None)
        self.register_parameter("gamma", gamma if isinstance(gamma, nn.Parameter) else None)

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """Returns the loss of one batch.

        Args:
            embeddings: A matrix with a row for each sample.
            labels: An integer class label for each row.
        """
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
        )

    def extra_repr(self) -> str:
        """Lists the options, for printing the module."""
        names = ("normalize", "kernel", "ridge", "solver", "max_classes", "ignore_index", "gather")
        return ", ".join([repr(self.objective), *(f"{n}={getattr(self, n)!r}" for n in names)])


class VCHead(nn.Module):
    """Scales rows to unit length, as `VCLoss` does, and then applies a linear layer.

    Args:
        in_features: The width of the embeddings.
        n_classes: The number of logits.
    """

    def __init__(self, in_features: int, n_classes: int) -> None:
        super().__init__()
        # Not a base class: tools that swap out every nn.Linear would drop the scaling with it.
        self.linear = nn.Linear(in_features, n_classes)

    def forward(self, embeddings: Tensor) -> Tensor:
        """Returns the logits.

        Args:
            embeddings: A tensor whose last axis has `in_features` entries.
        """
        wide = torch.promote_types(embeddings.dtype, torch.float32)  # squares overflow in float16
        length_sq = embeddings.to(wide).square().sum(-1, keepdim=True)
        return self.linear((embeddings * _inverse_root(length_sq)).to(embeddings.dtype))


def _inverse_root(length_sq: Tensor) -> Tensor:
    """Returns 0 for a row of zeros. A small floor would give that row a gradient of 1e12."""
    empty = length_sq == 0
    return length_sq.masked_fill(empty, 1).rsqrt().masked_fill(empty, 0)


def _unit_diagonal(gram: Tensor) -> Tensor:
    scale = _inverse_root(gram.diagonal())
    return gram * (scale[:, None] * scale)


def _check_options(
    objective: str, kernel: Any, ridge: float, solver: Any, max_classes: int | None, gather: bool
) -> None:
    check_choice(objective, "objective", ("margin", "ratio"))
    kernel_or_linear(kernel)
    check_number(ridge, "ridge")
    check_solver(solver)
    if max_classes is not None:
        check_count(max_classes, "max_classes", 2)
    if gather and isinstance(kernel, Precomputed):
        raise ValueError("gather=True needs embeddings: ranks cannot join precomputed matrices")


def _as_class_labels(labels: Any, x: Tensor) -> Tensor:
    if not isinstance(labels, Tensor):
        array = np.asarray(labels)
        if array.size and array.dtype.kind not in "biu":
            raise TypeError(f"labels must be integer class labels, not {array.dtype}")
        labels = torch.tensor(array.astype(np.int64), device=x.device)
    if labels.is_floating_point() or labels.is_complex():
        raise TypeError(f"labels must be integer class labels, not {labels.dtype}")
    if labels.ndim != 1:
        raise ValueError(
            f"labels must be integer class labels, one for each row, but has shape "
            f"{[*labels.shape]}; for one-hot labels pass labels.argmax(1)"
        )
    return check_per_row(labels.long(), "labels", x)
