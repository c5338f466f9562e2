"""Solves whose Gram matrix does not fit the budget, against the same solves with it stored."""

import weakref
from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import vcfast
from tests import reference
from tests.helpers import (
    assert_near,
    blobs,
    every_kernel_or_matrix,
    real_devices,
    value_and_gradients,
)
from vcfast import (
    Exact,
    Gaussian,
    HullClassifier,
    KernelSelector,
    Laplacian,
    Linear,
    Polynomial,
    Precomputed,
    SoftmaxAdam,
    hull_distance,
    pairwise_hull_distances,
    radius_margin,
    vc_loss,
)
from vcfast._core import native
from vcfast._core.matrix import FeatureMatrix
from vcfast._core.solver.class_groups import class_groups
from vcfast._core.solver.routes import Route

SMALL = 2**16
pytestmark = pytest.mark.heavy


@every_kernel_or_matrix
def test_as_with_a_stored_matrix(backend, dtype, kernel):
    x, labels = blobs(200, 4, device=backend, dtype=dtype)
    x = Gaussian(0.3)(x) if kernel == Precomputed() else x / 2
    ours, stored = (
        radius_margin(x, labels, kernel=kernel, ridge=0.5, solver=solver)
        for solver in (Exact(memory=SMALL), Exact())
    )
    assert_near(ours.ratio, stored.ratio, 1e-5)
    assert_near(ours.hulls.weights, stored.hulls.weights, 1e-2)
    assert ours.hulls.gap <= 1e-4 * ours.hulls.distance_sq


@real_devices
def test_reference_value_and_history(cancer):
    result = radius_margin(
        *cancer, kernel=Gaussian(1 / 32), solver=Exact(memory=2**18, history=True)
    )
    assert result.ratio.item() == pytest.approx(846.9075, rel=1e-6)
    assert len(result.hulls.history) == result.hulls.n_iter + 1
    assert result.hulls.history.diff().max() <= 1e-12
    assert result.ball.history.diff().min() >= -1e-12


def test_overlap_warm_start_and_cap(backend):
    x, labels = blobs(300, 2, shift=0, device=backend, dtype=torch.float32)
    assert hull_distance(x, labels, solver=Exact(memory=SMALL)).distance_sq == 0
    stored = hull_distance(x, labels, kernel=Gaussian(1), ridge=1)
    options = {"kernel": Gaussian(1), "ridge": 1, "solver": Exact(1e-3, 30, memory=SMALL)}
    assert hull_distance(x, labels, init=stored.weights, **options).n_iter == 0
    with pytest.warns(ConvergenceWarning):
        capped = hull_distance(x, labels, **options)
    assert capped.n_iter == 30
    assert capped.distance_sq - capped.gap <= stored.distance_sq <= capped.distance_sq


def test_pairs_and_their_gradients(backend):
    x, labels = blobs(160, 3, classes=3, device=backend)
    factors = torch.rand(3, 3, device=backend)

    def total(solver):
        return lambda x: (
            pairwise_hull_distances(
                x, labels, kernel=Gaussian(1), ridge=1, solver=solver
            ).distance_sq
            * factors
        ).sum()

    ours = value_and_gradients(total(Exact(1e-8, memory=SMALL)), x)
    assert_near(ours, value_and_gradients(total(Exact(1e-8)), x), 1e-6)


def test_softmax_adam(backend, monkeypatch):
    x, labels = blobs(100, 3, device=backend)
    options = {"kernel": Gaussian(0.3), "ridge": 0.1, "solver": SoftmaxAdam(20, history=True)}
    stored = radius_margin(x, labels, **options)
    monkeypatch.setattr(SoftmaxAdam, "memory", SMALL)
    ours = radius_margin(x, labels, **options)
    for a, b in ((ours.ball, stored.ball), (ours.hulls, stored.hulls)):
        assert_near((a.history, a.weights, a.gap), (b.history, b.weights, b.gap), 1e-10)


