"""Every derivative and transform of every function, against finite differences and loops."""

import warnings

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap

import vcfast
from tests.helpers import assert_near, blobs, every_kernel_or_matrix, real_devices, with_gamma
from vcfast import Exact, Gaussian, Precomputed, VCLoss

TIGHT = {"ridge": 0.3, "solver": Exact(1e-14)}
both_back_ends = pytest.mark.parametrize("backend", ["cpu", "emulated", "cuda"], indirect=True)


def joined(*parts):
    return torch.cat(
        [part[..., None] if part.ndim < parts[-1].ndim else part for part in parts], -1
    )


def ball(x, y, v, kernel):
    found = vcfast.enclosing_ball(x, kernel=kernel, sample_weight=v.exp(), **TIGHT)
    return joined(found.radius_sq, found.weights)


def hulls(x, y, v, kernel):
    found = vcfast.hull_distance(x, y > 0, kernel=kernel, sample_weight=v.exp(), **TIGHT)
    return joined(found.distance_sq, found.weights)


def ratio(x, y, v, kernel):
    found = vcfast.radius_margin(x, y > 0, kernel=kernel, **TIGHT)
    return joined(found.ratio, found.ball.weights, found.hulls.weights)


# Each takes rows, labels of three classes, a number for each row, and a kernel.
FUNCTIONS = {
    "gram": lambda x, y, v, k: k(x).flatten(-2),
    "two_sets": lambda x, y, v, k: (
        k(x) if k == Precomputed() else k(x, x[..., :3, :].sin())
    ).flatten(-2),
    "quadratic": lambda x, y, v, k: vcfast.simplex_quadratic(x, y > 0, v, kernel=k, ridge=0.3),
    "radius": lambda x, y, v, k: vcfast.radius_objective(x, v, kernel=k, ridge=0.3),
    "ball": ball,
    "hulls": hulls,
    "ratio": ratio,
    "pairs": lambda x, y, v, k: vcfast.pairwise_hull_distances(x, y, kernel=k, **TIGHT).distance_sq,
}
LOSSES = {
    "loss": lambda x, y, v, k: vcfast.vc_loss(x, y, solver=Exact(1e-14)),
    "margin": lambda x, y, v, k: vcfast.vc_loss(x, y, "margin", solver=Exact(1e-14)),
    "kernel_loss": lambda x, y, v, k: vcfast.vc_loss(x, y, "ratio", kernel=k, **TIGHT),
}
every_function = pytest.mark.parametrize("name", FUNCTIONS)


def problem(name, kernel, device, batch=()):
    """Returns a function of x, a number for each row and gamma, and those three."""
    parts = [blobs(6, 4, 3, device=device) for _ in range(torch.Size(batch).numel())]
    x, labels = (torch.stack(own).view(*batch, *own[0].shape) for own in zip(*parts, strict=True))

    def function(x, v, gamma):
        given = x @ x.mT if kernel == Precomputed() else x
        return (FUNCTIONS | LOSSES)[name](given, labels, v, with_gamma(kernel, gamma))

    return function, (x / 2, torch.randn_like(x[..., 0]) / 2, x.new_tensor(0.3))


def scalar_problem(name, device):
    """Returns a number as a function of x, and x."""
    function, (x, v, gamma) = problem(name, Gaussian(1), device)
    return lambda x: function(x, v * x[:, 0], gamma + x[0, 0] / 100).sin().sum(), x


@both_back_ends
@every_function
@every_kernel_or_matrix
@pytest.mark.parametrize("batch", [(), (2,)], ids=["single", "batch"])
@pytest.mark.traced  # gradcheck's batched gradients hide their storage
def test_first_and_second_derivatives(backend, name, kernel, batch):
    function, inputs = problem(name, kernel, backend, batch)
    inputs = [own.requires_grad_() for own in inputs]
    checks = {"fast_mode": True, "check_batched_grad": True, "atol": 1e-7, "rtol": 1e-5}
    assert gradcheck(
        function, inputs, check_forward_ad=True, check_batched_forward_grad=True, **checks
    )
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, **checks)


