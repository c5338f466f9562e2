"""A row of weight 0, whose ridge is infinite, is left out of a solve."""

import math
from itertools import combinations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests import reference
from tests.helpers import assert_near
from vcfast import Exact, Gaussian, SoftmaxAdam
from vcfast._core.kernels import spec_of
from vcfast._core.matrix import kernel_matrix
from vcfast._core.solver import Classes, Hyperplanes, MatrixStack, Problem, Program, Status
from vcfast._core.solver.span import margins_of, spans_sq

KERNEL = Gaussian(0.3)
every_program = pytest.mark.parametrize(
    "program", [Program.BALL, Program.HULLS], ids=["ball", "hulls"]
)


class Rows:
    """Rows that are sorted by class, with a ridge each."""

    def __init__(self, sizes, device, dtype=torch.float64):
        self.sizes, self.classes = sizes, Classes.of_sizes(sizes, device)
        self.labels = self.classes.of_rows()
        self.x = (torch.randn(sum(sizes), 3).to(device) + self.labels[:, None] % 3).to(dtype)
        self.gram = reference.gram(KERNEL, self.x) - 1  # the relative form
        self.ridges = 0.05 + torch.rand(sum(sizes), dtype=torch.float64).to(device)

    def mask(self, share):
        return torch.rand(len(self.x)).to(self.x.device) < share

    def stored(self, remains, solver):
        """`remains` is [candidates, rows]."""
        ridges = self.ridges.where(remains, math.inf)
        return Problem(MatrixStack(self.gram[None]), self.classes, ridges, solver)

    def computed(self, remains, solver):
        matrix = kernel_matrix(spec_of(KERNEL, self.x.device), self.x)
        return Problem(matrix, self.classes, self.ridges.where(remains, math.inf)[None], solver)

    def copied(self, remains, solver):
        sizes = [int(side.sum()) for side in remains.split(self.sizes)]
        matrix = MatrixStack(self.gram[remains][:, remains][None])
        classes = Classes.of_sizes(sizes, self.x.device)
        return Problem(matrix, classes, self.ridges[remains][None], solver)

    def true_values(self, program, remains):
        """Returns R², or the D² of each pair, by an interior-point solver."""
        matrix = self.gram.double() + self.ridges.diag()
        if program == Program.BALL:
            return [float(reference.radius_sq(matrix[remains][:, remains])) if remains.any() else 0]
        values = []
        for a, b in sorted(combinations(range(len(self.sizes)), 2), key=lambda pair: pair[::-1]):
            rows = remains & ((self.labels == a) | (self.labels == b))
            if len(self.labels[rows].unique()) < 2:
                values.append(math.inf)
            else:
                values.append(
                    float(reference.distance_sq(matrix[rows][:, rows], self.labels[rows]))
                )
        return values


def assert_solves_the_subset(solution, expected, remains, tol):
    assert (solution.weights[..., ~remains] == 0).all()
    assert_near(solution.weights[..., remains], expected.weights, tol)
    assert_near(solution.values, expected.values, tol)
    torch.testing.assert_close(solution.offsets, expected.offsets, rtol=0, atol=tol)
    torch.testing.assert_close(solution.gaps, expected.gaps, rtol=0, atol=tol)
    assert solution.status.equal(expected.status)


@every_program
@given(
    sizes=st.lists(st.sampled_from([1, 2, 3, 7, 30]), min_size=2, max_size=5),
    share=st.sampled_from([0.1, 0.5, 0.9]),
    start=st.sampled_from(["cold", "another fold", "NaN"]),
    seed=st.integers(0, 2**16),
)
def test_any_rows_may_be_left_out(backend, dtype, program, sizes, share, start, seed):
    torch.manual_seed(seed)
    rows, solver = Rows(sizes, backend, dtype), Exact(1e-6)
    remains = torch.stack([rows.mask(share), rows.mask(1), rows.mask(share)])
    init = None
    if start != "cold":
        init = rows.stored(~remains, solver).solve(program).weights
        init = init.where(init == 0, math.nan) if start == "NaN" else init
    solution = rows.stored(remains, solver).solve(program, init)
    assert (solution.status == Status.CONVERGED).all()
    for values, mask in zip(solution.values, remains, strict=True):
        assert values.tolist() == pytest.approx(rows.true_values(program, mask), 2e-5, 1e-6)
    assert (solution.weights.movedim(1, 2)[~remains] == 0).all()


@every_program
@pytest.mark.parametrize("sizes", [[9, 12], [40, 50, 45], [260, 200]], ids=str)
@pytest.mark.parametrize("solver", [Exact(1e-12), SoftmaxAdam(12, 0.1)], ids=["exact", "adam"])
def test_a_stored_solve_equals_that_of_the_subset(backend, program, sizes, solver):
    rows = Rows(sizes, backend)
    remains = rows.mask(0.6)
    solution = rows.stored(remains[None], solver).solve(program)
    assert_solves_the_subset(solution, rows.copied(remains, solver).solve(program), remains, 1e-7)


