"""Build the CUDA back end for the CPU emulator, and perhaps run a Python module against it.

python tests/emulator/build.py
python tests/emulator/build.py --sanitize --run pytest -k emulated -m "not heavy and not slow"
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pybind11

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
COMPILER = shlex.split(os.environ.get("CXX", "g++"))
MODULE = "_emulated" + sysconfig.get_config_var("EXT_SUFFIX")

FLAGS = [
    *("-std=c++17", "-fPIC", "-fvisibility=hidden", "-pthread"),
    *("-Wall", "-Wextra", "-Werror", "-Wno-unknown-pragmas"),  # for `#pragma unroll`
    "-fno-strict-aliasing",  # kernels lay their own types over shared memory
    "-fcf-protection=none",  # a shadow stack cannot follow the fibers
    *(f"-I{HERE}", f"-I{ROOT / 'csrc'}"),
]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
BINDING_FLAGS = [
    *("-DVCFAST_MODULE=_emulated", "-DVCFAST_WITH_CUDA", '-DVCFAST_CUDA_ARCHITECTURES="emulated"'),
    *("-isystem", pybind11.get_include(), "-isystem", sysconfig.get_paths()["include"]),
]

RULES = """\
rule compile
  command = $compiler $flags -MMD -MF $out.d -x c++ -c $in -o $out
  depfile = $out.d
  deps = gcc
  description = compile $out
rule link
  command = $compiler $flags $in -o $out
  description = link $out
"""


def ninja_file(sanitize: bool) -> str:
    """The module is the default target, and the programs of test_emulator.py are the others."""
    lines = [f"compiler = {shlex.join(COMPILER)}", RULES]

    def add(rule: str, target: str, inputs: list[str], flags: list[str]) -> str:
        lines.append(f"build {target}: {rule} {' '.join(inputs)}\n  flags = {shlex.join(flags)}")
        return target

    def compile_(source: Path, flags: list[str], prefix: str = "") -> str:
        escaped = str(source).replace("$", "$$").replace(" ", "$ ").replace(":", "$:")
        return add("compile", f"{prefix}{source.name}.o", [escaped], FLAGS + flags)

    # The scheduler is never instrumented: it is not under test, and it is the hottest code.
    emulator = sorted(HERE.glob("*.cpp"))
    fast = [compile_(source, ["-O2"]) for source in emulator]
    portable = [
        compile_(source, ["-O1", "-DEMULATOR_PORTABLE_FIBERS"], "portable-") for source in emulator
    ]
    specimens = compile_(HERE / "specimens.cu", ["-O1"])
    add("link", "specimens", [specimens, *fast], ["-pthread"])
    add("link", "specimens-portable", [specimens, *portable], ["-pthread"])

    checks = [*SANITIZERS, "-g1"] if sanitize else []
    objects = [compile_(ROOT / "csrc" / "bindings.cpp", ["-O0", *checks, *BINDING_FLAGS])]
    for source in sorted((ROOT / "csrc" / "cuda").glob("*.cu")):
        objects.append(compile_(source, ["-O1" if sanitize else "-O3", *checks]))
    add("link", MODULE, objects + fast, ["-shared", "-pthread", *checks])
    return "\n".join([*lines, f"default {MODULE}", ""])


def build(*targets: str, sanitize: bool = False, jobs: int | None = None) -> Path:
    """Bring the targets up to date, and return their folder."""
    folder = ROOT / "build" / ("emulator-sanitized" if sanitize else "emulator")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "build.ninja").write_text(ninja_file(sanitize))
    ninja = shutil.which("ninja", path=sysconfig.get_path("scripts")) or "ninja"
    limit = ["-j", str(jobs)] if jobs else []
    subprocess.run([ninja, "-C", str(folder), *limit, *targets], check=True)
    return folder


def sanitizer_environment() -> dict[str, str]:
    """What a Python that was built without the sanitizers needs in order to load the module."""

    def library(name: str) -> str:
        return subprocess.check_output([*COMPILER, f"-print-file-name={name}"], text=True).strip()

    return {
        # ASan must be first, and must find the C++ library at once to intercept its exceptions.
        "LD_PRELOAD": f"{library('libasan.so')} {library('libstdc++.so')}",
        # Python leaks by design. Fresh memory is NaN, so that reading it spoils a result.
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0"
        ":allocator_may_return_null=1:malloc_fill_byte=255:max_malloc_fill_size=16777216",
        # A report ends the process, and would be lost if pytest held the file descriptors.
        "PYTEST_ADDOPTS": os.environ.get("PYTEST_ADDOPTS", "") + " --capture=sys",
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--sanitize", action="store_true", help="with ASan and UBSan (needs GCC)")
    parser.add_argument("-j", "--jobs", type=int, help="compilers to run at once")
    parser.add_argument("--run", nargs=argparse.REMAINDER, help="a module and its arguments")
    options = parser.parse_args()
    try:
        folder = build(sanitize=options.sanitize, jobs=options.jobs)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    if options.run:
        environment = os.environ | {"VCFAST_EMULATOR": str(folder)}
        if options.sanitize:
            environment |= sanitizer_environment()
        os.execve(sys.executable, [sys.executable, "-m", *options.run], environment)


if __name__ == "__main__":
    main()
