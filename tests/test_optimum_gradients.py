import pytest
import torch

from tests import reference
from tests.helpers import (
    assert_near,
    blobs,
    every_kernel_or_matrix,
    gamma_leaf,
    value_and_gradients,
    with_gamma,
)
from vcfast import (
    Exact,
    Gaussian,
    Precomputed,
    SoftmaxAdam,
    enclosing_ball,
    pairwise_hull_distances,
    radius_margin,
)

TIGHT = Exact(tol=1e-12)


@every_kernel_or_matrix
def test_gradcheck(backend, kernel):
    x, labels = blobs(7, 2, classes=3, device=backend)
    x = Gaussian(0.5)(x) if kernel == Precomputed() else x

    def optima(x, gamma):
        options = {"kernel": with_gamma(kernel, gamma), "ridge": 0.3, "solver": TIGHT}
        result = radius_margin(x, labels % 2, **options)
        pairs = pairwise_hull_distances(x, labels, **options)
        return result.ball.radius_sq, result.hulls.distance_sq, result.ratio, pairs.distance_sq

    assert torch.autograd.gradcheck(optima, (x.requires_grad_(), gamma_leaf(kernel, backend)))


def test_reference_derivative(cancer):
    gamma = gamma_leaf(Gaussian(1 / 32), cancer[0].device)
    enclosing_ball(cancer[0], kernel=Gaussian(gamma)).radius_sq.backward()
    assert gamma.grad.item() == pytest.approx(1.670, abs=1e-3)


def test_softmax_adam_holds_its_weights_fixed_too(backend):
    x, labels = blobs(20, 3, device=backend)
    options = {"kernel": Gaussian(0.3), "solver": SoftmaxAdam(10)}
    result = radius_margin(x, labels, **options)
    theta, u = result.ball.weights, result.hulls.weights * (2 * labels - 1)

    def ours(x):
        result = radius_margin(x, labels, **options)
        return result.ball.radius_sq + 3 * result.hulls.distance_sq

    def fixed(x):
        matrix = reference.gram(Gaussian(0.3), x)
        return theta @ matrix.diagonal() - theta @ matrix @ theta + 3 * u @ matrix @ u

    assert_near(value_and_gradients(ours, x)[1], value_and_gradients(fixed, x)[1], 1e-12)
