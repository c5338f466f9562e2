"""The part of setup.py that decides whether CUDA is built, with which nvcc, and for which cards."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

OLDEST_NVCC = (11, 8)
# A binary for x.0 runs on every later x.y, except on Jetsons (87 and 110), which need their own.
# Each is given with the PTX that it is assembled from. Making PTX takes most of nvcc's time, so it
# is shared wherever no test of __CUDA_ARCH__ in the sources tells two architectures apart.
GENERATIONS = {70: 70, 75: 75, 80: 80, 87: 80, 90: 80, 100: 100, 110: 100, 120: 100}
# What TORCH_CUDA_ARCH_LIST means by each name.
NAMES = {
    "Maxwell": "5.0 5.2+PTX",
    "Maxwell+Tegra": "5.3",
    "Pascal": "6.0 6.1+PTX",
    "Volta": "7.0+PTX",
    "Volta+Tegra": "7.2",
    "Turing": "7.5+PTX",
    "Ampere": "8.0 8.6+PTX",
    "Ampere+Tegra": "8.7",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0 10.3 12.0 12.1+PTX",
    "Blackwell+Tegra": "11.0",
}
ENTRY = re.compile(r"(?:sm_|compute_)?(\d+)\.?(\d)([af]?)(\+PTX)?")
# An nvcc that accepts a compiler's version may still fail on its standard library.
PROBE = "#include <algorithm>\n#include <string>\n#include <variant>\n__global__ void probe() {}\n"


class UnusableError(Exception):
    """Says why CUDA cannot be built."""


class Targets(NamedTuple):
    binaries: dict[str, str]  # each architecture, with that of the PTX it is assembled from
    ptx: list[str]  # kept in the module, for the driver to compile on any later card

    def flags(self) -> list[str]:
        return [
            *(f"-gencode=arch=compute_{ptx},code=sm_{name}" for name, ptx in self.binaries.items()),
            *(f"-gencode=arch=compute_{ptx},code=compute_{ptx}" for ptx in self.ptx),
        ]


def output_of(*command: str) -> str:
    try:
        return subprocess.check_output(
            command, stderr=subprocess.STDOUT, text=True, errors="replace"
        )
    except OSError as error:
        raise UnusableError(f"{command[0]} cannot be run: {error.strerror}") from None
    except subprocess.CalledProcessError as error:
        lines = error.output.strip().splitlines() or [f"exit status {error.returncode}"]
        cause = next((line for line in lines if re.search(r"\b(error|fatal) *:", line)), lines[-1])
        raise UnusableError(f"{command[0]} failed: {' '.join(cause.split())}") from None


def read_list(variable: str, known: list[int]) -> Targets:
    words = re.findall(r"[^\s;,]+", os.environ.get(variable, ""))
    entries = [
        entry
        for word in words
        if word not in ("native", "all")
        for entry in NAMES.get(word, word).split()
    ]
    targets = Targets({}, [])
    for entry in entries:
        match = ENTRY.fullmatch(entry)
        if not match or int(match[1] + match[2]) not in known:
            choices = " ".join(str(number / 10) for number in known)
            raise UnusableError(f"{variable} lists '{entry}', and this nvcc knows only {choices}")
        name = match[1] + match[2] + match[3]
        targets.binaries[name] = name
        # torch's "8.0 9.0" has no PTX, but "80 90" has that of its last entry.
        if match[4] or ("." not in entry and entry == entries[-1]):
            targets.ptx.append(name)
    return targets


def cards_present() -> set[int]:
    try:
        listing = output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    except UnusableError:
        return set()
    return {int(card.replace(".", "")) for card in re.findall(r"^\d+\.\d$", listing, re.MULTILINE)}


def choose_targets(known: list[int]) -> Targets:
    ours = "VCFAST_CUDA_ARCHITECTURES"
    listed = read_list(ours if os.environ.get(ours) else "TORCH_CUDA_ARCH_LIST", known)
    if listed.binaries:
        return listed
    if os.environ.get(ours) != "all" and (cards := cards_present()):
        # A card that is newer than nvcc compiles the PTX of an older one.
        nearest = {max(n for n in known if n <= card) for card in cards if card >= known[0]}
        if not nearest:
            raise UnusableError(f"this nvcc is too new for the machine's sm_{max(cards)} card")
        binaries = {str(number): str(number) for number in sorted(nearest)}
    else:
        binaries = {str(number): str(ptx) for number, ptx in GENERATIONS.items() if number in known}
        if "70" in binaries:
            binaries.pop("75", None)  # which is there for an nvcc that has dropped 70
    return Targets(binaries, [max(binaries.values(), key=int)])


def host_compiler_flags() -> list[str]:
    """Returns CXX as nvcc's options. Without CXX, nvcc keeps the compiler it is set up with."""
    words = shlex.split(os.environ.get("CXX", ""))
    if not words:
        return []
    # nvcc takes one program, so a launcher such as ccache is left out.
    programs = list(takewhile(lambda word: not word.startswith("-"), words))
    options = (word.replace(",", r"\,") for word in words[len(programs) :])
    return [f"-ccbin={programs[-1]}", *(f"-Xcompiler={option}" for option in options)]


class Cuda:
    """An nvcc that has compiled and linked a kernel. Raises UnusableError for any other."""

    def __init__(self, nvcc: str) -> None:
        release = re.search(r"release (\d+)\.(\d+)", output_of(nvcc, "--version"))
        if not release or (int(release[1]), int(release[2])) < OLDEST_NVCC:
            found = release[0] if release else "of no known release"
            needed = "{}.{}".format(*OLDEST_NVCC)
            raise UnusableError(f"{nvcc} is {found}, and vcfast needs nvcc {needed} or later")
        known = sorted(map(int, re.findall(r"sm_(\d+)\b", output_of(nvcc, "--list-gpu-code"))))
        targets = choose_targets(known)
        self.architectures = [f"sm_{name}" for name in targets.binaries]
        compiler = [nvcc, *host_compiler_flags(), "-Wno-deprecated-gpu-targets"]
        self.command = [*compiler, *targets.flags()]
        # nvcc may be a wrapper script, so its own path says nothing of where its libraries are.
        plan = output_of(*self.command, "--dryrun", "probe.cu")
        folders = shlex.split(" ".join(re.findall(r"^#\$ LIBRARIES=(.*)$", plan, re.MULTILINE)))
        self.link_flags = [*folders, "-lcudart_static", "-ldl", "-lrt"]
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.cu")
            source.write_text(PROBE)
            options = ["-std=c++17", "--no-device-link", "-shared", "-Xcompiler=-fPIC"]
            output_of(*compiler, *options, str(source), "-o", str(source.with_suffix(".so")))


def find_nvcc() -> str:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    nvcc = os.environ.get("NVCC") or shutil.which("nvcc") or shutil.which("nvcc", path=toolkit)
    if not nvcc:
        raise UnusableError(f"there is no nvcc on PATH or in {toolkit}")
    return nvcc


def find_cuda() -> Cuda | str:
    """Returns the toolkit, or the reason to build without one. Exits if one was asked for."""
    if os.environ.get("NVCC") == "":
        return "NVCC was set to be empty"
    try:
        return Cuda(find_nvcc())
    except UnusableError as reason:
        for variable in ("NVCC", "VCFAST_CUDA_ARCHITECTURES"):
            if os.environ.get(variable):
                raise SystemExit(f"error: {variable} asks for CUDA, but {reason}") from None
        return str(reason)
