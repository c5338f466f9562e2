import math
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from tests import reference
from tests.helpers import (
    assert_near,
    blobs,
    every_kernel,
    gamma_leaf,
    value_and_gradients,
    with_gamma,
)
from vcfast import (
    Exact,
    Gaussian,
    Polynomial,
    Precomputed,
    SoftmaxAdam,
    VCHead,
    VCLoss,
    pairwise_hull_distances,
    vc_loss,
)

OBJECTIVES = ["margin", "ratio", "closest"]
every_objective = pytest.mark.parametrize("objective", OBJECTIVES)
AT_NO_DISTANCE = math.log1p(math.exp(reference.TARGET / reference.TEMPERATURE))
AS_IN_0_5_0 = {"target_distance_sq": None}
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def loss_and_gradient(x, labels, *arguments, **options):
    labels = torch.as_tensor(labels, device=x.device)
    return value_and_gradients(lambda x: VCLoss(*arguments, **options)(x, labels), x)


def test_reference_values(backend, dtype):
    x, labels = (torch.tensor(a[:200], device=backend) for a in load_digits(return_X_y=True))
    assert VCLoss("margin")(x.to(dtype), labels).item() == pytest.approx(-0.2058167, rel=1e-6)
    assert VCLoss("ratio")(x.to(dtype), labels).item() == pytest.approx(10.55297, rel=1e-6)


@given(
    sizes=st.lists(st.sampled_from([1, 1, 2, 2, 3, 4, 7, 18]), min_size=2, max_size=9),
    kernel=st.sampled_from(reference.KERNELS),
    objective=st.sampled_from(OBJECTIVES),
    normalize=st.booleans(),
    ridge=st.sampled_from([0.0, 0.2, None]),
)
def test_matches_the_qp_solver(backend, dtype, sizes, kernel, objective, normalize, ridge):
    torch.manual_seed(sum(sizes))
    labels = torch.repeat_interleave(torch.tensor(sizes))[torch.randperm(sum(sizes))].to(backend)
    x = torch.randn(sum(sizes), 50, dtype=dtype, device=backend) / 5

    def through(function, **solver):
        return lambda x, gamma: function(
            x,
            labels,
            objective,
            kernel=with_gamma(kernel, gamma),
            normalize=normalize,
            ridge=ridge,
            **solver,
        )

    gamma = gamma_leaf(kernel, backend)
    ours = value_and_gradients(through(vc_loss, solver=Exact(1e-8)), x, gamma)
    theirs = value_and_gradients(through(reference.vc_loss), x.double(), gamma)
    assert_near(ours[0], theirs[0], 1e-5)
    assert_near(ours[1], theirs[1], 1e-3)
    assert abs(ours[2] - theirs[2]) <= 1e-3 * (abs(theirs[2]) + abs(theirs[0]))


@every_objective
@every_kernel
def test_gradcheck(backend, objective, kernel):
    x, labels = blobs(8, 4, classes=3, device=backend)
    labels[0] = -100

    def loss(x, gamma):
        kernel_now = with_gamma(kernel, gamma)
        return vc_loss(x, labels, objective, kernel=kernel_now, ridge=0.1, solver=Exact(1e-12))

    assert torch.autograd.gradcheck(loss, (x.requires_grad_(), gamma_leaf(kernel, backend)))


def test_with_the_papers_solver(backend):
    x, labels = blobs(20, 8, classes=3, device=backend)
    ours = loss_and_gradient(x, labels, "margin", solver=SoftmaxAdam(30))
    assert_near(ours, value_and_gradients(lambda x: reference.paper_loss(x, labels, 30), x), 1e-9)


@every_objective
def test_precomputed_is_as_the_kernel(backend, objective):
    x, labels = blobs(20, 30, classes=4, device=backend)
    labels[3] = -100
    options = {"objective": objective, "solver": Exact(1e-10)}
    ours = value_and_gradients(
        lambda x: vc_loss(x @ x.T, labels, kernel=Precomputed(), **options), x
    )
    assert_near(ours, loss_and_gradient(x, labels, **options), 1e-7)


