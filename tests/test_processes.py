"""Solves beside threads, child processes and Ctrl-C."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from joblib import Parallel, delayed

from tests.helpers import blobs
from vcfast import Exact, Gaussian, KernelSelector, SoftmaxAdam, hull_distance, radius_margin
from vcfast._core import native
from vcfast._core.kernels import spec_of
from vcfast._core.matrix.features import gram


def ratio(_=None):
    x = torch.randn(700, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return radius_margin(x, x[:, 0] > 0, kernel=Gaussian(0.5), ridge=0.1).ratio.item()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes(method):
    expected = ratio()
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(ratio).get(timeout=120) == expected


def test_threads_and_joblib():
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(ratio, range(12))) == {ratio()}
    assert set(Parallel(2)(delayed(ratio)() for _ in range(2))) == {ratio()}


def test_other_threads_run_during_a_native_call():
    """With the interpreter lock held, the watcher could never see the output half filled."""
    x, out = torch.randn(3000, 30), torch.zeros(3000, 3000)
    entries, seen = out.numpy(), set()
    spec = spec_of(Gaussian(1e-3), x.device)
    for _ in range(20):
        out.zero_()
        worker = threading.Thread(target=gram, args=(spec, x, x, None, out))
        worker.start()
        while worker.is_alive():
            seen.add(tuple(entries[[0, -1], -1] > 0))
        if (True, False) in seen:
            break
    assert (True, False) in seen


@pytest.mark.parametrize(
    "solver",
    [Exact(0, 10**12), Exact(0, 10**12, memory=2**20), SoftmaxAdam(10**12, tol=0)],
    ids=["stored", "working_sets", "adam"],
)
def test_ctrl_c_ends_an_endless_solve(solver):
    x, labels = blobs(1500, 2, shift=0)
    # A test run that was started in the background inherits an ignored SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    interrupt = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    interrupt.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            hull_distance(x, labels, kernel=Gaussian(1), ridge=1e-9, solver=solver)
    finally:
        interrupt.cancel()
        signal.signal(signal.SIGINT, inherited)
    assert hull_distance([[0], [2]], [0, 1]).distance_sq == 4


def test_ctrl_c_ends_a_factorisation_and_leaves_the_estimator_as_it_was(monkeypatch):
    selector = KernelSelector([Gaussian(1)], [1], search="grid", max_support=None)
    x, labels = (part.numpy() for part in blobs(6000, 2, shift=0))
    before = selector.fit(x[:50, :1], labels[:50]).decision_function(x[:, :1])
    run, spans = native.run, []

    def interrupted_span(operation, like, **arguments):
        if operation == "Span":
            spans.append(arguments["out"])
            signal.setitimer(signal.ITIMER_REAL, 0.01)
        run(operation, like, **arguments)

    monkeypatch.setattr(native, "run", interrupted_span)
    inherited = signal.signal(signal.SIGALRM, signal.default_int_handler)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    try:
        with pytest.raises(KeyboardInterrupt):
            selector.fit(x, labels)
    finally:
        signal.signal(signal.SIGALRM, inherited)
    assert spans[0].count_nonzero() < len(x) / 2  # it did not wait for the end
    assert (selector.decision_function(x[:, :1]) == before).all()
