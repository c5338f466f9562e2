"""The optimum of the ball or the hulls as an operator. Its gradient unrolls no iteration."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import native
from ..inputs import require_finite, require_gamma, require_samples
from ..matrix import Gradients, KernelSpec, upload
from ..solver import Program, Solution, Solver, Status
from ..solver.classes import pair_index
from ..solver.gradient import Upstream, gradient
from ..solver.routes import is_small, problems_at_once
from ..solver.settings import from_numbers
from ..solver.stack import SortedStack, signed
from .batching import takes_stack
from .forms import added, pair_coefficients, through_diagonal, through_entries, through_forms
from .library import define, may_be_differentiated
from .twins import as_gradient_of, fake_gradients, kernel_of, plain_gram
from .weights import VALUE, optimal_weights


class Given(NamedTuple):
    """The inputs. Without labels `n_classes` is 1. `init` is for a ball or a pair alone."""

    x: Tensor
    gamma: Tensor
    ridges: Tensor
    labels: Tensor | None
    init: Tensor | None
    formula: list[float]
    settings: list[float]
    n_classes: int
    with_ball: bool


class Optimum(NamedTuple):
    """The programs are the pairs of classes, if there are labels, and then any ball."""

    values: Tensor
    """[..., programs]"""
    weights: Tensor
    """[..., tables, rows], signed as in forms.py. A ball's are last."""
    report: Tensor
    """[..., programs, 4], in float64, with the columns that weights.py names."""
    codes: Tensor
    """[..., rows]: each row's class, counted from 0 in the labels' sorted order."""
    hulls_history: Tensor
    """[..., steps + 1] or empty, as is the next. A shorter one repeats its last value."""
    ball_history: Tensor


def _fake(inputs: Any) -> Optimum:
    x, k, batch = inputs.x, inputs.n_classes, inputs.gamma.shape
    programs, tables = k * (k - 1) // 2 + inputs.with_ball, k if k > 2 else k - 1 + inputs.with_ball
    records = from_numbers(inputs.settings).history and 0 not in batch
    return Optimum(
        x.new_empty(*batch, programs),
        x.new_empty(*batch, tables, x.shape[-2], dtype=torch.float64),
        x.new_empty(*batch, programs, 4, dtype=torch.float64),
        x.new_empty(x.shape[:-1], dtype=torch.int64),
        *(
            x.new_empty(
                *batch, torch.library.get_ctx().new_dynamic_size() if records and has else 0
            )
            for has in (k == 2, inputs.with_ball)
        ),
    )


@takes_stack(_fake, or_single=True)
def _optimum(
    x: Tensor,
    gamma: Tensor,
    ridges: Tensor,
    labels: Tensor | None,
    init: Tensor | None,
    formula: list[float],
    settings: list[float],
    n_classes: int,
    with_ball: bool,
) -> Optimum:
    given = Given(
        x.contiguous(),
        gamma.contiguous(),
        ridges,
        labels,
        init,
        formula,
        settings,
        n_classes,
        with_ball,
    )
    require_gamma(gamma)
    require_samples(given.x, kernel_of(given).is_precomputed)
    return _in_one_call(given) or _in_stages(*given)


def _in_one_call(given: Given) -> Optimum | None:
    """Solves small problems on the CPU. Anything that needs an error or a warning gives None."""
    x, labels, solver = given.x, given.labels, from_numbers(given.settings)
    is_plain = (
        given.init is None
        and given.n_classes <= 2
        and (labels is None or not labels.is_floating_point())
    )
    if not (is_plain and is_small(x, solver)):
        return None
    found, is_solved = _fake(given), x.new_empty((), dtype=torch.bool)
    native.run(
        "SmallOptima",
        x,
        kernel=kernel_of(given).relative(),
        x=x,
        ridges=given.ridges.contiguous(),
        labels=None if labels is None else labels.long().contiguous(),
        with_ball=given.with_ball,
        tol=solver.tol,
        max_iter=solver._iteration_cap(x.shape[-2], is_training_step=False, is_stored=True),
        is_solved=is_solved,
        **found._asdict(),
    )
    return found if is_solved else None


@takes_stack(_fake)
def _in_stages(
    x: Tensor,
    gamma: Tensor,
    ridges: Tensor,
    labels: Tensor | None,
    init: Tensor | None,
    formula: list[float],
    settings: list[float],
    n_classes: int,
    with_ball: bool,
) -> Optimum:
    solver = from_numbers(settings)
    stack = SortedStack(KernelSpec.from_formula(gamma, formula), x, ridges, labels, n_classes)
    codes = upload(stack.codes, x.device)
    start = None if init is None else stack.sorted(_starting_tables(init, codes, n_classes))
    programs = [Program.HULLS] * (labels is not None) + [Program.BALL] * with_ball
    solutions: dict[int, list[Solution]] = {program: [] for program in programs}
    for at, problem in stack.parts(solver):
        for program, found in solutions.items():
            found.append(problem.solve(program, None if start is None else start[at]))
    _check([part for found in solutions.values() for part in found], x.dtype, solver)

    whole = [_joined(found) for found in solutions.values()]
    weights = torch.cat([own.weights if n_classes > 2 else signed(own.weights) for own in whole], 1)
    weights = stack.unsorted(weights)
    report = torch.cat([_report(own) for own in whole], 1)
    return Optimum(
        report[..., VALUE].to(x.dtype, copy=True, memory_format=torch.contiguous_format),
        signed(weights, codes) if n_classes > 2 else weights,
        report,
        codes,
        *(_history(solutions.get(program), x) for program in (Program.HULLS, Program.BALL)),
    )


