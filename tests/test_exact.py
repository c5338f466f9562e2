import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

from tests import reference
from tests.helpers import assert_near, blobs, every_kernel
from vcfast import (
    Exact,
    Gaussian,
    Laplacian,
    Linear,
    Polynomial,
    Precomputed,
    enclosing_ball,
    hull_distance,
    pairwise_hull_distances,
    radius_margin,
)
from vcfast._core import native


@pytest.mark.parametrize(
    ("kernel", "ridge", "expected"),
    [
        (Gaussian(1 / 32), 0, (0.95211701, 0.0044969115, 846.9075)),
        (Gaussian(1 / 32), 1 / 16, (1.0130648, 0.012744577, 317.9595)),
        (Gaussian(1 / 32), 1, (1.9315713, 0.059405418, 130.0603)),
        (Laplacian(1 / 32), 0, (0.82610157, 0.017038541, 193.9372)),
        (Polynomial(2, 1 / 30, 1), 1, (105.92651, 0.085215863, 4972.15)),
        (Linear(), 1, (212.47746, 0.11698922, 7264.856)),
    ],
    ids=str,
)
@pytest.mark.heavy
def test_reference_values(cancer, dtype, kernel, ridge, expected):
    x, labels = cancer
    result = radius_margin(x.to(dtype), labels, kernel=kernel, ridge=ridge)
    found = result.ball.radius_sq, result.hulls.distance_sq, result.ratio
    tol = 1e-6 if dtype == torch.float64 else 3e-5
    assert [value.item() for value in found] == pytest.approx(expected, rel=tol)
    assert result.ball.converged
    assert result.hulls.converged
    assert result.ratio.dtype == dtype


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(
    kernel=st.sampled_from(reference.KERNELS),
    rows=st.integers(2, 90),
    columns=st.integers(1, 12),
    shift=st.sampled_from([0.0, 1.0, 4.0]),
    ridge=st.sampled_from([0.0, 0.01, 1.0]),
    max_iter=st.sampled_from([0, 3, 40, 2000]),
)
def test_value_and_gap_bracket_the_optimum(
    backend, dtype, kernel, rows, columns, shift, ridge, max_iter
):
    torch.manual_seed(rows + columns)
    x, labels = blobs(rows, columns, shift=shift, device=backend, dtype=dtype)
    matrix = reference.with_ridge(reference.gram(kernel, x.double()), ridge)
    result = radius_margin(x, labels, kernel=kernel, ridge=ridge, solver=Exact(max_iter=max_iter))
    slack = matrix.max() * (1e-6 if dtype == torch.float32 else 1e-9)
    ball, hulls = result.ball, result.hulls

    assert -slack <= reference.radius_sq(matrix) - ball.radius_sq <= ball.gap + slack
    assert -slack <= hulls.distance_sq - reference.distance_sq(matrix, labels) <= hulls.gap + slack
    for part, value in ((ball, ball.radius_sq), (hulls, hulls.distance_sq)):
        assert part.weights.min() >= 0
        assert part.n_iter <= max_iter
        assert not part.converged or part.gap <= 1e-4 * value + 4 * slack
    u = (hulls.weights * (2 * labels - 1)).double()
    sums = [part.sum().item() for part in (u, u.abs(), ball.weights)]
    assert sums == pytest.approx([0, 2, 1], abs=1e-5)
    assert abs(u @ matrix @ u - hulls.distance_sq) <= 4 * slack


@given(sizes=st.lists(st.sampled_from([1, 1, 2, 3, 5, 9, 20, 40]), min_size=2, max_size=7))
def test_pairwise_distances_match_the_qp_solver(backend, sizes):
    torch.manual_seed(sum(sizes))
    labels = torch.tensor([3 * c for c, n in enumerate(sizes) for _ in range(n)])
    labels = labels[torch.randperm(len(labels))].to(backend)
    x = torch.randn(len(labels), 40, dtype=torch.float64, device=backend)
    result = pairwise_hull_distances(x, labels, ridge=0.1)
    matrix = reference.with_ridge(x @ x.T, 0.1)
    assert result.classes.tolist() == [3 * c for c in range(len(sizes))]
    assert torch.equal(result.distance_sq, result.distance_sq.T)
    assert not result.distance_sq.diagonal().any()
    for a, b in torch.combinations(torch.arange(len(sizes))).tolist():
        pair = (labels == 3 * a) | (labels == 3 * b)
        excess = result.distance_sq[a, b] - reference.distance_sq(
            matrix[pair][:, pair], labels[pair]
        )
        assert -1e-8 <= excess <= result.gap[a, b] + 1e-8
        assert result.gap[a, b] <= 1e-4 * result.distance_sq[a, b]


def test_balls_worked_by_hand(backend, dtype):
    points = [[1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0], [1, 0, 0]]
    x = torch.tensor(points, dtype=dtype, device=backend)
    assert enclosing_ball(x).radius_sq.item() == pytest.approx(1, abs=1e-6)
    single = enclosing_ball(x[:1])
    assert (single.radius_sq, single.gap, single.converged) == (0, 0, True)


