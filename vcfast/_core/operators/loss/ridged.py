"""The loss for the linear kernel under a strong ridge, in time and memory linear in the rows."""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ... import native
from ...native import LossObjective
from ...solver import Classes, Exact, Solver
from ...solver.settings import to_numbers
from . import by_smo
from .options import LinearLoss, Options, define_loss, fake_linear_loss, fits_budget, unpacked

# With a smaller ridge for each row of the batch, the steps would be thousands, and SMO is quicker.
_LEAST_RIDGE_PER_ROW = 2e-4
# A GPU sets memory aside for as many classes as rows, 12 bytes × rows², up to so many rows.
_MOST_UNCOUNTED_ROWS = 4096
# Most pairs take a dozen steps, and the hardest hundreds. A training step must not stall.
_MOST_STEPS = 5000
_RATIO = int(LossObjective.RATIO)


def suits(x: Tensor, options: Options, solver: Solver) -> bool:
    rows = x.shape[0]
    return (
        isinstance(solver, Exact)
        and options.objective != _RATIO
        and 0 < rows * _LEAST_RIDGE_PER_ROW <= options.ridge + rows * options.ridge_per_class_row
    )


def must_count(x: Tensor, options: Options, solver: Solver) -> bool:
    """Returns whether the batch is so large that its classes are counted first, with one wait."""
    is_bounded = options.max_classes and _has_room(x, options.capacity(x.shape[0]), solver)
    return _is_large(x, solver) and not is_bounded


def _is_large(x: Tensor, solver: Solver) -> bool:
    return x.shape[0] > _MOST_UNCOUNTED_ROWS or not fits_budget(x, solver)


def _has_room(x: Tensor, classes: int, solver: Solver) -> bool:
    """Returns whether the budget holds the Gram matrix, or else two points for each hull."""
    return fits_budget(x, solver) or 2 * classes**2 * x.shape[1] * x.element_size() <= solver.memory


def _loss(
    x: Tensor,
    labels: Tensor,
    seed: Tensor | None,
    ignore_index: int,
    numbers: list[float],
    with_gradient: bool,
) -> LinearLoss:
    options, solver, *_ = unpacked(*numbers)
    most = options.capacity(x.shape[0])
    grouping: dict[str, Any]
    grouping = {"labels": labels.contiguous(), "seed": seed, "capacity": most, "order": None}
    if _is_large(x, solver):
        counts = must_count(x, options, solver)
        if native.is_gpu(x.device):
            grouping = _sorted(x, labels, ignore_index, seed, most, counts, solver)
            most = grouping["classes"].capacity
        elif counts:  # the CPU counts for itself, so this only chooses the route
            most = min(most, _at_least_the_classes(x, labels, solver))
        if not _has_room(x, most, solver):
            kernel, given = by_smo.linear_kernel(x), (x, labels, seed, ignore_index, numbers)
            return LinearLoss(
                *by_smo.staged_loss(*given, with_gradient, kernel.gamma, kernel.formula)[:2]
            )
    x = x.contiguous()
    loss, grad_x = x.new_empty(()), torch.empty_like(x) if with_gradient else None
    settings = _settings(*numbers)
    native.run(
        "RidgedLoss",
        x,
        x=x,
        ignore_index=ignore_index,
        loss=loss,
        grad_x=grad_x,
        **grouping,
        **settings,
    )
    return LinearLoss(loss, x.new_empty(0) if grad_x is None else grad_x)


def distances(
    x: Tensor, labels: Tensor, ignore_index: int, options: Options, solver: Solver
) -> Tensor | None:
    """Returns each pair's D² less the loss's offset, or None if the classes are too many."""
    grouping = _sorted(x, labels, ignore_index, None, len(x), True, solver)
    if not _has_room(x, classes := grouping["classes"].capacity, solver):
        return None
    found = x.new_empty(math.comb(classes, 2) + 1, dtype=torch.float64)
    grouping |= {"distances_sq": found[:-1], "offset": found[-1]}
    settings = _settings(*options.as_numbers(), *to_numbers(solver))
    native.run(
        "RidgedLoss", x, x=x.contiguous(), loss=x.new_empty(()), grad_x=None, **grouping, **settings
    )
    return found[:-1] - found[-1]


@lru_cache
def _settings(*numbers: float) -> dict[str, Any]:
    """Returns the arguments that the options decide."""
    options, solver, _, step = unpacked(*numbers)
    steps = _MOST_STEPS if solver.max_iter is None else solver.max_iter
    return step | {"with_scatter": options.with_scatter, "max_iter": steps}


def _at_least_the_classes(x: Tensor, labels: Tensor, solver: Solver) -> int:
    """Returns the labels' range if that is small enough, which spares sorting them."""
    least, most = map(int, labels.aminmax())
    return most - least + 1 if _has_room(x, most - least + 1, solver) else len(labels.unique())


def _sorted(
    x: Tensor,
    labels: Tensor,
    ignore_index: int,
    seed: Tensor | None,
    most_classes: int,
    counts: bool,
    solver: Solver,
) -> dict[str, Any]:
    """Returns the arguments that group the rows as GroupRows would, but by a sort in linear time.

    If it `counts` the classes, it waits. With a seed, they come in the order of their draw.
    """
    keys, is_ignored = (
        labels if seed is None else _random_bits(seed, labels),
        labels == ignore_index,
    )
    order = keys.argsort(stable=True)
    order = order[is_ignored[order].to(torch.uint8).argsort(stable=True)]
    keys, is_kept = keys[order], ~is_ignored[order]
    opens_class = torch.cat([is_kept[:1], (keys[1:] != keys[:-1]) & is_kept[1:]])
    count = opens_class.sum()
    capacity = min(max(int(count), 1), most_classes) if counts else most_classes
    class_of = torch.where(is_kept, opens_class.cumsum(0) - 1, count)
    starts = torch.searchsorted(class_of, torch.arange(capacity + 1, device=labels.device))
    found = {"order": order, "classes": Classes(starts, count.clamp_max(capacity))}
    return found | {"may_store": fits_budget(x, solver), "distances_sq": None, "offset": None}


def _random_bits(seed: Tensor, items: Tensor) -> Tensor:
    """Returns `random_bits` of csrc/common/random.h, less 2⁶³, so that int64 sorts them alike."""

    def mixed(bits: Tensor, shift: int) -> Tensor:
        return bits ^ ((bits >> shift) & (2 ** (64 - shift) - 1))

    bits = seed + items * (0x9E3779B97F4A7C15 - 2**64)
    bits = mixed(bits, 30) * (0xBF58476D1CE4E5B9 - 2**64)
    bits = mixed(bits, 27) * (0x94D049BB133111EB - 2**64)
    return mixed(bits, 31) ^ -(2**63)


loss = define_loss("ridged_loss", _loss, fake_linear_loss, waits=False)
counting_loss = define_loss("large_ridged_loss", _loss, fake_linear_loss, waits=True)
