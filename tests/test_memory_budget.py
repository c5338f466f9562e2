"""Solves whose Gram matrix does not fit the budget, against the same solves with it stored."""

import pytest
import torch
from sklearn.exceptions import ConvergenceWarning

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
    Precomputed,
    SoftmaxAdam,
    hull_distance,
    pairwise_hull_distances,
    radius_margin,
)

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
    monkeypatch.setattr("vcfast._solvers.DEFAULT_MEMORY", SMALL)
    ours = radius_margin(x, labels, **options)
    for a, b in ((ours.ball, stored.ball), (ours.hulls, stored.hulls)):
        assert_near((a.history, a.weights, a.gap), (b.history, b.weights, b.gap), 1e-10)