@every_kernel
def test_repeated_rows_change_nothing(backend, kernel):
    x, labels = blobs(30, 5, shift=2, device=backend)
    again = torch.cat([torch.arange(30), torch.arange(20), torch.arange(10)])
    once, repeated = (radius_margin(x[i], labels[i], kernel=kernel) for i in (again[:30], again))
    assert_near(repeated.ball.radius_sq, once.ball.radius_sq, 1e-4)
    assert_near(repeated.hulls.distance_sq, once.hulls.distance_sq, 1e-4)


@pytest.mark.parametrize("kernel", [Linear(), Gaussian(1)], ids=reference.kernel_name)
def test_equal_rows_with_opposite_labels(backend, dtype, kernel):
    x = torch.tensor([[0], [0], [1], [2]], dtype=dtype, device=backend, requires_grad=True)
    result = radius_margin(x, [0, 1, 0, 1], kernel=kernel)
    assert (result.hulls.distance_sq, result.ratio) == (0, math.inf)
    assert result.hulls.converged
    assert not torch.autograd.grad(result.ratio + result.hulls.distance_sq, x)[0].any()


@pytest.mark.parametrize("columns", [2, 8])
@pytest.mark.parametrize("seed", range(4))
def test_overlapping_hulls(backend, dtype, columns, seed):
    torch.manual_seed(seed)
    x = torch.nn.functional.normalize(torch.randn(120, columns, dtype=dtype)).to(backend)
    hulls = hull_distance(x, np.arange(120) % 2)
    assert (hulls.distance_sq, hulls.converged) == (0, True)


def test_far_from_the_origin(backend, dtype):
    x = torch.tensor([[1, 99999], [2, 99999]], dtype=dtype, device=backend)
    result = radius_margin(x, [0, 1], kernel=Gaussian(1))
    assert result.hulls.distance_sq.item() == pytest.approx(1.264241, abs=1e-6)
    assert result.ball.radius_sq.item() == pytest.approx(0.316060, abs=1e-6)
    assert radius_margin(x, [0, 1]).ratio == 1


def test_an_outlier_does_not_hide_a_small_margin(backend):
    x = torch.tensor([[-1e5], [0], [0.01], [1e5]], device=backend)
    assert hull_distance(x, [0, 0, 1, 1]).distance_sq.item() == pytest.approx(1e-4, rel=1e-4)


def test_a_wide_kernel_keeps_its_digits_in_float32(backend):
    x, labels = blobs(40, 6, shift=3, device=backend, dtype=torch.float32)
    wide = radius_margin(x, labels, kernel=Gaussian(1e-9))
    assert_near(wide.ratio, radius_margin(x, labels).ratio, 2e-4)


def test_precomputed_is_as_the_kernel(backend, dtype):
    x, labels = blobs(150, 4, device=backend, dtype=dtype)
    kernel = Gaussian(0.5)
    ours = radius_margin(kernel(x), labels, kernel=Precomputed(), ridge=0.1)
    assert_near(ours.ratio, radius_margin(x, labels, kernel=kernel, ridge=0.1).ratio, 1e-5)


@pytest.mark.parametrize(
    ("unit", "offset", "tol"), [(1, 0, 1e-4), (1, 0, 1e-12), (1, 1e9, 1e-4), (1e40, 0, 1e-4)]
)
@pytest.mark.parametrize("precomputed", [False, True])
@pytest.mark.parametrize("route", ["_WORKING_SET_ROWS", "_FLOAT32_FIRST_ROWS"])
def test_the_routes_for_large_problems_cost_no_accuracy(
    backend, monkeypatch, route, unit, offset, tol, precomputed
):
    x, labels = blobs(60, 3, device=backend)
    x, kernel = unit * x + offset, Gaussian(0.5 / unit**2)
    if precomputed:
        x, kernel = unit * kernel(x) + offset**0.5, Precomputed()
    options = {"kernel": kernel, "ridge": 0.1 * (unit if precomputed else 1)}
    optimum = radius_margin(x, labels, solver=Exact(0), **options)
    monkeypatch.setattr(f"vcfast._core.solver.routes.{route}", 1)
    ours = radius_margin(x, labels, solver=Exact(tol), **options)
    for part, name in (("ball", "radius_sq"), ("hulls", "distance_sq")):
        found, expected = getattr(ours, part), getattr(getattr(optimum, part), name)
        slack = 1e-13 * (x.max() if precomputed else 1)
        assert (
            abs(getattr(found, name) - expected) <= found.gap + slack <= tol * expected + 2 * slack
        )


