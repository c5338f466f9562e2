"""Build vcfast for this machine's GPU, test it there, and print a short table.

Needs no network, and ends within ten minutes. Exits with 0 only if every step passed.
requirements-gpu.txt lists what it needs. With --rehearse, the emulator stands in for the card.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short"]
PYTEST += ["-o", "faulthandler_timeout=100", "--durations=5"]  # a test that hangs shows where
# These have no test for a GPU, and need packages that a machine with one may lack.
CPU_ONLY = ("onnx", "onnx_tables", "tables", "spellings", "metric_learning")
PYTEST += [f"--ignore=tests/test_{name}.py" for name in CPU_ONLY]
# pytest also exits with 0 if tests were skipped.
ALL_PASSED = r"(?m)^\d+ passed(?!.*skipped)"

ONE_THREAD = {"OMP_NUM_THREADS": "1"}  # the processes fill the cores already

# Seconds. The sanitizers run beside the tests and under their limit, so these add up to the whole.
BUILD_LIMIT, TEST_LIMIT, BENCHMARK_LIMIT, GRACE = 150, 270, 120, 10
REHEARSAL_LIMIT = 1200


@dataclass(frozen=True)
class Step:
    name: str
    command: list[str]
    limit: float
    environment: dict[str, str] = field(default_factory=dict)
    evidence: tuple[str, ...] = ()
    """What the output must hold for a pass."""


@dataclass(frozen=True)
class Outcome:
    step: Step
    passed: bool
    seconds: float
    detail: str
    output: str = ""


def run(logs: Path, step: Step) -> Outcome:
    start, path = time.monotonic(), logs / f"{step.name}.log"
    with path.open("w") as log:
        try:
            process = subprocess.Popen(
                step.command,
                cwd=ROOT,
                env=os.environ | {"PYTHONUNBUFFERED": "1"} | step.environment,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # so that its children can be ended with it
            )
        except OSError as error:
            return Outcome(step, False, 0, str(error))
    try:
        code = process.wait(step.limit)
    except subprocess.TimeoutExpired:
        code = None
    finally:
        if process.returncode is None:
            end(process)

    output = path.read_text(errors="replace")
    found = [re.search(pattern, output) for pattern in step.evidence]
    passed = code == 0 and all(found)
    if passed:
        detail = "; ".join(match[0] for match in found if match)
    elif code is None:
        detail = "ran out of time"
    else:
        detail = output.strip().rpartition("\n")[2] or f"exit status {code}"
    return Outcome(step, passed, time.monotonic() - start, detail, output)


def end(process: subprocess.Popen[bytes]) -> None:
    """Ctrl-C comes first, on which pytest prints the failures so far and Python its traceback."""
    os.killpg(process.pid, signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(GRACE)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def tests_on(cores_each: int, marks: str) -> list[str]:
    return [*PYTEST, "-n", str(max(len(os.sched_getaffinity(0)) // cores_each, 1)), "-m", marks]


SANITIZED_TESTS = [
    *tests_on(8, "gpu and not heavy and not slow"),
    "tests/emulator/test_operations.py",
]


def build_step(architecture: str) -> Step:
    command = [sys.executable, "setup.py", "build_ext", "--inplace"]
    return Step("build", command, BUILD_LIMIT, {"VCFAST_CUDA_ARCHITECTURES": architecture})


def sanitizer_step(tool: str) -> Step:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    sanitizer = shutil.which("compute-sanitizer", path=toolkit) or "compute-sanitizer"
    command = [
        *(sanitizer, "--tool", tool, "--error-exitcode", "1"),
        *("--kernel-name", "kns=vcfast"),  # only our kernels, which is much faster
        *("--report-api-errors", "no"),  # ours raise, and libraries provoke some in order to probe
        *("--target-processes", "all"),
        *("--launch-timeout", "0"),  # importing torch outlasts its wait for a first call
        *SANITIZED_TESTS,
    ]
    # Within one of the caching allocator's large blocks, an overrun would go unseen.
    environment = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if tool == "memcheck" else {}
    return Step(
        tool, command, TEST_LIMIT, environment | ONE_THREAD, (ALL_PASSED, r"SUMMARY: 0 \w+")
    )


def steps_on(architecture: str, logs: Path) -> list[list[Step]]:
    """Those of one list run side by side."""
    # A mark that is given replaces the default, which leaves the slow tests out.
    tests = Step("tests", tests_on(2, "gpu and not slow"), TEST_LIMIT, ONE_THREAD, (ALL_PASSED,))
    benchmark = [sys.executable, "-m", "bench.micro", "--device", "cuda", "--quick"]
    benchmark += ["--out", str(logs / "benchmarks.json")]
    return [
        [build_step(architecture)],
        [tests, *map(sanitizer_step, ["memcheck", "racecheck"])],
        [Step("benchmarks", benchmark, BENCHMARK_LIMIT)],
    ]


def rehearsed(step: Step) -> Step:
    """A sanitizer cannot start without a card, so its tests are only collected."""
    command, evidence = step.command, step.evidence
    if step.name == "build":
        command = [sys.executable, "tests/emulator/build.py"]
    elif step.name == "tests":
        command = tests_on(1, command[-1])
    elif step.name == "benchmarks":
        command = ["cpu" if word == "cuda" else word for word in command]
    else:
        command, evidence = [*SANITIZED_TESTS, "--collect-only"], (r"\d+/\d+ tests collected",)
    environment = step.environment | {"VCFAST_GPU_BACKEND": "emulated"}
    return Step(step.name, command, REHEARSAL_LIMIT, environment, evidence)


def check(stages: list[list[Step]], logs: Path) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for steps in stages:
        with ThreadPoolExecutor(len(steps)) as pool:
            outcomes += pool.map(partial(run, logs), steps)
        if not outcomes[0].passed:  # the build
            break
    return outcomes


def report(heading: str, outcomes: list[Outcome]) -> str:
    """The table comes last, after the benchmarks' figures and the end of each failed step's log."""
    lines = []
    for outcome in outcomes:
        if outcome.step.name == "benchmarks" or not outcome.passed:
            lines += [f"--- {outcome.step.name}", *outcome.output.splitlines()[-60:], ""]
    lines += [heading, f"{'step':<12}{'result':<8}{'seconds':>7}  detail"]
    for outcome in outcomes:
        result = "pass" if outcome.passed else "FAIL"
        row = f"{outcome.step.name:<12}{result:<8}{outcome.seconds:>7.0f}  {outcome.detail}"
        lines.append(row.rstrip())
    return "\n".join(lines)


def find_card() -> tuple[str, str]:
    """Returns its architecture, and a line that describes it."""
    try:
        import torch
    except ImportError:
        sys.exit(f"gpu-check needs a GPU and torch, and {sys.executable} has no torch")
    if not torch.cuda.is_available():
        sys.exit(f"gpu-check needs a GPU, and torch {torch.__version__} finds none")
    architecture = "{}{}".format(*torch.cuda.get_device_capability())
    return (
        architecture,
        f"{torch.cuda.get_device_name()}, sm_{architecture}, torch {torch.__version__}",
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=Path, default=ROOT / "build" / "gpu-check")
    parser.add_argument("--rehearse", action="store_true")
    arguments = parser.parse_args()
    logs = arguments.logs.resolve()
    architecture, heading = ("", "the emulator") if arguments.rehearse else find_card()
    stages = steps_on(architecture, logs)
    if arguments.rehearse:
        stages = [[*map(rehearsed, steps)] for steps in stages]
    print(f"Checking on {heading}", flush=True)
    logs.mkdir(parents=True, exist_ok=True)
    outcomes = check(stages, logs)
    print(report(heading, outcomes), f"Full logs: {logs}", sep="\n")
    return 0 if all(outcome.passed for outcome in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
