"""The labels that real jobs have: for tokens and pixels, smoothed or mixed. And what is logged."""

import math

import pytest
import torch
from torch.nn.functional import normalize, one_hot

from tests import reference
from tests.helpers import assert_near, blobs, real_devices, value_and_gradients
from vcfast import (
    Exact,
    Gaussian,
    Precomputed,
    SoftmaxAdam,
    VCLoss,
    pairwise_hull_distances,
    vc_loss,
)


def loss_and_gradient(x, labels, **options):
    return value_and_gradients(lambda x: vc_loss(x, labels, **options), x)


@pytest.mark.parametrize("shape", [(4, 12), (2, 4, 6), (48, 1), (4, 4, 3)], ids=str)
def test_a_label_for_each_token_or_pixel(backend, shape):
    x, labels = blobs(48, 4, classes=3, device=backend)
    labels[::5] = -100
    loss, gradient = loss_and_gradient(x[labels >= 0], labels[labels >= 0])
    for given in (labels.view(shape), labels.view(*shape, 1).int()):
        found = loss_and_gradient(x.view(*shape, 4), given)
        assert_near((found[0], found[1].view(48, 4)[labels >= 0]), (loss, gradient), 1e-12)
        assert not found[1].view(48, 4)[labels < 0].any()


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16], ids=str)
def test_label_smoothing_changes_nothing(backend, classes, smoothing, kind):
    x, labels = blobs(30, 8, classes, device=backend)
    smoothed = (one_hot(labels) * (1 - smoothing) + smoothing / classes).to(kind)
    assert_near(loss_and_gradient(x, smoothed), loss_and_gradient(x, labels), 0)
    smoothed[:4], labels[:4] = 0, -100  # padding
    found = loss_and_gradient(x.view(5, 6, 8), smoothed.view(5, 6, -1), ignore_index=255)
    assert_near((found[0], found[1].view(30, 8)), loss_and_gradient(x, labels), 0)


@pytest.mark.parametrize("classes", [2, 6])
@pytest.mark.parametrize("share", [0.2, 0.9])
def test_mixup_is_the_mix_of_two_losses(backend, classes, share):
    x, labels = blobs(30, 8, classes, device=backend)
    both = labels, labels.roll(1)
    mixed = 0.9 * (share * one_hot(both[0]) + (1 - share) * one_hot(both[1])) + 0.1 / classes
    expected = value_and_gradients(
        lambda x: share * vc_loss(x, both[0]) + (1 - share) * vc_loss(x, both[1]), x
    )
    assert_near(loss_and_gradient(x, mixed), expected, 1e-6)
    views = x[:, None].expand(-1, 2, -1)
    assert vc_loss(views, mixed) == vc_loss(
        x.repeat_interleave(2, 0), mixed.repeat_interleave(2, 0)
    )


@real_devices
def test_tokens_and_probabilities_compile_as_one_graph(backend):
    x, labels = blobs(24, 8, classes=3, device=backend, dtype=torch.float32)
    torch.compiler.reset()
    compiled = torch.compile(VCLoss(), fullgraph=True, backend="aot_eager")
    mixed = 0.7 * one_hot(labels) + 0.3 * one_hot(labels.roll(1))
    for rows, given in ((x.view(4, 6, 8), labels.view(4, 6)), (x, mixed)):
        found = value_and_gradients(lambda x, given=given: compiled(x, given), rows)
        assert_near(found, loss_and_gradient(rows, given), 1e-6)


def whole(*shape):
    return torch.randint(2, shape)


