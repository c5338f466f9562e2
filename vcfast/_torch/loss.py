"""The VC loss, for training networks."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from .._core.inputs import check_choice, check_count, check_number, check_square
from .._core.kernels import Kernel, Linear, Precomputed, kernel_or_linear, spec_of
from .._core.matrix import KernelSpec
from .._core.operators.loss import distances_of_rows, loss_of_rows
from .._core.operators.loss.options import OBJECTIVES, Options
from .._core.operators.loss.probabilities import NO_CLASS, labellings
from .._core.solver import Solver, check_solver
from .._core.solver.classes import pairs_of
from .batch import mined_labels, rows_and_labels
from .gather import gather_batches
from .head import inverse_root
from .results import LossDistances

Objective = Literal["margin", "ratio", "closest"]
_NAMES = tuple(OBJECTIVES)
# These three were chosen together, on the validation rows of bench.losses.
_TARGET, _TEMPERATURE = 0.75, 0.2
# A row's ridge is this, times the temperature and its class's rows. That spreads a hull's weight
# over the same share of the rows in a batch of any size. A larger one collapses the classes more.
_RIDGE_PER_ROW = 0.05
# The same, for a loss that never lets go.
_RIDGE_PER_ROW_WITHOUT_TARGET = 0.25


def vc_loss(
    embeddings: Tensor,
    labels: Tensor,
    objective: Objective = "closest",
    *,
    target_distance_sq: float | None = _TARGET,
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
        embeddings: [..., width], or [batch, views, width] with a label for each sample.
        labels: Integer class labels [...], or class probabilities [..., classes] as floats.
        objective: "closest", "margin" or "ratio".
        target_distance_sq: The D² at which "closest" lets go of a pair. None never does.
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
    options = _options(
        objective, target_distance_sq, normalize, kernel, ridge, max_classes, gather, temperature
    )
    x, labels = rows_and_labels(embeddings, labels)
    seed = None if max_classes is None else torch.randint(2**62, (), device=x.device)
    if gather:
        x, labels, seed = gather_batches(x, labels, seed)
    x, spec = _under_kernel(x, kernel, normalize)
    has_learned_gamma = spec is not None and spec.gamma.requires_grad
    with_gradient = torch.is_grad_enabled() and (x.requires_grad or has_learned_gamma)
    if labels.ndim == 1:
        return loss_of_rows(x, spec, labels, seed, ignore_index, options, solver, with_gradient)
    if 0 <= ignore_index < labels.shape[1]:
        raise ValueError(
            f"ignore_index={ignore_index} needs integer labels. With class probabilities, give a "
            "row all zeros to leave it out"
        )
    *both, second_share = labellings(probabilities=labels)
    first, second = (
        loss_of_rows(x, spec, own, seed, NO_CLASS, options, solver, with_gradient) for own in both
    )
    return first.lerp(second, second_share.to(first.dtype))


class VCLoss(nn.Module):
    """Pushes apart the convex hulls of the classes in a batch: `loss(embeddings, labels)`.

    The result is float32, or float64 for float64 embeddings. A batch without two classes gives 0,
    and NaN in the embeddings gives NaN.

    Args:
        objective: With D² the squared distance between two classes' hulls, "closest" is the mean
            over classes of log(1 + Σ exp((target_distance_sq - D²) / temperature)), summed over
            the other classes. The other two are the paper's, and do not train alone. "margin" is
            minus the mean of D² over all pairs. "ratio" is the mean of 4R²/D², with one ball around
            all rows and each term at most 4e6.
        target_distance_sq: "closest" lets go of a pair whose D² is past this, so it keeps what the
            labels do not name. Unit rows at right angles have a D² of 2. With None it never lets
            go, and is the mean of log Σ exp(-D² / temperature).
        normalize: Scale rows to unit length first. Without it only "ratio" has a lower bound.
        kernel: Linear() by default. A gamma that is an `nn.Parameter` becomes this module's. Any
            other tensor should be on the embeddings' device, or each call waits for its copy.
        ridge: Added to the Gram matrix's diagonal. Without one, hulls that overlap get no gradient.
            None is 0 for "margin" and "ratio". For "closest" it chooses one that grows with a
            class's rows, and takes out of D² what that and the scatter of a few rows add, so that
            the loss suits batches of any size.
        solver: Exact() by default.
        max_classes: Use a random subset of at most this many classes in each call. On CUDA it
            also spares a batch of over 4,096 rows its one wait, to count the classes, if two points
            for each pair of that many fit in the solver's memory.
        ignore_index: Rows with this label take no part.
        gather: Use the rows of all ranks of the default process group, if there is one.
        temperature: How sharply "closest" tells near rivals from far ones; lower is sharper.
    """

    # Pickles from before 0.4.0 lack the first of these, and those from before 0.6.0 the second.
    temperature: float = 0.2
    target_distance_sq: float | None = None

    def __init__(
        self,
        objective: Objective = "closest",
        *,
        target_distance_sq: float | None = _TARGET,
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
        self.objective = objective
        self.target_distance_sq = target_distance_sq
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
        check_solver(solver)
        self._options()

    def forward(
        self, embeddings: Tensor, labels: Tensor, indices_tuple: Sequence[Tensor] | None = None
    ) -> Tensor:
        """Returns the loss of one batch.

        Args:
            embeddings: [..., width], such as [batch, width] or [batch, tokens, width]. With a label
                for each sample, [batch, views, width] gives each view its sample's.
            labels: Integer class labels [...], or class probabilities [..., classes] as floats.
            indices_tuple: The pairs or triplets of a miner from pytorch-metric-learning. Only the
                samples that they name take part.
        """
        if indices_tuple is not None:
            labels = mined_labels(embeddings, labels, indices_tuple, self.ignore_index)
        return vc_loss(
            embeddings,
            labels,
            self.objective,
            target_distance_sq=self.target_distance_sq,
            normalize=self.normalize,
            kernel=self._kernel(),
            ridge=self.ridge,
            solver=self.solver,
            max_classes=self.max_classes,
            ignore_index=self.ignore_index,
            gather=self.gather,
            temperature=self.temperature,
        )

    @torch._disable_dynamo  # unlike torch.compiler.disable, it does not import the compiler
    @torch.no_grad()
    def distances(self, embeddings: Tensor, labels: Tensor) -> LossDistances:
        """Returns the classes of a batch and their D² as the loss sees them, for logging.

        It takes any batch that the loss does, and gives NaN where that would. It uses all classes
        of this rank, draws no random number, and waits for the device.

        Args:
            embeddings: As for `forward`.
            labels: As for `forward`. Of class probabilities, each row's likeliest class counts.
        """
        (x, labels), ignore_index = rows_and_labels(embeddings, labels), self.ignore_index
        if labels.ndim == 2:
            labels, ignore_index = labellings(probabilities=labels).first, NO_CLASS
        classes = labels[labels != ignore_index].unique()
        table, closest = x.new_zeros(len(classes), len(classes)), x.new_full((), math.nan)
        if len(classes) < 2:
            return LossDistances(classes, table, closest)
        x, spec = _under_kernel(x, kernel_or_linear(self._kernel()), self.normalize)
        solver = check_solver(self.solver)
        by_pair = distances_of_rows(x, spec, labels, ignore_index, self._options(), solver)
        table[pairs_of(len(classes), x.device)] = by_pair = by_pair.to(x.dtype)
        return LossDistances(classes, table + table.T, by_pair.min())

    def _kernel(self) -> Kernel | None:
        """Loading or wrapping a module may have replaced the parameter that is its gamma."""
        kernel: Any = self.kernel
        return kernel if self.gamma is None else dataclasses.replace(kernel, gamma=self.gamma)

    def _options(self) -> Options:
        return _options(
            self.objective,
            self.target_distance_sq,
            self.normalize,
            kernel_or_linear(self.kernel),
            self.ridge,
            self.max_classes,
            self.gather,
            self.temperature,
        )

    def extra_repr(self) -> str:
        """Lists the options, for printing the module."""
        names = (
            "target_distance_sq",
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


def _under_kernel(x: Tensor, kernel: Kernel, normalize: bool) -> tuple[Tensor, KernelSpec | None]:
    """Returns x, with a unit diagonal if it is a matrix to normalise, and None for Linear()."""
    if isinstance(kernel, Linear):
        return x, None
    if isinstance(kernel, Precomputed):
        check_square(x, "embeddings")
        if normalize:
            scale = inverse_root(x.diagonal())
            x = x * (scale[:, None] * scale)
    return x, spec_of(kernel, x.device)


def _options(
    objective: str,
    target: float | None,
    normalize: bool,
    kernel: Kernel,
    ridge: float | None,
    max_classes: int | None,
    gather: bool,
    temperature: float,
) -> Options:
    """Checks the options, and returns them as the operators take them."""
    check_choice(objective, "objective", _NAMES)
    is_precomputed, is_closest = isinstance(kernel, Precomputed), objective == "closest"
    if gather and is_precomputed:
        raise ValueError("gather=True needs embeddings: ranks cannot join precomputed matrices")
    temperature = check_number(temperature, "temperature", positive=True)
    target = None if target is None else check_number(target, "target_distance_sq")
    ridge_per_row = _RIDGE_PER_ROW_WITHOUT_TARGET if target is None else _RIDGE_PER_ROW
    return Options(
        OBJECTIVES[objective],
        temperature,
        target if is_closest else None,
        0.0 if ridge is None else check_number(ridge, "ridge"),
        ridge_per_row * temperature if ridge is None and is_closest else 0.0,
        bool(normalize) and not is_precomputed,  # a matrix gets a unit diagonal beforehand
        0 if max_classes is None else check_count(max_classes, "max_classes", 2),
    )
