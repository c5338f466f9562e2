from functools import partial

import pytest

from tests import reference
from tests.helpers import assert_near, blobs, every_kernel
from vcfast import Gaussian, SoftmaxAdam, hull_distance, pairwise_hull_distances, radius_margin


@every_kernel
@pytest.mark.parametrize("steps_per_call", [7, 200_000])
def test_follows_torch_step_for_step(backend, monkeypatch, kernel, steps_per_call):
    monkeypatch.setattr("vcfast._core.solver.stored._MOST_STEPS_PER_CALL", steps_per_call)
    x, labels = blobs(45, 4, device=backend)
    solver = SoftmaxAdam(60, lr=0.02, tol=0, history=True)
    ours = radius_margin(x, labels, kernel=kernel, ridge=0.1, solver=solver)
    matrix = reference.with_ridge(reference.gram(kernel, x), 0.1)

    logits, values = reference.adam(partial(reference.radius_objective, matrix), x, 60, 0.02)
    assert_near((ours.ball.history, ours.ball.weights), (values, logits.softmax(0)), 1e-9)
    logits, values = reference.adam(
        partial(reference.simplex_quadratic, matrix, labels), x, 60, 0.02
    )
    weights = reference.signed_softmax(labels, logits).abs()
    assert_near((ours.hulls.history, ours.hulls.weights), (values, weights), 1e-9)
    assert (ours.hulls.n_iter, ours.hulls.converged) == (60, False)


@pytest.mark.heavy
def test_reference_values(cancer):
    result = radius_margin(*cancer, kernel=Gaussian(1 / 32), solver=SoftmaxAdam())
    assert result.ball.radius_sq.item() == pytest.approx(1.255473, abs=1e-6)
    assert result.hulls.distance_sq.item() == pytest.approx(0.296416, abs=1e-6)


@pytest.mark.parametrize("steps", [0, 150])
def test_gap_brackets_the_optimum(backend, dtype, steps):
    x, labels = blobs(30, 6, shift=3, device=backend, dtype=dtype)
    result = radius_margin(x, labels, solver=SoftmaxAdam(steps, lr=0.1))
    matrix = x.double() @ x.double().T
    assert 0 < result.ball.radius_sq - reference.radius_sq(matrix) <= result.ball.gap
    assert 0 < result.hulls.distance_sq - reference.distance_sq(matrix, labels) <= result.hulls.gap


def test_stops_once_the_value_rests(backend):
    x, labels = blobs(20, 3, device=backend)
    hulls = hull_distance(x, labels, ridge=1, solver=SoftmaxAdam(5000, 0.1, 1e-4, history=True))
    moves = hulls.history.diff().abs()
    assert hulls.converged
    assert moves[-1] <= 1e-4 < moves[:-1].min()


def test_batched_as_one_at_a_time_and_warm_start(backend):
    x, labels = blobs(40, 3, classes=4, device=backend)
    solver = SoftmaxAdam(20, lr=0.05)
    pair = labels % 2 == 1
    alone = hull_distance(x[pair], labels[pair], solver=solver)
    batched = pairwise_hull_distances(x, labels, solver=solver)
    assert_near(batched.distance_sq[1, 3], alone.distance_sq, 1e-12)
    resumed = hull_distance(x[pair], labels[pair], solver=SoftmaxAdam(0), init=alone.weights)
    assert_near(resumed.distance_sq, alone.distance_sq, 1e-12)