@given(rows=st.integers(4, 90), ridge=st.sampled_from([1e-3, 1.0]), steps=st.sampled_from([0, 2]))
def test_a_given_matrix_with_unsorted_classes(backend, dtype, rows, ridge, steps):
    torch.manual_seed(rows)
    x, labels = blobs(rows, 3, dtype=dtype)
    labels = labels[torch.randperm(rows)]
    matrix, weights = Gaussian(0.5)(x), 1 + torch.rand(rows, dtype=torch.float64)
    expected = matrix.double() + (ridge / weights).diag()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("vcfast._core.solver.routes._MOST_SMALL_ROWS", 0)
        patch.setattr("vcfast._core.solver.first_solves._PROBING_STEPS_PER_ROW", steps)
        found = radius_margin(
            matrix.to(backend),
            labels.to(backend),
            kernel=Precomputed(),
            ridge=ridge,
            sample_weight=weights.to(backend),
        )
    distance_sq = float(reference.distance_sq(expected, labels))
    assert found.hulls.distance_sq.item() == pytest.approx(distance_sq, rel=2e-4)
    radius_sq = float(reference.radius_sq(expected))
    assert found.ball.radius_sq.item() == pytest.approx(radius_sq, rel=2e-4)
    signed = found.hulls.weights.cpu().double() * (2 * labels - 1)
    assert (signed @ expected @ signed).item() == pytest.approx(distance_sq, rel=2e-4)


def test_a_given_matrix_is_copied_only_if_its_hulls_are_hard(monkeypatch):
    x, labels = blobs(600, 3, shift=2.0, dtype=torch.float32)
    order, operations, run = torch.randperm(600), [], native.run
    matrix, labels = Gaussian(0.5)(x[order]), labels[order]

    def recorded(operation, like, **arguments):
        operations.append(operation)
        run(operation, like, **arguments)

    monkeypatch.setattr(native, "run", recorded)
    solve = partial(hull_distance, matrix, labels, kernel=Precomputed())
    easy = radius_margin(matrix, labels, kernel=Precomputed(), ridge=1.0).hulls
    assert solve(ridge=1.0, init=easy.weights.double()).n_iter < easy.n_iter / 10
    assert "Submatrix" not in operations
    hard = solve(ridge=1e-3)
    assert hard.converged
    assert operations.count("Submatrix") == 1
    for cap in (100, hard.n_iter - 500):
        with pytest.warns(ConvergenceWarning, match=f"in {cap} steps"):
            solve(ridge=1e-3, solver=Exact(max_iter=int(cap)))
    assert operations.count("Submatrix") == 2  # the lower cap leaves no step for a copy


def test_warm_start(backend):
    x, labels = blobs(100, 4, device=backend)
    for solve in (enclosing_ball, lambda x, **options: hull_distance(x, labels, **options)):
        cold = solve(x, kernel=Gaussian(0.5))
        assert solve(x, kernel=Gaussian(0.5), init=7 * cold.weights).n_iter == 0
        assert 0 < solve(x, kernel=Gaussian(0.501), init=cold.weights).n_iter < cold.n_iter


def test_iteration_cap_warns_once_and_the_gap_is_true(cancer):
    with pytest.warns(ConvergenceWarning, match="did not converge in 20 steps") as caught:
        result = radius_margin(*cancer, kernel=Gaussian(1 / 32), solver=Exact(max_iter=20))
    assert len(caught) == 1
    ball, hulls = result.ball, result.hulls
    assert (ball.converged, hulls.converged, hulls.n_iter) == (False, False, 20)
    assert hulls.distance_sq - hulls.gap <= 0.0044969115 <= hulls.distance_sq
    assert ball.radius_sq <= 0.95211701 <= ball.radius_sq + ball.gap


@pytest.mark.parametrize("steps_per_call", [7, 200_000])
def test_history(backend, monkeypatch, steps_per_call):
    monkeypatch.setattr("vcfast._core.solver.stored._MOST_STEPS_PER_CALL", steps_per_call)
    x, labels = blobs(80, 3, device=backend)
    result = radius_margin(x, labels, kernel=Gaussian(0.5), ridge=0.1, solver=Exact(history=True))
    ball, hulls = result.ball, result.hulls
    assert (len(ball.history), len(hulls.history)) == (ball.n_iter + 1, hulls.n_iter + 1)
    assert (ball.history[-1], hulls.history[-1]) == (ball.radius_sq, hulls.distance_sq)
    assert ball.history.diff().min() >= -1e-12
    assert hulls.history.diff().max() <= 1e-12
    assert enclosing_ball(x).history is None


def test_zero_tolerance_ends_at_round_off(backend, dtype):
    x, labels = blobs(70, 5, device=backend, dtype=dtype)
    result = radius_margin(x, labels, kernel=Gaussian(0.5), solver=Exact(tol=0))
    assert max(result.ball.gap, result.hulls.gap) < 100 * torch.finfo(dtype).eps


def test_results_are_frozen():
    with pytest.raises(AttributeError):
        enclosing_ball([[1.0]]).radius_sq = 2


@every_kernel
@pytest.mark.parametrize("shift", [0, 4])
@pytest.mark.parametrize("ridge", [0, 0.1])
def test_the_reference_agrees_with_clarabel(kernel, shift, ridge):
    x, labels = blobs(70, 3, shift=shift)
    matrix = reference.with_ridge(reference.gram(kernel, x), ridge)
    ours, theirs = (
        [reference.radius_sq(matrix, minimise), reference.distance_sq(matrix, labels, minimise)]
        for minimise in (reference.by_central_path, partial(reference.by_clarabel, tol=1e-11))
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-10 * matrix.max().item())
