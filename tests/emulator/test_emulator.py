"""The emulator fails faulty kernels and passes their mended twins (specimens.cu)."""

import os
import runpy
import signal
import subprocess
from pathlib import Path

import pytest

RIGHT, WRONG, REFUSED, ABORTED = 0, 1, 2, -signal.SIGABRT


@pytest.fixture(scope="module", params=["specimens", "specimens-portable"])
def run(request):
    build = runpy.run_path(str(Path(__file__).with_name("build.py")))["build"]
    program = build(request.param) / request.param

    def run(name, order="mixed"):
        environment = os.environ | {"VCFAST_EMULATOR_ORDER": order}
        return subprocess.run(
            [program, name], env=environment, capture_output=True, text=True, timeout=60
        )

    return run


@pytest.mark.parametrize("order", ["forward", "reverse", "mixed"])
@pytest.mark.parametrize(
    "name",
    [
        "mended_handover_up",
        "mended_handover_down",
        "mended_reuse",
        "warp_functions",
        "much_shared_memory",
    ],
)
def test_a_sound_kernel_passes(run, name, order):
    assert run(name, order).returncode == RIGHT


@pytest.mark.parametrize("name", ["handover_up", "handover_down", "reuse"])
def test_a_missing_barrier_gives_a_wrong_result(run, name):
    assert run(name).returncode == WRONG


@pytest.mark.parametrize(
    ("name", "lucky", "unlucky"),
    [("handover_up", "forward", "reverse"), ("handover_down", "reverse", "forward")],
)
def test_one_order_alone_would_miss_it(run, name, lucky, unlucky):
    assert run(name, lucky).returncode == RIGHT
    assert run(name, unlucky).returncode == WRONG


def test_shared_memory_does_not_start_as_zeros(run):
    assert run("unwritten_shared_memory").returncode == WRONG


@pytest.mark.parametrize("order", ["forward", "reverse"])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("skipped_barrier", "divergent block"),
        ("split_barrier", "divergent block"),
        ("skipped_shuffle", "divergent warp"),
    ],
)
def test_divergence_aborts_and_says_where(run, name, message, order):
    result = run(name, order)
    assert result.returncode == ABORTED
    assert message in result.stderr
    assert "specimens.cu:" in result.stderr


@pytest.mark.parametrize("name", ["too_many_threads", "too_many_blocks", "too_much_shared_memory"])
def test_an_illegal_launch_throws(run, name):
    result = run(name)
    assert result.returncode == REFUSED
    assert "CUDA failed while launching a kernel: invalid" in result.stderr


def test_host_threads_may_launch_at_once(run):
    assert run("host_threads").returncode == RIGHT
