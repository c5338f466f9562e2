"""The pretend card finds the faults that a real one would."""

import pytest
import torch

import vcfast
from tests.helpers import blobs, noisy_table
from vcfast._core import native
from vcfast._core.solver import classes
from vcfast._sklearn.data.dataset import Dataset

pytestmark = pytest.mark.parametrize("backend", ["emulated"], indirect=True)
MIXED = "same device|has the device"


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.cat([x[1:], torch.ones(1)]),
        lambda x: torch.stack([x[0], torch.tensor(1.0)]),
        lambda x: torch.ones(3)[x.long()],
        lambda x: x.index_select(0, torch.arange(2)),
        lambda x: torch.ones(()).add_(x[0]),
        lambda x: torch.mul(x, 2, out=torch.empty(3)),
        lambda x: x.new_zeros(3) * x.cpu(),
    ],
)
def test_mixed_devices_are_refused(backend, fault):
    with pytest.raises(RuntimeError, match=MIXED):
        fault(torch.ones(3, device=backend))


def test_what_a_card_allows(backend):
    x = torch.arange(3.0).to(backend).requires_grad_()
    y = x[torch.tensor([2, 0])] * torch.tensor(2.0)
    y.sum().backward()
    assert y.device == x.grad.device == torch.autograd.grad(x.sum(), x)[0].device == backend
    assert torch.empty(2).copy_(y).is_cpu
    assert x.grad.cpu().numpy().tolist() == [2, 0, 2]
    with pytest.raises(TypeError, match="to numpy"):
        x.grad.numpy()


@pytest.mark.parametrize("fault", [lambda g: g * torch.ones(3), lambda g: g.cpu()])
def test_a_fault_in_a_backward_pass(backend, fault):
    class Faulty(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, upstream: fault(upstream))

    x = torch.ones(3, device=backend, requires_grad=True)
    with pytest.raises(RuntimeError, match=MIXED):
        Faulty.apply(x)[1:].sum().backward()


@pytest.mark.parametrize("transform", [None, torch.func.grad])
def test_a_planted_fault_in_our_own_backward_pass(backend, monkeypatch, transform):
    run = native.run

    def faulty(operation, like, **arguments):
        if operation == "Gradient":
            arguments["x"] = arguments["x"].cpu()
        run(operation, like, **arguments)

    def total(x):
        return vcfast.gaussian_gram(x, gamma=0.1).sum()

    monkeypatch.setattr(native, "run", faulty)
    x = blobs(6, 3, device=backend)[0].requires_grad_()
    value = total(x)
    with pytest.raises(ValueError, match=MIXED):
        transform(total)(x) if transform else value.backward()


@pytest.mark.parametrize(
    ("owner", "name", "faulty"),
    [
        (Dataset, "on_device", lambda data, values: torch.as_tensor(values)),
        (classes, "upload", lambda values, device: torch.as_tensor(values)),
        (torch.Tensor, "cpu", lambda tensor: tensor),
    ],
    ids=["ridges on the host", "classes on the host", "no download"],
)
def test_a_planted_fault_in_a_fit(backend, monkeypatch, owner, name, faulty):
    model = vcfast.HullClassifier(device=backend).fit(*noisy_table(40))
    monkeypatch.setattr(owner, name, faulty)
    with pytest.raises((RuntimeError, ValueError, TypeError), match=f"{MIXED}|to numpy"):
        model.fit(*noisy_table(40))
