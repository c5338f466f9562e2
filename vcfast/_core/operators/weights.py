"""The derivatives of optimal weights, by implicit differentiation of the optimality conditions.

On the rows with weight, (K + ridge) u is constant on each side, but for the ball's term in the
diagonal. So a change of K moves the signed weights u by -M (dK u), where M solves that system for
changes that keep each side's sum. M is symmetric, and its own derivative is -M dK M.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..matrix import KernelSpec
from ..native import Program
from ..solver import Exact
from ..solver.sensitivity import LEAST_PIVOT_SHARE, possible_support, refined, solve_on_support
from ..solver.settings import from_numbers
from ..solver.stack import SortedStack, signed, unsigned
from .batching import takes_stack
from .forms import added, through_diagonal, through_forms
from .library import define, may_be_differentiated

GAP, N_ITER, CONVERGED, VALUE = range(4)
"""The columns of a report on a program."""

# A smaller pivot is round-off, in a matrix that was given in float32.
_LEAST_ROUNDED_PIVOT_SHARE = 1e-5
_NO_GRADIENT = (
    "the weights have no gradient, and so the value has no second derivative, because {}. If you "
    "do not need that gradient, use weights.detach()"
)


class _Tables(NamedTuple):
    tables: Tensor


class _Moves(NamedTuple):
    tables: Tensor
    correction: Tensor
    """What solving further has added to the weights."""


def _fake_moves(inputs: Any) -> _Moves:
    return _Moves(*_fake(inputs), *_fake(inputs))


def _fake(inputs: Any) -> _Tables:
    return _Tables(inputs.weights.new_empty(inputs.weights.shape))


def _weights(
    x: Tensor,
    gamma: Tensor,
    ridges: Tensor,
    codes: Tensor | None,
    weights: Tensor,
    report: Tensor,
    formula: list[float],
    settings: list[float],
) -> _Tables:
    """Returns the signed weights that a solve found, as a function of its problem. A ball has no
    `codes`."""
    return _Tables(weights.clone(memory_format=torch.contiguous_format))


@takes_stack(_fake_moves)
def _solve(
    x: Tensor,
    gamma: Tensor,
    ridges: Tensor,
    codes: Tensor | None,
    weights: Tensor,
    report: Tensor,
    formula: list[float],
    settings: list[float],
    right: Tensor,
) -> _Moves:
    """Returns M right. That is 0 if `right` is, even where M does not exist."""
    is_asked = (right != 0).flatten(1).any(1)
    if not is_asked.any():
        return _Moves(right.new_zeros(right.shape), right.new_zeros(right.shape))
    solver = _require_optimal(from_numbers(settings), report[is_asked], is_ball=codes is None)
    n_classes = 1 if codes is None else max(weights.shape[1], 2)
    kernel = KernelSpec.from_formula(gamma.contiguous(), formula)
    stack = SortedStack(kernel, x.double(), ridges, codes, n_classes)
    start = unsigned(stack.sorted(weights), n_classes)
    right, program = (
        stack.sorted(right).expand_as(start),
        Program.BALL if codes is None else Program.HULLS,
    )
    parts = []
    for at, problem in stack.parts(replace(solver, history=False)):
        own = refined(problem, program, start[at])
        parts.append(
            (own, *solve_on_support(problem, program, possible_support(problem, own), right[at]))
        )
    optimal, out, pivot_shares = map(torch.cat, zip(*parts, strict=True))
    is_rounded = kernel.is_precomputed and x.dtype == torch.float32
    least = _LEAST_ROUNDED_PIVOT_SHARE if is_rounded else LEAST_PIVOT_SHARE
    if (is_asked & (pivot_shares < least) & (ridges.amin(1) == 0)).any():
        cause = "they are not unique, as with repeated rows; pass a positive ridge"
        raise RuntimeError(_NO_GRADIENT.format(cause))
    out = out.sum(1, keepdim=True) if n_classes == 2 else out
    correction = signed(stack.unsorted(optimal), codes) - weights
    return _Moves(stack.unsorted(out.where(is_asked[:, None, None], 0)), correction.contiguous())


def _require_optimal(solver: Any, report: Tensor, is_ball: bool) -> Exact:
    if not isinstance(solver, Exact):
        cause = "SoftmaxAdam stops short of the optimum; use solver=Exact()"
    elif not report[..., CONVERGED].all():
        cause = "the solver did not converge; pass a larger ridge or max_iter"
    elif not is_ball and not report[..., VALUE].all():
        cause = "the hulls overlap, and then they are not unique; pass a positive ridge"
    else:
        return solver
    raise RuntimeError(_NO_GRADIENT.format(cause))


def _weights_backward(upstream: Tensor, needed: set[str], saved: Any) -> dict[str, Tensor]:
    moves, correction = _solve_operator(**vars(saved), right=upstream)
    u = optimal_weights(**vars(saved)).tables if may_be_differentiated() else saved.weights
    found = through_forms(saved, needed, u + correction, -moves)
    if saved.codes is not None:
        return found
    return added(found, through_diagonal(saved, needed, torch.full_like(saved.gamma, 0.5), moves))


def _solve_backward(upstream: Tensor, needed: set[str], saved: Any) -> dict[str, Tensor]:
    found = {"right": _solve_operator(**vars(saved) | {"right": upstream}).tables}
    if needed == {"right"}:
        return found
    out = _solve_operator(**vars(saved)).tables
    return found | through_forms(saved, needed, -out, found["right"])


_solve_operator = define("solve_on_support", _solve, _fake_moves, _solve_backward, waits=True)
optimal_weights = define("optimal_weights", _weights, _fake, _weights_backward, waits=False)
