"""Build vcfast for this machine's GPU, test it there, and print a short table.

Needs no network, and ends within eight minutes. Exits with 0 only if every step passed.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LOGS = ROOT / "build" / "gpu-check"
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "cuda"]

# Seconds. Both sanitizers run beside the tests and under their limit, so these add up to the whole.
BUILD_LIMIT, TEST_LIMIT, BENCHMARK_LIMIT = 120, 270, 70


@dataclass(frozen=True)
class Step:
    name: str
    command: list[str]
    limit: float
    environment: dict[str, str] = field(default_factory=dict)
    # What the output must hold for a pass. Tests that were all skipped also exit with 0.
    evidence: tuple[str, ...] = ()

    @property
    def log(self) -> Path:
        return LOGS / f"{self.name}.log"


@dataclass(frozen=True)
class Outcome:
    step: Step
    passed: bool
    seconds: float
    detail: str


def run(step: Step) -> Outcome:
    start = time.monotonic()
    step.log.parent.mkdir(parents=True, exist_ok=True)
    with step.log.open("w") as log:
        try:
            process = subprocess.Popen(
                step.command,
                cwd=ROOT,
                env=os.environ | step.environment,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # so that its children can be ended with it
            )
        except OSError as error:
            return Outcome(step, False, 0, str(error))
    try:
        code = process.wait(step.limit)
    except subprocess.TimeoutExpired:
        return Outcome(step, False, time.monotonic() - start, "ran out of time")
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    output = step.log.read_text(errors="replace")
    found = [re.search(pattern, output) for pattern in step.evidence]
    passed = code == 0 and all(found)
    if passed:
        detail = "; ".join(match[0] for match in found if match)
    else:
        detail = output.strip().rpartition("\n")[2] or f"exit status {code}"
    return Outcome(step, passed, time.monotonic() - start, detail)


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
        *(*PYTEST, "-m", "not heavy and not slow", "tests/emulator/test_operations.py"),
    ]
    # Within one of the caching allocator's large blocks, an overrun would go unseen.
    environment = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if tool == "memcheck" else {}
    return Step(tool, command, TEST_LIMIT, environment, (r"\d+ passed", r"SUMMARY: 0 \w+"))


def check(architecture: str) -> list[Outcome]:
    built = run(build_step(architecture))
    if not built.passed:
        return [built]
    tests = Step("tests", PYTEST, TEST_LIMIT, evidence=(r"\d+ passed(, \d+ skipped)?",))
    with ThreadPoolExecutor(3) as pool:
        tested = list(pool.map(run, [tests, *map(sanitizer_step, ["memcheck", "racecheck"])]))
    benchmark = [sys.executable, "-m", "bench.micro", "--device", "cuda", "--quick"]
    return [built, *tested, run(Step("benchmarks", benchmark, BENCHMARK_LIMIT))]


def report(heading: str, outcomes: list[Outcome]) -> str:
    """The table comes last, after the benchmarks' figures and the end of each failed step's log."""
    lines = []
    for outcome in outcomes:
        if outcome.step.name == "benchmarks" or not outcome.passed:
            log = outcome.step.log.read_text(errors="replace").splitlines()
            lines += [f"--- {outcome.step.name}", *log[-30:], ""]
    lines += [heading, f"{'step':<12}{'result':<8}{'seconds':>7}  detail"]
    for outcome in outcomes:
        result = "pass" if outcome.passed else "FAIL"
        row = f"{outcome.step.name:<12}{result:<8}{outcome.seconds:>7.0f}  {outcome.detail}"
        lines.append(row.rstrip())
    return "\n".join([*lines, f"Full logs: {LOGS}"])


def main() -> int:
    try:
        import torch
    except ImportError:
        sys.exit(f"gpu-check needs a GPU and torch, and {sys.executable} has no torch")
    if not torch.cuda.is_available():
        sys.exit(f"gpu-check needs a GPU, and torch {torch.__version__} finds none")
    architecture = "{}{}".format(*torch.cuda.get_device_capability())
    heading = f"{torch.cuda.get_device_name()}, sm_{architecture}, torch {torch.__version__}"
    if not find_spec("clarabel"):
        os.environ["VCFAST_WITHOUT_CLARABEL"] = "1"
        heading += ", WITHOUT the tests against Clarabel, which is not installed"
    print(f"Checking on {heading}", flush=True)
    outcomes = check(architecture)
    print(report(heading, outcomes))
    return 0 if all(outcome.passed for outcome in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