@both_back_ends
@pytest.mark.parametrize("name", LOSSES)
def test_the_losses_first_derivatives(backend, name):
    function, inputs = problem(name, Gaussian(1), backend)
    modes = ("check_batched_grad", "check_forward_ad", "check_batched_forward_grad")
    inputs = [own.requires_grad_() for own in inputs]
    assert gradcheck(function, inputs, fast_mode=True, **dict.fromkeys(modes, True))


def hessian_by_differences(function, x):
    steps = 1e-5 * torch.eye(x.numel()).to(x).view(-1, *x.shape)
    rows = [(grad(function)(x + step) - grad(function)(x - step)) / 2e-5 for step in steps]
    return torch.stack(rows).view(*x.shape, *x.shape)


@real_devices
@every_function
def test_hessians_in_every_order_of_the_modes(backend, name):
    function, x = scalar_problem(name, backend)
    expected = hessian_by_differences(function, x)
    for outer, inner in ((jacfwd, jacrev), (jacrev, jacrev), (jacrev, jacfwd), (jacfwd, jacfwd)):
        assert_near(outer(inner(function))(x), expected, 1e-5)


@pytest.mark.parametrize("name", ["gram", "hulls", "ratio"])
def test_a_third_derivative(name):
    function, x = scalar_problem(name, "cpu")
    direction, t = torch.randn_like(x), x.new_zeros(())
    second = grad(grad(lambda t: function(x + t * direction)))
    assert_near(grad(second)(t), (second(t + 1e-5) - second(t - 1e-5)) / 2e-5, 1e-5)


@both_back_ends
@pytest.mark.parametrize("name", FUNCTIONS | LOSSES)
@pytest.mark.parametrize("axes", [(1, 0, 0), (0, None, None), (None, None, 0)], ids=str)
def test_vmap_is_a_loop(backend, name, axes):
    function, inputs = problem(name, Gaussian(1), backend)
    given = [
        own if axis is None else torch.stack([own, 1.1 * own, own.abs().sqrt()], axis)
        for own, axis in zip(inputs, axes, strict=True)
    ]
    each = [
        [
            own if axis is None else own.select(axis, at)
            for own, axis in zip(given, axes, strict=True)
        ]
        for at in range(3)
    ]
    assert_near(vmap(function, axes)(*given), torch.stack([function(*own) for own in each]), 1e-9)
    gradients = grad(lambda *own: function(*own).sin().sum(), (0, 2))
    expected = [*map(torch.stack, zip(*(gradients(*own) for own in each), strict=True))]
    assert_near(vmap(gradients, axes)(*given), expected, 1e-9)
    around = grad(lambda gamma: vmap(function, axes)(*given[:2], gamma).sin().sum())(given[2])
    assert_near(around, expected[1] if axes[2] == 0 else expected[1].sum(), 1e-9)


TRANSFORMS = {
    "grad": grad,
    "jvp": lambda f: lambda x: jvp(f, (x,), (x.cos(),))[1],
    "vmap": lambda f: lambda x: vmap(f)(torch.stack([x, x.sin()])),
    "jacrev": jacrev,
    "jacfwd": jacfwd,
    "hessian": hessian,
}
COMPILED = [
    *((name, "jvp") for name in FUNCTIONS | LOSSES if name != "pairs"),
    *((name, own) for name in ("gram", "quadratic", "ratio") for own in TRANSFORMS if own != "jvp"),
    *(("loss", own) for own in ("grad", "vmap", "jacrev", "jacfwd")),
]


@real_devices
@pytest.mark.parametrize(("name", "transform"), COMPILED)
def test_compiled_transforms(backend, name, transform):
    function, x = scalar_problem(name, backend)
    transformed = TRANSFORMS[transform](function)
    torch.compiler.reset()
    compiled = torch.compile(transformed, fullgraph=True, backend="aot_eager")
    assert_near(compiled(x.requires_grad_(transform == "grad")), transformed(x), 1e-9)


def test_a_compiled_jvp_that_breaks_the_graph():
    function, x = scalar_problem("pairs", "cpu")
    transformed = TRANSFORMS["jvp"](function)
    torch.compiler.reset()
    assert_near(torch.compile(transformed, backend="aot_eager")(x), transformed(x), 1e-9)


