"""Installs vcfast in each supported way, into fresh environments, and runs it there.

Needs Linux, g++, clang++ with its OpenMP library, nvcc, git, a package index and about 10 GB.
Every route starts from the last commit. Exits with 0 only if every check passed.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LOGS = ROOT / "build" / "package-check"
PINNED_TORCH = ("--constraint", str(ROOT / "requirements-dev.txt"), "torch")


@dataclass(frozen=True)
class Check:
    route: str
    compiler: str
    openmp: bool
    cuda: bool
    torch: tuple[str, ...] = PINNED_TORCH

    def environment(self) -> dict[str, str]:
        variables = {"CXX": self.compiler, "VCFAST_OPENMP": str(int(self.openmp))}
        variables["PIP_NO_CACHE_DIR"] = "1"  # a cached wheel would hide the compiler under test
        return {**os.environ, **variables, **({} if self.cuda else {"NVCC": ""})}


# The two wheel checks share one file. Each compiler meets each setting of OpenMP and of CUDA.
CHECKS = {
    "wheel-oldest-torch": Check("wheel", "g++", openmp=True, cuda=True, torch=("torch==2.11.*",)),
    "wheel-newest-torch": Check("wheel", "g++", openmp=True, cuda=True, torch=("torch",)),
    "sdist-clang": Check("sdist", "clang++", openmp=True, cuda=False),
    "sdist-gcc": Check("sdist", "g++", openmp=False, cuda=False),
    "git-clang": Check("git", "clang++", openmp=False, cuda=True),
}


class Workshop:
    """A folder outside the checkout, and the distributions made in it."""

    # Those of the check that is running.
    log: Path
    environment: dict[str, str]

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def run(self, *command: str | Path) -> None:
        with self.log.open("a") as log:
            subprocess.run(
                command, cwd=self.folder, env=self.environment, stdout=log, stderr=log, check=True
            )

    def fresh_python(self, name: str, *packages: str) -> Path:
        self.run(sys.executable, "-m", "venv", "--clear", name)
        python = self.folder / name / "bin" / "python"
        self.run(python, "-m", "pip", "install", *packages)
        return python

    @cached_property
    def builder(self) -> Path:
        return self.fresh_python("builder", "build")

    @cached_property
    def sdist(self) -> Path:
        clone = tempfile.mkdtemp(dir=self.folder)
        self.run("git", "clone", ROOT, clone)
        self.run(self.builder, "-m", "build", "--sdist", "--outdir", "dist", clone)
        return next(self.folder.glob("dist/*.tar.gz"))

    @cached_property
    def wheel(self) -> Path:
        self.run(self.builder, "-m", "pip", "wheel", "--no-deps", "-w", "dist", self.sdist)
        return next(self.folder.glob("dist/*.whl"))

    def source(self, route: str) -> str | Path:
        if route == "git":
            return f"git+{ROOT.as_uri()}"
        return self.wheel if route == "wheel" else self.sdist

    def check(self, name: str) -> tuple[bool, str]:
        """Whether it passed, and the last line of its log."""
        check = CHECKS[name]
        self.log, self.environment = LOGS / f"{name}.log", check.environment()
        expected = [check.compiler, str(int(check.openmp)), str(int(check.cuda))]
        try:
            source = self.source(check.route)
            python = self.fresh_python("user", *check.torch)
            self.run(python, "-m", "pip", "install", source)
            self.run(python, "-I", ROOT / "examples" / "demo.py")
            self.run(python, "-I", ROOT / "tools" / "installed_check.py", *expected)
            passed = True
        except subprocess.CalledProcessError:
            passed = False
        return passed, self.log.read_text(errors="replace").strip().rpartition("\n")[2]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"of {', '.join(CHECKS)}; by default all")
    names = parser.parse_args().checks or list(CHECKS)
    if unknown := set(names) - set(CHECKS):
        parser.error(f"no such check: {', '.join(sorted(unknown))}")
    shutil.rmtree(LOGS, ignore_errors=True)
    LOGS.mkdir(parents=True)
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        workshop = Workshop(Path(folder))
        for name in names:
            start = time.monotonic()
            passed, detail = workshop.check(name)
            failures += not passed
            seconds = time.monotonic() - start
            print(
                f"{name:<20}{'pass' if passed else 'FAIL'}{seconds:>6.0f} s  {detail}", flush=True
            )
    print(f"Full logs: {LOGS}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
