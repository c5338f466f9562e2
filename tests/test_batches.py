"""Leading dimensions are a batch: every function equals a loop over it."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import vcfast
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
from vcfast import Exact, Gaussian, Precomputed, SoftmaxAdam, hull_distance, radius_margin
from vcfast._core import native

TIGHT = Exact(1e-12)


def episodes(count, rows, columns=3, classes=2, **options):
    """Problems whose classes differ in size and in name."""
    x = torch.stack([blobs(rows, columns, classes, **options)[0] for _ in range(count)])
    labels = torch.randint(classes, (count, rows))
    labels[:, :classes] = torch.arange(classes).flip(0)
    return x, (labels + 3 * torch.arange(count)[:, None]).to(x.device)


def assert_equals_loop(function, x, *others, kernel, tol=1e-8):
    """Compares function(x, *others, kernel), and its gradients to x and gamma."""
    x = x @ x.mT if kernel == Precomputed() else x

    def batched(x, gamma):
        return function(x, *others, with_gamma(kernel, gamma))

    def looped(x, gamma):
        return torch.stack(
            [function(*own, with_gamma(kernel, gamma)) for own in zip(x, *others, strict=True)]
        )

    inputs = x, gamma_leaf(kernel, x.device)
    assert_near(batched(*inputs), expected := looped(*inputs), tol)
    upstream = torch.randn_like(expected)
    found = [
        value_and_gradients(lambda *own, f=f: (f(*own) * upstream).sum(), *inputs)[1:]
        for f in (batched, looped)
    ]
    assert_near(*found, 10 * tol)


@given(
    kernel=st.sampled_from(reference.KERNELS),
    count=st.integers(2, 11),
    rows=st.sampled_from([1, 7, 64, 65, 130]),
    others=st.sampled_from([None, 1, 70]),
    columns=st.sampled_from([1, 3, 33]),
)
@settings(max_examples=20)
def test_gram_matrices(backend, dtype, kernel, count, rows, others, columns):
    torch.manual_seed(rows)
    x, z = (
        torch.randn(count, n or 1, columns, dtype=dtype, device=backend) / columns**0.5
        for n in (rows, others)
    )
    rest = [z] if others else []
    assert_equals_loop(
        lambda *own: own[-1](*own[:-1]), x, *rest, kernel=kernel, tol=round_off(dtype)
    )


def test_wide_gram_matrices_far_from_the_origin():
    x = torch.randn(3, 800, 64) + 1000 * torch.randn(3, 1, 64)
    expected = torch.stack([reference.gram(Gaussian(0.01), own[:5].double(), own) for own in x])
    assert_near(vcfast.gaussian_gram(x, gamma=0.01)[:, :5], expected, 1e-5)


@pytest.mark.parametrize(
    ("x_batch", "z_batch"), [((2, 1), (3,)), ((), (2, 2)), ((0,), ()), ((1,), (1, 1))]
)
def test_gram_matrices_broadcast_as_cdist_does(backend, x_batch, z_batch):
    x, z = (
        torch.randn(*own, 4, 3, dtype=torch.float64, device=backend) for own in (x_batch, z_batch)
    )
    ours, theirs = (
        value_and_gradients(lambda x, z: gram(x, z).sin().sum(), x, z)  # noqa: B023
        for gram in (Gaussian(1), lambda x, z: torch.cdist(x, z).square().neg().exp())
    )
    assert_near(ours, theirs, 1e-12)
    assert Gaussian(1)(x, z).shape == torch.cdist(x, z).shape


@every_kernel_or_matrix
@pytest.mark.parametrize("rows", [2, 9, pytest.param(520, marks=pytest.mark.heavy)])
def test_objectives(backend, kernel, rows):
    def both(x, labels, logits, kernel):
        options = {"kernel": kernel, "ridge": 0.1}
        hulls = vcfast.simplex_quadratic(x, labels, logits + x[..., 0], **options)
        return torch.stack([hulls, vcfast.radius_objective(x, logits + x[..., 0], **options)], -1)

    x, labels = episodes(2, rows, device=backend)
    assert_equals_loop(both, x, labels, torch.randn_like(x[..., 0]), kernel=kernel)


def everything(x, labels, kernel, solver=TIGHT, **options):
    found = radius_margin(x, labels, kernel=kernel, ridge=0.2, solver=solver, **options)
    values = torch.stack([found.ratio.log(), found.ball.radius_sq, found.hulls.distance_sq], -1)
    return torch.cat([values, found.ball.weights, found.hulls.weights], -1)


@every_kernel_or_matrix
@pytest.mark.parametrize(
    ("count", "rows"), [(9, 2), (5, 12), pytest.param(2, 140, marks=pytest.mark.heavy)]
)
def test_solvers(backend, kernel, count, rows):
    assert_equals_loop(everything, *episodes(count, rows, device=backend), kernel=kernel)


@pytest.mark.heavy
@pytest.mark.parametrize("kernel", [None, Gaussian(0.3)], ids=str)
@pytest.mark.parametrize("rows", [50, 100])
def test_a_budget_of_a_few_problems_or_of_none(backend, kernel, rows):
    x, labels = episodes(4, rows, device=backend)
    found = [
        value_and_gradients(lambda x: everything(x, labels, kernel, solver).sin().sum(), x)  # noqa: B023
        for solver in (Exact(1e-11, memory=2**16), TIGHT)
    ]
    assert_near(*found, 1e-6)


@every_kernel_or_matrix
@pytest.mark.parametrize("classes", [2, 5])
def test_pairs_of_classes(backend, kernel, classes):
    def distances(x, labels, kernel):
        options = {"kernel": kernel, "ridge": 0.2, "solver": TIGHT}
        return vcfast.pairwise_hull_distances(x, labels, **options).distance_sq

    x, labels = episodes(9, 14, classes=classes, device=backend)
    assert_equals_loop(distances, x, labels, kernel=kernel)
    found = vcfast.pairwise_hull_distances(x, labels).classes
    assert torch.equal(found, torch.stack([own.unique() for own in labels]))


def test_softmax_adam(backend):
    def ratios(x, labels, kernel):
        return radius_margin(x, labels, kernel=kernel, solver=SoftmaxAdam(20)).ratio

    assert_equals_loop(ratios, *episodes(3, 10, device=backend), kernel=Gaussian(0.3))


@every_kernel
@pytest.mark.parametrize("pad_label", [0, -100])
def test_a_weight_of_zero_pads_a_problem(backend, kernel, pad_label):
    x, labels = episodes(3, 12, device=backend)
    is_kept = torch.arange(12, device=backend) < labels.new_tensor([[12], [7], [2]])
    padded = x.where(is_kept[..., None], 50.0).requires_grad_()
    found = everything(padded, labels.where(is_kept, pad_label), kernel, sample_weight=is_kept)
    (gradients,) = torch.autograd.grad(found.sin().sum(), padded)
    assert not gradients[~is_kept].any()
    for at, kept in enumerate(is_kept):
        alone = everything(own := x[at, kept].requires_grad_(), labels[at, kept], kernel)
        assert_near(found[at][torch.cat([kept.new_ones(3), kept, kept])], alone, 1e-8)
        assert_near(gradients[at, kept], torch.autograd.grad(alone.sin().sum(), own)[0], 1e-7)


def test_a_weight_divides_the_ridge(backend):
    x, labels = blobs(20, 3, device=backend)
    weights = torch.rand(20, dtype=x.dtype, device=backend) + 0.1
    matrix = reference.with_ridge(x @ x.T, 0.5 / weights)
    found = radius_margin(x, labels, ridge=0.5, sample_weight=weights, solver=TIGHT)
    assert_near(
        found.ratio, 4 * reference.radius_sq(matrix) / reference.distance_sq(matrix, labels), 1e-8
    )


def test_every_field_gains_the_leading_dimensions(backend):
    x, labels = episodes(6, 8, 9, device=backend)
    kept = torch.ones_like(labels)
    kept[0, -3:] = 0
    options = {"solver": Exact(history=True)}
    found = radius_margin(
        x.view(2, 3, 8, 9), labels.view(2, 3, 8), sample_weight=kept.view(2, 3, 8), **options
    )
    each = [
        radius_margin(*own[:2], sample_weight=own[2], **options)
        for own in zip(x, labels, kept, strict=True)
    ]
    for read in (
        lambda own: own.hulls.n_iter,
        lambda own: own.ball.converged,
        lambda own: float(own.ball.gap) if own.ratio.ndim == 0 else own.ball.gap,
        lambda own: own.vc_dimension,
        lambda own: own.error_bound(),
    ):
        assert read(found).shape == (2, 3)
        assert read(found).flatten().tolist() == pytest.approx([read(own) for own in each])
    assert each[0].vc_dimension <= 5
    for history, own in zip(found.hulls.history.flatten(0, 1), each, strict=True):
        assert torch.equal(history[: own.hulls.n_iter + 1], own.hulls.history)
        assert history[-1] == own.hulls.distance_sq


def test_labels_and_rows_broadcast():
    x, labels = episodes(3, 8)
    shared = hull_distance(x, labels[0], ridge=1).distance_sq
    assert_near(
        shared,
        torch.stack([hull_distance(own, labels[0], ridge=1).distance_sq for own in x]),
        1e-12,
    )
    names = np.array([*"abcdefghi"])[labels]
    relabelled = hull_distance(x[0], names, ridge=1).distance_sq
    assert_near(
        relabelled,
        torch.stack([hull_distance(x[0], own, ridge=1).distance_sq for own in labels]),
        1e-12,
    )
    assert vcfast.pairwise_hull_distances(x, names).classes.tolist() == [[*"ab"], [*"de"], [*"gh"]]


def test_a_warm_start():
    x, labels = episodes(3, 40)
    first = hull_distance(x, labels, ridge=1)
    assert first.n_iter.all()
    assert not hull_distance(x, labels, ridge=1, init=first.weights).n_iter.any()


def test_an_empty_batch():
    x = torch.zeros(0, 5, 3, requires_grad=True)
    found = everything(x, torch.arange(5) % 2, None)
    assert found.shape == (0, 13)
    assert torch.autograd.grad(found.sum(), x)[0].shape == x.shape
    assert vcfast.radius_objective(x, torch.zeros(5)).shape == (0,)


def test_the_native_calls_do_not_grow_with_the_batch(backend, monkeypatch):
    calls, run = [], native.run
    monkeypatch.setattr(
        native, "run", lambda *own, **named: (calls.append(own[0]), run(*own, **named))
    )
    x, labels = episodes(30, 8, device=backend)
    found = hull_distance(x.requires_grad_(), labels, kernel=Gaussian(1), ridge=1)
    found.distance_sq.sum().backward()
    assert calls == [
        *(["Gram", "SolveExact"] if native.is_gpu(backend) else ["SmallOptima"]),
        "Gradient",
    ]


def spoiled(tensor, value):
    tensor = tensor.clone()
    tensor[1, ...] = value
    return tensor


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: {"labels": spoiled(y, 7)}, "only one class in problem 1 of the batch"),
        (lambda x, y: {"labels": y[:2]}, r"do not broadcast: x has \[3\], labels has \[2\]"),
        (lambda x, y: {"x": spoiled(x, math.nan)}, "x contains NaN"),
        (lambda x, y: {"sample_weight": y == y.amin(1, True)}, "one class .* with a sample_weight"),
        (lambda x, y: {"sample_weight": spoiled(y + 1, 0)}, "must leave each problem a row"),
        (
            lambda x, y: {"sample_weight": spoiled(y + 1, -1)},
            "sample_weight must be finite and at least 0",
        ),
        (lambda x, y: {"sample_weight": [math.inf] * 6}, "sample_weight must be finite"),
        (lambda x, y: {"sample_weight": [1] * 5}, "sample_weight must be 1-D, of length 6"),
        (lambda x, y: {"x": spoiled(x @ x.mT, -1), "kernel": Precomputed()}, "semi-definite"),
    ],
)
def test_bad_input(backend, change, message):
    x, labels = episodes(3, 6, device=backend)
    with pytest.raises(ValueError, match=message):
        hull_distance(**{"x": x, "labels": labels} | change(x, labels))
