"""Gradients through the optimal weights, and the errors where there are none."""

import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.func import hessian, jacfwd, jvp

from tests import reference
from tests.helpers import assert_near, blobs, gamma_leaf, value_and_gradients, with_gamma
from vcfast import Exact, Gaussian, Linear, Precomputed, SoftmaxAdam, enclosing_ball, hull_distance


def solved(x, labels, **options):
    return enclosing_ball(x, **options) if labels is None else hull_distance(x, labels, **options)


def assert_as_the_conditions_give(x, labels, kernel, ridge, tol, solver=None):
    upstream, wide = torch.randn_like(x[:, 0]), x.double()
    support = solved(wide, labels, kernel=kernel, ridge=ridge, solver=Exact(1e-12)).weights > 0

    def ours(x, gamma):
        return (
            solved(x, labels, kernel=with_gamma(kernel, gamma), ridge=ridge, solver=solver).weights
            @ upstream
        )

    def theirs(x, gamma):
        matrix = reference.with_ridge(reference.gram(with_gamma(kernel, gamma), x), ridge)
        return reference.weights_on_support(matrix, support, labels) @ upstream.double()

    gamma = gamma_leaf(kernel, x.device)
    found, expected = value_and_gradients(ours, x, gamma), value_and_gradients(theirs, wide, gamma)
    scale = max(own.abs().max() for own in expected[1:])
    for own, right in zip(found[1:], expected[1:], strict=True):
        assert (own - right).abs().max() <= tol * scale + 1e-9


@pytest.mark.heavy
@given(
    kernel=st.sampled_from(reference.KERNELS),
    rows=st.sampled_from([2, 3, 10, 17, 70, 150, 300]),
    ridge=st.sampled_from([0.0, 0.01, 1.0]),
    is_ball=st.booleans(),
    seed=st.integers(0, 1000),
)
@settings(max_examples=20)
def test_under_the_default_solver(backend, dtype, kernel, rows, ridge, is_ball, seed):
    torch.manual_seed(seed)
    x, labels = blobs(rows, 6, shift=0.3, device=backend, dtype=dtype)
    x[:, 0] += 0 if ridge else 7 * labels  # so that the hulls lie apart
    assert_as_the_conditions_give(x, None if is_ball else labels, kernel, ridge, 1e-3)


@pytest.mark.heavy
@pytest.mark.parametrize("is_ball", [False, True])
@pytest.mark.parametrize("ridge", [0, 0.5])
def test_a_problem_beyond_the_budget(backend, is_ball, ridge):
    x, labels = blobs(200, 8, device=backend)
    labels, solver = None if is_ball else labels, Exact(1e-9, memory=2**16)
    assert_as_the_conditions_give(x, labels, Gaussian(0.2), ridge, 1e-6, solver)


@pytest.mark.parametrize("flips", [False, True])
def test_a_rough_solve_has_the_gradient_of_the_optimum(backend, flips):
    x, labels = blobs(120, 10, shift=0.2, device=backend)
    labels, rough = labels ^ flips, Exact(0.99)
    supports = [hull_distance(x, labels, ridge=1, solver=own).weights > 0 for own in (rough, None)]
    assert (supports[1] & ~supports[0]).any()
    assert_as_the_conditions_give(x, labels, Linear(), 1, 1e-6, rough)


def test_the_centre_of_a_ball_worked_by_hand(backend):
    """The circle through (-1, 0), (1, 0) and (0, h) has its centre at the height (h² - 1) / 2h."""
    x = torch.tensor([[-1.0, 0], [1, 0], [0, 2], [0, 1]], device=backend)
    height, gradient = value_and_gradients(lambda x: (enclosing_ball(x).weights @ x)[1], x)
    assert (height.item(), gradient[2, 1].item()) == pytest.approx((0.75, 0.625), abs=1e-3)
    assert not gradient[3].any()


SQUARE = [[1.0, 0], [-1, 0], [0, 1], [0, -1]]
WITHOUT_GRADIENT = {
    "adam": (SQUARE, [0, 1, 0, 1], {"solver": SoftmaxAdam(5), "ridge": 1}, r"use solver=Exact\(\)"),
    "overlap": (SQUARE, [0, 0, 1, 1], {}, "hulls overlap.*positive ridge"),
    "parallel": (SQUARE, [0, 1, 0, 1], {}, "not unique.*positive ridge"),
    "square": (SQUARE, None, {}, "not unique.*positive ridge"),
    "copies": ([[-1.0, 0], [1, 0]] * 20, None, {}, "not unique.*positive ridge"),
    "copies_of_hulls": ([[-1.0, 0], [1, 0]] * 150, [0, 1] * 150, {}, "not unique.*positive ridge"),
}


