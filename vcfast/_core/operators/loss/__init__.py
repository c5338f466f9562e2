"""VCLoss as one operator: group by label, solve all pairs, and take the value and the gradient.

The gradient is found in the same pass, so that nothing larger than the embeddings is kept for the
backward pass. Only a very large batch waits for a device.
"""

from torch import Tensor

from ...matrix import KernelSpec
from ...solver import Exact, Solver
from ...solver.settings import to_numbers
from . import by_smo, ridged
from .options import Options, fits_budget


def loss_of_rows(
    x: Tensor,
    kernel: KernelSpec | None,
    labels: Tensor,
    seed: Tensor | None,
    ignore_index: int,
    options: Options,
    solver: Solver,
    with_gradient: bool,
) -> Tensor:
    """Returns the loss, by the operator that suits it. A kernel of None is the linear one."""
    arguments = (
        x,
        labels,
        seed,
        ignore_index,
        options.as_numbers() + to_numbers(solver),
        with_gradient,
    )
    if kernel is None and ridged.suits(x, options, solver):
        return (ridged.counting_loss if ridged.must_count(x, options, solver) else ridged.loss)(
            *arguments
        ).value
    fits = fits_budget(x, solver)
    if (
        kernel is None
        and fits
        and isinstance(solver, Exact)
        and x.shape[0]
        and not options.with_scatter
    ):
        return by_smo.linear_loss(*arguments).value
    kernel = kernel or by_smo.linear_kernel(x)
    return (by_smo.kernel_loss if fits else by_smo.large_loss)(
        *arguments, kernel.gamma, kernel.formula
    ).value


def distances_of_rows(
    x: Tensor,
    kernel: KernelSpec | None,
    labels: Tensor,
    ignore_index: int,
    options: Options,
    solver: Solver,
) -> Tensor:
    """Returns each pair's D² as the loss sees it, by pair index. It waits for the device."""
    options = options._replace(max_classes=0)
    if kernel is None and ridged.suits(x, options, solver):
        found = ridged.distances(x, labels, ignore_index, options, solver)
        if found is not None:
            return found
    return by_smo.distances(
        x, kernel or by_smo.linear_kernel(x), labels, ignore_index, options, solver
    )