def test_is_the_mean_of_the_pairwise_distances(backend):
    x, labels = blobs(150, 16, classes=60, device=backend)
    distances = pairwise_hull_distances(x, labels).distance_sq
    assert_near(vc_loss(x, labels, "margin", normalize=False), -distances.sum() / (60 * 59), 1e-6)


@every_objective
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_precision(backend, objective, half):
    x, labels = (300 * torch.randn(32, 16, device=backend)).to(half), torch.arange(32) % 4
    loss, gradient = loss_and_gradient(x, labels, objective)
    expected = loss_and_gradient(x.float(), labels, objective)
    assert (loss, gradient.dtype) == (expected[0], half)
    assert torch.equal(gradient, expected[1].to(half))
    with torch.autocast(backend.type, half):
        assert_near(loss_and_gradient(x.float(), labels, objective), expected, 0)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_row_of_zeros(backend, dtype):
    x, labels = blobs(12, 20, classes=3, device=backend, dtype=dtype)
    x[5] = 0
    head = VCHead(20, 3).to(backend, dtype)
    for loss, gradient in (
        loss_and_gradient(x, labels),
        value_and_gradients(lambda x: head(x).square().sum(), x),
    ):
        assert loss.isfinite()
        assert gradient.isfinite().all()
        assert gradient.any()
        assert not gradient[5].any()


def test_label_values_do_not_matter(backend):
    assert VCLoss("margin")(torch.eye(3, device=backend), [7, 10**6, 2**40]) == -2
    assert VCLoss("margin")(torch.eye(3, device=backend), [-(2**63), 0, 2**63 - 1]) == -2


@every_objective
@pytest.mark.parametrize("labels", [[4, 4, 4], [4], [], [-100, -100], [-100, 1]], ids=str)
@pytest.mark.parametrize("solver", [None, SoftmaxAdam()], ids=["exact", "adam"])
def test_no_pairs(backend, objective, labels, solver):
    x = torch.randn(len(labels), 5, device=backend)
    loss, gradient = loss_and_gradient(x, torch.tensor(labels).long(), objective, solver=solver)
    assert loss == 0
    assert torch.equal(gradient, torch.zeros_like(x))


def test_collapsed_embeddings(backend):
    x, labels = torch.ones(4, 3, device=backend), [0, 0, 1, 1]
    for objective, expected in (("margin", 0), ("ratio", 4e6), ("closest", AT_NO_DISTANCE)):
        loss, gradient = loss_and_gradient(x, labels, objective)
        assert loss.item() == pytest.approx(expected, rel=1e-6)
        assert gradient.abs().max() <= (1e-6 if objective == "closest" else 0)


def test_a_ridge_gives_overlapping_hulls_a_gradient(backend):
    x, labels = blobs(40, 2, shift=0, device=backend)
    assert not loss_and_gradient(x, labels, ridge=0)[1].any()
    assert not loss_and_gradient(x, labels, "margin")[1].any()
    assert loss_and_gradient(x, labels, "margin", ridge=0.1)[1].any()


@pytest.mark.parametrize(
    ("rows", "width", "classes"),
    [(256, 128, 2), (40, 2, 2), (120, 2, 10), pytest.param(2000, 2, 2, marks=pytest.mark.heavy)],
)
def test_the_default_parts_classes_that_overlap(backend, rows, width, classes):
    x, labels = torch.randn(rows, width, device=backend), torch.arange(rows) % classes
    loss, gradient = loss_and_gradient(x, labels)
    assert gradient.norm() > 0.01 / rows
    assert loss_and_gradient(x - 0.1 * gradient / gradient.norm(), labels)[0] < loss


@pytest.mark.heavy
def test_without_a_target_it_is_the_same_in_a_batch_of_any_size():
    """Its mean over batches has the same size, and the same slope against the noise."""
    centres, found = torch.eye(6, 300), []
    for rows in (2, 8, 100):
        labels, noise = torch.arange(6).repeat(rows), torch.tensor(0.04, requires_grad=True)
        batches = (centres[labels] + noise * torch.randn(6 * rows, 300) for _ in range(20))
        loss = torch.stack([vc_loss(x, labels, **AS_IN_0_5_0) for x in batches]).mean()
        found.append([loss.item(), torch.autograd.grad(loss, noise)[0].item()])
    assert found[0] == pytest.approx(found[2], rel=0.1)
    assert found[1] == pytest.approx(found[2], rel=0.1)