@pytest.mark.parametrize(
    ("shape", "labels", "message"),
    [
        ((8, 16), whole(8, 5), r"labels.float\(\).*multi-hot.*a loss for each column"),
        ((8, 16), torch.ones(8, 5), "Multi-hot labels are not.*a loss for each column"),
        ((8, 16), torch.randn(8, 5), "must be class probabilities"),
        ((8, 16), torch.full((8, 5), math.nan), "must be class probabilities"),
        ((8, 16), torch.ones(8, 1), "integer class labels"),
        ((2, 5, 16), torch.ones(2, 5), "integer class labels|must be class probabilities"),
        ((2, 16, 4, 5), whole(2, 4, 5), r"embeddings.movedim\(1, -1\)$"),
        ((2, 16, 4, 5), whole(2, 1, 4, 5), r"embeddings.movedim\(1, -1\)"),
        ((2, 16, 20), whole(2, 20), r"embeddings.movedim\(1, -1\)$"),
        ((2, 16, 4, 5), torch.ones(2, 3, 4, 5) / 3, r"and labels.movedim\(1, -1\)"),
        ((8, 16, 1), whole(8), r"width of 1.*flatten\(1\)"),
        ((8, 16, 1, 1), whole(8), r"width of 1.*flatten\(1\)"),
        ((8, 16), whole(7), r"labels must have shape \[8\]"),
        ((2, 8, 8, 16), whole(2, 32, 32), r"labels must have shape \[2, 8, 8\]"),
        ((8,), whole(8), r"must be \[..., width\]"),
    ],
)
def test_other_labels_get_a_remedy(shape, labels, message):
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        vc_loss(torch.randn(shape), labels)
    assert "argmax" not in str(caught.value)


@pytest.mark.parametrize(
    "options", [{}, {"kernel": Gaussian(0.5)}, {"ridge": 0.1}, {"solver": SoftmaxAdam(5)}], ids=str
)
def test_the_logged_distances_give_the_loss(backend, options):
    x, labels = blobs(40, 12, classes=5, device=backend)
    labels = torch.where(labels == 2, -100, 7 - 3 * labels)
    labels[:9] = 7
    loss = VCLoss(**options)
    seen = loss.distances(x.requires_grad_(), labels)
    assert seen.classes.tolist() == [-5, -2, 4, 7]
    shortfalls = (reference.TARGET - seen.distance_sq) / reference.TEMPERATURE
    assert_near(shortfalls.fill_diagonal_(0).logsumexp(1).mean(), loss(x, labels).detach(), 1e-9)
    assert seen.closest == seen.distance_sq.fill_diagonal_(math.inf).min()
    by_smo = VCLoss(**{"solver": Exact(1e-9), **options}, max_classes=2).distances(x, labels)
    assert_near(by_smo.closest, seen.closest, 1e-3)


def test_the_logged_distances_are_those_of_the_function(backend):
    x, labels = blobs(40, 12, classes=4, device=backend)
    expected = pairwise_hull_distances(normalize(x), labels, ridge=0.2).distance_sq
    assert_near(VCLoss(ridge=0.2).distances(x, labels).distance_sq, expected, 1e-3)
    from_matrix = VCLoss(ridge=0.2, kernel=Precomputed()).distances(
        x @ x.T, one_hot(labels).float()
    )
    assert_near(from_matrix.distance_sq, expected, 1e-3)


@pytest.mark.parametrize("objective", ["closest", "ratio"])
@pytest.mark.parametrize(
    ("labels", "bad"),
    [
        ([], 0),
        ([1, 1], 0),
        ([-100, -100], 0),
        ([-100, 3], 0),
        ([0, 1, 1], math.nan),
        ([0, 1, 1], math.inf),
    ],
    ids=str,
)
def test_logging_never_stops_a_run(backend, objective, labels, bad):
    x = torch.randn(len(labels), 4, device=backend).half()
    x[:1, 0] = bad
    state = torch.get_rng_state()
    seen = VCLoss(objective, max_classes=2).distances(x, labels)
    assert seen.closest.isnan()
    assert -100 not in seen.classes
    assert torch.equal(state, torch.get_rng_state())


def test_an_ignored_class_needs_integer_labels():
    with pytest.raises(ValueError, match="ignore_index=0 needs integer labels"):
        VCLoss(ignore_index=0)(torch.randn(4, 3), torch.eye(4))