@pytest.mark.parametrize("kernel", [Gaussian(0.5), Linear()], ids=str)
def test_shrinking_to_few_support_vectors(backend, dtype, kernel):
    x, labels = blobs(700, 3, shift=1.5, device=backend, dtype=dtype)
    ours, stored = (
        radius_margin(x, labels, kernel=kernel, ridge=0.1, solver=solver)
        for solver in (Exact(memory=SMALL, history=True), Exact())
    )
    assert_near(ours.ratio, stored.ratio, 1e-4)
    assert len(ours.hulls.history) == ours.hulls.n_iter + 1
    assert ours.hulls.history.diff().max() <= 1e-5 * ours.hulls.history[0]


def test_a_start_from_a_far_outlier_leaves_no_round_off(backend):
    x, labels = blobs(200, 3, device=backend)
    x[0], labels[0] = 1e7 * (x[labels == 0].mean(0) - x[labels == 1].mean(0)), 0
    ours, stored = (
        hull_distance(x, labels, ridge=1, solver=s) for s in (Exact(memory=SMALL), None)
    )
    assert_near(ours.distance_sq, stored.distance_sq, 1e-4)


@pytest.fixture
def largest_matrix(monkeypatch):
    """Returns the most entries that any one matrix of the kernel's values has had."""
    sizes, new_matrix = [0], native.new_matrix

    def recorded(like, rows, columns):
        sizes.append(rows * columns)
        return new_matrix(like, rows, columns)

    monkeypatch.setattr(native, "new_matrix", recorded)
    return lambda: max(sizes)


@pytest.mark.parametrize("classes", [1, 2, 3, 30])
@pytest.mark.parametrize(
    ("objective", "ridge"), [("margin", 0.5), ("ratio", 0.5), ("closest", None)]
)
@pytest.mark.parametrize("kernel", [Gaussian(1), Linear(), Precomputed()], ids=str)
def test_the_loss_keeps_to_the_budget(backend, largest_matrix, kernel, objective, ridge, classes):
    x, labels = blobs(140, 5, classes, device=backend)
    labels[::9] = -100

    def loss(solver):
        def of(x):
            rows = x @ x.T if kernel == Precomputed() else x
            return vc_loss(rows, labels, objective, kernel=kernel, ridge=ridge, solver=solver)

        return of

    ours = value_and_gradients(loss(Exact(1e-8, memory=SMALL)), x)
    assert 8 * largest_matrix() <= SMALL
    assert_near(ours, value_and_gradients(loss(Exact(1e-8)), x), 1e-6)


@given(st.lists(st.integers(1, 60), min_size=2, max_size=40), st.integers(2, 300))
def test_groups_cover_each_pair_once(sizes, most_rows):
    def route_of(rows, n_classes):
        return Route.STORED if rows <= most_rows else Route.CACHED

    pairs = []
    for first, second in class_groups(sizes, route_of):
        members = {*first, *second}
        assert len(members) == 2 or sum(sizes[c] for c in members) <= most_rows
        pairs += [(a, b) for a in first for b in second if a < b]
    assert sorted(pairs) == list(combinations(range(len(sizes)), 2))


def test_many_classes_one_byte_over(largest_matrix):
    x, y = (part.numpy() for part in blobs(400, 4, classes=100))
    ours = HullClassifier(solver=Exact(1e-10, memory=8 * 400**2 - 1)).fit(x, y)
    assert 200**2 <= largest_matrix() < 400**2
    stored = HullClassifier(solver=Exact(1e-10)).fit(x, y)
    assert ours.decision_function(x) == pytest.approx(stored.decision_function(x), abs=1e-8)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("least", [3, 90])