@pytest.mark.heavy
@pytest.mark.parametrize("rows", [2, 8, 100])
def test_a_few_rows_do_not_seem_further_apart_than_their_classes(rows):
    labels = torch.arange(6).repeat(rows)
    batches = (torch.eye(6, 300)[labels] + 0.04 * torch.randn(6 * rows, 300) for _ in range(20))
    seen = torch.stack([VCLoss().distances(x, labels).distance_sq[0, 1:] for x in batches])
    between_means = 2 / (1 + 300 * 0.04**2)
    assert 0.85 * between_means < seen.mean() < 1.02 * between_means


def test_the_default_costs_nothing_where_hulls_are_apart(backend):
    x, labels = blobs(60, 30, classes=3, shift=30, device=backend)
    ours, plain = (loss_and_gradient(x, labels, ridge=ridge, **AS_IN_0_5_0) for ridge in (None, 0))
    assert ours[0].item() + 0.5 == pytest.approx(plain[0].item(), rel=0.05)


@every_objective
@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("classes", [2, 9, 50])
def test_nan_in_gives_nan_out(backend, objective, bad, normalize, classes):
    x, labels = blobs(70, 6, classes, device=backend, dtype=torch.float32)
    x[60, 2] = bad
    loss, gradient = loss_and_gradient(x, labels, objective, normalize=normalize)
    assert loss.isnan()
    assert gradient.isnan().any()


@every_objective
def test_ignored_rows_take_no_part(backend, objective):
    x, labels = blobs(30, 16, classes=4, device=backend)
    kept = labels != 2
    x[~kept] = math.nan
    loss, gradient = loss_and_gradient(x, labels, objective, ignore_index=2)
    assert_near((loss, gradient[kept]), loss_and_gradient(x[kept], labels[kept], objective), 1e-12)
    assert not gradient[~kept].any()


@every_objective
def test_max_classes_draws_from_torchs_generator(backend, objective):
    x, labels = blobs(24, 30, classes=6, device=backend)
    drawn = []
    for seed in [0, *range(40)]:
        torch.manual_seed(seed)
        loss, gradient = loss_and_gradient(x, labels, objective, max_classes=3)
        drawn.append(tuple(labels[gradient.any(1)].unique().tolist()))
        kept = torch.isin(labels, labels.new_tensor(drawn[-1]))
        assert_near(loss, vc_loss(x[kept], labels[kept], objective), 1e-12)
    assert drawn[0] == drawn[1]
    assert {len(classes) for classes in drawn} == {3}
    assert len(set(drawn)) > 12  # of 20
    assert vc_loss(x, labels, max_classes=100) == vc_loss(x, labels)


def test_never_warns(backend):
    x, labels = blobs(60, 40, device=backend)
    assert 0 < vc_loss(x, labels, solver=Exact(max_iter=1)) < vc_loss(x, labels)


@pytest.mark.parametrize(
    "labels", [torch.tensor([0.0, 1.0]), torch.eye(2).long(), ["a", "b"], [0.5, 1.5]], ids=str
)
def test_labels_must_be_integers(labels):
    with pytest.raises((TypeError, ValueError), match="integer class labels"):
        VCLoss()(torch.eye(2), labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "hinge"}, "objective must be 'margin' or 'ratio'"),
        ({"max_classes": 1}, "max_classes must be at least 2"),
        ({"temperature": 0}, "temperature must be finite and positive"),
        ({"target_distance_sq": -1}, "target_distance_sq must be finite and at least 0"),
        ({"ridge": -1}, "ridge must be"),
        ({"kernel": Precomputed(), "gather": True}, "gather=True needs embeddings"),
    ],
)
def test_bad_options_fail_at_construction(options, message):
    with pytest.raises(ValueError, match=message):
        VCLoss(**options)


