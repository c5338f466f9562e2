import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests import reference
from tests.helpers import (
    assert_near,
    blobs,
    every_kernel,
    every_kernel_or_matrix,
    gamma_leaf,
    round_off,
    value_and_gradients,
    with_gamma,
)
from vcfast import Gaussian, Precomputed, radius_objective, simplex_quadratic


def fused(is_ball, labels, kernel, ridge):
    def function(x, logits, gamma):
        options = {"kernel": with_gamma(kernel, gamma), "ridge": ridge}
        if is_ball:
            return radius_objective(x, logits, **options)
        return simplex_quadratic(x, labels, logits, **options)

    return function


def twin(is_ball, labels, kernel, ridge):
    def function(x, logits, gamma):
        matrix = reference.with_ridge(reference.gram(with_gamma(kernel, gamma), x), ridge)
        if is_ball:
            return reference.radius_objective(matrix, logits)
        return reference.simplex_quadratic(matrix, labels, logits)

    return function


both = pytest.mark.parametrize("is_ball", [False, True], ids=["hulls", "ball"])


@both
@given(
    kernel=st.sampled_from([*reference.KERNELS, Precomputed()]),
    rows=st.integers(3, 300),
    columns=st.sampled_from([1, 2, 7, 20]),
    ridge=st.sampled_from([0.0, 0.5]),
)
def test_match_the_twins(backend, dtype, is_ball, kernel, rows, columns, ridge):
    torch.manual_seed(rows)
    x, labels = blobs(rows, columns, device=backend, dtype=dtype)
    x = x @ x.T if kernel == Precomputed() else x / columns**0.5
    logits, gamma = torch.randn(rows, device=backend, dtype=dtype), gamma_leaf(kernel, backend)
    ours = value_and_gradients(fused(is_ball, labels, kernel, ridge), x, logits, gamma)
    theirs = value_and_gradients(
        twin(is_ball, labels, kernel, ridge), x.double(), logits.double(), gamma
    )
    assert_near(ours, theirs, 20 * round_off(dtype))


@both
@every_kernel_or_matrix
def test_gradcheck(backend, is_ball, kernel):
    x, labels = blobs(6, 3, device=backend)
    x = x @ x.T if kernel == Precomputed() else x
    logits = torch.randn(6, dtype=x.dtype, device=backend)
    inputs = x.requires_grad_(), logits.requires_grad_(), gamma_leaf(kernel, backend)
    assert torch.autograd.gradcheck(fused(is_ball, labels, kernel, 0.25), inputs)


def test_reference_values_at_equal_logits(cancer):
    x, labels = cancer
    logits, kernel = x.new_zeros(len(x)), Gaussian(1 / 32)
    assert radius_objective(x, logits, kernel=kernel).item() == pytest.approx(1.315333, abs=1e-6)
    value = simplex_quadratic(x, labels, logits, kernel=kernel)
    assert value.item() == pytest.approx(0.4000146, abs=1e-7)


@every_kernel
def test_ties_take_the_first_row(backend, dtype, kernel):
    x = 0.1 * torch.randn(300, 3, dtype=dtype, device=backend)
    x[[37, 170, 299]] = 2.0
    logits = x.new_zeros(300)
    _, grad_x = value_and_gradients(lambda x: radius_objective(x, logits, kernel=kernel), x)
    assert grad_x.norm(dim=1).argmax() == 37
    assert torch.equal(grad_x[170], grad_x[299])


@both
def test_large_logits(backend, dtype, is_ball):
    x, labels = blobs(20, 3, device=backend, dtype=dtype)
    inputs = x, 1e30 * torch.randn_like(x[:, 0]), torch.tensor(0.3, device=backend)
    ours = value_and_gradients(fused(is_ball, labels, Gaussian(1), 0), *inputs)
    assert_near(ours, value_and_gradients(twin(is_ball, labels, Gaussian(1), 0), *inputs), 1e-5)


@both
def test_linear_kernel_far_from_the_origin(backend, is_ball):
    x, labels = blobs(50, 4, device=backend, dtype=torch.float32)
    x = (x * 8).round() / 8
    rest = torch.randn(50, device=backend), torch.tensor(1.0)
    function = fused(is_ball, labels, None, 0)
    assert_near(
        value_and_gradients(function, x + 1e5, *rest), value_and_gradients(function, x, *rest), 1e-6
    )


def test_labels_may_be_any_two_values():
    x, labels = blobs(10, 2)
    logits = torch.randn(10)
    expected = simplex_quadratic(x, labels, logits)
    for other in (2.0 * labels - 1, labels.bool(), [["no", "yes"][i] for i in labels]):
        assert simplex_quadratic(x, other, logits) == expected