@pytest.mark.parametrize(
    ("x", "labels", "options", "remedy"), WITHOUT_GRADIENT.values(), ids=WITHOUT_GRADIENT
)
def test_weights_without_a_gradient_name_the_remedy(backend, x, labels, options, remedy):
    x = torch.tensor(x, device=backend, requires_grad=True)

    def value(x):
        found = solved(x, labels, **options)
        return found.radius_sq if labels is None else found.distance_sq

    # Whoever uses only the value, or detaches the weights, meets no error.
    (value(x) + (solved(x, labels, **options).weights.detach() @ x).sum()).backward()
    assert jvp(value, (x.detach(),), (x.detach(),))[1].isfinite()
    for refused in (
        lambda: solved(x, labels, **options).weights[0].backward(),
        lambda: jvp(
            lambda x: solved(x, labels, **options).weights, (x,), (x.detach().flip(0).exp(),)
        ),
        lambda: hessian(value)(x[:4] if labels is None else x),
    ):
        with pytest.raises(RuntimeError, match=remedy + r".*weights\.detach\(\)"):
            refused()


def test_weights_that_did_not_converge_have_none():
    x, labels = blobs(50, 3)
    with pytest.warns(Warning, match="did not converge"):
        found = hull_distance(x.requires_grad_(), labels, ridge=1, solver=Exact(max_iter=2))
    with pytest.raises(RuntimeError, match="did not converge; pass a larger ridge or max_iter"):
        found.weights[0].backward()


def test_copies_of_one_point_have_none():
    with pytest.raises(RuntimeError, match="not unique"):
        enclosing_ball(torch.ones(3, 2, requires_grad=True)).weights[0].backward()


def test_a_rounded_matrix_of_low_rank_is_singular():
    angles = torch.arange(7) * 0.9
    x = torch.stack([angles.cos(), angles.sin()], 1).requires_grad_()
    with pytest.raises(RuntimeError, match="not unique"):
        enclosing_ball(x @ x.T, kernel=Precomputed()).weights[0].backward()


def test_only_the_problems_that_are_asked_need_one(backend):
    x = torch.tensor([SQUARE, [[-1.0, 0], [1, 0], [0, 2], [0, 1]]], device=backend)
    found = value_and_gradients(lambda x: enclosing_ball(x).weights[1, 2], x)[1]
    assert not found[0].any()
    assert_near(
        found[1], value_and_gradients(lambda x: enclosing_ball(x).weights[2], x[1])[1], 1e-6
    )


def test_a_compiled_function_may_return_weights_that_have_none():
    x = torch.tensor(SQUARE, requires_grad=True)
    torch.compiler.reset()
    found = torch.compile(enclosing_ball, fullgraph=True, backend="aot_eager")(x)
    both = torch.compile(
        lambda x: ((own := enclosing_ball(x)).radius_sq, own.weights), backend="aot_eager"
    )(x)
    (found.radius_sq + both[0]).backward()
    assert_near(x.grad, x.detach(), 1e-6)
    assert torch.equal(found.weights, both[1])


def test_a_result_can_be_stored():
    found = hull_distance(*blobs(10, 3), ridge=1)
    assert torch.equal(pickle.loads(pickle.dumps(found)).weights, found.weights)


def grad_of_compiled(function):
    torch.compiler.reset()
    return lambda x: value_and_gradients(
        torch.compile(function, fullgraph=True, backend="aot_eager"), x
    )[1]


@pytest.mark.parametrize("transform", [jacfwd, grad_of_compiled])
def test_weights_are_those_of_the_rows_as_they_were_solved(transform):
    def function(x):
        found = hull_distance(rows := x * 1, labels, ridge=0.1, solver=Exact(1e-13))
        if changes:
            rows.mul_(2)
        return found.weights.square().sum()

    (x, labels), changes = blobs(8, 3), False
    expected, changes = value_and_gradients(function, x)[1], True
    assert_near(transform(function)(x), expected, 1e-9)


def test_a_compiled_solve_without_gradients_gives_constant_weights():
    def function(x):
        with torch.no_grad():
            found = hull_distance(x, labels, ridge=0.1)
        return found.weights.square().sum() + x.sum()

    x, labels = blobs(8, 3)
    assert grad_of_compiled(function)(x).eq(1).all()
