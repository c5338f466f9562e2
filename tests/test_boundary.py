"""The native boundary refuses what it cannot read safely. A crash here ends the test run."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing._internal.two_tensor import TwoTensor

import vcfast
from tests.helpers import blobs
from tests.operations import mapped, run_on_copies
from vcfast import Exact, Gaussian, Precomputed, SoftmaxAdam
from vcfast._core import native

CPU = torch.device("cpu")
OPERATIONS = """Gram ApplyProfile Product PreciseProduct CombineRows Gradient Objective CheckGram
MultiplyRows Submatrix SolveExact SolveAdam TakeGap SelectWorkingSet SolveWorkingSet Span GroupRows
SolveOnSupport SmallOptima Couple
UngroupGradient LossValue GramGradient LinearGradient LossStep RidgedLoss Margins Calibrate
LearnScales Predict Shapley RoundEntries CombineRounded Nearest Straightest
Interpolate Quantiles SolveSmallPairs SolveLargePair""".split()  # noqa: SIM905
GROUPS = {"kernel", "batch", "classes", "problem", "working_set", "x", "z"}


def snapshot(name, value):
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if name not in GROUPS:
        return value
    fields = value._asdict() if isinstance(value, tuple) else vars(value)
    kept = torch.Tensor | int | float | tuple | None
    return SimpleNamespace(**{k: snapshot(k, v) for k, v in fields.items() if isinstance(v, kept)})


@pytest.fixture(scope="module")
def sound_calls():
    """The arguments with which the public functions call each operation."""
    calls, queue = {}, native._queue(CPU)

    def record(operation, dtype, **arguments):
        named = {name: snapshot(name, value) for name, value in arguments.items()}
        variant = tuple(type(named.get(name)) for name in ("x", "rivals", "winners", "order"))
        variant += (getattr(named.get("x"), "ndim", None),)
        calls.setdefault(operation, {}).setdefault(variant, (dtype, named))
        queue.run(operation, dtype, **arguments)

    torch.manual_seed(0)
    x, labels = blobs(100, 50, classes=3)
    x.requires_grad_()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "_cpu_queue", lambda *_: SimpleNamespace(run=record))
        kernel, small = Gaussian(0.01), Exact(memory=2**16)
        vcfast.vc_loss(x, labels, "ratio", kernel=kernel, max_classes=2).backward()
        vcfast.vc_loss(x, labels, "closest", max_classes=2).backward()
        vcfast.vc_loss(x, labels, "margin").backward()
        vcfast.VCLoss().distances(x, labels)
        vcfast.vc_loss(x, labels, solver=SoftmaxAdam(2)).backward()
        vcfast.hull_distance(x, labels > 0, kernel=kernel, solver=small)
        vcfast.hull_distance(kernel(x), labels > 0, kernel=Precomputed(), solver=SoftmaxAdam(2))
        stack = {"x": x.view(4, 25, 50), "labels": labels.view(4, 25) > 0, "kernel": kernel}
        vcfast.hull_distance(**stack, ridge=1).weights.square().sum().backward()
        vcfast.vc_loss(kernel(x), labels, kernel=Precomputed())
        vcfast.simplex_quadratic(x, labels > 0, x[:, 0], kernel=kernel)
        for X in (x.detach().numpy(), sparse.csr_array((x - 1).relu().detach().numpy())):
            vcfast.KernelSelector([kernel], [1], solver=small).fit(X, labels > 0).predict(X)
        vcfast.HullClassifier(kernel, max_basis=30).fit(X, labels > 0)
        vcfast.KernelSelector(probability=True).fit(x[:, :3].detach(), labels > 0).predict_proba(
            x[:9, :3].detach()
        )
        vcfast.HullClassifier().fit(X := x[:, :3].detach(), np.arange(100) % 5).predict(X)
        vcfast.HullClassifier(max_basis=20).fit(X, np.arange(100) % 5)
        vcfast.HullClassifier(solver=small).fit(torch.randn(300, 20), np.arange(300) % 2)
        assert vcfast.HullClassifier().fit(X, labels).feature_importances_.all()
    return {operation: list(variants.values()) for operation, variants in calls.items()}


def leaves(group):
    for name, value in vars(group).items():
        if isinstance(value, SimpleNamespace):
            yield from leaves(value)
        elif isinstance(value, torch.Tensor | int):
            yield group, name


def without_storage(tensor):
    tensor.untyped_storage().resize_(0)
    return tensor


def resized(tensor, axis, change):
    shape = list(tensor.shape) or [1]
    shape[axis % len(shape)] = max(shape[axis % len(shape)] + change, 0)
    return torch.from_numpy(np.resize(tensor.numpy(), shape)).clone()


ALWAYS_REFUSED = [
    lambda t: t.to(torch.int16),
    lambda t: t.to("meta"),
    lambda t: t[None, None, None, None],
    lambda t: FakeTensorMode().from_tensor(t),
    lambda t: TwoTensor(t, t),
    lambda t: t.numpy(),
    without_storage,
]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_sound_calls_pass(sound_calls, operation):
    assert set(sound_calls) == set(OPERATIONS)
    for dtype, arguments in sound_calls[operation]:
        run_on_copies(native._queue(CPU), CPU, operation, dtype, **arguments)


@pytest.mark.parametrize("spoil", ALWAYS_REFUSED)
@pytest.mark.parametrize("operation", ["Gram", "CombineRows", "SolveAdam", "GramGradient"])
def test_each_tensor_is_checked(sound_calls, operation, spoil):
    dtype, sound = sound_calls[operation][-1]
    for at in range(len(list(leaves(SimpleNamespace(**sound))))):
        arguments = mapped(SimpleNamespace(**sound), torch.clone)
        group, name = list(leaves(arguments))[at]
        if isinstance(value := getattr(group, name), torch.Tensor):
            setattr(group, name, spoil(value))
            with pytest.raises(ValueError, match=f"refuses `{name}`"):
                native._queue(CPU).run(operation, dtype, **vars(arguments))


@pytest.mark.parametrize("operation", OPERATIONS)
@settings(max_examples=60)
@given(data=st.data())
def test_mismatched_arguments_are_refused_or_harmless(sound_calls, operation, data):
    """Every tensor lies between guards, which a call that is not refused must leave alone."""
    dtype, sound = data.draw(st.sampled_from(sound_calls[operation]))
    arguments = mapped(SimpleNamespace(**sound), torch.clone)
    places = list(leaves(arguments))
    for at in data.draw(st.lists(st.integers(0, len(places) - 1), min_size=1, max_size=2)):
        group, name = places[at]
        value, change = getattr(group, name), data.draw(st.sampled_from([-999, -1, 1, 7]))
        if not isinstance(value, torch.Tensor):
            setattr(
                group,
                name,
                type(value)(value + change) if type(value) is bool else int(value) + change,
            )
        elif value.is_floating_point() or data.draw(st.booleans()):
            setattr(group, name, resized(value, data.draw(st.integers(0, 2)), change))
        elif value.numel() and value.dtype != torch.bool:
            value.view(-1)[data.draw(st.integers(0, value.numel() - 1))] += change * 50

    guards = []

    def guarded(tensor):
        whole = torch.cat([tensor.new_ones(4096), tensor.flatten(), tensor.new_ones(4096)])
        guards.extend([whole[:4096], whole[-4096:]])
        return whole[4096:-4096].view(tensor.shape)

    with contextlib.suppress(ValueError):
        native._queue(CPU).run(operation, dtype, **vars(mapped(arguments, guarded)))
    assert all(guard.eq(1).all() for guard in guards)