def _starting_tables(init: Tensor, codes: Tensor, n_classes: int) -> Tensor:
    require_finite(init, "init")
    rivals = torch.arange(n_classes, device=init.device)[:, None]
    tables = init.double().unsqueeze(1) * (codes.unsqueeze(1) == n_classes - 1 - rivals)
    sums = tables.sum(2, keepdim=True)
    if init.min() < 0 or not sums.all():
        raise ValueError("init must be non-negative weights, with a positive sum in each class")
    return tables / sums


def _check(solutions: list[Solution], dtype: torch.dtype, solver: Solver) -> None:
    """Raises any error, or else gives one warning at most."""
    unsolved = [own for own in solutions if int(own.status.max()) != Status.CONVERGED]
    for solution in unsolved:
        solution.require_solved(dtype)
    if unsolved:
        unsolved[0].warn_if_stopped(solver)


def _joined(parts: list[Solution]) -> Solution:
    if len(parts) == 1:
        return parts[0]
    names = ("values", "weights", "gaps", "n_iter", "status")
    fields: dict[str, Any] = {
        name: torch.cat([getattr(own, name) for own in parts]) for name in names
    }
    return Solution(**fields)


def _report(solution: Solution) -> Tensor:
    converged = upload(solution.status == Status.CONVERGED, solution.values.device)
    return torch.stack([solution.gaps, solution.n_iter, converged, solution.values], 2)


def _history(parts: list[Solution] | None, x: Tensor) -> Tensor:
    length = max(len(own.history) for own in parts) if parts else 0
    if not (parts and length):
        return x.new_empty(len(x), 0)
    rows = (pad(own.history[None], (0, length - len(own.history)), "replicate") for own in parts)
    return torch.cat([*rows]).to(x.dtype)


def weights_of(given: Any, found: Any, is_ball: bool, varying: bool = True) -> Tensor:
    """Returns the tables of the ball or of the hulls. Unless `varying`, they are constants."""
    weights, report = found.weights, found.report
    if given.with_ball and given.n_classes == 2:
        weights, report = weights.narrow(-2, int(is_ball), 1), report.narrow(-2, int(is_ball), 1)
    if not varying:
        return weights
    problem = given.x, given.gamma, given.ridges, None if is_ball else found.codes
    return optimal_weights(*problem, weights, report, given.formula, given.settings).tables


def _backward(upstream: Tensor, needed: set[str], saved: Any) -> dict[str, Tensor]:
    """At an optimum the first derivative holds the weights fixed (Danskin's theorem)."""
    found, varying = {}, may_be_differentiated()
    if saved.labels is not None:
        # Hulls that touch have no direction in which to part, so they get no gradient.
        by_pair = upstream.where(saved.report.select(-1, VALUE) > 0, 0)
        weights = weights_of(saved, saved, False, varying)
        if saved.n_classes > 2:
            return _pairs_gradient(**vars(saved) | {"weights": weights}, upstream=by_pair)._asdict()
        found = through_forms(saved, needed, weights, factor=by_pair.select(-1, 0))
    if saved.with_ball:
        factor, weights = upstream.select(-1, -1), weights_of(saved, saved, True, varying)
        found = added(found, through_forms(saved, needed, weights, factor=-factor))
        found = added(found, through_diagonal(saved, needed, factor, weights))
    return found


@takes_stack(fake_gradients)
def _pairs_backward(
    x: Tensor,
    gamma: Tensor,
    codes: Tensor,
    weights: Tensor,
    upstream: Tensor,
    formula: list[float],
    settings: list[float],
) -> Gradients:
    """The gradient of several pairs' distances, within the solver's budget."""
    kernel, solver = KernelSpec.from_formula(gamma.contiguous(), formula), from_numbers(settings)
    problems, n_classes, rows = weights.shape
    # The coefficients take the room of about sixteen float32 matrices.
    at_once = problems_at_once(problems, rows, x, solver) // 16 if problems > 1 else 0
    parts = []
    if at_once:
        for at in (slice(begin, begin + at_once) for begin in range(0, problems, at_once)):
            entries = _pairs_entries(weights[at], codes[at], upstream[at])
            parts.append(through_entries(kernel.of_problems(at), x[at], entries))
    else:
        stack = SortedStack(kernel, x, weights.new_zeros(codes.shape), codes, n_classes)
        tables, upstream = stack.sorted(weights).abs(), upstream.double().contiguous()
        for one in range(problems):
            solved = Upstream(tables[one : one + 1], upstream[one : one + 1])
            parts.append(
                Gradients(*(own[None] for own in gradient(stack.single(one, solver), solved, None)))
            )
    return Gradients(*(torch.cat(own).contiguous() for own in zip(*parts, strict=True)))


def _pairs_entries(weights: Tensor, codes: Tensor, upstream: Tensor) -> Tensor:
    """Returns the derivative of the pairs' distances, times `upstream`, with respect to K."""
    rivals, own = torch.arange(weights.shape[-2], device=codes.device)[:, None], codes.unsqueeze(-2)
    pairs = (pair_index(rivals, own) * (rivals != own)).reshape(*codes.shape[:-1], -1)
    factors = upstream.gather(-1, pairs).reshape(weights.shape)
    return pair_coefficients(factors * weights, weights, codes)


def _plain_pairs(inputs: Any) -> Tensor:
    entries = _pairs_entries(inputs.weights, inputs.codes, inputs.upstream)
    return entries * plain_gram(kernel_of(inputs).relative(), inputs.x)


_pairs_gradient = define(
    "pairs_backward",
    _pairs_backward,
    fake_gradients,
    as_gradient_of(_plain_pairs, Gradients._fields),
    waits=True,
    differentiable=2,
)
optimum = define("optimum", _optimum, _fake, _backward, waits=True)
