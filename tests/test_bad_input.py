import math
import shutil

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import vcfast
from tests.helpers import noisy_table
from vcfast import Exact, Gaussian, Polynomial, Precomputed, SoftmaxAdam
from vcfast._core import native


def logits_for(x):
    return torch.zeros(len(x), device=x.device)


LABELS = [0, 1, 0, 1]
WITH_LABELS = {
    "hull_distance": vcfast.hull_distance,
    "radius_margin": vcfast.radius_margin,
    "pairwise": vcfast.pairwise_hull_distances,
    "simplex_quadratic": lambda x, y, **o: vcfast.simplex_quadratic(x, y, logits_for(x), **o),
}
ALL = {
    **WITH_LABELS,
    "enclosing_ball": lambda x, y, **o: vcfast.enclosing_ball(x, **o),
    "radius_objective": lambda x, y, **o: vcfast.radius_objective(x, logits_for(x), **o),
}
every_function = pytest.mark.parametrize("function", ALL.values(), ids=ALL)


@every_function
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("kernel", [None, Precomputed()])
def test_non_finite_x(backend, function, bad, kernel):
    x = torch.eye(4, device=backend)
    x[3, 1] = bad
    with pytest.raises(ValueError, match="x contains NaN or infinity"):
        function(x, LABELS, kernel=kernel)


@every_function
@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (torch.ones(4), {}, "x must be 2-D"),
        (torch.ones(0, 2), {}, "x must have at least one row"),
        (torch.eye(4, dtype=torch.complex64), {}, "x must hold real numbers"),
        (torch.eye(4), {"ridge": -1}, "ridge must be finite and at least 0"),
        (torch.eye(4), {"ridge": math.nan}, "ridge must be finite"),
        (torch.eye(4), {"kernel": "rbf"}, "kernel must be vcfast's"),
        (torch.eye(4), {"kernel": Gaussian(torch.tensor(-1.0))}, "gamma must be .* positive"),
        (torch.ones(4, 3), {"kernel": Precomputed()}, "square Gram matrix"),
        (1e30 * torch.arange(4.0)[:, None], {}, "overflow torch.float32"),
        (100 * torch.eye(4), {"kernel": Polynomial(20)}, "overflow torch.float32"),
    ],
)
def test_bad_arguments(function, x, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        function(x, LABELS, **options)


@pytest.mark.parametrize("function", WITH_LABELS.values(), ids=WITH_LABELS)
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, 1, 1, 1], "labels must have two classes, but has only one class"),
        ([0, 1, 0], "labels must be 1-D, of length 4"),
        ([[0], [1], [0], [1]], "labels must be 1-D"),
        ([0, 1, math.nan, 1], "labels contains NaN"),
        (torch.tensor([0, 1, math.nan, 1]), "labels contains NaN"),
        (torch.zeros(4, device="meta"), "labels is on device meta"),
    ],
)
def test_bad_labels(function, labels, message):
    with pytest.raises(ValueError, match=message):
        function(torch.eye(4), labels)


