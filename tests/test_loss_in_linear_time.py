"""The loss under a strong ridge against SMO, which takes neither its steps nor its products."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.conftest import LESSER_INSTRUCTION_SETS
from tests.helpers import assert_near, blobs, value_and_gradients
from vcfast import Exact, Polynomial, VCLoss, vc_loss
from vcfast._core import native
from vcfast._core.operators.loss import by_smo

BY_SMO = {"kernel": Polynomial(1, 1.0, 0.0), "solver": Exact(1e-13, max_iter=10**7)}
on_the_cpu = pytest.mark.parametrize("backend", ["cpu", *LESSER_INSTRUCTION_SETS], indirect=True)


def loss_and_gradient(x, labels, **options):
    return value_and_gradients(lambda x: vc_loss(x, labels, **options), x)


def assert_within_one_percent(x, labels, solver=None, **options):
    loss, gradient = loss_and_gradient(x, labels, solver=solver, **options)
    expected, exact = loss_and_gradient(x.double(), labels, **BY_SMO, **options)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-3, abs=1e-4)
    lengths = x.norm(dim=1, keepdim=True)
    assert ((gradient - exact) * lengths).norm() <= 0.01 * (exact * lengths).norm() + 1e-5


def drawn(sizes, width, spread, seed=0):
    torch.manual_seed(seed + sum(sizes))
    labels = torch.repeat_interleave(torch.tensor(sizes))[torch.randperm(sum(sizes))]
    return torch.randn(len(sizes), width)[labels] + spread * torch.randn(len(labels), width), labels


@on_the_cpu
@given(
    sizes=st.lists(st.sampled_from([1, 1, 2, 2, 3, 5, 11, 30, 90]), min_size=2, max_size=40),
    width=st.sampled_from([1, 2, 3, 17, 50, 300]),
    spread=st.sampled_from([0, 0.1, 1, 3]),
    options=st.sampled_from(
        [{}, {"target_distance_sq": None}, {"objective": "margin", "ridge": 1}]
    ),
)
def test_small_classes(backend, dtype, sizes, width, spread, options):
    x, labels = drawn(sizes, width, spread)
    assert_within_one_percent(x.to(dtype), labels, **options)


@on_the_cpu
@pytest.mark.heavy
@pytest.mark.parametrize(
    ("sizes", "width"),
    [([1100, 1300], 5), ([1200, 1, 30], 33), ([70] * 19, 16), ([400] * 3, 2)],
    ids=str,
)
def test_large_classes(backend, sizes, width):
    assert_within_one_percent(*drawn(sizes, width, 2))


@given(st.integers(0, 2**20))
@settings(max_examples=150)
def test_steps_do_not_cycle(seed):
    """Unbounded Barzilai-Borwein steps do, on a few rows in the plane."""
    x, labels = drawn([1, 2, 2, 3, 3, 4, 5], 2, 3, seed)
    assert_within_one_percent(x, labels)


@pytest.mark.heavy
@pytest.mark.parametrize("options", [{}, {"max_classes": 3}, {"max_classes": 9}], ids=str)
def test_a_batch_beyond_the_budget(backend, options):
    x, labels = (part.to(backend) for part in drawn([60, 50, 1, 30, 40], 6, 1))
    labels = torch.where(labels == 3, -100, (labels - 1) * 2**61)
    found = []
    for solver in (Exact(memory=2**16), Exact()):
        torch.manual_seed(1)
        found.append(loss_and_gradient(x, labels, solver=solver, **options))
    assert_near(*found, 1e-2)
    assert torch.equal(found[0][1].any(1), found[1][1].any(1))


@pytest.mark.heavy
@pytest.mark.parametrize("memory", [2**16, 2**30])
def test_overlapping_classes_of_low_rank_get_all_the_steps_that_they_need(backend, memory):
    x, labels = (part.to(backend) for part in drawn([150, 120, 130], 3, 30))
    x[labels == 2] = x[labels == 2].round(decimals=-2) + 1  # and many copies
    assert_within_one_percent(x, labels, Exact(memory=memory), temperature=0.05)


def test_a_generous_max_classes_keeps_a_large_batch_linear(backend, monkeypatch):
    x, labels = blobs(150, 30, classes=3, device=backend)
    expected = loss_and_gradient(x, labels)
    monkeypatch.setattr(by_smo, "staged_loss", None)
    found = loss_and_gradient(x, labels, solver=Exact(memory=2**16), max_classes=100)
    assert_near(found, expected, 1e-2)


@pytest.mark.heavy
def test_classes_too_many_for_the_budget(backend):
    x, labels = blobs(150, 30, classes=50, device=backend)
    small = {"solver": Exact(memory=2**16)}
    assert_within_one_percent(x, labels, **small)
    assert_near(*(VCLoss(**own).distances(x, labels).distance_sq for own in (small, {})), 1e-3)


def test_an_outlier_and_a_far_origin_without_unit_rows(backend):
    x, labels = (part.to(backend) for part in drawn([40, 30, 5], 6, 1))
    x = x / 4 + 1000
    x[labels.argmin()] += 1e4
    assert_within_one_percent(x, labels, normalize=False)


@pytest.mark.heavy
def test_no_matrix_of_pixels_is_made(monkeypatch):
    """Copying each row 2,000 times changes no hull, and here takes 160,000 rows."""
    monkeypatch.setattr(native, "new_matrix", None)
    x, labels = drawn([30, 40, 10], 8, 1)
    options = {"objective": "margin"}
    few = loss_and_gradient(x, labels, ridge=0.5, **options)
    loss, gradient = loss_and_gradient(
        x.expand(2000, -1, -1), labels.expand(2000, -1), ridge=1000.0, **options
    )
    assert_near((loss, gradient.sum(0)), few, 1e-2)


@pytest.mark.heavy
def test_a_large_gradient_serves_every_pass_that_keeps_the_graph():
    x, labels = drawn([10_000, 10_000], 64, 3)
    loss = vc_loss(x.requires_grad_(), labels)
    first, second, last = (
        torch.autograd.grad(factor * loss, x, retain_graph=keeps)[0]
        for factor, keeps in ((1, True), (2, True), (4, False))
    )
    assert torch.equal(2 * first, second)
    assert torch.equal(4 * first, last)


@pytest.mark.heavy
def test_the_bits_do_not_depend_on_the_threads():
    (x, labels), threads, found = drawn([3000, 1500, 20], 24, 2), torch.get_num_threads(), []
    for count in (1, 2, 5):
        torch.set_num_threads(count)
        found.append(loss_and_gradient(x, labels)[1])
    torch.set_num_threads(threads)
    assert all(torch.equal(found[0], other) for other in found)