def test_a_compiled_gradient_penalty():
    function, x = scalar_problem("hulls", "cpu")
    torch.compiler.reset()
    compiled, x = torch.compile(grad(function), fullgraph=True), x.requires_grad_()
    found = [torch.autograd.grad(f(x).square().sum(), x) for f in (compiled, grad(function))]
    assert_near(*found, 1e-9)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y, number: vcfast.gaussian_gram(x, gamma=number),
        lambda x, y, number: (
            vcfast.radius_margin(x, y, kernel=Gaussian(number), ridge=number).ratio
        ),
        lambda x, y, number: vcfast.radius_objective(x, x[:, 0], ridge=number),
    ],
)
def test_new_python_numbers_are_not_compiled_anew(function):
    torch.compiler.reset()
    compiled, rows = torch.compile(function, fullgraph=True, backend="aot_eager"), blobs(8, 3)
    for number in torch.linspace(0.1, 2, 12).tolist():
        assert_near(compiled(*rows, number), function(*rows, number), 1e-12)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(
    "second", [hessian, lambda f: jacrev(jacrev(f)), lambda f: jacfwd(jacfwd(f))]
)
def test_a_second_derivative_of_the_loss_is_an_error(name, second):
    function, x = scalar_problem(name, "cpu")
    with pytest.raises(RuntimeError, match="VCLoss has first derivatives only"):
        second(function)(x)


def test_so_it_is_by_autograd_and_when_compiled():
    x, labels = blobs(8, 3)
    (gradient,) = torch.autograd.grad(VCLoss()(x.requires_grad_(), labels), x, create_graph=True)
    torch.compiler.reset()
    compiled = torch.compile(grad(VCLoss()), fullgraph=True, backend="aot_eager")(x, labels)
    for own in (gradient, compiled):
        with pytest.raises(RuntimeError, match="VCLoss has first derivatives only"):
            own.square().sum().backward()


def test_forward_mode_needs_no_recording():
    function, x = scalar_problem("ratio", "cpu")
    with torch.no_grad(), forward_ad.dual_level():
        found = forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent
    assert_near(found, (grad(function)(x) * x.cos()).sum(), 1e-9)


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("loss", [torch.clone, torch.log, torch.square])
def test_a_ratio_that_cannot_train_says_so(loss, compiles):
    def function(x):
        return loss(vcfast.radius_margin(x, torch.tensor([0, 1, 0, 1])).ratio)

    x = torch.tensor([[0.0], [0.5], [1], [2]], requires_grad=True)
    torch.compiler.reset()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the hulls")
        value = (torch.compile(function, backend="aot_eager") if compiles else function)(x)
    with pytest.warns(UserWarning, match="overlap.*positive ridge"):
        value.backward()
    assert not x.grad.any()


def test_a_gram_matrix_may_be_changed_in_place():
    x = torch.randn(2, 3, 4, 2, requires_grad=True)
    found = vcfast.gaussian_gram(x, gamma=1).mul_(2), 2 * vcfast.gaussian_gram(x, gamma=1)
    assert_near(*(torch.autograd.grad(own.sum(), x) for own in found), 0)


def test_vmap_returns_whole_results():
    x, labels = torch.randn(3, 8, 9, dtype=torch.float64), torch.rand(3, 8).argsort() % 2
    mapped, batched = vmap(vcfast.radius_margin)(x, labels), vcfast.radius_margin(x, labels)
    for read in (
        lambda r: r.ratio,
        lambda r: r.hulls.weights,
        lambda r: r.ball.n_iter,
        lambda r: r.error_bound(),
    ):
        assert torch.equal(read(mapped), read(batched))
        inside = vmap(lambda *own, read=read: read(vcfast.radius_margin(*own)))
        assert torch.equal(inside(x, labels), read(batched))
    with pytest.raises(RuntimeError, match="pass x and the labels with leading dimensions"):
        vmap(vcfast.pairwise_hull_distances)(x, labels)


def test_the_losses_gradient_compiles_with_dynamic_shapes():
    rows = blobs(8, 3)
    torch.compiler.reset()
    compiled = torch.compile(grad(VCLoss()), dynamic=True, backend="aot_eager")
    assert_near(compiled(*rows), grad(VCLoss())(*rows), 1e-12)