@pytest.mark.parametrize("function", WITH_LABELS.values(), ids=WITH_LABELS)
def test_labels_that_do_not_sort(function):
    with pytest.raises(TypeError, match="labels must be of one type, with none missing"):
        function(torch.eye(4), ["a", "b", None, "a"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Gaussian(0), "gamma must be finite and positive"),
        (lambda: vcfast.Laplacian(math.nan), "gamma must be finite and positive"),
        (lambda: Gaussian("scale"), "gamma must be a number"),
        (lambda: Gaussian(torch.ones(2)), "gamma must be one number"),
        (lambda: Polynomial(2.5), "degree must be an integer"),
        (lambda: Polynomial(coef0=-1), "coef0 must be finite and at least 0"),
        (lambda: Exact(tol=-1), "tol must be"),
        (lambda: Exact(max_iter=-1), "max_iter must be at least 0"),
        (lambda: Exact(memory=2), "memory must be at least 65536 bytes"),
        (lambda: SoftmaxAdam(lr=0), "lr must be finite and positive"),
        (lambda: vcfast.enclosing_ball([[1]], solver="exact"), "solver must be"),
        (lambda: vcfast.enclosing_ball([["a"]]), "x must hold real numbers"),
        (lambda: vcfast.enclosing_ball([[1], [2]], init=[2, -1]), "init must be non-negative"),
        (lambda: vcfast.hull_distance([[1], [2]], [0, 1], init=[1, 0]), "positive sum in each"),
        (lambda: vcfast.hull_distance(torch.eye(3), [0, 1, 2]), "3 classes; pairwise_hull"),
        (lambda: vcfast.radius_objective([[1]], [math.nan]), "logits contains NaN"),
        (lambda: vcfast.gaussian_gram([[1]], [[math.inf]], gamma=1), "z contains NaN"),
        (lambda: vcfast.gaussian_gram([[1]], [[1, 2]], gamma=1), "1 columns, but z has 2"),
        (lambda: Gaussian(1)([[1]], torch.ones(1, 1, device="meta")), "z is on device meta"),
    ],
)
def test_other_mistakes(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@every_function
@pytest.mark.parametrize("matrix", [[[1, 2], [2, 1]], [[-1, 0], [0, 1]], [[1, 0.5], [0, 1]]])
def test_precomputed_must_be_positive_semi_definite(backend, function, matrix):
    with pytest.raises(ValueError, match="positive semi-definite"):
        function(torch.tensor(matrix, device=backend), [0, 1], kernel=Precomputed())


@pytest.mark.parametrize("solver", [Exact(), SoftmaxAdam()], ids=["exact", "adam"])
@pytest.mark.parametrize(
    ("labels", "limit"),
    [([0, 0, 1], 2**31), ([1, 1, 0], 2**31), ([1, 1, 0], 1)],
    ids=["in-place", "copied", "unstored"],
)
def test_the_solve_meets_what_minors_do_not_show(backend, monkeypatch, solver, labels, limit):
    monkeypatch.setattr("vcfast._core.solver.routes._WORKING_SET_ROWS", limit)
    monkeypatch.setattr(SoftmaxAdam, "memory", limit)
    matrix = torch.tensor([[1, -0.9, 0.9], [-0.9, 1, 0.9], [0.9, 0.9, 1]], device=backend)
    with pytest.raises(ValueError, match="positive semi-definite"):
        vcfast.hull_distance(matrix, labels, kernel=Precomputed(), solver=solver)


def test_round_off_in_a_precomputed_matrix_passes(backend):
    x = torch.randn(150, 3, device=backend).repeat(2, 1)
    matrix = (x @ x.T).double() + 1e-7 * torch.randn(300, 300, device=backend)
    ball = vcfast.enclosing_ball(matrix, kernel=Precomputed())
    assert ball.radius_sq.item() == pytest.approx(vcfast.enclosing_ball(x).radius_sq.item(), 1e-4)


def test_a_build_without_cuda_says_so(monkeypatch):
    monkeypatch.delitem(native._C.backends, "cuda", raising=False)
    monkeypatch.setattr(native._C, "cuda_absent_because", "nvcc is too old")
    assert vcfast.build_info()["cuda"] is False
    with pytest.raises(
        RuntimeError, match=r"built without CUDA, because nvcc is too old\n.*pip install"
    ):
        native._queue(torch.device("cuda", 0))


@pytest.mark.skipif(
    not vcfast.build_info()["cuda"] or torch.cuda.is_available() or shutil.which("nvidia-smi"),
    reason="needs a CUDA build, and no driver, which the runtime takes for an old one",
)
def test_an_old_driver_gets_the_remedy():
    queue = native._C.Queue(native._C.backends["cuda"], 1, torch.device("cpu"), 0, None)
    faults = torch.zeros(1, dtype=torch.int32)
    with pytest.raises(RuntimeError, match="update the driver, or rebuild with NVCC"):
        queue.run("CheckGram", torch.float32, matrix=torch.eye(2)[None], faults=faults)


def test_other_devices_are_named():
    with FakeTensorMode():
        x = torch.ones(4, 2, device="mps")
        for call in (vcfast.Gaussian(1), vcfast.enclosing_ball, lambda x: vcfast.vc_loss(x, x)):
            with pytest.raises(ValueError, match=r"runs on the CPU and on CUDA, but \w+ is on mps"):
                call(x)
    with pytest.raises(ValueError, match="this estimator is on mps"):
        vcfast.KernelSelector(device="mps").fit(*noisy_table(40))