def test_groups_read_only_the_entries_of_their_pairs(form, least, monkeypatch):
    random, sizes = np.random.default_rng(0), [least, 200, 131, 97, 260, 150, 90, 333]
    y = np.arange(len(sizes)).repeat(sizes)
    x = random.normal(size=(len(sizes), 50))[y] / 3 + random.normal(size=(len(y), 50))
    x = form(x * (random.random(x.shape) < 0.4))
    stored = HullClassifier(solver=Exact(1e-10)).fit(x, y)
    unread, block = [], FeatureMatrix.block

    def into_nan(matrix, out, unneeded):
        unread.append(block(matrix, out.fill_(np.nan), unneeded).isnan().sum())
        return out

    monkeypatch.setattr(FeatureMatrix, "block", into_nan)
    ours = HullClassifier(solver=Exact(1e-10, memory=8 * 1100**2)).fit(x, y)
    assert least < 90 or sum(unread) > 0
    assert ours.multipliers_ == pytest.approx(stored.multipliers_, abs=1e-7)


def test_the_budget_holds_across_jobs(monkeypatch):
    x, y = (part.numpy() for part in blobs(200, 4))
    alive, peak, run = weakref.WeakSet(), [0], native.run

    def recorded(operation, like, **arguments):
        if operation == "ApplyProfile":
            alive.update(arguments[name].untyped_storage() for name in ("out", "measures"))
            peak.append(sum(storage.nbytes() for storage in list(alive)))
        run(operation, like, **arguments)

    monkeypatch.setattr(native, "run", recorded)
    solver = Exact(memory=5 * 4 * 200**2)
    KernelSelector(search="grid", solver=solver, n_jobs=4).fit(x, y)
    assert 0 < max(peak) <= solver.memory


@pytest.mark.parametrize("memory", [SMALL, 2**31])
@pytest.mark.parametrize("kernel", [Linear(), Polynomial(1)], ids=str)
def test_a_sentinel_in_the_first_row_changes_nothing(backend, dtype, kernel, memory):
    labels = torch.arange(300, device=backend) % 2
    x = torch.randn(300, 5, dtype=dtype, device=backend)
    x[:, 0] = (x[:, 0].abs() + 0.2) * (2 * labels - 1)
    options = {"kernel": kernel, "ridge": 1.0, "solver": Exact(memory=memory)}
    expected = hull_distance(x[1:], labels[1:], **options).distance_sq
    x[0, 0] = -99_999_999
    assert_near(hull_distance(x, labels, **options).distance_sq, expected, 1e-3)


@pytest.mark.parametrize(
    ("kernel", "C", "columns", "is_coarse"),
    [
        pytest.param(Gaussian(0.2), 1, 4, False, id="plain"),
        pytest.param(Laplacian(0.1), 30, 4, False, id="hard"),
        pytest.param(Gaussian(1e-5), 100, 4, False, id="wide"),
        pytest.param(Gaussian(0.2), 100, 4, True, id="repeated rows"),
        pytest.param(Gaussian(0.3), 150, 1, False, id="on a line"),
    ],
)
def test_a_cache_in_16_bits_leaves_the_gap_true(
    kernel, C, columns, is_coarse, monkeypatch, set_constants
):
    torch.manual_seed(0)
    x, operations, run = torch.randn(3001, columns), set(), native.run
    y = 3 * x[:, 0] + torch.randn(3001) > 0
    x = x.round() if is_coarse else x
    set_constants(_CHEAP_PASSES=0)
    monkeypatch.setattr(
        native, "run", lambda name, *a, **k: operations.add(name) or run(name, *a, **k)
    )
    found = vcfast.hull_distance(x, y, kernel=kernel, ridge=1 / C, solver=Exact(memory=2**22))
    assert "CombineRounded" in operations
    matrix = reference.with_ridge(reference.gram(kernel, x.double()), 1 / C)
    weights, signs = found.weights.double(), 1 - 2 * y.double()
    gradient = signs * (matrix @ (signs * weights))
    gap = sum(2 * weights[own] @ (gradient[own] - gradient[own].min()) for own in (y, ~y))
    value = weights @ gradient
    # The entries' own float32 round-off adds to the tolerance, with or without the cache.
    assert gap <= 1.1e-4 * value + 2 * torch.finfo(torch.float32).eps * weights.norm()
    assert float(found.distance_sq) == pytest.approx(float(value), rel=1e-4)