@every_program
@pytest.mark.parametrize("route", ["cached", "float32 first", "class groups", "adam"])
def test_a_large_solve_equals_that_of_the_subset(
    backend, monkeypatch, set_constants, program, route
):
    rows = Rows([60, 70, 50] if route == "class groups" else [90, 80], backend)
    remains, solver = rows.mask(0.7), Exact(1e-12, memory=2**16)
    if route == "float32 first":
        set_constants(_FLOAT32_FIRST_ROWS=64)
    if route == "adam":
        monkeypatch.setattr(SoftmaxAdam, "memory", 2**16)
        solver = SoftmaxAdam(12, 0.1)
    solution = rows.computed(remains, solver).solve(program)
    assert_solves_the_subset(solution, rows.copied(remains, solver).solve(program), remains, 1e-7)


@pytest.mark.parametrize("is_stored", [True, False], ids=["stored", "cached"])
@pytest.mark.parametrize("solver", [Exact(max_iter=0, memory=2**16), SoftmaxAdam(0)], ids=str)
@pytest.mark.parametrize("unusable", [0, math.nan])
def test_a_warm_start_is_scaled_or_else_replaced(backend, monkeypatch, is_stored, solver, unusable):
    monkeypatch.setattr(SoftmaxAdam, "memory", 2**16)
    rows = Rows([90, 80], backend)
    remains, is_first = rows.mask(0.7), rows.labels == 0
    problem = rows.stored(remains[None], solver) if is_stored else rows.computed(remains, solver)
    init = torch.stack([~is_first, is_first])[None] * rows.ridges
    init[0, 0, remains & ~is_first] = unusable
    weights = problem.solve(Program.HULLS, init).weights[0]
    expected = rows.ridges * (remains & is_first)
    assert_near(weights[1], expected / expected.sum(), 1e-12)
    assert weights[0].equal(problem.solve(Program.HULLS).weights[0, 0])


@pytest.mark.parametrize("is_stored", [True, False], ids=["stored", "cached"])
@pytest.mark.parametrize("solver", [Exact(memory=2**16), SoftmaxAdam(5)], ids=["exact", "adam"])
@pytest.mark.parametrize(("present", "score"), [([0], 1), ([1], -1), ([], 0)])
def test_a_class_without_rows_loses(backend, monkeypatch, is_stored, solver, present, score):
    monkeypatch.setattr(SoftmaxAdam, "memory", 2**16)
    rows = Rows([90, 80], backend)
    remains = torch.isin(rows.labels, rows.labels.new_tensor(present))
    stored = rows.stored(remains[None], solver)
    problem = stored if is_stored else rows.computed(remains, solver)
    hulls = problem.solve(Program.HULLS)
    assert (hulls.values.item(), hulls.gaps.item()) == (math.inf, 0)
    assert hulls.status.item() == Status.CONVERGED
    assert hulls.weights.shape == (1, 2, 170)
    assert not hulls.weights.any()

    planes = Hyperplanes.of(hulls, rows.classes.pair_indices())
    assert planes.offsets.item() == score
    assert not planes.multipliers.any()
    for spans in (None, spans_sq(stored, hulls, 170)):
        margins = margins_of(stored, hulls, spans).margins[0].sum(0)
        assert margins.tolist() == [score] * 90 + [-score] * 80
    if not present:
        ball = problem.solve(Program.BALL)
        assert (ball.values.item(), ball.status.item()) == (0, Status.CONVERGED)
        assert not ball.weights.any()


def test_rows_that_are_left_out_get_out_of_fold_margins(backend):
    rows, solver = Rows([30, 40], backend), Exact(1e-12)
    remains = rows.mask(0.7)
    problem, copied = rows.stored(remains[None], solver), rows.copied(remains, solver)
    hulls, expected = problem.solve(Program.HULLS), copied.solve(Program.HULLS)
    spans, expected_spans = (
        spans_sq(problem, hulls, 70),
        spans_sq(copied, expected, int(remains.sum())),
    )
    assert_near(spans[..., remains], expected_spans, 1e-7)
    found = margins_of(problem, hulls, spans)
    margins, shifts, supports = margins_of(copied, expected, expected_spans)
    assert_near([found.margins[..., remains], found.shifts[..., remains]], [margins, shifts], 1e-7)
    assert found.supports.equal(supports)

    # The score is 0 midway between the nearest points, and 1 at the first of them.
    second, first = expected.weights[0]
    ridged = (rows.gram + rows.ridges.diag())[remains][:, remains]
    midway = (first - second) @ ridged @ (first + second) / 2
    scores = 2 * (rows.gram[~remains][:, remains] @ (first - second) - midway) / expected.values[0]
    signs = 1 - 2 * rows.labels[~remains]
    assert_near(found.margins[0].sum(0)[~remains], signs * scores, 1e-7)
    assert not found.shifts[..., ~remains].any()


def test_a_far_row_that_is_left_out_costs_no_digits(backend):
    near = torch.tensor([0.1, 1.3, 2.9, 4.2, 6.7, 7.1], dtype=torch.float64, device=backend)
    x = torch.stack([near + 1e6, near], 1).flatten()  # each class starts with a far row
    matrix, classes = -(x[:, None] - x).square() / 2, Classes.of_sizes([2] * 6, x.device)
    ridges = torch.where(x > 100, math.inf, torch.zeros_like(x))[None]
    found = Problem(MatrixStack(matrix[None]), classes, ridges, Exact()).solve(Program.HULLS)
    second, first = torch.tril_indices(6, 6, -1, device=backend)
    assert_near(found.values[0], (near[first] - near[second]).square(), 1e-12)
