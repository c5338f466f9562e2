"""What a GPU's time depends on and the emulator can count: launches, blocks and waits."""

import ctypes
from collections import defaultdict

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.conftest import emulator
from tests.helpers import noisy_table
from tests.pretend_card import CARD, is_on_card
from vcfast import Exact, HullClassifier, KernelSelector, VCLoss
from vcfast._core import native

pytestmark = pytest.mark.parametrize("backend", ["emulated"], indirect=True)

MULTIPROCESSORS = 132  # of an H100


@pytest.fixture
def launches(backend, monkeypatch):
    """The blocks of each launch, by operation."""
    blocks, running, run = defaultdict(list), [None], native.run

    def recorded(operation, *like, **arguments):
        running[0] = operation
        run(operation, *like, **arguments)

    monkeypatch.setattr(native, "run", recorded)
    monkeypatch.setattr(native, "multiprocessors", lambda device: MULTIPROCESSORS)
    watcher = ctypes.CFUNCTYPE(None, ctypes.c_uint)(lambda count: blocks[running[0]].append(count))
    watch = ctypes.CDLL(emulator().__file__).watch_launches
    watch(watcher, MULTIPROCESSORS)
    yield blocks
    watch(None, 1)


class HostReads(TorchFunctionMode):
    """Counts the calls that would wait for the card. An upload may, unless its memory is pinned."""

    WAITING = frozenset(
        {"cpu", "item", "tolist", "__int__", "__float__", "__bool__", "__index__"}
        | {"nonzero", "bincount", "unique", "repeat_interleave", "masked_select"}
    )

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_function__(self, function, types, arguments=(), named=None):
        named = named or {}
        result, name = function(*arguments, **named), function.__name__
        tensors = [t for t in tree_leaves(arguments) if isinstance(t, torch.Tensor)]
        is_masked = "etitem" in name and any(t.dtype == torch.bool for t in tensors[1:])
        if any(map(is_on_card, tensors)):
            if name in self.WAITING or is_masked:
                self.found.append(name)
        elif name in ("to", "tensor", "as_tensor") and is_on_card(result):
            is_queued = named.get("non_blocking") and tensors[0].is_pinned()
            if not is_queued:
                self.found.append("upload")
        return result


class TorchLaunches(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        if operator.namespace == "aten" and not operator.is_view:
            self.found.append(operator.__name__)
        return operator(*arguments, **named or {})


def test_reads_are_seen(backend):
    x, on_host = torch.ones(3, device=backend), torch.ones(3)
    with HostReads() as reads:
        assert int(x.sum()) == len(x[x > 0]) == x.cpu().sum().item()
        on_host.to(CARD, non_blocking=True), torch.tensor([1], device=CARD)
        native.upload(on_host, CARD)
    assert reads.found == ["__int__", "__getitem__", "cpu", "upload", "upload"]


@pytest.mark.parametrize(("objective", "ours"), [("margin", 5), ("closest", 5), ("ratio", 6)])
def test_a_loss_step(launches, objective, ours):
    x, labels = torch.randn(256, 64, device=CARD), torch.arange(256, device=CARD) % 20
    x.requires_grad_()
    loss, upstream = VCLoss(objective), torch.ones((), device=CARD)
    with HostReads() as reads:
        loss(x, labels)
    assert reads.found == []
    launches.clear()
    operation = "RidgedLoss" if objective == "closest" else "LossStep"
    with TorchLaunches() as theirs:
        torch.autograd.grad(loss(x, labels), x, upstream)
    assert {name: len(blocks) for name, blocks in launches.items()} == {operation: ours}
    assert theirs.found == ["mul.Tensor"]


@pytest.mark.heavy
@pytest.mark.parametrize(("max_classes", "waits"), [(None, ["__int__"]), (3, [])])
def test_a_very_large_batch_waits_only_to_count_its_classes(launches, max_classes, waits):
    x, labels = torch.randn(4500, 4, device=CARD), torch.arange(4500, device=CARD) % 3
    with HostReads() as reads:
        VCLoss(max_classes=max_classes, solver=Exact(max_iter=2))(x, labels)
    assert reads.found == waits
    assert len(launches["RidgedLoss"]) == 6 + 4 * 3
    assert max(launches["RidgedLoss"]) >= MULTIPROCESSORS


@pytest.mark.heavy
@pytest.mark.parametrize(("kernels", "rows"), [("rbf", 1000), ("auto", 120)])
def test_a_selection_waits_four_times_for_each_batch(launches, kernels, rows):
    with HostReads() as reads:
        selector = KernelSelector(kernels, device=CARD).fit(*noisy_table(rows))
    batches = len(launches["SolveExact"])
    assert "upload" not in reads.found
    assert len(reads.found) <= 4 * batches + 8, reads.found
    *search, _final_fit = launches["SolveExact"]
    assert sum(search) >= np.sum(selector.results_["status"] != "skipped") >= 2 * len(search)


@pytest.mark.heavy
def test_a_fit_on_a_basis(launches):
    """Its steps are taken on the host, so only the copies count."""
    X, y = noisy_table(600)
    with HostReads() as reads:
        HullClassifier(max_basis=50, device=CARD).fit(X, y).predict(X)
    assert "upload" not in reads.found
    assert reads.found.count("cpu") <= 25


@pytest.mark.heavy
def test_a_large_solve(launches, monkeypatch):
    monkeypatch.setattr("vcfast._core.solver.routes._WORKING_SET_ROWS", 1000)
    HullClassifier(device=CARD).fit(*noisy_table(1500))
    rounds = len(launches["SolveWorkingSet"])
    assert sum(blocks >= MULTIPROCESSORS for blocks in launches["PreciseProduct"]) == rounds
