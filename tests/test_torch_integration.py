"""Every operator as torch's own machinery meets it."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

import vcfast
from tests.helpers import (
    assert_near,
    blobs,
    on_a_gpu,
    real_devices,
    value_and_gradients,
)
from vcfast import Gaussian, Laplacian, Polynomial, Precomputed


def logits_for(x):
    return x[:, 0].sin()


def one_hot(labels):
    """torch's own reads the labels, which fake tensors do not allow."""
    return (labels[:, None] == torch.arange(3, device=labels.device)).float()


OPERATORS = {
    "gram": lambda x, y, g: vcfast.gaussian_gram(x, x[:3] + 1, gamma=g).square().sum(),
    "linear_gram": lambda x, y, g: vcfast.Linear()(x).square().sum(),
    "quadratic": lambda x, y, g: vcfast.simplex_quadratic(x, y, logits_for(x), kernel=Laplacian(g)),
    "radius": lambda x, y, g: vcfast.radius_objective(x, logits_for(x), kernel=Polynomial(2, g)),
    "stored": lambda x, y, g: vcfast.radius_objective(x @ x.T, logits_for(x), kernel=Precomputed()),
    "ratio": lambda x, y, g: vcfast.radius_margin(x, y, kernel=Gaussian(g), ridge=0.1).ratio,
    "centre": lambda x, y, g: (vcfast.enclosing_ball(x, ridge=0.1).weights @ x).square().sum(),
    "batch": lambda x, y, g: (
        vcfast.hull_distance(torch.stack([x, x.flip(0)]), y, kernel=Gaussian(g), ridge=0.1)
        .weights.square()
        .sum()
    ),
    "loss": lambda x, y, g: vcfast.vc_loss(x, y, ridge=0.1),
    "margin": lambda x, y, g: vcfast.vc_loss(x, y, "margin"),
    "mixup": lambda x, y, g: vcfast.vc_loss(x, 0.7 * one_hot(y) + 0.3 * one_hot(y.roll(1))),
    "closest": lambda x, y, g: vcfast.vc_loss(x[:, None], y[:, None], "closest", ridge=0.1),
    "kernel_loss": lambda x, y, g: vcfast.vc_loss(x, y, "ratio", kernel=Gaussian(g)),
}


@pytest.fixture(params=OPERATORS)
def operator(request, backend):
    """A function of x and gamma, and those two."""
    x, labels = blobs(12, 4, device=backend, dtype=torch.float32)
    function = OPERATORS[request.param]
    return (lambda x, gamma: function(x, labels, gamma)), x, torch.tensor(0.3, device=backend)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function.namespace == "vcfast":
            self.calls.append((function, arguments))
        return function(*arguments, **(options or {}))


@real_devices
def test_opcheck(operator):
    with Recorder() as recorder:
        value_and_gradients(*operator)
    assert recorder.calls
    for function, arguments in recorder.calls:
        differentiable = not function.name().endswith(("backward", "labellings", "support"))
        arguments = [
            a.detach().requires_grad_(differentiable and a.is_floating_point())
            if isinstance(a, torch.Tensor)
            else a
            for a in arguments
        ]
        torch.library.opcheck(function, arguments)


@real_devices
def test_compiles_into_one_graph(operator):
    function, *inputs = operator
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_near(value_and_gradients(compiled, *inputs), value_and_gradients(*operator), 1e-6)


@real_devices
def test_inductor_with_dynamic_shapes(backend):
    def everything(x, labels, gamma):
        return (
            torch.stack([function(x, labels, gamma) for function in OPERATORS.values()])
            .abs()
            .log()
            .sum()
        )

    compiled = torch.compile(everything, fullgraph=True, dynamic=True)
    for rows in (12, 17):
        x, labels = blobs(rows, 4, device=backend)
        inputs = x.T.contiguous().T, x.new_tensor(0.3)
        ours, eager = (
            value_and_gradients(lambda x, gamma: f(x, labels, gamma), *inputs)  # noqa: B023
            for f in (compiled, everything)
        )
        assert_near(ours, eager, 1e-9)


@on_a_gpu
@pytest.mark.parametrize("rows", [12, 140])  # the second is beyond the last loss's budget
def test_reduce_overhead(backend, rows):
    def everything(x, gamma):
        values = [function(x, labels, gamma) for function in OPERATORS.values()]
        values.append(vcfast.vc_loss(x, labels, ridge=0.1, solver=vcfast.Exact(memory=2**16)))
        return torch.stack(values).abs().log().sum()

    torch.compiler.reset()
    compiled = torch.compile(everything, fullgraph=True, mode="reduce-overhead")
    x, labels = blobs(rows, 4, device=backend)
    for step in range(4):  # it warms up, records, and replays
        inputs = x + step * x.sin(), x.new_tensor(0.3)
        ours = [part.clone() for part in value_and_gradients(compiled, *inputs)]
        assert_near(ours, value_and_gradients(everything, *inputs), 1e-9)


@pytest.mark.parametrize(("rows", "waits"), [(128, False), (129, True)])
def test_a_loss_beyond_its_budget_is_kept_out_of_cuda_graphs(rows, waits):
    with Recorder() as recorder:
        vcfast.vc_loss(*blobs(rows, 4, dtype=torch.float32), solver=vcfast.Exact(memory=2**16))
    assert [torch.Tag.cudagraph_unsafe in call.tags for call, _ in recorder.calls] == [waits]


def test_func_grad(operator):
    function, *inputs = operator
    gradient = torch.func.grad(function)(*inputs)
    assert_near(gradient, value_and_gradients(*operator)[1], 0)


def test_inference_mode(operator):
    function, *inputs = operator
    with torch.inference_mode():
        value = function(*inputs)
    assert value == function(*inputs)


@pytest.mark.heavy
@pytest.mark.parametrize("name", OPERATORS)
def test_the_same_bits_from_run_to_run(backend, name):
    x, labels = blobs(300, 40, device=backend, dtype=torch.float32)
    inputs, threads = (x / 6, torch.tensor(0.3, device=backend)), torch.get_num_threads()
    results = []
    for count in (threads, threads, 1):
        torch.set_num_threads(count)
        results.append(value_and_gradients(lambda x, g: OPERATORS[name](x, labels, g), *inputs))
    torch.set_num_threads(threads)
    assert all(map(torch.equal, results[0], results[1]))
    assert_near(results[2], results[0], 1e-5)  # torch's own sums depend on the threads


@pytest.mark.traced
def test_fake_tensors(operator):
    function, *inputs = operator
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        value, gradient, _ = value_and_gradients(function, *map(mode.from_tensor, inputs))
    assert (value.shape, gradient.shape) == ((), inputs[0].shape)


@pytest.mark.traced
def test_wrapper_subclasses(operator):
    function, x, gamma = operator
    both = value_and_gradients(lambda x: function(x, gamma), TwoTensor(x, 2 * x))
    for side, plain in (("a", x), ("b", 2 * x)):
        expected = value_and_gradients(lambda x: function(x, gamma), plain)
        assert_near([getattr(part, side) for part in both], expected, 1e-6)


@pytest.mark.traced
def test_the_result_of_a_collective(operator):
    function, x, gamma = operator
    assert function(AsyncCollectiveTensor(x), gamma) == function(x, gamma)


def test_a_tensor_whose_storage_was_freed():
    x = torch.randn(6, 3)
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="larger than its storage"):
        vcfast.vc_loss(x, torch.arange(6) % 2)
