"""VCLoss among the things that real training scripts use."""

import copy
import gc
import pickle
import subprocess
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from tests.helpers import (
    assert_near,
    blobs,
    on_a_gpu,
    real_devices,
    value_and_gradients,
)
from vcfast import Exact, Gaussian, VCHead, VCLoss

MINUTE = timedelta(minutes=1)


@real_devices
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_with_a_gradient_scaler(backend, half):
    x, labels = blobs(48, 10, classes=4, device=backend, dtype=torch.float32)
    body, head, loss = nn.Linear(10, 32).to(backend), VCHead(32, 4).to(backend), VCLoss()
    optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()], 0.03)
    scaler = torch.amp.GradScaler(backend.type, init_scale=1024)

    def step(x):
        optimizer.zero_grad()
        with torch.autocast(backend.type, half):
            features = body(x)
            margin = loss(features, labels)
            total = nn.functional.cross_entropy(head(features), labels) + margin
        scaler.scale(total).backward()
        scaler.step(optimizer)
        scaler.update()
        return margin.item()

    margins = [step(x) for _ in range(20)]
    assert 0 < margins[-1] < margins[0] / 2
    weight = body.weight.clone()
    step(x * torch.nan)
    assert scaler.get_scale() == 512
    assert torch.equal(body.weight, weight)


@real_devices
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"objective": "closest"},
        {"objective": "ratio", "max_classes": 5, "kernel": Gaussian(nn.Parameter(torch.ones(())))},
    ],
    ids=["default", "closest", "options"],
)
def test_new_label_values_do_not_recompile(backend, options):
    torch.compiler.reset()
    loss, counter = (
        copy.deepcopy(VCLoss(**options)).to(backend),
        CompileCounterWithBackend("inductor"),
    )
    compiled = torch.compile(loss, fullgraph=True, backend=counter)
    for classes in (2, 5, 1):
        x, labels = blobs(20, 16, classes, device=backend, dtype=torch.float32)
        ours, eager = (value_and_gradients(lambda x: f(x, labels), x) for f in (compiled, loss))  # noqa: B023
        assert_near(ours, eager, 1e-6)
    assert counter.frame_count == 1


@pytest.mark.traced
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(backend, reentrant):
    x, labels = blobs(30, 12, classes=6, device=backend)
    loss, gradients = VCLoss(max_classes=3), []

    def block(x):
        return loss(x.tanh(), labels)

    for run in (block, lambda x: checkpoint(block, x, use_reentrant=reentrant)):
        torch.manual_seed(1)
        leaf = x.clone().requires_grad_()
        run(leaf).backward()
        gradients.append(leaf.grad)
    assert gradients[0].any()
    assert torch.equal(*gradients)


def test_copies_keep_a_learned_gamma_of_their_own():
    x, labels = blobs(20, 8)
    loss = VCLoss(kernel=Gaussian(nn.Parameter(torch.tensor(0.7))), ridge=0.1)
    loaded, assigned = (
        VCLoss(kernel=Gaussian(nn.Parameter(torch.ones(()))), ridge=0.1) for _ in "ab"
    )
    loaded.load_state_dict(loss.state_dict())
    assigned.load_state_dict(copy.deepcopy(loss.state_dict()), assign=True)
    for other in (copy.deepcopy(loss), pickle.loads(pickle.dumps(loss)), loaded, assigned):
        value = other(x, labels)
        value.backward()
        assert value == loss(x, labels)
        assert [parameter.grad != 0 for parameter in other.parameters()] == [True]
    assert loss.gamma.grad is None
    assert not VCLoss().state_dict()


def model_and_batch():
    torch.manual_seed(0)
    x = torch.randn(8, 6, dtype=torch.float64)
    return nn.Linear(6, 12).double(), x, torch.tensor([0, 1, 2, 3, 0, 1, 1, 1])


def compare_with_one_process(rank):
    for split in (5, 8):  # the second rank has one class, and then no rows
        # Round-off in the rows can break a tie between two steps, so the solve must be exact.
        for options in ({}, {"max_classes": 2}, {"objective": "margin"}):
            options["solver"] = Exact(1e-14)
            alone, x, labels = model_and_batch()
            shared = DistributedDataParallel(copy.deepcopy(alone))
            if "objective" in options:  # the ranks must also agree on the mix of two labellings
                labels = torch.eye(4)[labels].lerp(
                    torch.eye(4)[labels.roll(1)], torch.rand(8, 1) / 2
                )
            own = slice(split, None) if rank else slice(split)
            torch.manual_seed(rank)  # the first rank's draw must serve both
            value = VCLoss(gather=True, **options)(shared(x[own]), labels[own])
            value.backward()
            torch.manual_seed(0)
            expected = VCLoss(**options)(alone(x), labels)
            expected.backward()
            assert_near((value, shared.module.weight.grad), (expected, alone.weight.grad), 1e-10)


def run_rank(rank, store):
    dist.init_process_group("gloo", f"file://{store}", timeout=MINUTE, rank=rank, world_size=2)
    compare_with_one_process(rank)
    # If a DistributedDataParallel outlives the group, gloo's threads can deadlock on the way out.
    gc.collect()
    dist.barrier()
    dist.destroy_process_group()


def test_two_ranks_with_uneven_batches_are_as_one_process(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.multiprocessing.spawn(run_rank, (tmp_path / "store",), nprocs=2)


def test_gather_without_a_process_group():
    _, x, labels = model_and_batch()
    assert VCLoss(gather=True)(x, labels) == VCLoss()(x, labels)


def test_training_loads_neither_scikit_learn_nor_matplotlib():
    script = (
        "import sys, torch; from vcfast import VCLoss;"
        "VCLoss()(torch.eye(3, requires_grad=True), [0, 1, 2]).backward();"
        "print({'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@on_a_gpu
def test_side_stream_without_synchronising(backend):
    x, labels = blobs(300, 32, classes=20, device=backend, dtype=torch.float32)
    loss = VCLoss("ratio", max_classes=20)
    expected = value_and_gradients(lambda x: loss(x, labels), x)
    torch.cuda.synchronize()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(50_000_000)  # work on another stream would now run too early
            ours = value_and_gradients(lambda x: loss(x, labels), x * 1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    assert_near(ours, expected, 0)


@on_a_gpu
@pytest.mark.parametrize("objective", ["margin", "closest"])
def test_graph_capture(backend, objective):
    x, labels = blobs(64, 32, classes=3, device=backend, dtype=torch.float32)
    graphed = torch.cuda.make_graphed_callables(VCLoss(objective), (x.requires_grad_(), labels))
    x, labels = blobs(64, 32, classes=11, device=backend, dtype=torch.float32)
    ours = value_and_gradients(lambda x: graphed(x, labels), x)
    assert_near(ours, value_and_gradients(lambda x: VCLoss(objective)(x, labels), x), 1e-6)


@on_a_gpu
def test_tf32_does_not_reach_the_gradient(backend):
    x, labels = blobs(256, 128, classes=8, device=backend, dtype=torch.float32)
    expected = value_and_gradients(lambda x: VCLoss()(x, labels), x)
    torch.set_float32_matmul_precision("high")
    try:
        assert_near(value_and_gradients(lambda x: VCLoss()(x, labels), x), expected, 1e-5)
    finally:
        torch.set_float32_matmul_precision("highest")
