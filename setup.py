"""Builds vcfast._C with ninja. The module links no part of torch, so the build needs none.

Environment:
    CXX                        the C++ compiler
    NVCC                       nvcc's path; empty to build without CUDA (default: search for it)
    VCFAST_CUDA_ARCHITECTURES  such as "80 90" (default: one for each generation that nvcc knows)
    VCFAST_OPENMP              0 to use plain threads (default: OpenMP if the compiler has it)
    VCFAST_STRICT              1 to make warnings, spills and local memory errors
    MAX_JOBS                   how many compilers run at once
"""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES = Path("csrc").resolve()
CXX = shlex.split(os.environ.get("CXX", "c++"))
STRICT = os.environ.get("VCFAST_STRICT") == "1"
COMMON = ["-std=c++17", "-O3", f"-I{SOURCES}"]
HOST = ["-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", *(["-Werror"] if STRICT else [])]
# A binary for x.0 runs on every later x.y, and newer cards compile the PTX of the last.
GENERATIONS = ["75", "80", "90", "100", "120"]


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


class Cuda:
    def __init__(self, nvcc: str) -> None:
        self.nvcc = nvcc
        known = re.findall(r"sm_(\d+)", self._ask("--list-gpu-code"))
        chosen = re.findall(r"\d+", os.environ.get("VCFAST_CUDA_ARCHITECTURES", ""))
        self.architectures = chosen or [number for number in GENERATIONS if number in known]

    def _ask(self, *arguments: str) -> str:
        return subprocess.check_output([self.nvcc, *arguments], stderr=subprocess.STDOUT, text=True)

    def command(self) -> list[str]:
        last = self.architectures[-1]
        strict = ["-Werror=all-warnings", "-Xptxas=-warn-spills,-warn-lmem-usage,-Werror"]
        return [
            self.nvcc,
            *COMMON,
            "--expt-relaxed-constexpr",
            f"-Xcompiler={','.join(HOST)}",
            *(f"-gencode=arch=compute_{n},code=sm_{n}" for n in self.architectures),
            f"-gencode=arch=compute_{last},code=compute_{last}",
            *(strict if STRICT else []),
        ]

    def link_flags(self) -> list[str]:
        # nvcc may be a wrapper script, so its own path says nothing of where its libraries are.
        plan = self._ask("--dryrun", "probe.cu")
        libraries = re.findall(r"^#\$ LIBRARIES=(.*)$", plan, re.MULTILINE)[-1]
        # The runtime's symbols stay private, so that they cannot mix with those of torch's copy.
        return [
            *shlex.split(libraries),
            "-lcudart_static",
            "-ldl",
            "-lrt",
            "-Wl,--exclude-libs,ALL",
        ]


def find_cuda() -> Cuda | None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    nvcc = os.environ.get("NVCC", shutil.which("nvcc") or shutil.which("nvcc", path=toolkit))
    return Cuda(nvcc) if nvcc else None


def ninja_path(path: Path | str) -> str:
    return re.sub(r"([$ :])", r"$\1", str(path))


def ninja_plan(module: Path) -> str:
    openmp = openmp_flags()
    cuda = find_cuda()
    host = [*CXX, *COMMON, *HOST]
    link = [*CXX, "-shared", "-pthread", *openmp]
    if sys.platform == "darwin":
        link += ["-undefined", "dynamic_lookup"]

    bindings = [*host, "-DVCFAST_MODULE=_C", "-DVCFAST_WITH_CPU"]
    bindings += ["-isystem", pybind11.get_include(), "-isystem", sysconfig.get_path("include")]
    objects = {"bindings.o": (SOURCES / "bindings.cpp", bindings)}
    if cuda:
        built = " ".join(f"sm_{number}" for number in cuda.architectures)
        bindings += ["-DVCFAST_WITH_CUDA", f'-DVCFAST_CUDA_ARCHITECTURES="{built}"']
        for source in sorted(SOURCES.glob("cuda/*.cu")):
            objects[f"cuda/{source.stem}.o"] = (source, cuda.command())
    for name, flags in instruction_sets().items():
        command = [*host, *openmp, *flags, "-ffp-contract=fast", "-fno-math-errno"]
        for source in sorted(SOURCES.glob("cpu/*.cpp")):
            objects[f"{name}/{source.stem}.o"] = (source, [*command, f"-DVCFAST_ISA={name}"])

    libraries = cuda.link_flags() if cuda else []
    lines = [
        "rule compile",
        "  command = $run -MD -MF $out.d -c $in -o $out",
        "  description = $out",
        "  depfile = $out.d",
        "  deps = gcc",
        "rule link",
        f"  command = {shlex.join(link)} $in -o $out {shlex.join(libraries)}",
        "  description = $out",
        f"build {ninja_path(module)}: link {' '.join(objects)}",
    ]
    for target, (source, command) in objects.items():
        lines.append(f"build {target}: compile {ninja_path(source)}")
        lines.append(f"  run = {shlex.join(command).replace('$', '$$')}")
    return "\n".join(lines) + "\n"


class BuildWithNinja(build_ext):
    def build_extension(self, ext: Extension) -> None:
        folder = Path(self.build_temp)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "build.ninja").write_text(
            ninja_plan(Path(self.get_ext_fullpath(ext.name)).resolve())
        )
        jobs = os.environ.get("MAX_JOBS", str(os.cpu_count()))
        subprocess.run(["ninja", "-C", folder, "-j", jobs], check=True)


setup(ext_modules=[Extension("vcfast._C", sources=[])], cmdclass={"build_ext": BuildWithNinja})
