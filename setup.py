"""Builds vcfast._C with ninja. The module links no part of torch, so the build needs none.

Environment:
    CXX                        the C++ compiler
    NVCC                       nvcc's path; empty to build without CUDA (default: search for it)
    VCFAST_CUDA_ARCHITECTURES  such as "8.0;9.0+PTX", "80 90" or "all" (default:
                               TORCH_CUDA_ARCH_LIST, or else the cards present, or else all)
    VCFAST_OPENMP              0 to use plain threads (default: OpenMP if the compiler has it)
    VCFAST_STRICT              1 to make warnings, spills and local memory errors
    MAX_JOBS                   how many files are compiled at once
"""

import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

import pybind11
from joblib import cpu_count  # which heeds the process's affinity and a container's quota
from ninja import Writer, escape
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).parent))  # pip leaves this folder off the path
from setup_cuda import Cuda, find_cuda

SOURCES = Path("csrc").resolve()
PRECOMPILED = SOURCES / "cpu" / "precompiled.h"
CXX = shlex.split(os.environ.get("CXX", "c++"))
STRICT = os.environ.get("VCFAST_STRICT") == "1"
COMMON = ["-std=c++17", "-O3", f"-I{SOURCES}"]
HOST = ["-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", *(["-Werror"] if STRICT else [])]
STRICT_CUDA = ["-Werror=all-warnings", "-Xptxas=-warn-spills,-warn-lmem-usage,-Werror"]
CUDA = [
    "--expt-relaxed-constexpr",
    f"-Xcompiler={','.join(HOST)}",
    *(STRICT_CUDA if STRICT else []),
]


def instruction_sets() -> dict[str, list[str]]:
    """Oldest first, which is the order that the linker needs: see csrc/cpu/backend.h."""
    machine = platform.machine().lower()
    if machine in ("aarch64", "arm64"):
        return {"neon": []}
    if machine != "x86_64":
        return {"baseline": []}
    avx2 = ["-mavx2", "-mfma"]
    avx512 = [*avx2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
    return {"baseline": [], "avx2": avx2, "avx512": avx512}


def openmp_flags() -> list[str]:
    if os.environ.get("VCFAST_OPENMP") == "0":
        return []
    probe = subprocess.run(
        [*CXX, "-fopenmp", "-xc++", "-", "-o", os.devnull],
        input=b"#include <omp.h>\nint main() { return omp_get_max_threads(); }",
        capture_output=True,
        check=False,
    )
    return ["-fopenmp"] if probe.returncode == 0 else []


def define_text(name: str, text: str) -> str:
    return f"-D{name}={json.dumps(text, ensure_ascii=False)}"


class Step(NamedTuple):
    source: Path
    command: list[str]
    after: str | None = None  # a target that must be built first


def bindings_step(cuda: Cuda | str) -> Step:
    command = [*CXX, *COMMON, *HOST, "-DVCFAST_MODULE=_C", "-DVCFAST_WITH_CPU"]
    command += ["-isystem", pybind11.get_include(), "-isystem", sysconfig.get_path("include")]
    if isinstance(cuda, Cuda):
        built = " ".join(cuda.architectures)
        command += ["-DVCFAST_WITH_CUDA", define_text("VCFAST_CUDA_ARCHITECTURES", built)]
    else:
        # pip hides the build's output, so the module keeps the reason for its own error.
        command.append(define_text("VCFAST_CUDA_ABSENT_BECAUSE", cuda))
    return Step(SOURCES / "bindings.cpp", command)


def cuda_steps(cuda: Cuda, jobs: int) -> dict[str, Step]:
    """Most files take nvcc less time than their headers do, so all but the solvers go as one."""
    solvers = sorted(SOURCES.glob("cuda/solve_*.cu"))
    *others, last = sorted(set(SOURCES.glob("cuda/*.cu")) - set(solvers))
    threads = max(jobs // (len(solvers) + 1), 1)  # each takes an architecture
    command = [*cuda.command, *COMMON, *CUDA, f"--threads={threads}"]
    joined = Step(last, [*command, *(f"--pre-include=cuda/{other.name}" for other in others)])
    return {"cuda/joined.o": joined} | {f"cuda/{s.stem}.o": Step(s, command) for s in solvers}


def cpu_steps(name: str, flags: list[str]) -> dict[str, Step]:
    command = [*CXX, *COMMON, *HOST, *flags, "-ffp-contract=fast", "-fno-math-errno"]
    command.append(f"-DVCFAST_ISA={name}")
    # GCC and Clang both take x.h.gch in place of the x.h beside it.
    header = f"{name}/{PRECOMPILED.name}"
    steps = {f"{header}.gch": Step(PRECOMPILED, [*command, "-xc++-header"])}
    for source in sorted(SOURCES.glob("cpu/*.cpp")):
        steps[f"{name}/{source.stem}.o"] = Step(
            source, [*command, "-include", header], after=f"{header}.gch"
        )
    return steps


def write_plan(plan: Writer, module: Path, cuda: Cuda | str, jobs: int) -> None:
    openmp = openmp_flags()
    link = [*CXX, "-shared", "-pthread", *openmp]
    if sys.platform == "darwin":
        link += ["-undefined", "dynamic_lookup"]
    else:  # the symbols of static runtimes must not mix with those of torch's copies
        link.append("-Wl,--exclude-libs,ALL")

    # ninja starts jobs in this order, which has the long ones first.
    steps, libraries = {}, []
    if isinstance(cuda, Cuda):
        steps, libraries = cuda_steps(cuda, jobs), cuda.link_flags
    steps["bindings.o"] = bindings_step(cuda)
    for name, flags in instruction_sets().items():
        steps |= cpu_steps(name, [*openmp, *flags])

    objects = [target for target in steps if target.endswith(".o")]
    plan.rule("compile", "$run -MD -MF $out.d -c $in -o $out", "$out", "$out.d", deps="gcc")
    plan.rule("link", escape(shlex.join(link)) + f" $in -o $out {shlex.join(libraries)}", "$out")
    plan.build(str(module), "link", objects)
    for target, (source, command, after) in steps.items():
        plan.build(
            target, "compile", str(source), after, variables={"run": escape(shlex.join(command))}
        )


class BuildWithNinja(build_ext):
    def build_extension(self, ext: Extension) -> None:
        cuda = find_cuda()
        if isinstance(cuda, str):
            self.warn(f"building without CUDA, because {cuda}")
        folder = Path(self.build_temp)
        for name in instruction_sets():
            (folder / name).mkdir(parents=True, exist_ok=True)
            shutil.copy2(PRECOMPILED, folder / name)
        module = Path(self.get_ext_fullpath(ext.name)).resolve()
        jobs = int(os.environ.get("MAX_JOBS") or cpu_count())
        with open(folder / "build.ninja", "w") as file:
            write_plan(Writer(file, width=sys.maxsize), module, cuda, jobs)
        subprocess.run(["ninja", "-C", folder, "-j", str(jobs)], check=True)


setup(ext_modules=[Extension("vcfast._C", sources=[])], cmdclass={"build_ext": BuildWithNinja})