@pytest.mark.parametrize("backend", ["emulated", "cuda"], indirect=True)
def test_a_learned_gamma_that_turns_negative_gives_nan_on_the_device(backend):
    x, labels = blobs(10, 3, device=backend)
    assert vc_loss(x, labels, kernel=Gaussian(torch.tensor(-1.0, device=backend))).isnan()


@pytest.mark.parametrize("temperature", [1e-4, 0.2, 50])
@pytest.mark.parametrize("classes", [2, 3, 41])
def test_closest_is_a_soft_minimum_of_each_classes_distances(backend, classes, temperature):
    x, labels = blobs(90, 50, classes, device=backend)

    def plain(x):
        distances = pairwise_hull_distances(x, labels, solver=Exact(1e-12)).distance_sq
        own = torch.eye(classes, dtype=torch.bool, device=backend)
        return (-distances / temperature).masked_fill(own, -math.inf).logsumexp(1).mean()

    options = {"normalize": False, "ridge": 0, "temperature": temperature, "solver": Exact(1e-12)}
    options["target_distance_sq"] = None
    assert_near(
        loss_and_gradient(x, labels, "closest", **options), value_and_gradients(plain, x), 1e-6
    )


def test_closest_by_hand():
    x = torch.tensor([[1.0, 0], [0, 1], [-1, 0]])  # at squared distances 2, 2 and 4
    expected = (2 * math.log(math.exp(-2) + math.exp(-4)) + math.log(2 * math.exp(-2))) / 3
    loss = partial(vc_loss, x, [0, 1, 2], temperature=1)
    assert loss(target_distance_sq=None, ridge=0).item() == pytest.approx(expected)
    # By default each of a pair's two single rows adds a quarter of the temperature.
    assert loss(target_distance_sq=None).item() == pytest.approx(expected - 0.5)
    # With a target, the default ridge's share is taken out again.
    expected = (2 * math.log(1 + math.exp(1) + math.exp(-1)) + math.log(1 + 2 * math.exp(1))) / 3
    for ridge in (0, None):
        assert loss(target_distance_sq=3, ridge=ridge).item() == pytest.approx(expected)


@pytest.mark.parametrize("rows", [2, 8, 300])
def test_the_default_lets_go_of_classes_that_are_apart(backend, rows):
    labels, values = torch.arange(2 * rows, device=backend) % 2, []
    noise = 0.02 * torch.randn(2 * rows, 8, device=backend)
    for angle in (0, 0.5, 1, 2, 3):
        centres = noise.new_tensor([[1] + [0] * 7, [math.cos(angle), math.sin(angle)] + [0] * 6])
        loss, gradient = loss_and_gradient(centres[labels] + noise, labels)
        values.append(loss.item())
    assert values == sorted(values, reverse=True)
    assert 0 <= values[-1] < 1e-5
    assert gradient.norm() < 1e-5


@every_objective
@pytest.mark.parametrize(("rows", "width"), [(7, 1), (70, 47), (130, 77)])
def test_one_native_call_is_as_its_stages(backend, dtype, objective, rows, width):
    x, labels = blobs(rows, width, classes=5, device=backend, dtype=dtype)
    x += 100
    labels[1] = -100
    options = {
        "normalize": False,
        "ridge": None if objective == "closest" else 0.1,
        "solver": Exact(1e-7),
    }
    same = Polynomial(1, 1.0, 0.0)  # the linear kernel, by another name
    expected = loss_and_gradient(x.double(), labels, objective, kernel=same, **options)
    assert_near(loss_and_gradient(x, labels, objective, **options), expected, 1e-3)


def test_views_and_a_column_of_labels(backend):
    x, labels = blobs(24, 30, classes=3, device=backend)
    views, labels = x.view(8, 3, 30), labels[:8]
    loss, gradient = loss_and_gradient(x, labels.repeat_interleave(3), "closest")
    assert loss != 0
    for shaped in (labels, labels[:, None]):
        assert_near(loss_and_gradient(views, shaped, "closest"), (loss, gradient.view_as(views)), 0)
    assert vc_loss(x[:8], labels[:, None].int()) == vc_loss(x[:8], labels)
